//! A callout's answer is used only if it proves equivalent to what a real request would have got.

use bytes::Bytes;

use super::{Pending, Replay};
use crate::engine::request::Request;
use crate::engine::{CalloutId, CalloutResult, Engine, Stream};
use crate::message::Response;
use crate::origin::carry_over::{self, Dressed};
use crate::semantics::cache_control::Directives;
use crate::semantics::cache_status::{CacheStatus, Detail};
use crate::semantics::{conditional, is_origin_failure, storable};
use crate::store::{Ending, Guess, Journey, SharedMemory};
use crate::time::{Clocks, Instant};

impl<M: SharedMemory> Engine<M> {
    /// Every callout must be answered by one of these, unless the engine is dropped.
    pub fn handle_callout(&mut self, id: CalloutId, result: CalloutResult, clocks: Clocks) {
        let was_sent = !matches!(result, CalloutResult::NotSent);
        if let Some(call) = self.documents.batches.calls.remove(&id) {
            self.take_item(call, result, clocks);
        } else if let Some(pending) = self.callouts.pending.remove(&id) {
            self.take_result(pending, result, clocks);
        } else {
            self.take_tier_reply(id, result, clocks);
        }
        // A refusal comes within the callback that dispatched it, which has had its share of work.
        match was_sent {
            true => self.do_chores(clocks.now),
            false => self.schedule_chores(),
        }
    }

    fn take_result(&mut self, mut pending: Pending, result: CalloutResult, clocks: Clocks) {
        let (now, is_refresh) = (clocks.now, !pending.has_client);
        self.callouts.refreshes -= usize::from(is_refresh);
        pending.has_client &=
            matches!(self.streams.get(&pending.fetch.request.stream), Some(Stream::Calling));
        if !self.judge_detour(pending.detour.as_ref(), &pending.fetch, &result, now) {
            return self.go_direct(pending, is_refresh, now);
        }
        let response = match result {
            CalloutResult::Answered { headers, body } => {
                Response { status: headers.status().unwrap_or(502), headers, body }
            }
            CalloutResult::Broken => Response::text(502, "the origin's answer broke off"),
            CalloutResult::TooLarge => return self.drop_entry(pending, Detail::TooLarge, now),
            CalloutResult::NotSent => return self.distrust(pending, now),
        };
        self.take_answer(pending, response, clocks);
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

    fn take_answer(&mut self, pending: Pending, response: Response, clocks: Clocks) {
        let (now, status) = (clocks.now, response.status);
        let Some(held) = pending.fetch.held.clone() else {
            // Only a replica is asked for what is not held.
            return self.conclude_detour(*pending.fetch, response, pending.has_client, clocks);
        };
        let (stored, request) = (&held.entry.response, pending.fetch.request.clone());
        let may_be_misdirected = self.detours.may_be_misdirected(&request, status);
        if matches!(status, 401 | 403) || may_be_misdirected && status != stored.status {
            return self.distrust(pending, now);
        }
        self.observe(&pending.fetch, status, now);
        if is_origin_failure(status) {
            return self.take_failure(pending, response, clocks);
        }
        let Response { mut headers, body, .. } = response;
        let is_not_modified = status == 304 && conditional::has_validators(stored);
        let is_other = match is_not_modified {
            true => !conditional::confirms(&headers, &stored.headers),
            false => status != stored.status,
        };
        if is_other {
            return self.drop_entry(pending, Detail::Status, now);
        }
        let habit = self.habits.of(request.key.route);
        let directives = Directives::of_response(&headers);
        let refusal = storable::check(stored.status, &headers, &directives, &request.rule);
        if let Err(detail @ (Detail::NoStore | Detail::Private)) = refusal
            && !habit.is_some_and(|habit| habit.adds(b"cache-control"))
        {
            return self.drop_entry(pending, detail, now);
        }
        if refusal.is_ok() {
            // All that are left are the rule's `strip_set_cookie`, which only a client should get.
            headers.retain(|name, _| name != b"set-cookie" || pending.has_client);
        }
        let version_header = request.rule.version_header.as_ref().map(|name| name.as_bytes());
        let content = (!is_not_modified).then_some((status, body));
        match carry_over::dress(&stored.headers, &headers, is_not_modified, habit, version_header) {
            Some(dressed) => self.accept(pending, &request, dressed, content, clocks),
            None => self.distrust_entry(pending, now),
        }
    }

    /// The held entry stays. A client gets it if that is allowed, and else the origin's error.
    fn take_failure(&mut self, pending: Pending, error: Response, clocks: Clocks) {
        let Pending { mut fetch, has_client, .. } = pending;
        let stand_in = has_client.then(|| self.stand_in(&fetch, error.status, clocks.now));
        self.fail(&mut fetch, error.status, &error.headers, clocks);
        let Some(stand_in) = stand_in else { return };
        let (response, explained) = stand_in.unwrap_or_else(|| {
            let explained = CacheStatus::forwarded(fetch.reason).because(Detail::OriginError);
            (Response { headers: storable::kept_fields(&error.headers), ..error }, explained)
        });
        self.reply(&fetch.request, response, explained);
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
