//! A request for some of a document's fields becomes a request for all of it, and whatever answers
//! that, the store or the origin, is cut down on its way out.

use std::rc::Rc;

use bytes::Bytes;

use super::Reshaping;
use super::intake::{Intake, Taken};
use crate::engine::request::{Part, Request};
use crate::engine::{Action, Chunk, Engine, Exchange, StreamId};
use crate::message::{Headers, Response};
use crate::projection::{Coding, Fields, is_projectable, projected_headers, strong_etag};
use crate::semantics::conditional;
use crate::store::SharedMemory;
use crate::time::Instant;

pub(in crate::engine) struct Projection {
    fields: Fields,
    /// The caller's. They are about the projection, so the origin never sees them.
    conditions: Headers,
}

impl<M: SharedMemory> Engine<M> {
    pub(super) fn serve_projection(&mut self, mut request: Request, fields: Fields, now: Instant) {
        let conditions = request.ask_for_document();
        request.part = Part::Fields(Rc::new(Projection { fields, conditions }));
        self.serve(request, now);
    }

    /// Anything but a JSON document is left as it is.
    pub(in crate::engine) fn project(
        &mut self,
        Projection { fields, conditions }: &Projection,
        mut response: Response,
        now: Instant,
    ) -> Response {
        let is_document = is_projectable(response.status, &response.headers);
        let Some(document) = is_document.then(|| self.open(&response, true, now)).flatten() else {
            return response;
        };
        response.body = document.select(fields).into();
        response.headers.remove("content-encoding");
        projected_headers(&mut response.headers, fields);
        if !response.headers.contains("etag") {
            response.headers.push("etag", strong_etag(&response.body));
        }
        if conditions.is_empty() { response } else { conditional::narrow(conditions, response) }
    }

    /// The headers of a response that the store has no part in are passing.
    pub(in crate::engine) fn project_pass(
        &mut self,
        stream: StreamId,
        projection: &Rc<Projection>,
        exchange: &impl Exchange,
        is_last: bool,
    ) {
        let next =
            self.project_headers(projection, exchange.response_headers(), is_last, exchange.now());
        self.documents.reshapings.extend(next.map(|next| (stream, next)));
    }

    /// The headers of the origin's response are passing.
    pub(super) fn project_headers(
        &mut self,
        projection: &Rc<Projection>,
        mut headers: Headers,
        is_last: bool,
        now: Instant,
    ) -> Option<Reshaping> {
        if !is_projectable(headers.status()?, &headers) {
            return None;
        }
        let intake = if is_last { None } else { Some(self.begin_intake(&headers, now)?) };
        projected_headers(&mut headers, &projection.fields);
        let is_current = conditional::caller_is_current(&projection.conditions, &headers);
        if is_current {
            headers = conditional::not_modified_fields(&headers);
            headers.set(":status", "304");
        }
        self.actions.push(Action::ReplaceResponseHeaders(headers));
        if is_current {
            self.store.release(intake?.reserved);
            return Some(Reshaping::Replacing(Bytes::new()));
        }
        Some(Reshaping::Projecting(projection.clone(), intake?))
    }

    pub(super) fn project_chunk(
        &mut self,
        projection: Rc<Projection>,
        mut intake: Intake,
        exchange: &impl Exchange,
        chunk: Chunk,
    ) -> Option<Reshaping> {
        let select = |coding: Coding, body: &Bytes| {
            coding.apply(coding.open(body)?.select(&projection.fields))
        };
        let replacement = match self.take_in(&mut intake, exchange, chunk) {
            Taken::Part => return Some(Reshaping::Projecting(projection, intake)),
            Taken::Whole(body) => select(intake.coding, &body).map_or(body, Bytes::from),
            Taken::Overflow(so_far) => so_far,
        };
        self.store.release(intake.reserved);
        self.actions.push(Action::ReplaceChunk(replacement));
        None
    }
}
