//! One config's engine in one VM, and the carrying out of its actions.

use std::collections::BTreeMap;
use std::rc::Rc;

use bytes::Bytes;
use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType};

use super::abi::{self, SharedData};
use super::exchange::Callback;
use super::meters::Meters;
use super::pace::Pace;
use crate::config::Config;
use crate::engine::{Action, Callout, CalloutId, CalloutResult, Engine, Exchange, Setup, StreamId};
use crate::semantics::is_origin_failure;
use crate::store::QueueId;
use crate::time::Instant;

pub struct Worker {
    pub engine: Engine<SharedData>,
    pub queue: QueueId,
    pub meters: Meters,
    pub pace: Pace,
    actions: Vec<Action>,
    /// By Envoy's token, with the longest body wanted.
    pub callouts: BTreeMap<u32, (CalloutId, usize)>,
}

impl Worker {
    /// Must run in the root context, which is the one that Envoy then tells of queued messages.
    pub fn start(config: Rc<Config>, configured_at: Instant) -> Option<Self> {
        let text = |path: &[u8]| abi::property(path).unwrap_or_default();
        let queue = QueueId(
            hostcalls::register_shared_queue(&format!("hotcache.{:x}", abi::random())).ok()?,
        );
        let node = Some(text(b"xds\0node\0id")).filter(|id| !id.is_empty());
        let meters = Meters::define(&config);
        let setup = Setup {
            config,
            memory: SharedData,
            plugin_name: [text(b"plugin_name"), text(b"plugin_root_id")].join(&0),
            node: node.map_or_else(|| "envoy".into(), |id| String::from_utf8_lossy(&id).into()),
            queue,
            seed: abi::random(),
            configured_at,
        };
        let engine =
            Engine::new(setup).inspect_err(|error| log::error!("not caching: {error}")).ok()?;
        Some(Self {
            engine,
            queue,
            meters,
            pace: Pace::default(),
            actions: Vec::new(),
            callouts: BTreeMap::new(),
        })
    }

    /// Performs what the engine wants done. `current` is the stream whose callback is running, if
    /// any. Returns whether that stream's request is to go on.
    pub fn perform(&mut self, current: Option<StreamId>, callback: &Callback) -> bool {
        let mut actions = std::mem::take(&mut self.actions);
        let mut is_forwarded = false;
        // Performing one action can lead to more.
        while self.engine.has_actions() {
            self.engine.swap_actions(&mut actions);
            for action in actions.drain(..) {
                is_forwarded |=
                    matches!(action, Action::Forward { stream, .. } if Some(stream) == current);
                self.perform_one(action, current, callback);
            }
        }
        self.actions = actions;
        is_forwarded
    }

    fn perform_one(&mut self, action: Action, current: Option<StreamId>, callback: &Callback) {
        // Only root callbacks act on other streams, and a stream that has left is skipped.
        let enter = |stream: StreamId| {
            Some(stream) == current
                || u32::try_from(stream.0)
                    .is_ok_and(|id| hostcalls::set_effective_context(id).is_ok())
        };
        match action {
            Action::Forward { stream, edits } if enter(stream) => {
                for (name, value) in &edits {
                    abi::set_header(MapType::HttpRequestHeaders, name, value.as_deref());
                }
                if Some(stream) != current {
                    let _ = hostcalls::resume_http_request();
                }
            }
            Action::Reply { stream, response } if enter(stream) => abi::send_reply(&response),
            Action::Label { stream, cache_status } if enter(stream) => {
                abi::set_property(b"cache_status", cache_status.as_bytes());
            }
            Action::MeasureBody { stream } if enter(stream) => {
                // `request.size` is the bytes received only when no length is announced.
                abi::set_header(MapType::HttpRequestHeaders, b"content-length", None);
                self.engine.handle_body_progress(
                    stream,
                    abi::number_property(b"request\0size").unwrap_or(0),
                    callback.now(),
                );
            }
            Action::Forward { .. }
            | Action::Reply { .. }
            | Action::Label { .. }
            | Action::MeasureBody { .. } => {}
            Action::AddResponseHeaders(fields) => {
                fields.iter().for_each(|(name, value)| {
                    abi::add_header(MapType::HttpResponseHeaders, name, value)
                });
            }
            Action::ReplaceResponseHeaders(headers) => {
                abi::replace_headers(MapType::HttpResponseHeaders, &headers)
            }
            Action::ReplaceChunk(bytes) => abi::replace_buffer(callback.body, &bytes),
            Action::Call(callout) => match dispatch(&callout) {
                Some(token) => drop(self.callouts.insert(token, (callout.id, callout.max_body))),
                None => self.engine.handle_callout(
                    callout.id,
                    CalloutResult::NotSent,
                    callback.clocks(),
                ),
            },
            Action::Notify { queue, message } => {
                let _ = hostcalls::enqueue_shared_queue(queue.0, Some(&message));
            }
            Action::Measure { metric, rule, value } => {
                self.meters.measure(metric, value);
                rule.into_iter().for_each(|rule| self.meters.measure_rule(metric, rule, value));
            }
            Action::MeasureRule { metric, rule, value } => {
                self.meters.measure_rule(metric, rule, value)
            }
        }
    }
}

/// Goes through the SDK, which panics at the answer to a callout that it does not know of.
fn dispatch(Callout { cluster, headers, body, timeout, .. }: &Callout) -> Option<u32> {
    let text = |bytes| str::from_utf8(bytes).ok();
    let headers =
        headers.iter().map(|(name, value)| text(name).zip(text(value))).collect::<Option<_>>()?;
    hostcalls::dispatch_http_call(text(cluster)?, headers, Some(body), Vec::new(), *timeout).ok()
}

/// Reads the answer to a callout, during its callback.
pub fn callout_result(body_len: usize, max_body: usize) -> CalloutResult {
    let headers = abi::headers(MapType::HttpCallResponseHeaders);
    if headers.is_empty() {
        CalloutResult::Broken
    } else if body_len > max_body && headers.status().is_some_and(is_origin_failure) {
        // However long its page, an error says nothing against the held entry.
        CalloutResult::Answered { headers, body: Bytes::new() }
    } else if body_len > max_body {
        CalloutResult::TooLarge
    } else {
        CalloutResult::Answered {
            headers,
            body: abi::buffer(BufferType::HttpCallResponseBody, body_len).into(),
        }
    }
}
