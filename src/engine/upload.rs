//! Reads the body of an admin call, by way of a [decoy](crate::admin::decoy) where Envoy needs one.

use std::time::Duration;

use bytes::Bytes;

use super::{Action, Chunk, Engine, Exchange, Flow, Stream, StreamId};
use crate::admin::call::{Call, Refusal};
use crate::admin::decoy::Withheld;
use crate::message::Headers;
use crate::store::SharedMemory;
use crate::time::{Clocks, Instant};

const DEADLINE: Duration = Duration::from_secs(30);
/// A body usually follows its headers within this long.
const PROMPT: Duration = Duration::from_millis(200);
/// Each decoy can lead to a reply at once, and Envoy nests the replies of one callback.
const DECOYS_AT_ONCE: usize = 16;

pub(super) struct Upload {
    call: Call,
    body: Vec<u8>,
    announced: Option<u64>,
    max_body: u64,
    /// `None` once the body is being shown.
    withheld: Option<Withheld>,
    started: Instant,
}

#[derive(Default)]
pub(super) struct Uploads {
    streams: Vec<StreamId>,
    /// In this callback.
    decoys_sent: usize,
    is_expecting: bool,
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
        let announced = headers.number("content-length");
        if announced.is_some_and(|length| length > max_body) {
            return Err(too_large(max_body));
        }
        self.reporting.is_worker = true;
        let withheld = Some(Withheld::new(headers, now));
        let upload = Upload { call, body: Vec::new(), announced, max_body, withheld, started: now };
        self.streams.insert(stream, Stream::Uploading(Box::new(upload)));
        self.uploads.streams.push(stream);
        self.schedule_chores();
        Ok(())
    }

    /// Asks after bodies that have not shown up, and gives up on those that take too long.
    pub(super) fn look_for_uploads(&mut self, now: Instant) {
        let mut streams = std::mem::take(&mut self.uploads.streams);
        let mut overdue = None;
        self.uploads = Uploads::default();
        streams.retain(|&stream| {
            let Some(Stream::Uploading(upload)) = self.streams.get(&stream) else { return false };
            if now.since(upload.started) > DEADLINE {
                overdue = Some(stream);
            } else if upload.withheld.is_some() {
                self.uploads.is_expecting |= now.since(upload.started) < PROMPT;
                self.actions.push(Action::MeasureBody { stream });
            }
            true
        });
        self.uploads.streams = streams;
        if let Some(stream) = overdue
            && let Some(Stream::Uploading(upload)) = self.streams.remove(&stream)
        {
            self.refuse_upload(
                stream,
                &upload,
                Refusal::new(408, "the body took too long to arrive"),
            );
        }
    }

    /// Whether a body is likely to arrive unannounced, so that [`Engine::handle_poll`] is worth
    /// calling often.
    pub fn is_expecting_body(&self) -> bool {
        self.uploads.is_expecting
    }

    pub fn handle_poll(&mut self, now: Instant) {
        self.do_chores(now);
    }

    /// Envoy has `received` bytes of a body, whether or not it has shown them.
    pub fn handle_body_progress(&mut self, stream: StreamId, received: u64, now: Instant) {
        let Some(Stream::Uploading(upload)) = self.streams.get_mut(&stream) else { return };
        if self.uploads.decoys_sent >= DECOYS_AT_ONCE {
            return self.schedule_chores();
        }
        if let Some(withheld) = upload.withheld.take_if(|body| body.is_due(received, now)) {
            self.uploads.decoys_sent += 1;
            self.actions.push(Action::Forward { stream, edits: withheld.disguise().collect() });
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
        upload.withheld = None;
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
        // Answered before its end, even with every byte here, a request costs its connection.
        if (chunk.is_last || refusal.is_some())
            && let Some(Stream::Uploading(upload)) = self.streams.remove(&stream)
        {
            match refusal {
                Some(refusal) => self.refuse_upload(stream, &upload, refusal),
                None => self.finish_upload(stream, *upload, exchange.clocks()),
            }
        }
        Flow::Pause
    }

    fn finish_upload(&mut self, stream: StreamId, upload: Upload, clocks: Clocks) {
        self.store.release(upload.weight());
        let done = self.start_call(stream, upload.call, upload.body.into(), clocks);
        self.end_call(stream, done);
    }

    fn refuse_upload(&mut self, stream: StreamId, upload: &Upload, refusal: Refusal) {
        self.store.release(upload.weight());
        self.end_call(stream, Err(refusal));
    }

    /// The decoy has been answered before the request ended, so Envoy will read no more of it.
    pub(super) fn interrupt_upload(
        &mut self,
        stream: StreamId,
        upload: Upload,
        exchange: &impl Exchange,
    ) -> Flow {
        // HTTP/2 may end a stream in a frame after the body's last.
        if upload.announced == Some(upload.body.len() as u64) {
            self.finish_upload(stream, upload, exchange.clocks());
            return Flow::Pause;
        }
        let cause = match exchange.is_local_reply() {
            true => "`/` has no route to a healthy host",
            false => "the origin answered `OPTIONS /` before it had all arrived",
        };
        let problem = format!(
            "Envoy withheld the body, as {cause}; set allow_on_headers_stop_iteration on the \
             plugin, or purge with query parameters"
        );
        self.refuse_upload(stream, &upload, Refusal::new(503, problem));
        Flow::Pause
    }
}
