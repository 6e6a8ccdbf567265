//! The floors for requests that go on to the origin: their host calls, with no cache logic.

use std::hint::black_box;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::{Action, MapType};

use crate::host;

/// As many bodies of 24 KiB as hotcache's default memory holds.
const SLOTS: u32 = 2_500;

/// Reads a request, counts it, and explains it in the access log and the response.
pub struct Bypass {
    pub counter: u32,
}

/// Looks a request up, leases its key, copies the response into shared data, and lists it. It
/// neither chooses victims, keeps books nor learns how to refresh.
pub struct Miss {
    counter: u32,
    slot: u32,
    body: Vec<u8>,
}

fn explain(cache_status: &[u8]) {
    host::set_property(b"cache_status", cache_status);
    let added =
        hostcalls::add_map_value_bytes(MapType::HttpResponseHeaders, "cache-status", cache_status);
    black_box(added.is_ok());
}

impl Context for Bypass {}

impl HttpContext for Bypass {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        black_box(host::headers(MapType::HttpRequestHeaders));
        black_box(hostcalls::increment_metric(self.counter, 1).is_ok());
        Action::Continue
    }

    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        explain(b"hotcache; fwd=bypass; detail=no-rule");
        Action::Continue
    }
}

impl Miss {
    pub fn new(counter: u32, stream: u32) -> Self {
        Self { counter, slot: stream % SLOTS, body: Vec::new() }
    }

    fn update_index(&self) {
        let key = format!("floor/index/{}", self.slot);
        let (_, cas) = self.get_shared_data(&key);
        black_box(self.set_shared_data(&key, Some(&[0; 64]), cas).is_ok());
    }
}

impl Context for Miss {}

impl HttpContext for Miss {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        crate::look_up(self.counter);
        self.update_index();
        Action::Continue
    }

    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        black_box(host::headers(MapType::HttpResponseHeaders));
        explain(b"hotcache; fwd=uri-miss; stored");
        Action::Continue
    }

    fn on_http_response_body(&mut self, len: usize, is_last: bool) -> Action {
        let chunk = self.get_http_response_body(0, len).unwrap_or_default();
        match self.body.is_empty() {
            true => self.body = chunk,
            false => self.body.extend(chunk),
        }
        if is_last {
            let key = format!("floor/slot/{}", self.slot);
            black_box(self.set_shared_data(&key, Some(&self.body), None).is_ok());
            self.update_index();
        }
        Action::Continue
    }
}
