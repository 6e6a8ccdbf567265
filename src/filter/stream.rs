//! The context of one request.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, BufferType};

use super::abi::SharedData;
use super::exchange::Callback;
use super::worker::Worker;
use crate::engine::{Chunk, Engine, Flow, StreamId};

pub struct Stream {
    pub id: StreamId,
    /// `None` once the stream has ended; or if the cache could not start, and every request passes.
    pub worker: Option<Rc<RefCell<Worker>>>,
}

impl Stream {
    /// The stream goes on if `event` says so, or the engine forwards it.
    fn run(
        &self,
        body: BufferType,
        event: impl FnOnce(&mut Engine<SharedData>, &Callback) -> Flow,
    ) -> Action {
        let Some(mut worker) = self.worker.as_ref().and_then(|worker| worker.try_borrow_mut().ok())
        else {
            return Action::Continue;
        };
        let callback = Callback::new(body);
        let flow = event(&mut worker.engine, &callback);
        let is_forwarded = worker.engine.has_actions() && worker.perform(Some(self.id), &callback);
        match is_forwarded || flow == Flow::Continue {
            true => Action::Continue,
            false => Action::Pause,
        }
    }

    /// For the events that never hold a stream up.
    fn observe(&self, event: impl FnOnce(&mut Engine<SharedData>, &Callback)) -> Action {
        self.run(BufferType::HttpResponseBody, |engine, callback| {
            event(engine, callback);
            Flow::Continue
        })
    }
}

impl Context for Stream {
    /// Envoy skips `on_log` for a stream that it recreates, as on an internal redirect.
    fn on_done(&mut self) -> bool {
        self.on_log();
        true
    }
}

impl HttpContext for Stream {
    fn on_http_request_headers(&mut self, _count: usize, is_last: bool) -> Action {
        self.run(BufferType::HttpRequestBody, |engine, callback| {
            engine.handle_request(self.id, callback, is_last);
            Flow::Pause
        })
    }

    fn on_http_request_body(&mut self, len: usize, is_last: bool) -> Action {
        self.run(BufferType::HttpRequestBody, |engine, callback| {
            engine.handle_request_body(self.id, callback, Chunk { len, is_last })
        })
    }

    fn on_http_request_trailers(&mut self, _count: usize) -> Action {
        self.on_http_request_body(0, true)
    }

    fn on_http_response_headers(&mut self, _count: usize, is_last: bool) -> Action {
        self.run(BufferType::HttpResponseBody, |engine, callback| {
            engine.handle_response(self.id, callback, is_last)
        })
    }

    fn on_http_response_body(&mut self, len: usize, is_last: bool) -> Action {
        self.observe(|engine, callback| {
            engine.handle_response_body(self.id, callback, Chunk { len, is_last })
        })
    }

    fn on_http_response_trailers(&mut self, _count: usize) -> Action {
        self.observe(|engine, callback| engine.handle_response_trailers(self.id, callback))
    }

    fn on_log(&mut self) {
        self.observe(|engine, callback| engine.handle_end(self.id, callback));
        self.worker = None;
    }
}
