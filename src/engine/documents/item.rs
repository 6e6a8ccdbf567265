//! Fetches a batch's missing items by callout, wherever that is known to get what a real request would.

use bytes::Bytes;

use super::batch::Item;
use super::plan::{Call, Plan, Way};
use crate::engine::fetch::Fetch;
use crate::engine::lookup::Found;
use crate::engine::request::Request;
use crate::engine::{Callout, CalloutResult, Engine, Stream, StreamId};
use crate::message::{Headers, Response};
use crate::metrics::Metric;
use crate::origin::replay;
use crate::projection::{MAX_DOCUMENT_LEN, Outcome};
use crate::semantics::cache_status::{CacheStatus, Detail, Forwarded};
use crate::semantics::is_origin_failure;
use crate::store::{Ending, Journey, Rewrite, SharedMemory, Ticket};
use crate::time::{Clocks, Instant};

/// On one worker. Beyond it, each batch fetches one item at a time.
const MAX_CALLS: usize = 1024;

impl<M: SharedMemory> Engine<M> {
    /// Takes the place of [`Engine::fetch`] for an item.
    pub(in crate::engine) fn fetch_item(
        &mut self,
        item: Item,
        request: Request,
        found: &Found,
        ticket: Option<Ticket>,
        reason: Forwarded,
        now: Instant,
    ) {
        let fetch = self.begin(request, found, ticket, reason, now);
        let Some(batch) = self.documents.batches.open.get_mut(&item.batch) else {
            return self.abandon(*fetch, now);
        };
        if batch.scout == Some(item.index) {
            return self.send_scout(item, fetch);
        }
        let Plan { way, course, place, wants_check, .. } = &mut batch.plan;
        let way = way.get_or_insert_with(|| {
            Way::find(&fetch.request, course.as_ref(), place, &self.store, &self.trust)
        });
        if !matches!(way, Way::Callouts(_)) || std::mem::take(wants_check) {
            return self.strand_fetch(fetch, now);
        }
        let stream = fetch.request.stream;
        batch.queued.push_back(stream);
        self.documents.batches.due.insert(item.batch);
        self.count(Metric::Misses, Some(&fetch.request.rule));
        self.streams.insert(stream, Stream::Fetching(fetch));
    }

    /// Sets an item aside for a real request.
    pub(in crate::engine) fn strand(&mut self, item: Item, request: Request, now: Instant) {
        let batches = &mut self.documents.batches;
        match batches.open.get_mut(&item.batch) {
            Some(batch) if batch.scout != Some(item.index) => batch.stranded.push_back(request),
            _ => return self.fail_item(item, Outcome::Unfetched, now),
        }
        batches.due.insert(item.batch);
    }

    pub(super) fn call_for_items(&mut self, stream: StreamId, now: Instant) {
        while let Some(batch) = self.documents.batches.open.get_mut(&stream) {
            let concurrency = match &batch.request.rule.batch {
                Some(settings) if self.documents.batches.calls.len() < MAX_CALLS => {
                    settings.concurrency
                }
                _ => 1,
            };
            let Some(next) = batch.queued.pop_front_if(|_| batch.calls < concurrency.into()) else {
                return;
            };
            let Some(Stream::Fetching(mut fetch)) = self.streams.remove(&next) else { continue };
            if now.since(fetch.request.arrived) > self.config.fetch_timeout.0 {
                self.end_fetch(&mut fetch, Ending::Abandoned, now);
                self.answer_failure(&fetch, 504, now);
                continue;
            }
            let (Some(Way::Callouts(recipe)), course) = (&batch.plan.way, &batch.plan.course)
            else {
                self.strand_fetch(fetch, now);
                continue;
            };
            fetch.asked_at = now;
            let (outbound, call) = recipe.call(fetch, course.clone(), batch.trial.is_some());
            let (cluster, timeout) =
                (recipe.cluster.clone(), course.as_ref().and_then(|it| it.timeout));
            batch.calls += 1;
            let id = self.callouts.queue(|id| Callout {
                id,
                cluster,
                headers: outbound,
                body: Bytes::new(),
                timeout: timeout.unwrap_or(self.config.fetch_timeout.0),
                max_body: MAX_DOCUMENT_LEN,
            });
            self.documents.batches.calls.insert(id, call);
            self.schedule_chores();
        }
    }

    /// Its turn comes after the items that wait for other batches, which must not wait for it.
    pub(super) fn strand_fetch(&mut self, mut fetch: Box<Fetch>, now: Instant) {
        self.end_fetch(&mut fetch, Ending::Abandoned, now);
        if let Some(item) = fetch.request.item() {
            self.strand(item, fetch.request, now);
        }
    }

