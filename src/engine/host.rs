//! The engine's side of the contract with whatever drives it: Envoy, or the simulator.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;

use crate::message::{Headers, Response};
use crate::metrics::Metric;
use crate::store::QueueId;
use crate::surroundings::Surroundings;
use crate::time::{Clocks, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CalloutId(pub u64);

/// A stream during one of its callbacks. Each answer costs a call into the host, and most requests
/// need few of them.
pub trait Exchange: Surroundings {
    fn now(&self) -> Instant;
    fn wall(&self) -> SystemTime;
    /// As they arrive, and once the stream has ended, as Envoy sent them on. Unreadable in between.
    fn request_headers(&self) -> Headers;
    fn response_headers(&self) -> Headers;
    /// [`Headers::byte_size`] of the response, without copying it.
    fn response_headers_size(&self) -> usize;
    /// Whether the response is Envoy's own, such as its 503 for a cluster with no healthy host.
    fn is_local_reply(&self) -> bool;
    /// The piece of the body that the current callback is for.
    fn chunk(&self) -> Vec<u8>;

    fn clocks(&self) -> Clocks {
        Clocks { now: self.now(), wall: self.wall() }
    }
}

/// What a body callback is for.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    pub len: usize,
    pub is_last: bool,
}

/// Whether what a callback is for goes on at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Pause,
}

/// Sets a request field, or with `None` removes it.
pub type Edit = (Vec<u8>, Option<Vec<u8>>);

#[derive(Debug)]
pub enum Action {
    /// Sends a request on to the origin.
    Forward {
        stream: StreamId,
        edits: Vec<Edit>,
    },
    /// Answers a request, or replaces a response that has no body.
    Reply {
        stream: StreamId,
        response: Rc<Response>,
    },
    /// Tells the access log a stream's `Cache-Status`.
    Label {
        stream: StreamId,
        cache_status: String,
    },
    /// Asks for [`Engine::handle_body_progress`](super::Engine::handle_body_progress).
    MeasureBody {
        stream: StreamId,
    },

    // These three are for the stream whose callback is running.
    AddResponseHeaders(Headers),
    ReplaceResponseHeaders(Headers),
    ReplaceChunk(Bytes),

    /// Emitted only by the handlers that no stream owns.
    Call(Callout),
    /// Has that queue's engine given `message`, even if it is this one.
    Notify {
        queue: QueueId,
        message: Vec<u8>,
    },
    /// Adds to a counter, sets a gauge or samples a histogram; for the process, and for a rule.
    Measure {
        metric: Metric,
        rule: Option<usize>,
        value: u64,
    },
    /// Sets a gauge for one rule alone.
    MeasureRule {
        metric: Metric,
        rule: usize,
        value: u64,
    },
}

#[derive(Debug)]
pub struct Callout {
    pub id: CalloutId,
    pub cluster: Vec<u8>,
    pub headers: Headers,
    pub body: Bytes,
    pub timeout: Duration,
    /// A longer answer is not to be copied into the VM.
    pub max_body: usize,
}

#[derive(Debug)]
pub enum CalloutResult {
    /// Envoy makes up a 503 for a refused connection and a 504 for a time-out.
    Answered {
        headers: Headers,
        body: Bytes,
    },
    TooLarge,
    /// Reset or timed out part-way.
    Broken,
    /// The cluster is unknown, has no healthy host, or takes no callouts.
    NotSent,
}
