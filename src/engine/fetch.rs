//! A request's trip to the origin, up to the headers of its response.

use std::rc::Rc;
use std::time::Duration;

use super::deliver::with_age;
use super::lookup::Found;
use super::request::Request;
use super::{Action, Engine, Exchange, Stream};
use crate::message::{Headers, Response};
use crate::metrics::Metric;
use crate::semantics::cache_status::{CacheStatus, Detail, Forwarded};
use crate::semantics::{conditional, date, is_origin_failure, storable};
use crate::store::{Ending, Guess, Held, SharedMemory, Ticket};
use crate::time::{Clocks, Instant, millis};

pub(super) struct Fetch {
    pub request: Request,
    pub reason: Forwarded,
    /// The entry that the response replaces.
    pub held: Option<Rc<Held>>,
    pub ticket: Option<Ticket>,
    /// The purge epoch before the origin was asked.
    pub born: u64,
    pub asked_at: Instant,
    pub conditions: Conditions,
    /// What a callout made of the held entry's headers, for a real response to confirm.
    pub guess: Option<Guess>,
    /// Under `mode: shadow`, who is asking.
    pub caller: Option<u64>,
    /// What it has of the budget.
    pub reserved: usize,
    pinned: Option<Rc<Held>>,
}

/// Whose conditions went to the origin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Conditions {
    /// The caller's, if it had any.
    Callers,
    /// None, so that the response is whole. The caller's are applied to it afterwards.
    Withheld,
    /// The held entry's validators.
    Ours,
}

impl<M: SharedMemory> Engine<M> {
    /// Sends a request that the store cannot answer to the origin, by the route or by a callout.
    pub(super) fn fetch(
        &mut self,
        request: Request,
        found: Found,
        ticket: Option<Ticket>,
        reason: Forwarded,
        now: Instant,
    ) {
        if let Some(item) = request.item() {
            return self.fetch_item(item, request, &found, ticket, reason, now);
        }
        self.count(Metric::Misses, Some(&request.rule));
        let has_fallback = found
            .candidate
            .as_ref()
            .is_some_and(|held| request.demand.accepts_on_error(&held.standing));
        let mut fetch = self.begin(request, &found, ticket, reason, now);
        if let Some(replay) = self.replay_for_replica(&fetch, now) {
            return self.call_out_for_client(fetch, replay);
        }
        if let Some(held) = fetch.held.as_ref().filter(|_| fetch.request.can_fill()) {
            // A 304 would show nothing of how the route treats a response now.
            let has_validators = conditional::has_validators(&held.entry.response)
                && self.trust.is_current(fetch.request.key.route, &held.entry.meta, now);
            // A 304 or an empty error can only be replaced by a late reply, which passes no filter
            // and cannot be repaired. Where that would show, the request waits for a callout instead.
            if self.habits.are_harmless(fetch.request.key.route) && held.journey().is_plain() {
                fetch.conditions = if has_validators { Conditions::Ours } else { fetch.conditions };
            } else if (has_validators || has_fallback)
                && let Some(replay) = self.replay(&fetch.request, held, now)
            {
                return self.call_out_for_client(fetch, replay);
            }
        }
        self.forward(fetch);
    }

    pub(super) fn begin(
        &mut self,
        request: Request,
        found: &Found,
        ticket: Option<Ticket>,
        reason: Forwarded,
        now: Instant,
    ) -> Box<Fetch> {
        let held = found.candidate.as_ref().map(|candidate| candidate.held.clone());
        let held = held.filter(|held| self.store.pin(held, now));
        let is_leading = ticket.is_some_and(|ticket| ticket.is_leading());
        Box::new(Fetch {
            conditions: if is_leading { Conditions::Withheld } else { Conditions::Callers },
            guess: held.as_ref().and_then(|held| held.entry.meta.guess),
            reserved: 0,
            pinned: held.clone(),
            born: found.sighting.epoch,
            asked_at: now,
            caller: None,
            request,
            reason,
            held,
            ticket,
        })
    }

    pub(super) fn forward(&mut self, fetch: Box<Fetch>) {
        let request = &fetch.request;
        let mut edits = request.edits();
        if fetch.conditions != Conditions::Callers && request.has_conditions {
            edits.extend(["if-none-match", "if-modified-since"].map(|name| (name.into(), None)));
        }
        if let Some(held) = fetch.held.as_ref().filter(|_| fetch.conditions == Conditions::Ours) {
            let validators = conditional::validators(&held.entry.response);
            edits.extend(validators.map(|(name, value)| (name.into(), Some(value.into()))));
        }
        self.count_spread(&request.rule, request.replica.filter(|_| !request.is_shadow()));
        self.actions.push(Action::Forward { stream: request.stream, edits });
        self.streams.insert(request.stream, Stream::Fetching(fetch));
    }

