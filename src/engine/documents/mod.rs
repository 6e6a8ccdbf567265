//! Where projections and batches join a request's ordinary steps.
//!
//! Both are served as requests for whole documents. A forwarded one is filled and stored as usual,
//! while a [`Reshaping`] beside it changes what the caller gets.

mod batch;
mod intake;
mod item;
mod plan;
mod project;
mod scout;
mod trial;

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;

use self::batch::Batches;
pub(super) use self::batch::Item;
use self::intake::Intake;
pub(super) use self::project::Projection;
use self::scout::Witness;
use crate::engine::request::{Part, Request};
use crate::engine::{Action, Chunk, Engine, Exchange, StreamId};
use crate::message::{Headers, Response};
use crate::metrics::Metric;
use crate::projection::{Coding, Document, Fields, Malformed, Memo, listed, parse_ids};
use crate::semantics::cache_status::{CacheStatus, Detail};
use crate::semantics::conditional::NARROWING_FIELDS;
use crate::semantics::vary::Codings;
use crate::store::SharedMemory;
use crate::time::Instant;
use crate::url::{parameters, with_query};

/// All workers' memos together get one part in this many of the budget.
const MEMO_DIVISOR: u64 = 16;

#[derive(Default)]
pub(super) struct Documents {
    pub batches: Batches,
    memo: Memo,
    reshapings: BTreeMap<StreamId, Reshaping>,
    witnesses: BTreeMap<StreamId, Witness>,
}

/// What is being done to the body of a forwarded request's response.
pub(super) enum Reshaping {
    Projecting(Rc<Projection>, Intake),
    /// It is the last item of its stream's batch.
    Scouting(Intake),
    /// The next chunk gives way to this, and the rest to nothing.
    Replacing(Bytes),
}

impl Request {
    /// Takes the fields and ids out of its query.
    pub(super) fn drop_lists(&mut self) {
        let (path, target) = (self.key.url.path(), self.headers.get(":path").unwrap_or_default());
        let kept =
            parameters(target).filter(|found| !self.rule.is_document_query(path, found.name));
        self.headers.set(":path", with_query(target, kept.map(|found| found.text)));
        self.changed.push(":path");
    }

    /// Makes it ask for a whole document that the cache can read. Returns the conditions it had.
    pub(super) fn ask_for_document(&mut self) -> Headers {
        let mut conditions = Headers::new();
        if std::mem::take(&mut self.has_conditions) | std::mem::take(&mut self.has_range) {
            let given = self.headers.iter();
            conditions = given
                .filter(|(name, _)| matches!(*name, b"if-none-match" | b"if-modified-since"))
                .collect();
            NARROWING_FIELDS.iter().for_each(|name| self.headers.remove(name));
            self.changed.extend(NARROWING_FIELDS);
        }
        if self.headers.contains("accept-encoding") {
            let takes_gzip = self.key.codings.includes(Codings::GZIP);
            self.headers.set("accept-encoding", if takes_gzip { "gzip" } else { "identity" });
            self.key.codings = Codings::accepted_by(&self.headers);
            self.changed.push("accept-encoding");
        }
        conditions
    }
}

impl<M: SharedMemory> Engine<M> {
    /// Takes the place of [`Engine::serve`] under a rule with `projection` or `batch`.
    pub(super) fn serve_documents(&mut self, mut request: Request, exchange: &impl Exchange) {
        let (rule, now) = (request.rule.clone(), request.arrived);
        let (path, target) = (request.key.url.path(), request.headers.get(":path").unwrap_or(b""));
        let fields = rule.projection.as_ref().and_then(|settings| listed(target, &settings.query));
        let batch = rule.batch.as_ref().filter(|batch| batch.path.as_bytes() == path);
        let ids = batch.and_then(|batch| listed(target, &batch.query));
        if fields.is_none() && ids.is_none() {
            return self.serve(request, now);
        }
        let pattern = batch.and_then(|batch| batch.id_pattern.as_ref());
        let parsed = Fields::parse(&fields.unwrap_or_default()).and_then(|fields| {
            Ok((fields, ids.as_deref().map(|ids| parse_ids(ids, pattern)).transpose()?))
        });
        let (fields, ids) = match parsed {
            Ok(parsed) => parsed,
            Err(problem) => return self.reject(&request, &problem),
        };
        if let Some(ids) = ids {
            return self.serve_batch(request, &ids, fields, exchange);
        }
        request.drop_lists();
        match fields.is_whole() {
            true => self.serve(request, now),
            false => self.serve_projection(request, fields, now),
        }
    }

