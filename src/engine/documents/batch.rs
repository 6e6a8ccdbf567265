//! A multi-get. Each id becomes a request of its own, on a stream that Envoy knows nothing of, and
//! is looked up, coalesced and bounded like any other. Only its fetch and its answer differ:
//!
//! ```text
//! serve ─┬─ a hit, or another's fetch ──────────┬─ assemble
//!        ├─ item: callouts, a few at a time ────┤
//!        └─ scout: one by the batch's own stream ┘  where no callout will do
//! ```

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::plan::{Call, Plan};
use super::trial::Trial;
use crate::engine::request::{Part, Request};
use crate::engine::{CalloutId, Edit, Engine, Exchange, Stream, StreamId};
use crate::message::{Headers, Response};
use crate::origin::carry_over;
use crate::projection::{Fields, Outcome, assemble};
use crate::request::{Key, canonical_url};
use crate::semantics::cache_status::{CacheStatus, Detail};
use crate::store::SharedMemory;
use crate::surroundings::Known;
use crate::time::Instant;
use crate::url::split_target;

/// Items' streams are numbered from here, far above Envoy's.
const FIRST_ITEM_STREAM: u64 = 1 << 62;
/// Later items fail with 507.
const MAX_ANSWER_LEN: usize = 32 << 20;
/// About what an unanswered item takes, besides its headers.
const ITEM_WEIGHT: usize = 1024;

#[derive(Clone, Copy)]
pub(in crate::engine) struct Item {
    pub batch: StreamId,
    pub index: usize,
}

#[derive(Default)]
pub(in crate::engine) struct Batches {
    pub open: BTreeMap<StreamId, Batch>,
    pub calls: BTreeMap<CalloutId, Call>,
    /// Those that something has happened to since they last moved on.
    pub due: BTreeSet<StreamId>,
    items_made: u64,
}

pub(in crate::engine) struct Batch {
    /// What its items are made from.
    pub request: Request,
    /// The edits that send it to the origin as it came.
    whole: Vec<Edit>,
    /// As it came.
    query: Vec<u8>,
    fields: Fields,
    items: Vec<(Box<str>, Option<Outcome>)>,
    first_stream: u64,
    pub plan: Plan,
    /// Items with no outcome yet, wherever they are.
    unsettled: usize,
    /// Items that wait for their turn to call out.
    pub queued: VecDeque<StreamId>,
    pub calls: usize,
    /// Items that only a real request can fetch.
    pub stranded: VecDeque<Request>,
    /// The item that may use the batch's stream.
    pub scout: Option<usize>,
    pub trial: Option<Trial>,
    status: CacheStatus,
    age: u64,
    /// The items' CORS headers. A later filter would not see the batch's answer to add them.
    cors: Headers,
    size: usize,
    /// What it has of the budget; `None` until it outlives the callback that it arrived in.
    reserved: Option<usize>,
}

impl Batch {
    pub fn note_cors(&mut self, response: &Headers) {
        if self.cors.is_empty() {
            self.cors.extend(carry_over::cors(response));
        }
    }

    pub fn answer_with(&self, body: Vec<u8>) -> Response {
        let mut response = Response::own(200, "application/json", body);
        response.headers.push("age", itoa::Buffer::new().format(self.age));
        response.headers.extend(self.cors.iter());
        response
    }

    /// Has the caller ask again.
    pub fn redirect(&self) -> Response {
        let mut response = Response::text(307, "the cache has learnt the route; ask again");
        // Only the query, because a proxy in front of this one may have rewritten the path.
        response.headers.push("location", [b"?", self.query.as_slice()].concat());
        response.headers.extend(self.cors.iter());
        response
    }

    pub fn body(&self) -> Vec<u8> {
        let items = self.items.iter();
        assemble(
            items.map(|(id, outcome)| (&**id, outcome.as_ref().unwrap_or(&Outcome::Unfetched))),
        )
    }

    pub fn streams(&self) -> impl Iterator<Item = StreamId> + use<> {
        (self.first_stream..).take(self.items.len()).map(StreamId)
    }
}