    /// The response's headers are passing.
    pub(super) fn receive(
        &mut self,
        mut fetch: Box<Fetch>,
        exchange: &impl Exchange,
        is_last: bool,
    ) -> Option<Stream> {
        let (clocks, headers) = (exchange.clocks(), exchange.response_headers());
        let (now, status) = (clocks.now, headers.status().unwrap_or(502));
        self.observe(&fetch, status, now);
        let explained = CacheStatus::forwarded(fetch.reason);
        if status == 304 && fetch.conditions == Conditions::Ours {
            let request = fetch.request.clone();
            let (response, explained) = self.revalidate(*fetch, &headers, None, clocks)?;
            return self.substitute(&request, response, explained, is_last);
        }
        let mut is_storable = status < 400 || !exchange.is_local_reply();
        if is_origin_failure(status) {
            let needs_late_reply = is_last && !fetch.request.is_head;
            let would_be_mangled =
                self.habits.of(fetch.request.key.route).is_some_and(|habit| habit.mangles);
            if !(fetch.request.is_shadow() || needs_late_reply && would_be_mangled)
                && fetch.request.item().is_none()
                && let Some((response, explained)) = self.stand_in(&fetch, status, now)
            {
                self.fail(&mut fetch, status, &headers, clocks);
                return self.substitute(&fetch.request, response, explained, is_last);
            }
            is_storable &= !self.holds_usable(&fetch.request, now);
        }
        let admitted = match is_storable {
            true => self.admit(&fetch, status, &headers, clocks),
            false => Err(Detail::Status),
        };
        // An edit, or a later filter, may have sent the request to another route than its key names.
        let is_on_course = |_: &_| exchange.route_id() == fetch.request.key.route;
        let admitted =
            admitted.and_then(|draft| Some(draft).filter(is_on_course).ok_or(Detail::Rerouted));
        let admitted =
            admitted.and_then(|draft| self.reserve_body(&mut fetch, &headers, now).map(|()| draft));
        match admitted {
            Ok(draft) => {
                let is_muted =
                    self.pass_on(&fetch, &headers, CacheStatus { is_stored: true, ..explained });
                self.start_fill(*fetch, draft, &headers, is_muted, is_last.then_some(now))
            }
            Err(mut detail) => {
                if is_origin_failure(status) {
                    detail = Detail::OriginError;
                    self.fail(&mut fetch, status, &headers, clocks);
                } else {
                    self.refuse(&mut fetch, status, detail, now);
                }
                let is_muted = self.pass_on(&fetch, &headers, explained.because(detail));
                is_muted.then(|| Stream::Substituting(bytes::Bytes::new()))
            }
        }
    }

    /// Lets the origin's response through, explained. Returns whether it became a 304 on the way,
    /// for a caller whose conditions were withheld.
    fn pass_on(&mut self, fetch: &Fetch, headers: &Headers, status: CacheStatus) -> bool {
        let request = &fetch.request;
        let mut fields = Headers::new();
        let cache_status = request.explain(status, &mut fields);
        self.actions.push(Action::Label { stream: request.stream, cache_status });
        let is_muted = fetch.conditions != Conditions::Callers
            && request.has_conditions
            && headers.status() == Some(200)
            // The connection would stay busy with a body that nobody gets.
            && !matches!(status.detail, Some(Detail::TooLarge | Detail::Streaming))
            && conditional::caller_is_current(&request.headers, headers);
        if is_muted {
            let mut not_modified = conditional::not_modified_fields(headers);
            not_modified.set(":status", "304");
            not_modified.extend(fields.iter());
            self.actions.push(Action::ReplaceResponseHeaders(not_modified));
        } else if !request.is_shadow() {
            self.actions.push(Action::AddResponseHeaders(fields));
        }
        is_muted
    }

