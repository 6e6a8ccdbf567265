//! Fetches that go straight to the cluster: refreshes that nobody waits for, and revalidations
//! whose answer a late reply would spoil. A callout is made only where it is equivalent to a real
//! request.

mod answer;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;

use super::detour::Detour;
use super::fetch::Fetch;
use super::lookup::Found;
use super::request::Request;
use super::{Action, Callout, CalloutId, Engine, Stream};
use crate::config::{Audience, Refresh};
use crate::hot::replica::{self, SHARD_HEADER};
use crate::message::Headers;
use crate::metrics::Metric;
use crate::origin::{agreement, replay};
use crate::semantics::cache_status::Forwarded;
use crate::semantics::conditional;
use crate::store::{Held, Meta, SharedMemory, Ticket};
use crate::time::Instant;

/// On one worker, whoever waits for them. Any more fetches go through the router.
const MAX_CALLOUTS: usize = 1024;

#[derive(Default)]
pub(super) struct Callouts {
    last_id: u64,
    unsent: VecDeque<Callout>,
    pending: BTreeMap<CalloutId, Pending>,
    refreshes: usize,
}

struct Pending {
    fetch: Box<Fetch>,
    /// The request before Envoy's changes were replayed on it.
    plain: Headers,
    timeout: Option<Duration>,
    detour: Option<Detour>,
    has_client: bool,
}

/// A request that is fit to be a callout.
pub(super) struct Replay {
    plain: Headers,
    outbound: Headers,
    /// The route's.
    timeout: Option<Duration>,
}

impl Callouts {
    /// Queues a callout for the next root callback.
    pub fn queue(&mut self, callout: impl FnOnce(CalloutId) -> Callout) -> CalloutId {
        self.last_id += 1;
        let id = CalloutId(self.last_id);
        self.unsent.push_back(callout(id));
        id
    }

    pub fn tickets(&self) -> impl Iterator<Item = Ticket> {
        self.pending.values().filter_map(|pending| pending.fetch.ticket)
    }
}

impl<M: SharedMemory> Engine<M> {
    /// The checks on a callout that cost nothing.
    pub(super) fn may_call_out(&self, request: &Request, held: &Held, now: Instant) -> bool {
        let (journey, meta, route) = (held.journey(), &held.entry.meta, request.key.route);
        journey.is_traced
            && !journey.is_inline_only
            && request.rule.refresh == Refresh::Background
            && request.rule.audience() != Audience::User
            // Envoy sets `x-envoy-internal` on every callout.
            && !meta.selector.fields.iter().any(|field| field.starts_with(b"x-envoy-"))
            && self.trust.is_current(route, meta, now)
            && self.trust.takes_callouts(route, now)
            && self.callouts.pending.len() < MAX_CALLOUTS
    }

    pub(super) fn replay(&self, request: &Request, held: &Held, now: Instant) -> Option<Replay> {
        if !self.may_call_out(request, held, now) {
            return None;
        }
        let mut replay = self.replay_as(request, &held.entry.meta, held.journey().timeout)?;
        replay.outbound.extend(conditional::validators(&held.entry.response));
        // A field that the route strips still tells variants apart, but only in a real request.
        let is_same_variant = held.entry.meta.selector.matches(&replay.plain, request.key.codings);
        (is_same_variant && replay::is_text(&replay.outbound)).then_some(replay)
    }

    /// `request`, changed as Envoy changed the one that `meta` was traced from.
    pub(super) fn replay_as(
        &self,
        request: &Request,
        meta: &Meta,
        timeout: Option<Duration>,
    ) -> Option<Replay> {
        let rewrite = meta.rewrite.clone().unwrap_or_default();
        let set = match rewrite.edits {
            Some(edits) => agreement::agreed(self.store.shared(), edits)?,
            None => Headers::new(),
        };
        let plain = replay::plain_get(&request.headers, meta, self.store.hash(b""));
        let lacks_keyed_field = request
            .rule
            .key
            .headers
            .iter()
            .any(|name| !plain.all(name).eq(request.headers.all(name)));
        if lacks_keyed_field || self.trust.would_slip_past(request.key.route, &plain, &set) {
            return None;
        }
        let mut outbound = replay::apply(plain.clone(), &rewrite, &set);
        if request.rule.replicas.is_some() {
            outbound.set(SHARD_HEADER, replica::shard(&request.key.url, request.replica));
            replay::scatter(&mut outbound, request.key.family().short());
        }
        let has_room = self.callouts.pending.len() < MAX_CALLOUTS;
        (has_room && replay::is_text(&outbound)).then_some(Replay { plain, outbound, timeout })
    }

    pub(super) fn has_room_to_refresh(&self) -> bool {
        self.callouts.refreshes
            < usize::from(self.config.max_refreshes).div_ceil(self.store.workers()).max(1)
    }

    pub(super) fn note_refresh(&mut self, request: &Request, now: Instant) {
        self.health.note_refresh(request.origin(), now);
        self.count(Metric::Refreshes, Some(&request.rule));
    }

    /// Whether the refresh is now under way. If not, the ticket is still the caller's.
    pub(super) fn refresh_by_callout(
        &mut self,
        request: &Request,
        found: &Found,
        ticket: Ticket,
        now: Instant,
    ) -> bool {
        let replay = found
            .candidate
            .as_ref()
            .and_then(|candidate| self.replay(request, &candidate.held, now));
        let Some(replay) = replay else { return false };
        let request = Request { is_head: false, ..request.clone() };
        let fetch = self.begin(request, found, Some(ticket), Forwarded::Stale, now);
        if fetch.held.is_none() {
            return false;
        }
        self.note_refresh(&fetch.request, now);
        self.call_out(fetch, replay, false);
        true
    }

    pub(super) fn call_out_for_client(&mut self, fetch: Box<Fetch>, replay: Replay) {
        self.streams.insert(fetch.request.stream, Stream::Calling);
        self.call_out(fetch, replay, true);
    }

    fn call_out(
        &mut self,
        fetch: Box<Fetch>,
        Replay { plain, mut outbound, timeout }: Replay,
        has_client: bool,
    ) {
        let detour = self.divert(&fetch, &mut outbound);
        self.callouts.refreshes += usize::from(!has_client);
        let id = self.callouts.queue(|id| Callout {
            id,
            cluster: fetch.request.key.cluster().into(),
            headers: outbound,
            body: Bytes::new(),
            timeout: timeout.unwrap_or(self.config.fetch_timeout.0),
            max_body: usize::try_from(self.config.max_object_size.0).unwrap_or(usize::MAX),
        });
        self.callouts.pending.insert(id, Pending { fetch, plain, timeout, detour, has_client });
        self.schedule_chores();
    }

    /// Returns whether any are left.
    pub(super) fn dispatch_callouts(&mut self, at_most: usize) -> bool {
        let unsent = &mut self.callouts.unsent;
        self.actions.extend(unsent.drain(..at_most.min(unsent.len())).map(Action::Call));
        !unsent.is_empty()
    }
}
