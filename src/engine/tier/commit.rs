//! Admin calls that change the tier. Each is carried out there first, and here once the tier has it:
//! the other way round, a lookup in between would bring back what had just been purged.

use std::time::Duration;

use bytes::Bytes;

use super::calls::{Outcome, Purpose, WRITE_TIMEOUT};
use crate::admin::call::{Call, Refusal, purge_in_body};
use crate::config::Mode;
use crate::engine::admin::conflict;
use crate::engine::{Engine, Stream, StreamId};
use crate::message::Response;
use crate::request::{Key, canonical_url};
use crate::store::{Purge, Selector, SharedMemory, Strength};
use crate::tier::{self, Record, Reply, Request};
use crate::time::Clocks;
use crate::url::Url;

/// A gateway reads the stream more often than this.
const CATCH_UP_WAIT: Duration = Duration::from_millis(100);

pub(super) struct Commit {
    stream: StreamId,
    call: Call,
    body: Bytes,
    /// For each tier that has yet to be told.
    steps: Vec<(usize, Request)>,
    refusal: Option<Refusal>,
}

impl<M: SharedMemory> Engine<M> {
    /// Carries out an admin call. `Ok(None)` if its answer has to wait for a tier.
    pub(in crate::engine) fn start_call(
        &mut self,
        stream: StreamId,
        mut call: Call,
        body: Bytes,
        clocks: Clocks,
    ) -> Result<Option<Response>, Refusal> {
        let steps: Vec<_> = match &mut call {
            Call::Purge(given) => {
                let purge = given.insert(given.clone().map_or_else(|| purge_in_body(&body), Ok)?);
                let purges = self.purges_for_tiers(purge).into_iter();
                purges.map(|(link, purge)| (link, Request::Purge(vec![purge]))).collect()
            }
            Call::Push { url, headers } => {
                let response =
                    Response { status: 200, headers: headers.clone(), body: body.clone() };
                self.pushes_for_tiers(url, &response, clocks)?
            }
            Call::Explain(_) | Call::Status => Vec::new(),
        };
        if steps.is_empty() {
            return self.carry_out(call, body, clocks).map(Some);
        }
        if !self.store.reserve(body.len(), clocks.now) {
            return Err(Refusal::new(507, "no memory is free for the body; try again"));
        }
        self.streams.insert(stream, Stream::Committing);
        self.go_on_committing(
            Box::new(Commit { stream, call, body, steps, refusal: None }),
            clocks,
        );
        Ok(None)
    }

    /// A URL goes to the tiers of the rules that could cache it, under each one's name for it. Any
    /// other purge goes to all.
    pub(super) fn purges_for_tiers(&self, purge: &Purge) -> Vec<(usize, tier::Purge)> {
        let with = |selector| tier::Purge { selector, soft: purge.strength == Strength::Soft };
        let selector = match &purge.selector {
            _ if self.tiers.links.is_empty() => return Vec::new(),
            Selector::Url(url) => {
                let (version, remember) = (purge.version, self.config.version_memory.0);
                let rules = self
                    .config
                    .rules_for_url(url)
                    .into_iter()
                    .filter(|(_, rule)| rule.mode != Mode::Bypass);
                let mut purges = Vec::new();
                for (index, rule) in rules {
                    let purge = with(tier::Selector::Url {
                        url: canonical_url(url, rule),
                        version,
                        remember,
                    });
                    let step =
                        self.rules.get(index).and_then(|rule| rule.link).map(|link| (link, purge));
                    purges.extend(step.filter(|step| !purges.contains(step)));
                }
                return purges;
            }
            Selector::Prefix(prefix) if prefix.as_bytes().is_empty() => tier::Selector::All,
            Selector::Prefix(prefix) => tier::Selector::Prefix(prefix.clone()),
            Selector::Tag(tag) => tier::Selector::Tag(tag.clone().into()),
            Selector::Group { host, tag } => {
                tier::Selector::Group { host: host.clone().into(), tag: tag.clone().into() }
            }
        };
        (0..self.tiers.links.len()).map(|link| (link, with(selector.clone()))).collect()
    }

    fn pushes_for_tiers(
        &mut self,
        url: &Url,
        response: &Response,
        clocks: Clocks,
    ) -> Result<Vec<(usize, Request)>, Refusal> {
        let mut steps = Vec::new();
        for rule in self.rules_to_push_under(url) {
            let Some(link) = rule.link else { continue };
            if response.body.len() > Record::MAX_BODY {
                return Err(Refusal::new(
                    413,
                    format!("the tier takes at most {} bytes", Record::MAX_BODY),
                ));
            }
            let key = Key::pushed(canonical_url(url, &rule), rule.fingerprint);
            let draft = self.draft_push(&rule, &key, response, clocks)?;
            steps.push((link, Request::Push(draft.record(None).into())));
        }
        Ok(steps)
    }

    pub(super) fn go_on_committing(&mut self, mut commit: Box<Commit>, clocks: Clocks) {
        if let Some((link, request)) = commit.steps.pop() {
            self.call_tier(link, request, WRITE_TIMEOUT, Purpose::Commit(commit), clocks.now);
            return;
        }
        let Commit { stream, call, body, refusal, .. } = *commit;
        self.store.release(body.len());
        let done = match (refusal, call) {
            (None, call) => self.carry_out(call, body, clocks),
            // What can be purged is, though the caller must try again.
            (Some(refusal), call @ Call::Purge(_)) => {
                self.carry_out(call, body, clocks).and(Err(refusal))
            }
            (Some(refusal), _) => Err(refusal),
        };
        if matches!(self.streams.get(&stream), Some(Stream::Committing)) {
            self.end_call(stream, done.map(Some));
        }
    }

    pub(super) fn end_commit(
        &mut self,
        link: usize,
        mut commit: Box<Commit>,
        outcome: Outcome,
        clocks: Clocks,
    ) {
        match outcome {
            Ok(Reply::Committed(position)) => {
                let cursor = self.update_tier(link, |state| {
                    state.fence = state.fence.max(Some(position));
                    state.cursor
                });
                // Or the stream would repeat the purge after its acknowledgement, and void the next fill.
                if let Some(after) = cursor.flatten().filter(|&cursor| cursor < position) {
                    let watch = Request::Watch { after: Some(after), wait: CATCH_UP_WAIT };
                    self.call_tier(
                        link,
                        watch,
                        WRITE_TIMEOUT,
                        Purpose::CatchUp(commit, after),
                        clocks.now,
                    );
                    return;
                }
            }
            Ok(Reply::Outdated) => commit.refusal = Some(conflict()),
            other => {
                let problem = other.err().unwrap_or_else(|| "an unexpected reply".into());
                commit.refusal = Some(Refusal::new(
                    503,
                    format!("the tier did not acknowledge it ({problem}); try again"),
                ));
            }
        }
        self.go_on_committing(commit, clocks);
    }
}