impl<M: SharedMemory> Engine<M> {
    pub(super) fn serve_batch(
        &mut self,
        mut request: Request,
        ids: &[&str],
        fields: Fields,
        exchange: &impl Exchange,
    ) {
        let whole = request.edits();
        let query = split_target(request.headers.get(":path").unwrap_or_default()).1;
        let query = query.unwrap_or_default().into();
        request.drop_lists();
        request.ask_for_document();
        // The buffer still holds the list of ids, which every item would copy.
        request.headers = request.headers.iter().collect();
        let (stream, now) = (request.stream, request.arrived);
        let plan = self.plan(&request, exchange);
        let place = plan.place.clone();
        let batches = &mut self.documents.batches;
        let batch = Batch {
            request: request.clone(),
            items: ids.iter().map(|&id| (id.into(), None)).collect(),
            first_stream: FIRST_ITEM_STREAM + batches.items_made,
            unsettled: ids.len(),
            queued: VecDeque::new(),
            calls: 0,
            stranded: VecDeque::new(),
            scout: None,
            trial: None,
            status: CacheStatus::hit(),
            age: 0,
            cors: Headers::new(),
            size: 0,
            reserved: None,
            whole,
            query,
            fields,
            plan,
        };
        let streams = batch.streams();
        batches.items_made += ids.len() as u64;
        batches.open.insert(stream, batch);
        for (index, (id, own_stream)) in ids.iter().zip(streams).enumerate() {
            let item = Item { batch: stream, index };
            match self.item_request(&request, id, &place, exchange) {
                Ok(made) => {
                    self.serve(Request { stream: own_stream, part: Part::Item(item), ..made }, now);
                }
                Err(status) => self.fail_item(item, Outcome::Failed(status), now),
            }
        }
        self.park_batch(stream, exchange);
    }

    /// The single request that the batch's caller would send for `id`, or the status it gets.
    fn item_request(
        &self,
        batch: &Request,
        id: &str,
        place: &Known,
        exchange: &impl Exchange,
    ) -> Result<Request, u16> {
        let rule = &batch.rule;
        let mut target = rule.batch.as_ref().ok_or(500_u16)?.item.0.path_for(id);
        if let (_, Some(query)) = split_target(batch.headers.get(":path").unwrap_or_default()) {
            target.push(b'?');
            target.extend_from_slice(query);
        }
        let url = batch.key.url.with_target(&target);
        let mut headers = batch.headers.with_room(1, target.len() + 8);
        headers.set(":path", target);
        // An earlier rule may keep some ids, such as `me`, for a narrower audience.
        let is_open =
            self.config.rule_for(&url, &headers, exchange).map(|it| it.0) == Some(rule.index);
        if !is_open || crate::url::can_climb(url.path()) {
            return Err(403);
        }
        let key = Key::new(canonical_url(&url, rule), &headers, rule, rule.fingerprint, place);
        Ok(Request {
            key: key.map_err(|_| 414_u16)?,
            headers,
            rule: rule.clone(),
            changed: batch.changed.clone(),
            demand: batch.demand.clone(),
            part: Part::Whole,
            is_head: false,
            replica: None,
            grant: None,
            ..*batch
        })
    }

    /// Charges the budget for a batch that has to wait.
    fn park_batch(&mut self, stream: StreamId, exchange: &impl Exchange) {
        let Some(batch) = self.documents.batches.open.get_mut(&stream) else { return };
        let now = batch.request.arrived;
        let weight =
            batch.size + batch.unsettled * (ITEM_WEIGHT + batch.request.headers.byte_size());
        if batch.unsettled > 0 {
            batch.reserved = self.store.overdraw(weight, now).then_some(weight);
            if batch.reserved.is_none() {
                let request = batch.request.clone();
                self.cancel_batch(stream, exchange);
                let refusal = Response::text(503, "the cache has no memory left for this batch");
                return self.reply(
                    &request,
                    refusal,
                    CacheStatus::default().because(Detail::NoMemory),
                );
            }
        }
        self.advance_batch(stream, now);
    }

    /// An item has its response.
    pub(in crate::engine) fn answer_item(
        &mut self,
        item: Item,
        response: &Response,
        status: CacheStatus,
        now: Instant,
    ) {
        let Some(batch) = self.documents.batches.open.get_mut(&item.batch) else { return };
        if batch.request.headers.contains("origin") {
            batch.note_cors(&response.headers);
        }
        batch.age = batch.age.max(response.headers.number("age").unwrap_or(0));
        batch.status = merged(batch.status, status);
        let is_whole = batch.fields.is_whole();
        let document = (response.status == 200).then(|| self.open(response, !is_whole, now));
        let outcome = match (document, self.documents.batches.open.get(&item.batch)) {
            (Some(Some(document)), _) if is_whole => Outcome::Found(document.text().clone()),
            (Some(Some(document)), Some(batch)) => {
                Outcome::Found(document.select(&batch.fields).into_boxed_slice().into())
            }
            (Some(_), _) => Outcome::Failed(502),
            (None, _) => Outcome::Failed(response.status),
        };
        self.settle(item, outcome, now);
    }

