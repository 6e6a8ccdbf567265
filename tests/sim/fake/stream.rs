//! One request, as a filter's callbacks see it.

use std::time::SystemTime;

use bytes::Bytes;
use hotcache::config::Direction;
use hotcache::engine::{Exchange, StreamId};
use hotcache::message::{Headers, Response};
use hotcache::surroundings::Surroundings;
use hotcache::time::Instant;

use super::{Clock, Fields};

/// What Envoy does between the filter and the origin.
#[derive(Clone, Copy, Debug, Default)]
pub struct Route {
    /// Puts `/v1` before the path.
    pub rewrites: bool,
    /// Adds `x-route: 1` to each response, local replies included.
    pub adds_header: bool,
}

impl Route {
    pub(super) fn send(self, request: &mut Headers) {
        if self.rewrites {
            request.set(":path", format!("/v1{}", request.field(":path")));
        }
    }

    pub(super) fn receive(self, response: &Response) -> Headers {
        let mut headers = header_map(response);
        headers.extend(self.adds_header.then_some(("x-route", "1")));
        headers
    }
}

pub(super) fn header_map(response: &Response) -> Headers {
    let mut headers = Headers::from_iter([(":status", response.status.to_string())]);
    headers.extend(response.headers.iter());
    headers
}

pub(super) struct Stream {
    id: StreamId,
    clock: Clock,
    pub request: Headers,
    pub is_forwarded: bool,
    /// Empty until the response begins.
    pub response: Headers,
    pub is_local_reply: bool,
    /// Of the response's body: what has yet to reach the filter, what is passing it, and what has.
    pub unread: Bytes,
    pub chunk: Bytes,
    pub sent: Vec<u8>,
    pub is_answered: bool,
}

impl Stream {
    pub fn new(id: StreamId, request: Headers, clock: Clock) -> Self {
        Self {
            id,
            clock,
            request,
            is_forwarded: false,
            response: Headers::new(),
            is_local_reply: false,
            unread: Bytes::new(),
            chunk: Bytes::new(),
            sent: Vec::new(),
            is_answered: false,
        }
    }

    pub fn begin_response(&mut self, headers: Headers, body: Bytes) {
        let is_head = self.request.get(":method") == Some(b"HEAD");
        (self.response, self.unread) = (headers, if is_head { Bytes::new() } else { body });
    }

    /// What the client got.
    pub fn finish(&mut self) -> Response {
        self.is_answered = true;
        let mut headers = self.response.clone();
        headers.remove(":status");
        let body = std::mem::take(&mut self.sent).into();
        Response { status: self.response.status().unwrap(), headers, body }
    }
}

impl Surroundings for Stream {
    fn route(&self) -> &[u8] {
        b"main"
    }

    fn cluster(&self) -> &[u8] {
        b"origin"
    }

    fn direction(&self) -> Option<Direction> {
        None
    }

    fn peer(&self) -> Vec<u8> {
        format!("192.0.2.1:{}", self.id.0).into()
    }

    fn is_authenticated(&self) -> bool {
        false
    }

    fn jwt_claim(&self, _name: &str) -> Option<Vec<u8>> {
        None
    }
}

impl Exchange for Stream {
    fn now(&self) -> Instant {
        self.clock.read().now
    }

    fn wall(&self) -> SystemTime {
        self.clock.read().wall
    }

    fn request_headers(&self) -> Headers {
        self.request.clone()
    }

    fn response_headers(&self) -> Headers {
        self.response.clone()
    }

    fn response_headers_size(&self) -> usize {
        self.response.byte_size()
    }

    fn is_local_reply(&self) -> bool {
        self.is_local_reply
    }

    fn chunk(&self) -> Vec<u8> {
        self.chunk.to_vec()
    }
}
