//! Reads the body of an admin call.
//!
//! Unless the plugin sets `allow_on_headers_stop_iteration`, which Istio cannot, Envoy shows a filter
//! no body until it has let the headers through. In that case they are first replaced by a bare
//! `OPTIONS /`, so the origin may see that, but never the call, its token or its body.

use std::time::Duration;

use bytes::Bytes;

use super::{Action, Chunk, Edit, Engine, Exchange, Flow, Stream, StreamId};
use crate::admin::call::{Call, Refusal};
use crate::message::{Headers, Response};
use crate::store::SharedMemory;
use crate::time::Instant;

const DEADLINE: Duration = Duration::from_secs(30);

pub(super) struct Upload {
    call: Call,
    body: Vec<u8>,
    max_body: u64,
    /// Makes the request into the decoy. Taken once the body is known to be on its way.
    disguise: Option<Vec<Edit>>,
    deadline: Instant,
}

#[derive(Default)]
pub(super) struct Uploads {
    streams: Vec<StreamId>,
    /// Whether Envoy has been seen to withhold a body.
    needs_decoy: bool,
}

impl Upload {
    pub fn weight(&self) -> usize {
        self.body.len()
    }
}

fn too_large(max_body: u64) -> Refusal {
    Refusal::new(413, format!("the body is larger than {max_body} bytes"))
}

impl<M: SharedMemory> Engine<M> {
    pub(super) fn start_upload(
        &mut self,
        stream: StreamId,
        call: Call,
        headers: &Headers,
        max_body: u64,
        now: Instant,
    ) -> Result<(), Refusal> {
        if headers.number("content-length").is_some_and(|length| length > max_body) {
            return Err(too_large(max_body));
        }
        let is_dropped = |name: &[u8]| !name.starts_with(b":") && name != b"x-forwarded-proto";
        let dropped = headers
            .iter()
            .filter(|(name, _)| is_dropped(name))
            .map(|(name, _)| (name.into(), None));
        let decoy = [(":method", "OPTIONS"), (":path", "/"), ("content-length", "0")];
        let mut disguise = Some(
            dropped.chain(decoy.map(|(name, value)| (name.into(), Some(value.into())))).collect(),
        );
        if let Some(edits) = disguise.take_if(|_| self.uploads.needs_decoy) {
            self.actions.push(Action::Forward { stream, edits });
        }
        let upload =
            Upload { call, body: Vec::new(), max_body, disguise, deadline: now + DEADLINE };
        self.streams.insert(stream, Stream::Uploading(Box::new(upload)));
        self.uploads.streams.push(stream);
        self.schedule_chores();
        Ok(())
    }

    /// Asks after bodies that have not shown up, and gives up on those that take too long.
    pub(super) fn look_for_uploads(&mut self, now: Instant) {
        let mut streams = std::mem::take(&mut self.uploads.streams);
        let mut overdue = None;
        streams.retain(|&stream| {
            let Some(Stream::Uploading(upload)) = self.streams.get(&stream) else { return false };
            if now > upload.deadline {
                overdue = Some(stream);
            } else if upload.disguise.is_some() {
                self.actions.push(Action::MeasureBody { stream });
            }
            true
        });
        self.uploads.streams = streams;
        if let Some(stream) = overdue
            && let Some(Stream::Uploading(upload)) = self.streams.remove(&stream)
        {
            self.end_upload(
                stream,
                upload.weight(),
                Err(Refusal::new(408, "the body took too long to arrive")),
            );
        }
    }

    /// Envoy has `received` bytes of a body, whether or not it has shown them.
    pub fn handle_body_progress(&mut self, stream: StreamId, received: u64) {
        if let Some(Stream::Uploading(upload)) = self.streams.get_mut(&stream)
            && let Some(edits) = upload.disguise.take_if(|_| received > 0)
        {
            self.uploads.needs_decoy = true;
            self.actions.push(Action::Forward { stream, edits });
        }
    }

    /// Trailers count as an empty last chunk.
    pub fn handle_request_body(
        &mut self,
        stream: StreamId,
        exchange: &impl Exchange,
        chunk: Chunk,
    ) -> Flow {
        let upload = match self.streams.get_mut(&stream) {
            Some(Stream::Uploading(upload)) => upload,
            // Continuing would release a request that is still parked.
            Some(
                Stream::Replied(_) | Stream::Waiting(_) | Stream::Calling | Stream::Committing,
            ) => return Flow::Pause,
            _ => return Flow::Continue,
        };
        upload.disguise = None;
        let refusal = if (upload.body.len() + chunk.len) as u64 > upload.max_body {
            Some(too_large(upload.max_body))
        } else if self.store.reserve(chunk.len, exchange.now()) {
            upload.body.extend(if chunk.len > 0 { exchange.chunk() } else { Vec::new() });
            None
        } else {
            Some(Refusal::new(507, "no memory is free for the body; try again"))
        };
        // Emptied, or Envoy would buffer it up to a limit of its own.
        self.actions.extend((chunk.len > 0).then(|| Action::ReplaceChunk(Bytes::new())));
        if (chunk.is_last || refusal.is_some())
            && let Some(Stream::Uploading(upload)) = self.streams.remove(&stream)
        {
            let weight = upload.weight();
            let done = match refusal {
                Some(refusal) => Err(refusal),
                None => self.start_call(stream, upload.call, upload.body.into(), exchange.clocks()),
            };
            self.end_upload(stream, weight, done);
        }
        Flow::Pause
    }

    fn end_upload(
        &mut self,
        stream: StreamId,
        weight: usize,
        done: Result<Option<Response>, Refusal>,
    ) {
        self.store.release(weight);
        self.end_call(stream, done);
    }

    /// The decoy has been answered before the body was all here.
    pub(super) fn interrupt_upload(
        &mut self,
        stream: StreamId,
        upload: Box<Upload>,
        exchange: &impl Exchange,
    ) -> Flow {
        if !exchange.is_local_reply() {
            self.streams.insert(stream, Stream::Uploading(upload));
            return Flow::Pause;
        }
        // Envoy reads no more of a request once it has answered it.
        let problem = "Envoy withheld the body, as `/` has no route to a healthy host; set \
            allow_on_headers_stop_iteration on the plugin, or purge with query parameters";
        self.end_upload(stream, upload.weight(), Err(Refusal::new(503, problem)));
        Flow::Pause
    }
}