    /// An item gets no response, from the store or the origin.
    pub(super) fn fail_item(&mut self, item: Item, outcome: Outcome, now: Instant) {
        if let Some(batch) = self.documents.batches.open.get_mut(&item.batch) {
            let detail = (outcome == Outcome::Unfetched).then_some(Detail::NoCallout);
            batch.status = merged(batch.status, CacheStatus { detail, ..CacheStatus::default() });
        }
        self.settle(item, outcome, now);
    }

    fn settle(&mut self, item: Item, mut outcome: Outcome, now: Instant) {
        let batches = &mut self.documents.batches;
        let Some(batch) = batches.open.get_mut(&item.batch) else { return };
        let Some((_, slot @ None)) = batch.items.get_mut(item.index) else { return };
        let size = outcome.size();
        let fits = batch.size + size <= MAX_ANSWER_LEN
            && (batch.reserved.is_none() || self.store.overdraw(size, now));
        if fits {
            batch.size += size;
            batch.reserved = batch.reserved.map(|reserved| reserved + size);
        } else {
            outcome = Outcome::Failed(507);
        }
        *slot = Some(outcome);
        batch.unsettled -= 1;
        if batch.reserved.is_some() {
            batches.due.insert(item.batch);
        }
    }

    /// Returns whether any are left.
    pub(in crate::engine) fn advance_batches(&mut self, at_most: usize, now: Instant) -> bool {
        for _ in 0..at_most {
            let Some(stream) = self.documents.batches.due.pop_first() else { break };
            self.advance_batch(stream, now);
        }
        !self.documents.batches.due.is_empty()
    }

    fn advance_batch(&mut self, stream: StreamId, now: Instant) {
        self.call_for_items(stream, now);
        // The batch's stream can be sent on only once, so that waits until all else is done.
        while let Some(batch) = self.documents.batches.open.get_mut(&stream)
            && batch.unsettled == batch.stranded.len() + batch.trial.as_ref().map_or(0, Trial::len)
        {
            if batch.trial.is_some() {
                self.check_trial(stream, now);
                continue;
            }
            let origin_batches =
                batch.request.rule.batch.as_ref().is_some_and(|it| it.origin_batches);
            let can_scout = !batch.request.is_head;
            if origin_batches && batch.stranded.len() > usize::from(can_scout) {
                return self.relay(stream);
            }
            if self.begin_trial(stream, now) {
                self.call_for_items(stream, now);
                continue;
            }
            let Some(batch) = self.documents.batches.open.get_mut(&stream) else { return };
            match batch.stranded.pop_front_if(|_| can_scout) {
                Some(request) => {
                    batch.scout = request.item().map(|item| item.index);
                    self.serve(request, now);
                }
                None => return self.answer_batch(stream, now),
            }
        }
    }

    fn answer_batch(&mut self, stream: StreamId, now: Instant) {
        self.give_up_on_stranded(stream, now);
        if let Some(batch) = self.close_batch(stream) {
            self.reply(&batch.request, batch.answer_with(batch.body()), batch.status);
        }
    }

    /// Leaves a batch to the origin's own endpoint.
    fn relay(&mut self, stream: StreamId) {
        let Some(Batch { request, whole, .. }) = self.close_batch(stream) else { return };
        self.pass_explained(&request, whole, Detail::NoCallout);
    }

    pub(super) fn close_batch(&mut self, stream: StreamId) -> Option<Batch> {
        let mut batch = self.documents.batches.open.remove(&stream)?;
        for fetch in batch.trial.take().into_iter().flat_map(Trial::into_fetches) {
            self.abandon(*fetch, batch.request.arrived);
        }
        if let Some(reserved) = batch.reserved {
            self.store.release(reserved);
            // No end of stream will come to clear what a wait for the tier leaves behind.
            for item in batch.streams() {
                let state = self.streams.remove(&item);
                self.advance(item, state.filter(|state| !matches!(state, Stream::Calling)));
            }
        }
        Some(batch)
    }

    /// Callouts that are under way go on, and are stored.
    pub(super) fn cancel_batch(&mut self, stream: StreamId, exchange: &impl Exchange) {
        for item in self.close_batch(stream).iter().flat_map(Batch::streams) {
            if let Some(state) = self.streams.remove(&item) {
                self.forget(state, exchange);
            }
        }
    }
}

/// A batch is a hit if every item is, and lasts as long as the first to expire.
fn merged(batch: CacheStatus, item: CacheStatus) -> CacheStatus {
    CacheStatus {
        is_hit: batch.is_hit && item.is_hit,
        forwarded: batch.forwarded.or(item.forwarded),
        ttl: batch.ttl.into_iter().chain(item.ttl).min(),
        is_stored: batch.is_stored || item.is_stored,
        is_collapsed: batch.is_collapsed || item.is_collapsed,
        detail: batch.detail.or(item.detail),
        ..batch
    }
}
