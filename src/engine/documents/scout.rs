//! Real requests for a batch's items, and what the cache learns from them.
//!
//! A batch can send its own stream through the router once, as a request for one item. That works on
//! any route and cluster, but Envoy shows what it did to the request only when the stream has ended.
//! A batch that needs to know that for its other items redirects its caller to where it already is.

use bytes::Bytes;

use super::Reshaping;
use super::batch::Item;
use super::intake::{Intake, Taken};
use crate::engine::fetch::Fetch;
use crate::engine::request::Request;
use crate::engine::{Action, Chunk, Engine, Exchange, StreamId};
use crate::local_reply;
use crate::message::{Headers, Response};
use crate::metrics::Metric;
use crate::origin::course::{self, Course, CourseKey, Outfit, Passage};
use crate::origin::replay::{self, Trace};
use crate::projection::{Coding, Outcome};
use crate::semantics::cache_status::{CacheStatus, Detail, Forwarded};
use crate::semantics::is_origin_failure;
use crate::store::{Purge, Rewrite, Selector, SharedMemory, StoreError};
use crate::time::Instant;
use crate::url::{Url, split_target};

/// A real request for an item, which the origin has answered.
pub(in crate::engine) struct Witness {
    key: CourseKey,
    request: Request,
    outfit: Option<Outfit>,
    /// Items that were stored because this request looked as if its route changed nothing.
    pub on_trust: Vec<Url>,
}

impl<M: SharedMemory> Engine<M> {
    pub(super) fn send_scout(&mut self, item: Item, mut fetch: Box<Fetch>) {
        self.count(Metric::Misses, Some(&fetch.request.rule));
        fetch.request.stream = item.batch;
        self.forward(fetch);
    }

    /// `is_telling` says that the end of the stream will show the course.
    pub(super) fn scout_headers(
        &mut self,
        scout: &Request,
        headers: &Headers,
        is_telling: bool,
        is_last: bool,
        now: Instant,
    ) -> Option<Reshaping> {
        let (item, stream, status) = (scout.item()?, scout.stream, headers.status().unwrap_or(502));
        let batch = self.documents.batches.open.get_mut(&stream)?;
        batch.note_cors(headers);
        if is_telling && batch.plan.awaits_scout() && !batch.stranded.is_empty() {
            let redirect = self.close_batch(stream)?.redirect();
            return self.answer_over(scout, redirect, is_last);
        }
        self.give_up_on_stranded(stream, now);
        let intake = (status == 200 && !is_last).then(|| self.begin_intake(headers, now)).flatten();
        if let Some(intake) = intake {
            let mut head =
                self.documents.batches.open.get(&stream)?.answer_with(Vec::new()).headers;
            head.push(":status", "200");
            self.actions.push(Action::ReplaceResponseHeaders(head));
            return Some(Reshaping::Scouting(intake));
        }
        match is_origin_failure(status).then(|| self.fallback(scout, now)).flatten() {
            Some(stale) => self.answer(scout, &stale, Some(Detail::StaleIfError), now),
            None => {
                self.fail_item(item, Outcome::Failed(if status == 200 { 502 } else { status }), now)
            }
        }
        let batch = self.close_batch(stream)?;
        self.answer_over(scout, batch.answer_with(batch.body()), is_last)
    }

    /// Puts `response` in place of the scout's.
    fn answer_over(
        &mut self,
        scout: &Request,
        mut response: Response,
        is_last: bool,
    ) -> Option<Reshaping> {
        if is_last {
            scout.explain(CacheStatus::forwarded(Forwarded::UriMiss), &mut response.headers);
            self.actions.push(Action::Reply { stream: scout.stream, response: response.into() });
            return None;
        }
        self.actions.push(Action::ReplaceResponseHeaders(local_reply::header_map(&response)));
        Some(Reshaping::Replacing(response.body))
    }