    /// Renews the held entry by a 304, and returns the response that it stands for.
    pub(super) fn revalidate(
        &mut self,
        mut fetch: Fetch,
        not_modified: &Headers,
        sent: Option<&Headers>,
        clocks: Clocks,
    ) -> Option<(Response, CacheStatus)> {
        self.count(Metric::Revalidations, Some(&fetch.request.rule));
        let stored = fetch.held.as_ref()?.entry.response.clone();
        let headers = conditional::freshen(&stored.headers, not_modified);
        let explained =
            CacheStatus { origin_status: Some(304), ..CacheStatus::forwarded(fetch.reason) };
        if !conditional::confirms(not_modified, &stored.headers) {
            self.refuse(&mut fetch, 200, Detail::Status, clocks.now);
            return Some((with_age(&stored, Duration::ZERO), explained.because(Detail::Status)));
        }
        Some(self.conclude(fetch, Response { headers, ..stored }, sent, explained, clocks))
    }

    /// Stores a response that is already whole, and returns it as its caller gets it. `sent` is the
    /// request, if a callout fetched it.
    pub(super) fn conclude(
        &mut self,
        mut fetch: Fetch,
        mut whole: Response,
        sent: Option<&Headers>,
        explained: CacheStatus,
        clocks: Clocks,
    ) -> (Response, CacheStatus) {
        if let Some(sent) = sent {
            fetch.request.headers = sent.clone();
        }
        let outcome = match self.admit(&fetch, whole.status, &whole.headers, clocks) {
            Ok(mut draft) => {
                draft.inherit(fetch.held.as_deref(), fetch.guess);
                let age = draft.entry.data_age(clocks.now);
                self.store_draft(&mut fetch, draft, whole.body.clone(), clocks.now).map(|_| age)
            }
            Err(detail) => Err(self.refuse(&mut fetch, whole.status, detail, clocks.now)),
        };
        // The cookies of this exchange are its caller's own.
        let cookies: Headers =
            whole.headers.all("set-cookie").map(|line| ("set-cookie", line)).collect();
        whole.headers = storable::kept_fields(&whole.headers);
        whole.headers.extend(cookies.iter());
        match outcome {
            Ok(age) => (with_age(&whole, age), CacheStatus { is_stored: true, ..explained }),
            Err(detail) => (whole, explained.because(detail)),
        }
    }

    /// The stale answer that takes the place of an error.
    pub(super) fn stand_in(
        &mut self,
        fetch: &Fetch,
        status: u16,
        now: Instant,
    ) -> Option<(Response, CacheStatus)> {
        let candidate = self.fallback(&fetch.request, now)?;
        let explained = CacheStatus {
            origin_status: Some(status),
            detail: (!candidate.standing.is_fresh()).then_some(Detail::StaleIfError),
            ..CacheStatus::forwarded(fetch.reason)
        };
        Some(self.take_out(&fetch.request, &candidate, explained, now))
    }

    /// Whether an entry is held that some caller could still be given.
    fn holds_usable(&mut self, request: &Request, now: Instant) -> bool {
        let standing =
            self.find(request, now).ok().and_then(|found| Some(found.candidate?.standing));
        standing.is_some_and(|standing| standing.age() < standing.lifespan.useful_until())
    }

    pub(super) fn observe(
        &mut self,
        Fetch { request, asked_at, .. }: &Fetch,
        status: u16,
        now: Instant,
    ) {
        let (rule, url) = (&request.rule, &request.key.url);
        let has_failed = is_origin_failure(status);
        self.health.record(request.origin(), has_failed, now);
        if has_failed {
            self.count(Metric::OriginErrors, Some(rule));
        }
        let value = millis(now.since(*asked_at));
        self.actions.push(Action::Measure {
            metric: Metric::OriginLatencyMs,
            rule: Some(rule.index),
            value,
        });
        self.reporting.tally.note_latency(&rule.name, rule.key_id(url), url, value);
    }

    /// Ends a fetch that the origin failed. The held entry stays.
    pub(super) fn fail(
        &mut self,
        fetch: &mut Fetch,
        status: u16,
        headers: &Headers,
        clocks: Clocks,
    ) {
        let retry_after = date::retry_after(headers, clocks.wall);
        self.end_fetch(fetch, Ending::Failed { status, retry_after }, clocks.now);
    }

    pub(super) fn abandon(&mut self, mut fetch: Fetch, now: Instant) {
        self.end_fetch(&mut fetch, Ending::Abandoned, now);
    }

    pub(super) fn end_fetch(&mut self, fetch: &mut Fetch, ending: Ending, now: Instant) {
        self.store.release(std::mem::take(&mut fetch.reserved));
        fetch.pinned.take().inspect(|held| self.store.unpin(held));
        self.give_up_grant(&mut fetch.request, ending, now);
        self.land(fetch.ticket.take(), ending, now);
    }
}
