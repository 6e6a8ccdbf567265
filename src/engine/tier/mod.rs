//! The fleet tier, between the store and the origin.
//!
//! ```text
//! miss ─ ask ─┬─ adopt                       the tier had it
//!         ▲   ├─ fetch ─ write               this proxy got the fleet's lease
//!         └───┤                              another proxy has it
//!             └─ failure                     no gateway answered
//! ```
//!
//! Meanwhile one engine in the process [`follow`]s the purge stream. Two orderings make a purge final
//! here. The [`State::fence`] rises before the purge is marked in the store, and a lookup reads the
//! store's epoch before the fence. So either the gateway knows of the purge, or the store refuses
//! what the lookup brings back.

mod adopt;
mod ask;
mod calls;
mod commit;
mod failure;
mod follow;
mod write;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(super) use self::write::Grant;
use super::lookup::Candidate;
use super::request::Request;
use super::{Action, CalloutId, Engine};
use crate::config::{Config, Name, Tier};
use crate::metrics::Metric;
use crate::recent::Recent;
use crate::store::{SharedMemory, Store, Table, Ticket};
use crate::tier::Position;
use crate::tier::error_ratio::ErrorRatio;
use crate::time::{Instant, millis};

pub(super) struct Tiers {
    links: Vec<Link>,
    calls: BTreeMap<CalloutId, calls::Call>,
    /// Lookups that have ended, to be dealt with a few in each callback.
    ended: VecDeque<ask::Ended>,
    /// The `Vary` last seen under each rule, as the guess for its next lookup.
    vary: Recent<Bytes, 1024>,
}

/// This engine's side of one tier.
struct Link {
    settings: Tier,
    /// Of its [`State`].
    index: u32,
    /// The state as last read.
    seen: State,
    errors: Vec<ErrorRatio>,
    /// Lookups for the next call.
    unsent: Vec<ask::Asker>,
    invalidations: write::Invalidations,
    follower: follow::Follower,
}

/// What the workers of a process share about one tier.
#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    /// Every purge up to here has been marked in the store. `None` until a gateway has answered.
    cursor: Option<Position>,
    /// Lookups must respect every purge up to here.
    fence: Option<Position>,
    /// When the cursor was last known to be at the end of the stream.
    heard_at: Option<Instant>,
    /// Whether the store may have been filled before there was a cursor.
    was_blind: bool,
    /// The engine that follows the stream, and until when unless it says more.
    follower: (u64, Instant),
    /// The clusters that get only probes.
    unhealthy: BTreeSet<String>,
    /// How far the rate of `on_failure` has been spent.
    spent_until: Instant,
    /// What has been invalidated here and not yet in the tier.
    suspects: Vec<write::Suspect>,
}

impl Tiers {
    pub fn new<M: SharedMemory>(config: &Config, store: &Store<M>) -> Self {
        let link = |(name, settings): (&Name, &Tier)| Link {
            index: u32::try_from(
                store.hash(format!("{name} {}", settings.namespace).as_bytes()) >> 32,
            )
            .unwrap_or(0),
            settings: settings.clone(),
            seen: State::default(),
            errors: vec![ErrorRatio::default(); settings.clusters.len()],
            unsent: Vec::new(),
            invalidations: write::Invalidations::default(),
            follower: follow::Follower::default(),
        };
        Self {
            links: config.tiers.iter().map(link).collect(),
            calls: BTreeMap::new(),
            ended: VecDeque::new(),
            vary: Recent::default(),
        }
    }

    /// Of the flights that are waiting for the tier.
    pub fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.calls.values().flat_map(calls::Call::askers).filter_map(|asker| asker.ticket)
    }
}

impl Link {
    /// When the stream's silence came to exceed `max_disconnect`, if it has.
    fn cut_off_at(&self, now: Instant) -> Option<Instant> {
        Some(self.seen.heard_at? + self.settings.max_disconnect()).filter(|&at| at <= now)
    }

    /// What a gateway must know of the stream to answer. For a proxy that is cut off, all of it.
    fn needs(&self, now: Instant) -> Option<Position> {
        self.seen.fence.filter(|_| self.cut_off_at(now).is_none())
    }

    fn lag(&self, now: Instant) -> Duration {
        self.seen.heard_at.map_or(Duration::ZERO, |heard_at| now.since(heard_at))
    }
}

impl Request {
    /// An entry's `asked_at` is when the tier or the origin last vouched for it.
    pub(super) fn has_outlived_local_ttl(&self, candidate: &Candidate) -> bool {
        self.rule
            .local_ttl
            .is_some_and(|ttl| candidate.held.entry.meta.asked_at + ttl.0 < self.arrived)
    }
}

impl<M: SharedMemory> Engine<M> {
    /// Whether no purge that this proxy has missed can be more than `max_disconnect` old.
    #[inline]
    pub(super) fn trusts(&self, request: &Request, candidate: &Candidate, now: Instant) -> bool {
        let Some(link) = request.rule.link.and_then(|link| self.tiers.links.get(link)) else {
            return true;
        };
        let Some(cut_off_at) = link.cut_off_at(now) else { return true };
        let (limit, asked_at) =
            (link.settings.max_disconnect(), candidate.held.entry.meta.asked_at);
        candidate.standing.data_age < limit || (asked_at >= cut_off_at && now < asked_at + limit)
    }

    pub(super) fn do_tier_chores(&mut self, at_most: usize, now: Instant) {
        for _ in 0..at_most {
            let Some(ended) = self.tiers.ended.pop_front() else { break };
            self.conclude_lookup(ended, now);
        }
        for link in 0..self.tiers.links.len() {
            self.send_lookups(link, now);
        }
        if !self.tiers.ended.is_empty() {
            self.schedule_chores();
        }
    }

    pub(super) fn tend_tiers(&mut self, now: Instant) {
        for link in 0..self.tiers.links.len() {
            self.follow(link, now);
            self.send_invalidations(link, now);
        }
        let links = self.tiers.links.iter();
        let Some(lag) = links.clone().map(|link| link.lag(now)).max() else { return };
        let unhealthy = links.map(|link| link.seen.unhealthy.len() as u64).sum();
        let gauges =
            [(Metric::TierStreamLagMs, millis(lag)), (Metric::TierUnhealthyClusters, unhealthy)];
        self.actions.extend(gauges.map(|(metric, value)| Action::Measure {
            metric,
            rule: None,
            value,
        }));
    }

    /// Edits a tier's shared state, and brings this engine's copy up to date. `edit` may run twice.
    fn update_tier<R>(&mut self, link: usize, mut edit: impl FnMut(&mut State) -> R) -> Option<R> {
        let link = self.tiers.links.get_mut(link)?;
        let result = self.store.shared().update(Table::Tiers, link.index, |state: &mut State| {
            let result = edit(state);
            link.seen.clone_from(state);
            result
        });
        self.tolerate(result)
    }
}