    pub(super) fn scout_chunk(
        &mut self,
        stream: StreamId,
        mut intake: Intake,
        exchange: &impl Exchange,
        chunk: Chunk,
    ) -> Option<Reshaping> {
        let index = self.documents.batches.open.get(&stream).and_then(|batch| batch.scout);
        let (item, now) = (Item { batch: stream, index: index.unwrap_or(0) }, exchange.now());
        match self.take_in(&mut intake, exchange, chunk) {
            Taken::Part => return Some(Reshaping::Scouting(intake)),
            Taken::Overflow(_) => self.fail_item(item, Outcome::Failed(507), now),
            Taken::Whole(body) => {
                let coding =
                    (intake.coding == Coding::Gzip).then_some(("content-encoding", "gzip"));
                let response =
                    Response { status: 200, headers: coding.into_iter().collect(), body };
                self.answer_item(item, &response, CacheStatus::default(), now);
            }
        }
        self.store.release(intake.reserved);
        let body = self.close_batch(stream).map_or(Bytes::new(), |batch| batch.body().into());
        Some(self.replace_rest(body))
    }

    /// Items that nothing can fetch get whatever is held and allowed.
    pub(super) fn give_up_on_stranded(&mut self, stream: StreamId, now: Instant) {
        let batch = self.documents.batches.open.get_mut(&stream);
        for request in batch.map(|batch| std::mem::take(&mut batch.stranded)).unwrap_or_default() {
            match (self.fallback(&request, now), request.item()) {
                (Some(held), _) => {
                    let stale = (!held.standing.is_fresh()).then_some(Detail::StaleIfError);
                    self.answer(&request, &held, stale, now);
                }
                (None, Some(item)) => {
                    self.count(Metric::Misses, Some(&request.rule));
                    self.fail_item(item, Outcome::Unfetched, now);
                }
                (None, None) => {}
            }
        }
    }

    pub(super) fn witness_of(
        &self,
        request: &Request,
        response: &Headers,
        exchange: &impl Exchange,
    ) -> Option<Witness> {
        let Request { rule, key, headers, .. } = request;
        // A request that Envoy answers itself may not have been rewritten yet.
        rule.batch.as_ref()?.item.0.id_in(key.url.path()).filter(|_| !exchange.is_local_reply())?;
        let key = match request.item() {
            Some(item) => self.documents.batches.open.get(&item.batch)?.plan.key,
            None if request.is_head => return None,
            None => CourseKey::new(rule.seed, key.url.host(), key.route, headers),
        };
        let outfit = (response.status() == Some(200)).then(|| Outfit::of(response)).flatten();
        Some(Witness { key, request: request.clone(), outfit, on_trust: Vec::new() })
    }

    pub(super) fn learn_course(
        &mut self,
        Witness { key, request, outfit, on_trust }: Witness,
        exchange: &impl Exchange,
    ) -> Result<(), StoreError> {
        let Request { rule, headers, .. } = &request;
        let Some(item) = rule.batch.as_ref().map(|batch| &batch.item.0) else { return Ok(()) };
        let id = item.id_in(request.key.url.path()).unwrap_or_default();
        let sent = exchange.request_headers();
        let trace = Trace::between(headers, &sent);
        if trace.as_ref().is_none_or(|trace| trace.rewrite != Rewrite::default()) {
            for url in on_trust {
                self.store.purge(&Purge::hard(Selector::Url(url)), exchange.now())?;
            }
        }
        // A rewritten query could hold the id, or one caller's credential.
        let is_replayable = trace.as_ref().is_some_and(|trace| trace.rewrite.query.is_none());
        let target =
            split_target(sent.get(":path").filter(|_| is_replayable).unwrap_or_default()).0;
        let Trace { rewrite, set, timeout, .. } = trace.unwrap_or_default();
        self.witness_edits(&request, &rewrite, &set, exchange)?;
        let (shared, seed) = (self.store.shared(), self.store.hash(b""));
        let names = replay::lasting(headers).map(|(name, _)| name);
        let course = Course {
            route: exchange.route().into(),
            cluster: exchange.cluster().into(),
            item: item.clone(),
            path: item.rewritten_as(id, target),
            authority: rewrite.authority,
            edits: rewrite.edits,
            set_fields: set.iter().map(course::field_hash).collect(),
            names: names.map(|name| (replay::name_hash(seed, name), sent.contains(name))).collect(),
            seen_at: exchange.now(),
            doubted_until: Instant::default(),
            timeout,
            outfit,
        };
        course::witness(shared, key, &course, &Passage { id, headers, path: target })
    }
}
