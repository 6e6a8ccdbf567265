//! What goes to the tier with nobody waiting: fills, released leases, and the invalidations that
//! unsafe requests imply.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calls::{Outcome, Purpose, WRITE_TIMEOUT};
use crate::engine::Engine;
use crate::engine::fill::Draft;
use crate::engine::request::Request;
use crate::metrics::Metric;
use crate::store::{Ending, Purge, SharedMemory};
use crate::tier::{self, Fill, MAX_KEYS, Position, Record, Reply, variant};
use crate::time::Instant;

/// On one worker. Past it, write-backs are dropped.
const MAX_CALLS: usize = 1024;
/// For each tier on one worker. Past it, the oldest is dropped.
const MAX_INVALIDATIONS: usize = 4096;
const MAX_SUSPECTS: usize = 128;
/// In case the worker that would clear a suspect has gone.
const SUSPICION: Duration = Duration::from_secs(30);

/// The tier's leave to fetch a key from the origin.
pub(in crate::engine) struct Grant(pub(super) tier::Ticket);

#[derive(Default)]
pub(super) struct Invalidations {
    unsent: VecDeque<Invalidation>,
    /// One call at a time, so that they gather into batches and survive an outage.
    is_sending: bool,
}

pub(super) struct Invalidation {
    id: u64,
    purge: tier::Purge,
}

/// Keeps a caller from reading back, out of the tier, what its own write has just replaced.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Suspect {
    invalidation: u64,
    /// The hash of a URL. `None` could be any.
    url: Option<u64>,
    until: Instant,
}

impl Suspect {
    pub fn covers(&self, url: u64, now: Instant) -> bool {
        self.until > now && self.url.is_none_or(|own| own == url)
    }
}

impl Request {
    /// Whether the tier knows of a later version than the origin has just given.
    pub(in crate::engine) fn is_below_tier_version(&self, version: Option<u64>) -> bool {
        self.grant.as_ref().is_some_and(|grant| {
            self.rule.version_header.is_some() && version < grant.0.min_version
        })
    }
}

impl Draft {
    pub(super) fn record(&self, variant: Option<tier::VariantId>) -> Record {
        let (meta, response) = (&self.entry.meta, &self.entry.response);
        Record {
            url: meta.url.clone(),
            variant,
            version: meta.version,
            // The gateway knows it.
            since: Position::default(),
            initial_age: meta.terms.age,
            fresh_for: self.lifespan.lifetime.saturating_sub(self.lifespan.date_lag),
            keep_for: self.lifespan.useful_until(),
            is_credentialed: meta.is_credentialed,
            is_bare: meta.is_bare,
            tags: meta.tags.iter().cloned().map(Into::into).collect(),
            status: response.status,
            headers: response.headers.clone(),
            body: response.body.clone(),
        }
    }
}

impl<M: SharedMemory> Engine<M> {
    pub(in crate::engine) fn write_back(
        &mut self,
        request: &mut Request,
        draft: &Draft,
        now: Instant,
    ) {
        if request.grant.is_none() || draft.entry.response.body.len() > Record::MAX_BODY {
            return;
        }
        let reserved = draft.entry.weight();
        if self.tiers.calls.len() >= MAX_CALLS || !self.store.reserve(reserved, now) {
            return self.count(Metric::TierWritesLost, None);
        }
        let vary = variant::vary(&draft.entry.meta.selector);
        self.tiers.vary.insert(request.rule.seed, vary.clone());
        let record = draft.record(Some(variant::id(&request.key, &request.headers, &vary)));
        if let Some(grant) = request.grant.take() {
            let fill = tier::Request::Fill(record.into(), Fill { ticket: grant.0, vary });
            self.send_write_back(request, fill, reserved, now);
        }
    }

    /// Lets the rest of the fleet go on, if a fetch has ended with nothing written back.
    pub(in crate::engine) fn give_up_grant(
        &mut self,
        request: &mut Request,
        ending: Ending,
        now: Instant,
    ) {
        if let Some(lease) = request.grant.take().and_then(|grant| grant.0.lease) {
            let unshareable = matches!(ending, Ending::Unshareable { mark: true } | Ending::Stored);
            let release =
                tier::Request::Release { url: request.key.url.clone(), lease, unshareable };
            self.send_write_back(request, release, 0, now);
        }
    }

    fn send_write_back(
        &mut self,
        request: &Request,
        call: tier::Request,
        reserved: usize,
        now: Instant,
    ) {
        let link = request.rule.link.unwrap_or(0);
        if self.call_tier(link, call, WRITE_TIMEOUT, Purpose::WriteBack(reserved), now).is_some() {
            self.end_write_back(reserved, false);
        }
    }

    pub(super) fn end_write_back(&mut self, reserved: usize, has_arrived: bool) {
        self.store.release(reserved);
        if reserved > 0 {
            self.count(if has_arrived { Metric::TierWrites } else { Metric::TierWritesLost }, None);
        }
    }

    /// Must come before the purge is marked in the store.
    pub(in crate::engine) fn invalidate_tiers(&mut self, purge: &Purge, now: Instant) {
        for (index, purge) in self.purges_for_tiers(purge) {
            let url = match &purge.selector {
                tier::Selector::Url { url, .. } => Some(self.store.hash(url.as_bytes())),
                _ => None,
            };
            let suspect = Suspect { invalidation: self.rng.u64(..), url, until: now + SUSPICION };
            self.update_tier(index, |state| {
                state.suspects.retain(|suspect| suspect.until > now);
                state.suspects.insert(0, suspect.clone());
                state.suspects.truncate(MAX_SUSPECTS);
            });
            if let Some(link) = self.tiers.links.get_mut(index) {
                link.invalidations
                    .unsent
                    .push_back(Invalidation { id: suspect.invalidation, purge });
                if link.invalidations.unsent.len() > MAX_INVALIDATIONS {
                    link.invalidations.unsent.pop_front();
                    self.count(Metric::TierWritesLost, None);
                }
            }
            self.send_invalidations(index, now);
        }
    }

    pub(super) fn send_invalidations(&mut self, index: usize, now: Instant) {
        let Some(link) = self.tiers.links.get_mut(index) else { return };
        let Invalidations { unsent, is_sending } = &mut link.invalidations;
        if unsent.is_empty() || std::mem::replace(is_sending, true) {
            return;
        }
        let sent: Vec<_> = unsent.drain(..unsent.len().min(MAX_KEYS)).collect();
        let purges = sent.iter().map(|invalidation| invalidation.purge.clone()).collect();
        self.call_tier(
            index,
            tier::Request::Purge(purges),
            WRITE_TIMEOUT,
            Purpose::Invalidation(sent),
            now,
        );
    }

    pub(super) fn end_invalidations(
        &mut self,
        index: usize,
        sent: Vec<Invalidation>,
        outcome: &Outcome,
        now: Instant,
    ) {
        let Some(link) = self.tiers.links.get_mut(index) else { return };
        link.invalidations.is_sending = false;
        let &Ok(Reply::Committed(position)) = outcome else {
            // The next tick tries again.
            return sent
                .into_iter()
                .rev()
                .for_each(|failed| link.invalidations.unsent.push_front(failed));
        };
        self.update_tier(index, |state| {
            state.fence = state.fence.max(Some(position));
            state
                .suspects
                .retain(|suspect| sent.iter().all(|done| done.id != suspect.invalidation));
        });
        self.send_invalidations(index, now);
    }
}
