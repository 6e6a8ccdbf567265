//! A first batch, on a course that no request has shown yet.
//!
//! Most routes change nothing, so its items are called for as they are named. The answers are held
//! back while one of the same items goes through the router, and are used only if the two agree.

use std::time::Duration;

use super::batch::Batch;
use super::plan::{Call, Recipe, Way};
use crate::engine::fetch::Fetch;
use crate::engine::request::Request;
use crate::engine::{CalloutResult, Engine, Exchange, Stream, StreamId};
use crate::message::Headers;
use crate::origin::course::Outfit;
use crate::store::SharedMemory;
use crate::time::Instant;
use crate::url::Url;

/// How long a trial that holds answers back waits for the items that others are fetching.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(in crate::engine) struct Trial {
    held_back: Vec<(Call, CalloutResult)>,
    last_answer_at: Option<Instant>,
    /// What the scout's response must look like, once it has been sent.
    expected: Option<Likeness>,
}

/// As much of a document as its headers show.
#[derive(PartialEq)]
struct Likeness {
    length: u64,
    fields: [Option<Vec<u8>>; 3],
}

impl Likeness {
    fn of(headers: &Headers) -> Option<Self> {
        Some(Self {
            length: headers.number("content-length").filter(|_| headers.status() == Some(200))?,
            fields: ["content-type", "content-encoding", "etag"].map(|name| headers.joined(name)),
        })
    }
}

impl Trial {
    pub fn len(&self) -> usize {
        self.held_back.len()
    }

    pub fn hold_back(&mut self, call: Call, result: CalloutResult, now: Instant) {
        self.held_back.push((call, result));
        self.last_answer_at = Some(now);
    }

    pub fn into_fetches(self) -> impl Iterator<Item = Box<Fetch>> {
        self.held_back.into_iter().map(|(call, _)| call.fetch)
    }
}

impl<M: SharedMemory> Engine<M> {
    /// Whether the batch's stranded items are now on trial.
    pub(super) fn begin_trial(&mut self, stream: StreamId, now: Instant) -> bool {
        let Some(batch) = self.documents.batches.open.get_mut(&stream) else { return false };
        let plan = &mut batch.plan;
        // One item needs nothing but the scout.
        let item = batch.stranded.get(1).filter(|_| std::mem::take(&mut plan.may_try));
        let Some(recipe) = item.and_then(|item| Recipe::as_named(item, &plan.place)) else {
            return false;
        };
        (plan.way, plan.wants_check) = (Some(Way::Callouts(recipe.into())), false);
        batch.trial = Some(Trial::default());
        std::mem::take(&mut batch.stranded).into_iter().for_each(|item| self.serve(item, now));
        true
    }

    /// Two trials that began together may each hold back what the other waits for.
    pub(in crate::engine) fn break_trial_deadlocks(&mut self, now: Instant) {
        let is_stuck = |batch: &&Batch| {
            let last_answer_at = batch.trial.as_ref().and_then(|trial| trial.last_answer_at);
            batch.calls == 0 && last_answer_at.is_some_and(|at| now.since(at) >= PATIENCE)
        };
        for item in self.documents.batches.open.values().filter(is_stuck).flat_map(Batch::streams) {
            if let Some(Stream::Waiting(_)) = self.streams.get(&item) {
                self.waiting.release(item);
            }
        }
    }

    /// Every call has been answered. A scout goes to check one of them, or the trial fails.
    pub(super) fn check_trial(&mut self, stream: StreamId, now: Instant) {
        let Some(batch) = self.documents.batches.open.get_mut(&stream) else { return };
        let Some(trial) = &mut batch.trial else { return };
        let sample = trial.held_back.iter().enumerate().find_map(|(index, (_, result))| {
            let CalloutResult::Answered { headers, .. } = result else { return None };
            Some((index, Likeness::of(headers)?))
        });
        let Some((index, likeness)) = sample else {
            return self.fail_trial(stream, now);
        };
        trial.expected = Some(likeness);
        let mut fetch = trial.held_back.swap_remove(index).0.fetch;
        fetch.asked_at = now;
        batch.scout = fetch.request.item().map(|item| item.index);
        fetch.request.stream = stream;
        self.forward(fetch);
    }

    /// The scout's response is passing. Returns the items that its likeness has let in.
    pub(super) fn judge_trial(
        &mut self,
        scout: &Request,
        response: &Headers,
        exchange: &impl Exchange,
    ) -> Vec<Url> {
        let agrees = |trial: &mut Trial| {
            trial.expected == Likeness::of(response) && exchange.route_id() == scout.key.route
        };
        let batch = self.documents.batches.open.get_mut(&scout.stream);
        let Some(trial) = batch.and_then(|batch| batch.trial.take_if(agrees)) else {
            self.fail_trial(scout.stream, exchange.now());
            return Vec::new();
        };
        let (clocks, outfit) = (exchange.clocks(), Outfit::of(response));
        let admit = |(mut call, result): (Call, CalloutResult)| {
            let url = call.fetch.request.key.url.clone();
            call.outfit.clone_from(&outfit);
            self.use_item(call, result, clocks);
            url
        };
        trial.held_back.into_iter().map(admit).collect()
    }

    fn fail_trial(&mut self, stream: StreamId, now: Instant) {
        let Some(batch) = self.documents.batches.open.get_mut(&stream) else { return };
        let Some(trial) = batch.trial.take() else { return };
        if matches!(batch.plan.way, Some(Way::Callouts(_))) {
            batch.plan.way = Some(Way::Unknown);
        }
        trial.into_fetches().for_each(|fetch| self.strand_fetch(fetch, now));
    }
}
