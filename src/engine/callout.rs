//! Fetches that go straight to the cluster: refreshes that nobody waits for, and revalidations
//! whose answer a late reply would spoil. A callout is made only where it is equivalent to a real
//! request, and its answer is used only if it proves to be.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bstr::ByteSlice;
use bytes::Bytes;

use super::detour::Detour;
use super::fetch::Fetch;
use super::lookup::Found;
use super::request::Request;
use super::{Action, Callout, CalloutId, CalloutResult, Engine, Stream};
use crate::config::{Audience, Refresh};
use crate::hot::replica::{self, SHARD_HEADER};
use crate::message::{Headers, Response};
use crate::metrics::Metric;
use crate::origin::carry_over::{self, Dressed};
use crate::origin::{agreement, replay};
use crate::semantics::cache_control::Directives;
use crate::semantics::cache_status::{CacheStatus, Detail, Forwarded};
use crate::semantics::{conditional, is_origin_failure, storable};
use crate::store::{Ending, Guess, Held, Journey, Meta, SharedMemory, Ticket};
use crate::time::{Clocks, Instant};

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

/// The SDK takes nothing else.
fn is_text(request: &Headers) -> bool {
    request.iter().all(|(_, value)| value.is_utf8())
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
            && self.trust.is_current(route, meta, now) && self.trust.takes_callouts(route, now)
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
        (is_same_variant && is_text(&replay.outbound)).then_some(replay)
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
        let slips_past = |(name, _): (&[u8], _)| {
            !set.contains(name) && self.trust.is_overwritten(request.key.route, name)
        };
        if lacks_keyed_field || plain.iter().any(slips_past) {
            return None;
        }
        let mut outbound = replay::apply(plain.clone(), &rewrite, &set);
        if request.rule.replicas.is_some() {
            outbound.set(SHARD_HEADER, replica::shard(&request.key.url, request.replica));
            replay::scatter(&mut outbound, request.key.family().short());
        }
        let has_room = self.callouts.pending.len() < MAX_CALLOUTS;
        (has_room && is_text(&outbound)).then_some(Replay { plain, outbound, timeout })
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

    /// Every [`Action::Call`] must be answered by one of these, unless the engine is dropped.
    pub fn handle_callout(&mut self, id: CalloutId, result: CalloutResult, clocks: Clocks) {
        let was_sent = !matches!(result, CalloutResult::NotSent);
        if let Some(call) = self.documents.batches.calls.remove(&id) {
            self.take_item(call, result, clocks);
        } else if let Some(mut pending) = self.callouts.pending.remove(&id) {
            self.callouts.refreshes -= usize::from(!pending.has_client);
            let is_refresh = !pending.has_client;
            pending.has_client &=
                matches!(self.streams.get(&pending.fetch.request.stream), Some(Stream::Calling));
            let will_do =
                self.judge_detour(pending.detour.as_ref(), &pending.fetch, &result, clocks.now);
            match result {
                _ if !will_do => self.go_direct(pending, is_refresh, clocks.now),
                CalloutResult::Answered { headers, body } => {
                    self.take_answer(pending, &headers, body, clocks)
                }
                CalloutResult::Broken => {
                    let headers =
                        Headers::from_iter([(":status", "502"), ("content-type", "text/plain")]);
                    self.take_answer(
                        pending,
                        &headers,
                        "the origin's answer broke off\n".into(),
                        clocks,
                    );
                }
                CalloutResult::TooLarge => self.drop_entry(pending, Detail::TooLarge, clocks.now),
                CalloutResult::NotSent => self.distrust(pending, clocks.now),
            }
        } else {
            self.take_tier_reply(id, result, clocks);
        }
        // A refusal comes within the callback that dispatched it, which has had its share of work.
        match was_sent {
            true => self.do_chores(clocks.now),
            false => self.schedule_chores(),
        }
    }

    /// A replica has failed a fetch, so the plain key is asked.
    fn go_direct(&mut self, pending: Pending, is_refresh: bool, now: Instant) {
        match pending {
            Pending { fetch, plain, timeout, detour: Some(detour), .. } if is_refresh => {
                self.call_out(fetch, Replay { plain, outbound: detour.direct, timeout }, false)
            }
            pending => self.go_inline(pending, now),
        }
    }

    fn take_answer(
        &mut self,
        mut pending: Pending,
        headers: &Headers,
        body: Bytes,
        clocks: Clocks,
    ) {
        let (now, status) = (clocks.now, headers.status().unwrap_or(502));
        let Some(held) = pending.fetch.held.clone() else {
            // Only a replica is asked for what is not held.
            let response = Response { status, headers: headers.clone(), body };
            return self.conclude_detour(*pending.fetch, response, pending.has_client, clocks);
        };
        let (stored, request) = (&held.entry.response, pending.fetch.request.clone());
        let may_be_misdirected = self.detours.may_be_misdirected(&request, status);
        if matches!(status, 401 | 403) || may_be_misdirected && status != stored.status {
            return self.distrust(pending, now);
        }
        self.observe(&pending.fetch, status, now);
        if is_origin_failure(status) {
            let stand_in = pending.has_client.then(|| self.stand_in(&pending.fetch, status, now));
            self.fail(&mut pending.fetch, status, headers, clocks);
            if let Some(stand_in) = stand_in {
                let (response, explained) = stand_in.unwrap_or_else(|| {
                    let error = Response { status, headers: storable::kept_fields(headers), body };
                    (
                        error,
                        CacheStatus::forwarded(pending.fetch.reason).because(Detail::OriginError),
                    )
                });
                self.reply(&request, response, explained);
            }
            return;
        }
        let is_not_modified = status == 304 && conditional::has_validators(stored);
        let is_other = match is_not_modified {
            true => !conditional::confirms(headers, &stored.headers),
            false => status != stored.status,
        };
        if is_other {
            return self.drop_entry(pending, Detail::Status, now);
        }
        let habit = self.habits.of(request.key.route);
        let refusal = storable::check(
            stored.status,
            headers,
            &Directives::of_response(headers),
            &request.rule,
        );
        if let Err(detail @ (Detail::NoStore | Detail::Private)) = refusal
            && !habit.is_some_and(|habit| habit.adds(b"cache-control"))
        {
            return self.drop_entry(pending, detail, now);
        }
        let mut answer = headers.clone();
        if refusal.is_ok() {
            // All that are left are the rule's `strip_set_cookie`, which only a client should get.
            answer.retain(|name, _| name != b"set-cookie" || pending.has_client);
        }
        let version_header = request.rule.version_header.as_ref().map(|name| name.as_bytes());
        match carry_over::dress(&stored.headers, &answer, is_not_modified, habit, version_header) {
            Some(dressed) => self.accept(
                pending,
                &request,
                dressed,
                (!is_not_modified).then_some((status, body)),
                clocks,
            ),
            None => self.distrust_entry(pending, now),
        }
    }

    /// `content` is `None` for a 304.
    fn accept(
        &mut self,
        mut pending: Pending,
        request: &Request,
        Dressed { headers, unexplained }: Dressed,
        content: Option<(u16, Bytes)>,
        clocks: Clocks,
    ) {
        let fetch = &mut pending.fetch;
        if content.is_some() {
            let unconfirmed = unexplained
                .filter(|&difference| !self.trust.is_confirmed(request.key.route, difference));
            let since = fetch.guess.map_or(clocks.now, |guess| guess.since);
            fetch.guess = unconfirmed.map(|difference| Guess { difference, since });
        }
        // A caller that is waiting anyway gets the real thing rather than a guess, at the price of a
        // second fetch. Not so if the callout was only a precaution, on a route that was new here.
        let is_altered =
            self.habits.of(request.key.route).is_some_and(|habit| !habit.is_harmless())
                || fetch.held.as_ref().is_some_and(|held| !held.journey().is_plain());
        let wants_real_thing = content.is_some() && fetch.guess.is_some() && is_altered;
        let varies_on_unsent = headers
            .list("vary")
            .map(<[u8]>::to_ascii_lowercase)
            .any(|name| !request.headers.all(&name).eq(pending.plain.all(&name)));
        if pending.has_client && (varies_on_unsent || wants_real_thing) {
            return self.go_inline(pending, clocks.now);
        }
        let Pending { fetch, plain, has_client, .. } = pending;
        let concluded = match content {
            None => self.revalidate(*fetch, &headers, Some(&plain), clocks),
            Some((status, body)) => {
                let explained = CacheStatus::forwarded(fetch.reason);
                Some(self.conclude(
                    *fetch,
                    Response { status, headers, body },
                    Some(&plain),
                    explained,
                    clocks,
                ))
            }
        };
        if let Some((response, explained)) = concluded.filter(|_| has_client) {
            self.reply(request, response, explained);
        }
    }

    /// The origin no longer stands behind the entry. A real request fetches whatever took its place.
    fn drop_entry(&mut self, mut pending: Pending, detail: Detail, now: Instant) {
        if pending.has_client {
            return self.go_inline(pending, now);
        }
        // Nothing shows that the new response cannot be shared, so waiters elect a leader.
        let ticket = pending.fetch.ticket.take();
        self.refuse(&mut pending.fetch, 200, detail, now);
        self.land(ticket, Ending::Abandoned, now);
    }

    fn distrust(&mut self, pending: Pending, now: Instant) {
        self.trust.distrust(pending.fetch.request.key.route, now);
        self.distrust_entry(pending, now);
    }

    /// The next request for the entry, on any worker, refreshes it inline.
    fn distrust_entry(&mut self, pending: Pending, now: Instant) {
        if let Some(held) = pending.fetch.held.as_deref() {
            let noted = self
                .store
                .set_journey(held.into(), Journey { is_inline_only: true, ..held.journey() });
            self.tolerate(noted);
        }
        self.go_inline(pending, now);
    }

    fn go_inline(&mut self, Pending { mut fetch, has_client, .. }: Pending, now: Instant) {
        if !has_client {
            return self.abandon(*fetch, now);
        }
        fetch.asked_at = now;
        self.forward(fetch);
    }
}
