//! One engine, and Envoy's part in its streams. Whoever drives it decides when each event happens.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use hotcache::config::Config;
use hotcache::engine::{Action, CalloutId, CalloutResult, Chunk, Engine, Setup, StreamId};
use hotcache::message::{Headers, Response};
use hotcache::metrics::Metric;
use hotcache::store::{QueueId, StoreError};

use super::stream::{Stream, header_map};
use super::{Clock, Memory, Route};

#[derive(Debug)]
pub enum Event {
    Request(StreamId, Headers, Bytes),
    /// The headers of the origin's response arrive.
    Response(StreamId, Response),
    /// More of its body does.
    Body(StreamId),
    /// The stream ends, whether or not it was answered.
    End(StreamId),
    Callout(CalloutId, CalloutResult),
    Message(Vec<u8>),
    Tick,
}

#[derive(Debug)]
pub enum Outgoing {
    Upstream(Sender, Headers),
    Answer(StreamId, Response),
    /// Is to happen next to the worker with that queue.
    Event(QueueId, Event),
    Count(Metric, u64),
}

/// Who awaits the answer to an upstream request.
#[derive(Clone, Copy, Debug)]
pub enum Sender {
    Stream(StreamId),
    Callout(CalloutId),
}

impl Sender {
    pub fn gets(self, response: Response) -> Event {
        match self {
            Self::Stream(id) => Event::Response(id, response),
            Self::Callout(id) => {
                let headers = header_map(&response);
                Event::Callout(id, CalloutResult::Answered { headers, body: response.body })
            }
        }
    }
}

pub struct Worker {
    engine: Engine<Memory>,
    queue: QueueId,
    clock: Clock,
    route: Route,
    streams: BTreeMap<StreamId, Stream>,
    outgoing: Vec<Outgoing>,
}

impl Worker {
    /// The name of the store.
    pub const PLUGIN: &[u8] = b"hotcache";

    pub fn start(
        config: Rc<Config>,
        memory: Memory,
        clock: Clock,
        route: Route,
        queue: QueueId,
        seed: u64,
    ) -> Result<Self, StoreError> {
        let (plugin_name, node) = (Self::PLUGIN.into(), "test".into());
        let configured_at = clock.read().now;
        let engine =
            Engine::new(Setup { config, memory, plugin_name, node, queue, seed, configured_at })?;
        Ok(Self { engine, queue, clock, route, streams: BTreeMap::new(), outgoing: Vec::new() })
    }

    pub fn is_idle(&self) -> bool {
        self.streams.is_empty()
    }

    pub fn handle(&mut self, event: Event) -> Vec<Outgoing> {
        match event {
            Event::Request(id, headers, body) => self.receive_request(id, headers, body),
            Event::Response(id, response) => {
                if let Some(stream) = self.streams.get_mut(&id).filter(|s| !s.is_answered) {
                    stream.begin_response(self.route.receive(&response), response.body);
                    self.pass_headers(id);
                }
            }
            Event::Body(id) if self.streams.contains_key(&id) => self.pass_chunk(id),
            Event::Body(_) => {}
            Event::End(id) => {
                if let Some(stream) = self.streams.remove(&id) {
                    self.engine.handle_end(id, &stream);
                }
            }
            Event::Callout(id, result) => self.engine.handle_callout(id, result, self.clock.read()),
            Event::Message(message) => self.engine.handle_message(&message, self.clock.read()),
            Event::Tick => self.engine.handle_tick(self.clock.read()),
        }
        self.perform(None);
        std::mem::take(&mut self.outgoing)
    }

    fn stream(&mut self, id: StreamId) -> &mut Stream {
        self.streams.get_mut(&id).expect("the engine acts only on streams that are open")
    }

    fn receive_request(&mut self, id: StreamId, headers: Headers, body: Bytes) {
        self.streams.insert(id, Stream::new(id, headers, self.clock.clone()));
        self.engine.handle_request(id, &self.streams[&id], body.is_empty());
        self.perform(Some(id));
        if !body.is_empty() && self.stream(id).response.is_empty() {
            let chunk = Chunk { len: body.len(), is_last: true };
            self.stream(id).chunk = body;
            self.engine.handle_request_body(id, &self.streams[&id], chunk);
            self.perform(Some(id));
        }
    }

