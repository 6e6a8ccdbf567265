//! Calls to the gateways: each goes to the first healthy cluster, and on failure to the next.

use std::time::Duration;

use bytes::Bytes;

use super::ask::Asker;
use super::commit::Commit;
use super::write::Invalidation;
use crate::admin::api::TOKEN_HEADER;
use crate::engine::{Callout, CalloutId, CalloutResult, Engine};
use crate::message::Headers;
use crate::metrics::Metric;
use crate::store::SharedMemory;
use crate::tier::{self, CALL_PATH, MAX_MESSAGE, Next, Position, Reply, Request};
use crate::time::{Clocks, Instant};

/// For calls that no client's request waits for, or that wait for a Redis replica.
pub(super) const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Call {
    link: usize,
    body: Bytes,
    timeout: Duration,
    /// The index of the cluster being tried.
    cluster: usize,
    /// Of the first try.
    pub sent_at: Instant,
    pub purpose: Purpose,
}

pub(super) enum Purpose {
    Lookup(Vec<Asker>),
    /// Finds the end of the stream, which these lookups cannot go without.
    Greeting(Vec<Asker>),
    /// A fill or a release, and what it has of the budget.
    WriteBack(usize),
    Invalidation(Vec<Invalidation>),
    Commit(Box<Commit>),
    /// Reads the stream from here up to an admin call's own purge.
    CatchUp(Box<Commit>, Position),
    Watch(Option<Position>),
    Probe,
}

/// The error says why, for an operator.
pub(super) type Outcome = Result<Reply, String>;

impl Call {
    pub fn askers(&self) -> &[Asker] {
        match &self.purpose {
            Purpose::Lookup(askers) | Purpose::Greeting(askers) => askers,
            _ => &[],
        }
    }
}

impl Purpose {
    /// Whether it is spared the wait for a cluster that is known to fail.
    fn avoids_unhealthy(&self) -> bool {
        matches!(self, Self::Lookup(_) | Self::Greeting(_) | Self::WriteBack(_))
    }

    /// Whether it picks its own cluster, and stays with it.
    fn is_aimed(&self) -> bool {
        matches!(self, Self::Watch(_) | Self::Probe)
    }
}

impl<M: SharedMemory> Engine<M> {
    /// Returns the purpose if there is no cluster to try.
    pub(super) fn call_tier(
        &mut self,
        link: usize,
        request: Request,
        timeout: Duration,
        purpose: Purpose,
        now: Instant,
    ) -> Option<Purpose> {
        // A purge goes to a failing cluster rather than nowhere.
        let last_resort = (!purpose.avoids_unhealthy()).then_some(0);
        let Some(cluster) = self.healthy_cluster(link, 0).or(last_resort) else {
            return Some(purpose);
        };
        self.call_cluster(link, cluster, request, timeout, purpose, now);
        None
    }

    pub(super) fn call_cluster(
        &mut self,
        link: usize,
        cluster: usize,
        request: Request,
        timeout: Duration,
        purpose: Purpose,
        now: Instant,
    ) {
        let namespace = self.tiers.links.get(link).map(|link| link.settings.namespace.to_string());
        let body =
            tier::encode(&tier::Call { namespace: namespace.unwrap_or_default(), request }).into();
        self.dispatch(Call { link, body, timeout, cluster, sent_at: now, purpose });
    }

    fn dispatch(&mut self, call: Call) {
        let Some(settings) = self.tiers.links.get(call.link).map(|link| &link.settings) else {
            return;
        };
        let headers = Headers::from_iter([
            (":method", "POST"),
            (":path", CALL_PATH),
            (":authority", "hotcache-tier"),
            (TOKEN_HEADER, settings.token.as_ref().map_or("", |token| token.expose())),
        ]);
        let cluster = settings.clusters.get(call.cluster).cloned().unwrap_or_default().into();
        let (body, timeout) = (call.body.clone(), call.timeout);
        let id = self.callouts.queue(|id| Callout {
            id,
            cluster,
            headers,
            body,
            timeout,
            max_body: MAX_MESSAGE,
        });
        self.tiers.calls.insert(id, call);
        self.schedule_chores();
    }

    fn healthy_cluster(&self, link: usize, from: usize) -> Option<usize> {
        let link = self.tiers.links.get(link)?;
        let mut clusters = link.settings.clusters.iter().enumerate().skip(from);
        clusters.find(|(_, name)| !link.seen.unhealthy.contains(*name)).map(|(index, _)| index)
    }

    pub(in crate::engine) fn take_tier_reply(
        &mut self,
        id: CalloutId,
        result: CalloutResult,
        clocks: Clocks,
    ) {
        let Some(call) = self.tiers.calls.remove(&id) else { return };
        let outcome = read(result);
        let has_failed = match &outcome {
            Ok(Reply::Answers(answers)) => answers.iter().all(|answer| answer.next == Next::Failed),
            other => other.is_err(),
        };
        if has_failed {
            self.count(Metric::TierErrors, None);
        }
        if call.purpose.avoids_unhealthy() {
            self.judge_cluster(&call, has_failed, &outcome);
        }
        if has_failed
            && !call.purpose.is_aimed()
            && let Some(cluster) = self.healthy_cluster(call.link, call.cluster + 1)
        {
            return self.dispatch(Call { cluster, ..call });
        }

        let Call { link, cluster, sent_at, purpose, .. } = call;
        match purpose {
            Purpose::Lookup(askers) => self.end_lookups(askers, outcome, sent_at, clocks),
            Purpose::Greeting(askers) => {
                self.end_greeting(link, askers, outcome, sent_at, clocks.now)
            }
            Purpose::WriteBack(reserved) => self.end_write_back(reserved, !has_failed),
            Purpose::Invalidation(sent) => self.end_invalidations(link, sent, &outcome, clocks.now),
            Purpose::Commit(commit) => self.end_commit(link, commit, outcome, clocks),
            Purpose::CatchUp(commit, after) => {
                self.take_changes(link, Some(after), outcome, sent_at, clocks.now);
                self.go_on_committing(commit, clocks);
            }
            Purpose::Watch(after) => self.end_watch(link, after, outcome, sent_at, clocks.now),
            Purpose::Probe => self.end_probe(link, cluster, !has_failed),
        }
    }

    fn judge_cluster(&mut self, call: &Call, has_failed: bool, outcome: &Outcome) {
        let Some(link) = self.tiers.links.get_mut(call.link) else { return };
        if link.errors.get_mut(call.cluster).is_some_and(|errors| errors.record(has_failed))
            && let Some(name) = link.settings.clusters.get(call.cluster).cloned()
            && self.update_tier(call.link, |state| state.unhealthy.insert(name.clone()))
                == Some(true)
        {
            let problem = outcome.as_ref().err().map_or("Redis does not answer", String::as_str);
            log::warn!("tier cluster {name} is failing, and gets only probes: {problem}");
        }
    }
}

fn read(result: CalloutResult) -> Outcome {
    const MAX_EXPLANATION: usize = 200;
    match result {
        CalloutResult::Answered { headers, body } => match headers.status().unwrap_or(502) {
            200 => tier::decode(&body).map_err(|error| format!("the gateway's reply is {error}")),
            status => {
                let explanation = body.get(..MAX_EXPLANATION).unwrap_or(&body).trim_ascii();
                Err(format!("{status} {}", explanation.escape_ascii()))
            }
        },
        CalloutResult::TooLarge | CalloutResult::Broken => {
            Err("the gateway's reply broke off".into())
        }
        CalloutResult::NotSent => Err("the cluster is unknown or has no healthy host".into()),
    }
}