    pub(in crate::engine) fn take_item(
        &mut self,
        mut call: Call,
        result: CalloutResult,
        clocks: Clocks,
    ) {
        let Some(item) = call.fetch.request.item() else { return };
        let batches = &mut self.documents.batches;
        let Some(batch) = batches.open.get_mut(&item.batch) else {
            return match call.is_on_trial {
                true => self.abandon(*call.fetch, clocks.now),
                false => self.use_item(call, result, clocks),
            };
        };
        batch.calls -= 1;
        let Some(trial) =
            batch.trial.as_mut().filter(|_| !matches!(result, CalloutResult::NotSent))
        else {
            return self.use_item(call, result, clocks);
        };
        let size = if let CalloutResult::Answered { body, .. } = &result { body.len() } else { 0 };
        let has_room = self.store.overdraw(size, clocks.now);
        call.fetch.reserved += if has_room { size } else { 0 };
        trial.hold_back(call, if has_room { result } else { CalloutResult::TooLarge }, clocks.now);
        batches.due.insert(item.batch);
    }

    pub(super) fn use_item(&mut self, mut call: Call, result: CalloutResult, clocks: Clocks) {
        let (now, Some(item)) = (clocks.now, call.fetch.request.item()) else { return };
        let batch = self.documents.batches.open.get_mut(&item.batch);
        match result {
            CalloutResult::Answered { headers, .. } if call.may_depend_on_untried(&headers) => {
                batch.into_iter().for_each(|batch| batch.plan.way = Some(Way::Unknown));
                self.strand_fetch(call.fetch, now);
            }
            CalloutResult::Answered { headers, body } => {
                self.take_document(call, headers, body, clocks)
            }
            CalloutResult::Broken => {
                self.take_document(
                    call,
                    Headers::from_iter([(":status", "502")]),
                    Bytes::new(),
                    clocks,
                );
            }
            CalloutResult::TooLarge => {
                self.refuse(&mut call.fetch, 200, Detail::TooLarge, now);
                self.fail_item(item, Outcome::Failed(507), now);
            }
            CalloutResult::NotSent => {
                batch.into_iter().for_each(|batch| batch.plan.way = Some(Way::Closed));
                self.strand_fetch(call.fetch, now);
            }
        }
    }

    fn take_document(&mut self, mut call: Call, mut headers: Headers, body: Bytes, clocks: Clocks) {
        let (now, status) = (clocks.now, headers.status().unwrap_or(502));
        let request = call.fetch.request.clone();
        self.observe(&call.fetch, status, now);
        if is_origin_failure(status) {
            self.fail(&mut call.fetch, status, &headers, clocks);
            return self.answer_failure(&call.fetch, status, now);
        }
        if status == 304 && call.fetch.held.is_some() {
            let renewed = self.revalidate(*call.fetch, &headers, None, clocks);
            return renewed
                .into_iter()
                .for_each(|(it, explained)| self.reply(&request, it, explained));
        }
        let is_dressed = match &call.outfit {
            Some(outfit) => outfit.dress(&mut headers, self.habits.of(request.key.route)),
            None => call.rewrite.is_none() && !request.headers.contains("origin"),
        };
        let response = Response { status, headers, body };
        let explained = CacheStatus::forwarded(call.fetch.reason);
        let explained = match self.keep_item(&mut call, &response, is_dressed, clocks) {
            Ok(()) => CacheStatus { is_stored: true, ..explained },
            Err(detail) => explained.because(detail),
        };
        self.reply(&request, response, explained);
    }

    fn keep_item(
        &mut self,
        Call { fetch, sent, rewrite, course, .. }: &mut Call,
        Response { status, headers, body }: &Response,
        is_dressed: bool,
        clocks: Clocks,
    ) -> Result<(), Detail> {
        let admitted = match body.len() as u64 <= self.config.max_object_size.0 {
            true => self.admit(fetch, *status, headers, clocks),
            false => Err(Detail::TooLarge),
        };
        let mut draft =
            admitted.map_err(|detail| self.refuse(fetch, *status, detail, clocks.now))?;
        let timeout = course.as_ref().and_then(|course| course.timeout);
        // Nothing has shown what earlier filters do to a response, so they are taken to change it.
        draft.journey = Journey {
            is_traced: rewrite.is_some(),
            is_dressed: true,
            timeout,
            ..Journey::default()
        };
        let meta = &mut draft.entry.meta;
        meta.sent = replay::names_sent(sent, self.store.hash(b""));
        meta.rewrite = rewrite.take().filter(|rewrite| *rewrite != Rewrite::default());
        meta.is_bare = !is_dressed;
        meta.filled_at = course.as_ref().map_or(meta.filled_at, |course| course.seen_at);
        self.store_draft(fetch, draft, body.clone(), clocks.now).map(drop)
    }

    /// Gives an item a stale copy if it may have one, and else `status`.
    fn answer_failure(&mut self, fetch: &Fetch, status: u16, now: Instant) {
        let (response, explained) = self.stand_in(fetch, status, now).unwrap_or_else(|| {
            let explained = CacheStatus::forwarded(fetch.reason).because(Detail::OriginError);
            (Response::text(status, ""), explained)
        });
        self.reply(&fetch.request, response, explained);
    }
}
