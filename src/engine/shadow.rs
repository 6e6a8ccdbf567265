//! `mode: shadow`: every request goes on unchanged, and the cache counts what it would have done.

use std::rc::Rc;

use bstr::ByteSlice;

use super::arrive::Pass;
use super::lookup::Found;
use super::request::Request;
use super::{Action, ActiveRule, Chunk, Edit, Engine, Exchange, Stream};
use crate::metrics::Metric;
use crate::request::caller;
use crate::semantics::cache_status::{CacheStatus, Forwarded};
use crate::semantics::demand::Verdict;
use crate::semantics::is_origin_failure;
use crate::store::{Held, SharedMemory};
use crate::time::Instant;

/// A hit that was not served, being checked against what the origin sends instead.
pub(super) struct Comparison {
    rule: Rc<ActiveRule>,
    pub held: Rc<Held>,
    is_same_caller: bool,
    /// How much of the body has matched so far.
    matched: usize,
}

impl<M: SharedMemory> Engine<M> {
    pub(super) fn shadow(&mut self, request: Request, exchange: &impl Exchange, now: Instant) {
        let peer = exchange.peer();
        let address = peer.rsplit_once_str(":").map_or(peer.as_slice(), |(address, _port)| address);
        let caller = caller(&exchange.request_headers(), &request.rule, exchange, address);
        let edits: Vec<Edit> =
            request.changed.iter().map(|name| (name.as_bytes().into(), None)).collect();
        let Ok(found) = self.find(&request, now) else {
            return self.pass(request.stream, edits, Pass::default());
        };
        let verdict =
            found.candidate.as_ref().map(|candidate| request.demand.judge(&candidate.standing));
        let would_hit = matches!(verdict, Some(Verdict::Fresh | Verdict::Stale(_)));
        self.count(
            if would_hit { Metric::ShadowHits } else { Metric::ShadowMisses },
            Some(&request.rule),
        );
        let stream = request.stream;
        let next = match &found {
            Found { candidate: Some(candidate), .. } if verdict == Some(Verdict::Fresh) => {
                self.store.touch(&candidate.held, now);
                let cache_status =
                    CacheStatus { ttl: Some(candidate.standing.ttl()), ..CacheStatus::hit() }
                        .render();
                self.actions.push(Action::Label { stream, cache_status });
                let held = candidate.held.clone();
                let is_same_caller = held.entry.meta.caller == Some(caller);
                let comparison =
                    Comparison { rule: request.rule.clone(), held, is_same_caller, matched: 0 };
                (request.can_fill() && self.store.pin(&comparison.held, now))
                    .then(|| Stream::Shadowing(Box::new(comparison)))
            }
            _ => {
                let reason = if verdict.is_some() { Forwarded::Stale } else { Forwarded::UriMiss };
                let mut fetch = self.begin(request, &found, None, reason, now);
                fetch.caller = Some(caller);
                Some(Stream::Fetching(fetch))
            }
        };
        self.actions.push(Action::Forward { stream, edits });
        self.advance(stream, next);
    }

    pub(super) fn compare_head(
        &mut self,
        comparison: Box<Comparison>,
        exchange: &impl Exchange,
        is_last: bool,
    ) -> Option<Stream> {
        let (headers, stored) = (exchange.response_headers(), &comparison.held.entry.response);
        let status = headers.status().unwrap_or(502);
        // None of these shows what the bytes of the response are now.
        let is_comparable = status != 304
            && !is_origin_failure(status)
            && headers.get("content-encoding") == stored.headers.get("content-encoding");
        let differs = status != stored.status || is_last && !stored.body.is_empty();
        match is_last || differs || !is_comparable {
            true => self.end_comparison(&comparison, is_comparable && differs),
            false => Some(Stream::Shadowing(comparison)),
        }
    }

    pub(super) fn compare_chunk(
        &mut self,
        mut comparison: Box<Comparison>,
        exchange: &impl Exchange,
        chunk: Chunk,
    ) -> Option<Stream> {
        let rest =
            comparison.held.entry.response.body.get(comparison.matched..).unwrap_or_default();
        let differs =
            chunk.is_last && chunk.len != rest.len() || !rest.starts_with(&exchange.chunk());
        comparison.matched += chunk.len;
        match differs || chunk.is_last {
            true => self.end_comparison(&comparison, differs),
            false => Some(Stream::Shadowing(comparison)),
        }
    }

    fn end_comparison(&mut self, comparison: &Comparison, differs: bool) -> Option<Stream> {
        self.store.unpin(&comparison.held);
        if differs {
            let metric = match comparison.is_same_caller {
                true => Metric::ShadowMismatchesSameCaller,
                false => Metric::ShadowMismatchesOtherCaller,
            };
            self.count(metric, Some(&comparison.rule));
        }
        None
    }
}
