//! Sends the cache's answers, and sees that they leave Envoy as they were stored.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::lookup::Candidate;
use super::request::{Part, Request};
use super::{Action, Chunk, Engine, Exchange, Stream, StreamId};
use crate::local_reply::{self, Habit};
use crate::message::Response;
use crate::metrics::Metric;
use crate::semantics::cache_status::{CacheStatus, Detail, Forwarded};
use crate::semantics::conditional;
use crate::store::{Prepared, SharedMemory};
use crate::time::{Instant, millis};

/// One answer in this many has its age recorded.
const AGE_SAMPLING: u8 = 64;
/// One reply in this many is checked in full, even on a route that has left all others alone.
const CHECK_SAMPLING: u8 = 255;

pub(super) struct Replied {
    response: Rc<Response>,
    /// `None` for the cache's own messages, which teach nothing about a route.
    route: Option<u64>,
}

impl<M: SharedMemory> Engine<M> {
    /// Answers from the store. `stale` says why an entry past its lifetime will do.
    pub(super) fn answer(
        &mut self,
        request: &Request,
        candidate: &Candidate,
        stale: Option<Detail>,
        now: Instant,
    ) {
        let status = if request.waited.has_parked {
            self.count(Metric::Coalesced, Some(&request.rule));
            let reason = if stale.is_some() { Forwarded::Stale } else { Forwarded::UriMiss };
            CacheStatus { is_collapsed: true, ..CacheStatus::forwarded(reason) }
        } else {
            self.count(Metric::Hits, Some(&request.rule));
            CacheStatus::hit()
        };
        let status = CacheStatus { detail: stale, ..status };
        if request.takes_it_plain() {
            return self.answer_plainly(request, candidate, status, now);
        }
        let (response, status) = self.take_out(request, candidate, status, now);
        self.reply(request, response, status);
    }

    fn answer_plainly(
        &mut self,
        request: &Request,
        candidate: &Candidate,
        status: CacheStatus,
        now: Instant,
    ) {
        let status = self.note_use(request, candidate, status, now);
        let (held, age) = (&candidate.held, candidate.standing.age());
        let prepared =
            held.prepared.take().filter(|last| last.age == age.as_secs() && last.status == status);
        let prepared = prepared.unwrap_or_else(|| {
            let mut response = with_age(&held.entry.response, age);
            let cache_status = request.explain(status, &mut response.headers);
            Prepared { age: age.as_secs(), status, cache_status, response: response.into() }
        });
        let (stream, cache_status) = (request.stream, prepared.cache_status.clone());
        self.actions.push(Action::Label { stream, cache_status });
        self.send(stream, prepared.response.clone(), Some(request.key.route));
        held.prepared.set(Some(prepared));
    }

    /// A copy of an entry to send, with its age.
    pub(super) fn take_out(
        &mut self,
        request: &Request,
        candidate: &Candidate,
        status: CacheStatus,
        now: Instant,
    ) -> (Response, CacheStatus) {
        let status = self.note_use(request, candidate, status, now);
        (with_age(&candidate.held.entry.response, candidate.standing.age()), status)
    }

    /// Returns `status` with the entry's `ttl`.
    fn note_use(
        &mut self,
        request: &Request,
        Candidate { held, standing }: &Candidate,
        status: CacheStatus,
        now: Instant,
    ) -> CacheStatus {
        self.store.touch(held, now);
        if status.detail.is_some() {
            self.count(Metric::StaleHits, Some(&request.rule));
        }
        if self.rng.u8(..AGE_SAMPLING) == 0 {
            let value = millis(standing.data_age);
            self.actions.push(Action::Measure { metric: Metric::ServedAgeMs, rule: None, value });
        }
        CacheStatus { ttl: Some(standing.ttl()), ..status }
    }

    /// Answers a request that has not been forwarded.
    pub(super) fn reply(&mut self, request: &Request, response: Response, status: CacheStatus) {
        if let Some(item) = request.item() {
            return self.answer_item(item, &response, status, request.arrived);
        }
        let response = self.finish(request, response, status);
        self.send(request.stream, response, Some(request.key.route));
    }

    pub(super) fn send(
        &mut self,
        stream: StreamId,
        response: impl Into<Rc<Response>>,
        route: Option<u64>,
    ) {
        let response = response.into();
        self.actions.push(Action::Reply { stream, response: response.clone() });
        self.streams.insert(stream, Stream::Replied(Replied { response, route }));
    }