    fn reject(&mut self, request: &Request, problem: &Malformed) {
        self.count(Metric::Rejected, Some(&request.rule));
        let status = CacheStatus::default().because(Detail::BadSelection);
        self.reply(request, Response::text(400, problem), status);
    }

    /// `None` if the body is not JSON.
    pub(super) fn open(
        &mut self,
        response: &Response,
        needs_index: bool,
        now: Instant,
    ) -> Option<Rc<Document>> {
        let coding = Coding::of(&response.headers)?;
        let memo = &mut self.documents.memo;
        let before = memo.weight();
        memo.set_capacity(self.config.memory.0 / MEMO_DIVISOR / self.store.workers() as u64);
        let document = memo.open(&response.body, coding, needs_index);
        if memo.weight() != before {
            self.store.release(before);
            if !self.store.reserve(memo.weight(), now) {
                *memo = Memo::default();
            }
        }
        document
    }

    /// The headers of a forwarded request's response are passing. This comes before the fill's own
    /// look at them, so what that adds is kept.
    pub(super) fn reshape_headers(
        &mut self,
        request: &Request,
        exchange: &impl Exchange,
        is_last: bool,
    ) {
        if !request.rule.has_documents() || request.is_shadow() {
            return;
        }
        let (headers, now) = (exchange.response_headers(), exchange.now());
        let mut witness = self.witness_of(request, &headers, exchange);
        let on_trust = self.judge_trial(request, &headers, exchange);
        witness.iter_mut().for_each(|witness| witness.on_trust.clone_from(&on_trust));
        let reshaping = match &request.part {
            Part::Whole => None,
            Part::Fields(projection) => self.project_headers(projection, headers, is_last, now),
            Part::Item(_) => self.scout_headers(request, &headers, witness.is_some(), is_last, now),
        };
        self.documents.witnesses.extend(witness.map(|witness| (request.stream, witness)));
        self.documents.reshapings.extend(reshaping.map(|next| (request.stream, next)));
    }

    pub(super) fn reshape_chunk(
        &mut self,
        stream: StreamId,
        exchange: &impl Exchange,
        chunk: Chunk,
    ) {
        let next = match self.documents.reshapings.remove(&stream) {
            None => None,
            Some(Reshaping::Projecting(projection, intake)) => {
                self.project_chunk(projection, intake, exchange, chunk)
            }
            Some(Reshaping::Scouting(intake)) => self.scout_chunk(stream, intake, exchange, chunk),
            Some(Reshaping::Replacing(body)) => Some(self.replace_rest(body)),
        };
        if let Some(next) = next {
            self.documents.reshapings.insert(stream, next);
        }
    }

    pub(super) fn replace_rest(&mut self, body: Bytes) -> Reshaping {
        self.actions.push(Action::ReplaceChunk(body));
        Reshaping::Replacing(Bytes::new())
    }

    pub(super) fn end_documents(&mut self, stream: StreamId, exchange: &impl Exchange) {
        if let Some(Reshaping::Projecting(_, intake) | Reshaping::Scouting(intake)) =
            self.documents.reshapings.remove(&stream)
        {
            self.store.release(intake.reserved);
        }
        if let Some(witness) = self.documents.witnesses.remove(&stream) {
            let learnt = self.learn_course(witness, exchange);
            self.tolerate(learnt);
        }
        self.cancel_batch(stream, exchange);
    }
}
