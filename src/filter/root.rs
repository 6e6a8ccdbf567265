//! The root context: one for each config in each VM.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{BufferType, ContextType};

use super::abi::{self, Clock};
use super::exchange::Callback;
use super::stream::Stream;
use super::worker::{Worker, callout_result};
use crate::config::{Config, ConfigError};
use crate::engine::{Exchange, StreamId, TICK};
use crate::time::Instant;

pub struct Root {
    id: u32,
    config: Option<(Rc<Config>, Instant)>,
    /// Started by the first request or tick. Envoy also configures a throwaway VM, which gets
    /// neither and must leave no trace.
    worker: OnceCell<Option<Rc<RefCell<Worker>>>>,
}

impl Root {
    pub fn new(id: u32) -> Self {
        Self { id, config: None, worker: OnceCell::new() }
    }

    fn worker(&self) -> Option<&Rc<RefCell<Worker>>> {
        let start = || {
            hostcalls::set_effective_context(self.id).ok()?;
            let (config, configured_at) = self.config.clone()?;
            Some(Rc::new(RefCell::new(Worker::start(config, configured_at)?)))
        };
        self.worker.get_or_init(start).as_ref()
    }

    fn run(&self, event: impl FnOnce(&mut Worker, &Callback)) {
        if let Some(mut worker) = self.worker().and_then(|worker| worker.try_borrow_mut().ok()) {
            let callback = Callback::new(BufferType::HttpResponseBody);
            event(&mut worker, &callback);
            worker.perform(None, &callback);
            if worker.engine.is_expecting_body() {
                worker.pace.quicken();
            }
        }
    }
}

fn load(text: &[u8]) -> Result<Config, ConfigError> {
    let mut config = Config::parse(text)?;
    config.resolve_tokens(abi::environment_variable)?;
    Ok(config)
}

impl Context for Root {
    fn on_done(&mut self) -> bool {
        // Not by way of `worker`, which would start one in a throwaway VM.
        if self.worker.get().is_some() {
            self.run(|worker, _| {
                worker.meters.catch_up();
                worker.engine.retire();
            });
        }
        true
    }

    fn on_http_call_response(
        &mut self,
        token: u32,
        _headers: usize,
        body_len: usize,
        _trailers: usize,
    ) {
        self.run(|worker, callback| {
            if let Some((id, max_body)) = worker.callouts.remove(&token) {
                worker.engine.handle_callout(
                    id,
                    callout_result(body_len, max_body),
                    callback.clocks(),
                );
            }
        });
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, len: usize) -> bool {
        match load(&abi::buffer(BufferType::PluginConfiguration, len)) {
            Ok(config) => {
                self.config =
                    Some((Rc::new(config), Instant::from_nanos(abi::nanos(Clock::Monotonic))));
                self.set_tick_period(TICK);
            }
            Err(error) => log::error!("hotcache config rejected: {error}"),
        }
        self.config.is_some()
    }

    fn on_tick(&mut self) {
        self.run(|worker, callback| {
            let clocks = callback.clocks();
            if !worker.pace.take_tick(clocks.now) {
                return worker.engine.handle_poll(clocks.now);
            }
            worker.meters.count_uptime(clocks.now);
            worker.meters.catch_up();
            worker.engine.handle_tick(clocks);
        });
    }

    /// Envoy calls this once for each message, and after a reload perhaps for another's queue.
    fn on_queue_ready(&mut self, queue: u32) {
        self.run(|worker, callback| {
            if queue == worker.queue.0
                && let Ok(Some(message)) = hostcalls::dequeue_shared_queue(queue)
            {
                worker.engine.handle_message(&message, callback.clocks());
            }
        });
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Stream { id: StreamId(id.into()), worker: self.worker().cloned() }))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}