    fn pass_headers(&mut self, id: StreamId) {
        let stream = &self.streams[&id];
        self.engine.handle_response(id, stream, stream.unread.is_empty());
        self.perform(Some(id));
        self.go_on(id);
    }

    /// A long body from the origin comes in a few pieces, and a local reply's in one.
    fn pass_chunk(&mut self, id: StreamId) {
        let stream = self.stream(id);
        let left = stream.unread.len();
        let len = if left > 4096 && !stream.is_local_reply { left * 3 / 4 } else { left };
        stream.chunk = stream.unread.split_to(len);
        let chunk = Chunk { len, is_last: len == left };
        self.engine.handle_response_body(id, &self.streams[&id], chunk);
        self.perform(Some(id));
        let stream = self.stream(id);
        stream.sent.extend_from_slice(&stream.chunk);
        self.go_on(id);
    }

    fn go_on(&mut self, id: StreamId) {
        let stream = self.stream(id);
        if !stream.unread.is_empty() {
            return match stream.is_local_reply {
                true => self.pass_chunk(id),
                false => self.outgoing.push(Outgoing::Event(self.queue, Event::Body(id))),
            };
        }
        if !stream.is_answered {
            let answer = Outgoing::Answer(id, stream.finish());
            self.outgoing.extend([answer, Outgoing::Event(self.queue, Event::End(id))]);
        }
    }

    /// `current` is the stream whose callback is running.
    fn perform(&mut self, current: Option<StreamId>) {
        let mut actions = Vec::new();
        self.engine.swap_actions(&mut actions);
        let own = || current.expect("only a stream's callback may edit its response");
        for action in actions {
            if let Action::Forward { stream, .. } | Action::Reply { stream, .. } = &action {
                assert!(current.is_none_or(|id| id == *stream), "a stream acted on another");
            }
            match action {
                Action::Forward { stream: id, edits } => {
                    let (route, stream) = (self.route, self.stream(id));
                    assert!(!std::mem::replace(&mut stream.is_forwarded, true), "forwarded twice");
                    for (name, value) in edits {
                        stream.request.remove(&name);
                        stream.request.extend(value.map(|value| (name, value)));
                    }
                    route.send(&mut stream.request);
                    let request = stream.request.clone();
                    self.outgoing.push(Outgoing::Upstream(Sender::Stream(id), request));
                }
                Action::Reply { stream, response } => self.reply(stream, &response),
                Action::AddResponseHeaders(more) => self.stream(own()).response.extend(more.iter()),
                Action::ReplaceResponseHeaders(headers) => self.stream(own()).response = headers,
                Action::ReplaceChunk(bytes) => self.stream(own()).chunk = bytes,
                Action::Call(callout) => {
                    assert!(current.is_none(), "a stream's callback made a callout");
                    let sender = Sender::Callout(callout.id);
                    self.outgoing.push(Outgoing::Upstream(sender, callout.headers));
                }
                Action::Notify { queue, message } => {
                    self.outgoing.push(Outgoing::Event(queue, Event::Message(message)));
                }
                Action::Measure { metric, value, .. } => {
                    self.outgoing.push(Outgoing::Count(metric, value));
                }
                _ => {}
            }
        }
    }

    fn reply(&mut self, id: StreamId, response: &Response) {
        let mut headers = self.route.receive(response);
        if !response.body.is_empty() {
            headers.set("content-length", response.body.len().to_string());
        }
        let stream = self.stream(id);
        assert!(!stream.is_local_reply, "answered twice");
        let is_late = !stream.response.is_empty();
        stream.is_local_reply = true;
        stream.begin_response(headers, response.body.clone());
        match is_late {
            // It replaces a response that has begun, and passes no filter.
            true => stream.sent = std::mem::take(&mut stream.unread).into(),
            false => self.pass_headers(id),
        }
    }
}
