//! Follows a tier's purge stream, and probes its failing clusters. One engine in the process does
//! both, under a lease that passes to another when its config goes.

use std::time::Duration;

use super::calls::{Outcome, Purpose};
use crate::engine::Engine;
use crate::metrics::Metric;
use crate::store::{Purge, Selector, SharedMemory, StoreError, Strength};
use crate::tier::{self, Changes, Lookup, Position, Reply, Request, Want};
use crate::time::Instant;
use crate::url::Url;

const LEASE: Duration = Duration::from_millis(500);
/// How long a gateway holds a watch when nothing is purged.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const PROBE_PERIOD: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Follower {
    is_watching: bool,
    /// Stays with a cluster for as long as it answers.
    cluster: usize,
    /// Watches that have failed in a row.
    failures: usize,
    next_probe: Instant,
}

impl<M: SharedMemory> Engine<M> {
    pub(super) fn follow(&mut self, index: usize, now: Instant) {
        let id = u64::from(self.waiting.queue.0);
        let is_follower = self.update_tier(index, |state| {
            state.heard_at.get_or_insert(now);
            let (holder, until) = state.follower;
            (holder == id || until <= now).then(|| state.follower = (id, now + LEASE))
        });
        if is_follower.flatten().is_some() {
            self.watch(index, now);
            self.probe(index, now);
        }
    }

    fn watch(&mut self, index: usize, now: Instant) {
        let Some(link) = self.tiers.links.get_mut(index) else { return };
        if std::mem::replace(&mut link.follower.is_watching, true) {
            return;
        }
        // Word dates from when the call was sent, so two waits must fit well within the limit.
        let wait = LONGEST_WAIT.min(link.settings.max_disconnect() / 4);
        let timeout = wait + link.settings.timeout().max(LONGEST_WAIT);
        let (after, cluster) = (link.seen.cursor, link.follower.cluster);
        self.call_cluster(
            index,
            cluster,
            Request::Watch { after, wait },
            timeout,
            Purpose::Watch(after),
            now,
        );
    }

    pub(super) fn end_watch(
        &mut self,
        index: usize,
        after: Option<Position>,
        outcome: Outcome,
        sent_at: Instant,
        now: Instant,
    ) {
        let Some(link) = self.tiers.links.get_mut(index) else { return };
        let (follower, clusters) = (&mut link.follower, link.settings.clusters.len());
        follower.is_watching = false;
        follower.failures = if outcome.is_ok() { 0 } else { follower.failures.saturating_add(1) };
        if let Err(problem) = &outcome {
            follower.cluster = (follower.cluster + 1).checked_rem(clusters).unwrap_or(0);
            if follower.failures == clusters {
                log::warn!("cannot follow the purges of {}: {problem}", link.settings.namespace);
            }
        }
        // Once every cluster has failed, the ticks set the pace.
        let goes_on_at_once = follower.failures < clusters;
        self.take_changes(index, after, outcome, sent_at, now);
        if goes_on_at_once {
            self.follow(index, now);
        }
    }

    /// Marks in the store what was purged after `after`, unless another call has got there first.
    pub(super) fn take_changes(
        &mut self,
        link: usize,
        after: Option<Position>,
        outcome: Outcome,
        sent_at: Instant,
        now: Instant,
    ) {
        let Ok(Reply::Changes(Changes { position, purges, behind })) = outcome else { return };
        let is_gap = self.update_tier(link, |state| {
            (state.cursor == after).then(|| {
                // After a gap the stream may have gone back, and a higher fence would never be met.
                let is_kept = purges.is_some() || after.is_none();
                state.fence = state.fence.filter(|_| is_kept).max(Some(position));
                if after.is_none() && !state.was_blind {
                    state.cursor = Some(position);
                }
                purges.is_none() && (after.is_some() || state.was_blind)
            })
        });
        let marked = match is_gap.flatten() {
            None => return,
            Some(true) => {
                self.count(Metric::TierStreamGaps, None);
                self.store.purge(&Purge::hard(Selector::Prefix(Url::default())), now)
            }
            Some(false) => self.mark_purges(purges.unwrap_or_default(), now),
        };
        if self.tolerate(marked).is_some() {
            let heard_at = behind.map(|behind| sent_at.earlier_by(behind));
            self.update_tier(link, |state| {
                if state.cursor == after {
                    state.cursor = Some(position);
                }
                state.heard_at = state.heard_at.max(heard_at);
            });
        }
    }

    fn mark_purges(&mut self, purges: Vec<tier::Purge>, now: Instant) -> Result<(), StoreError> {
        purges.into_iter().try_for_each(|tier::Purge { selector, soft }| {
            let (selector, version) = match selector {
                // A push leaves no tombstone here: a feed would overflow the table, and the tier has one.
                tier::Selector::Url { url, version, remember } => {
                    (Selector::Url(url), version.filter(|_| !remember.is_zero()))
                }
                tier::Selector::Prefix(prefix) => (Selector::Prefix(prefix), None),
                tier::Selector::All => (Selector::Prefix(Url::default()), None),
                tier::Selector::Tag(tag) => (Selector::Tag(tag.into()), None),
                tier::Selector::Group { host, tag } => {
                    (Selector::Group { host: host.into(), tag: tag.into() }, None)
                }
            };
            let strength = if soft { Strength::Soft } else { Strength::Hard };
            self.store.purge(&Purge { selector, strength, version }, now)
        })
    }

    /// Looks up a key that nobody has, on a shard picked at random.
    fn probe(&mut self, index: usize, now: Instant) {
        let Some(link) =
            self.tiers.links.get_mut(index).filter(|link| link.follower.next_probe <= now)
        else {
            return;
        };
        link.follower.next_probe = now + PROBE_PERIOD;
        let clusters = link.settings.clusters.iter().enumerate();
        let unhealthy: Vec<_> = clusters
            .filter(|(_, name)| link.seen.unhealthy.contains(*name))
            .map(|(cluster, _)| cluster)
            .collect();
        let (after, timeout) = (link.needs(now), link.settings.timeout());
        for cluster in unhealthy {
            let url = Url::new(b"probe.invalid", format!("/{}", self.rng.u32(..)).as_bytes());
            let want = Want {
                url,
                variant: [0; 16],
                vary: bytes::Bytes::new(),
                takes_pushed: false,
                max_age: None,
                lease: None,
                copy: None,
            };
            let lookup = Lookup { after, timeout, wait: Duration::ZERO, keys: vec![want] };
            self.call_cluster(
                index,
                cluster,
                Request::Lookup(lookup),
                timeout,
                Purpose::Probe,
                now,
            );
        }
    }

    pub(super) fn end_probe(&mut self, link: usize, cluster: usize, has_passed: bool) {
        let name = self.tiers.links.get(link).and_then(|link| link.settings.clusters.get(cluster));
        if let Some(name) = name.filter(|_| has_passed).cloned()
            && self.update_tier(link, |state| state.unhealthy.remove(&name)) == Some(true)
        {
            log::info!("tier cluster {name} has recovered");
        }
    }
}