    /// Cuts a whole response down to what the request asked for, and explains it.
    fn finish(
        &mut self,
        request: &Request,
        mut response: Response,
        status: CacheStatus,
    ) -> Response {
        if let Part::Fields(projection) = &request.part {
            response = self.project(projection, response, request.arrived);
        }
        if request.has_conditions || request.has_range {
            response = conditional::narrow(&request.headers, response);
        }
        let cache_status = request.explain(status, &mut response.headers);
        self.actions.push(Action::Label { stream: request.stream, cache_status });
        response
    }

    /// Gives a waiter the status of the fetch that it waited for. The body was for its leader.
    pub(super) fn share_failure(&mut self, request: &Request, status: u16) {
        self.count(Metric::Coalesced, Some(&request.rule));
        let explanation =
            CacheStatus { is_collapsed: true, ..CacheStatus::forwarded(Forwarded::UriMiss) };
        let response = Response::text(status, "the origin failed to answer this request");
        self.reply(request, response, explanation.because(Detail::OriginError));
    }

    /// Puts `response` in place of the origin's, whose headers are passing now.
    pub(super) fn substitute(
        &mut self,
        request: &Request,
        response: Response,
        status: CacheStatus,
        is_last: bool,
    ) -> Option<Stream> {
        let mut response = self.finish(request, response, status);
        if !is_last || request.is_head || response.body.is_empty() {
            return self.rewrite_in_place(response);
        }
        // With no body callback to come, only a new reply can carry a body. It passes no filter, so
        // what the route will add again has to be left out beforehand.
        if let Some(habit) = self.habits.of(request.key.route) {
            response.headers.retain(|name, _| !habit.adds(name));
        }
        self.actions.push(Action::Reply { stream: request.stream, response: Rc::new(response) });
        None
    }

    pub(super) fn rewrite_in_place(&mut self, response: Response) -> Option<Stream> {
        self.actions.push(Action::ReplaceResponseHeaders(local_reply::header_map(&response)));
        Some(Stream::Substituting(response.body))
    }

    pub(super) fn substitute_chunk(&mut self, body: Bytes) -> Option<Stream> {
        self.actions.push(Action::ReplaceChunk(body));
        Some(Stream::Substituting(Bytes::new()))
    }

    /// The cache's own reply is passing its response callback.
    pub(super) fn repair(
        &mut self,
        replied: Replied,
        exchange: &impl Exchange,
        is_last: bool,
    ) -> Option<Stream> {
        let Replied { response, route } = &replied;
        // Copying the headers back would add a tenth to a hit. Their size tells nearly as much.
        if route.is_some_and(|route| self.habits.are_harmless(route))
            && self.rng.u8(..CHECK_SAMPLING) != 0
            && local_reply::untouched_size(response) == Some(exchange.response_headers_size())
        {
            return Some(Stream::Replied(replied));
        }
        let live = exchange.response_headers();
        let (repaired, habit) =
            local_reply::repair(response, &live, route.and_then(|route| self.habits.of(route)));
        let mangles = habit.mangles;
        if let Some(route) = route.filter(|_| response.status == 200 || !habit.added.is_empty()) {
            self.habits.learn(
                route,
                Habit { mangles: mangles && response.status == 200, ..habit },
                exchange.now(),
            );
        }
        // A mapper that removed the body leaves no callback in which to put it back.
        if is_last && !response.body.is_empty() && !live.contains("content-length") {
            return None;
        }
        self.actions.push(Action::ReplaceResponseHeaders(repaired));
        match mangles || response.status != 200 {
            true => Some(Stream::Substituting(response.body.clone())),
            false => Some(Stream::Replied(replied)),
        }
    }

    /// Catches a mapper that the size of the headers did not give away.
    pub(super) fn check_body(
        &mut self,
        replied: &Replied,
        exchange: &impl Exchange,
        chunk: Chunk,
    ) -> Option<Stream> {
        if let Some(route) = replied.route.filter(|_| chunk.len != replied.response.body.len()) {
            self.habits.learn(route, Habit { mangles: true, ..Habit::default() }, exchange.now());
            self.actions.push(Action::ReplaceChunk(replied.response.body.clone()));
        }
        None
    }
}

pub(super) fn with_age(stored: &Response, age: Duration) -> Response {
    // Room for `Age` and `Cache-Status`.
    let mut headers = stored.headers.with_room(2, 96);
    headers.push("age", itoa::Buffer::new().format(age.as_secs()));
    Response { status: stored.status, headers, body: stored.body.clone() }
}
