//! One worker's cache: events in, [`Action`]s out.
//!
//! Call a `handle_*` method, then perform everything that [`Engine::swap_actions`] yields, in
//! order. Stream handlers act only on their own stream. Parked requests are answered, and callouts
//! made, only from [`Engine::handle_message`], [`Engine::handle_callout`] and
//! [`Engine::handle_tick`], because Envoy mishandles both from inside another stream's callback.
//!
//! A request goes through these steps, a file each:
//!
//! ```text
//! arrive ─ lookup ─┬─ deliver                      a hit; if stale, also a refresh
//!           ▲      ├─ fetch ─ fill ─ trace         a miss, through Envoy's router
//!           │      ├─ callout ─ fill ─ deliver     a revalidation, straight to the cluster
//!           └──────┴─ wait                         while another request fetches
//! ```
//!
//! `tier` puts the fleet between a lookup and its fetch, `documents` turns projections and batches
//! into requests for whole documents, and `detour` sends a hot key's fetch to a replica.

mod admin;
mod arrive;
mod callout;
mod deliver;
mod detour;
mod documents;
mod fetch;
mod fill;
mod host;
mod invalidate;
mod lookup;
mod request;
mod shadow;
mod tick;
mod tier;
mod trace;
mod upload;
mod wait;

use std::collections::HashMap;
use std::rc::Rc;

use bytes::Bytes;
use foldhash::fast::FixedState;

pub use self::host::{
    Action, Callout, CalloutId, CalloutResult, Chunk, Edit, Exchange, Flow, StreamId,
};
pub use self::tick::TICK;
use crate::config::{Config, Rule};
use crate::local_reply::Habits;
use crate::metrics::Metric;
use crate::origin::health::Health;
use crate::origin::trust::Trust;
use crate::request::Fingerprint;
use crate::store::{Budget, Partition, QueueId, SharedMemory, Store, StoreError};
use crate::time::Instant;

/// What a worker needs to start.
pub struct Setup<M> {
    pub config: Rc<Config>,
    pub memory: M,
    /// Names the store, unless the config does.
    pub plugin_name: Vec<u8>,
    /// Names the proxy in admin replies.
    pub node: String,
    /// This engine's own.
    pub queue: QueueId,
    pub seed: u64,
    /// When Envoy gave the worker this config.
    pub configured_at: Instant,
}

pub struct Engine<M> {
    config: Rc<Config>,
    rules: Vec<Rc<ActiveRule>>,
    store: Store<M>,
    instance: String,
    streams: HashMap<StreamId, Stream, FixedState>,
    waiting: wait::Waiting,
    callouts: callout::Callouts,
    detours: detour::Detours,
    documents: documents::Documents,
    habits: Habits,
    health: Health,
    trust: Trust,
    reporting: tick::Reporting,
    uploads: upload::Uploads,
    tiers: tier::Tiers,
    rng: fastrand::Rng,
    actions: Vec<Action>,
}

/// A rule, with what is derived from it once.
struct ActiveRule {
    index: usize,
    settings: Rule,
    fingerprint: Fingerprint,
    partition: Partition,
    /// Its index among the config's tiers.
    link: Option<usize>,
    /// Seeds the ids of its keys.
    seed: u64,
}

impl std::ops::Deref for ActiveRule {
    type Target = Rule;

    fn deref(&self) -> &Rule {
        &self.settings
    }
}

/// A stream that the engine still has a part in.
enum Stream {
    /// Left alone, but for a word in its response.
    Passing(Box<arrive::Pass>),
    /// Answered by the cache; Envoy has yet to show what it made of that.
    Replied(deliver::Replied),
    /// Its response body is being replaced: the next chunk by this, the rest by nothing.
    Substituting(Bytes),
    /// Parked until another request's fetch ends.
    Waiting(Box<wait::Parked>),
    /// Forwarded, with no response yet.
    Fetching(Box<fetch::Fetch>),
    /// Its response body is being copied.
    Filling(Box<fill::Fill>),
    /// Stored; the end of the stream will show how Envoy changed it.
    Filled(Box<trace::Filled>),
    /// Its response is being compared with a hit that was not served.
    Shadowing(Box<shadow::Comparison>),
    /// Parked until its own callout ends.
    Calling,
    /// An admin call that waits for the fleet tier.
    Committing,
    /// An admin call whose body is arriving.
    Uploading(Box<upload::Upload>),
}

impl<M: SharedMemory> Engine<M> {
    pub fn new(setup: Setup<M>) -> Result<Self, StoreError> {
        let Setup { config, memory, plugin_name, node, queue, seed, configured_at } = setup;
        let mut rng = fastrand::Rng::with_seed(seed);
        let name = config.name.as_ref().map_or(plugin_name.as_slice(), |name| name.as_bytes());
        let store =
            Store::open(memory, name, Budget::new(&config), config.version_memory.0, rng.fork())?;
        let activate = |(index, rule): (usize, &Rule)| {
            Rc::new(ActiveRule {
                index,
                settings: rule.clone(),
                fingerprint: Fingerprint::of(rule),
                partition: Partition::of(rule),
                link: config.tiers.keys().position(|name| Some(name) == rule.tier.as_ref()),
                seed: store.hash(rule.name.as_bytes()),
            })
        };
        Ok(Self {
            rules: config.rules.iter().enumerate().map(activate).collect(),
            instance: format!("{node}/{:08x}", store.instance()),
            streams: HashMap::default(),
            waiting: wait::Waiting::new(queue),
            callouts: callout::Callouts::default(),
            detours: detour::Detours::default(),
            documents: documents::Documents::default(),
            habits: Habits::default(),
            health: Health::default(),
            trust: Trust::new(configured_at),
            reporting: tick::Reporting::new(&config),
            uploads: upload::Uploads::default(),
            tiers: tier::Tiers::new(&config, &store),
            actions: Vec::new(),
            config,
            store,
            rng,
        })
    }

    pub fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    /// Trades an empty list for the actions due, so that neither is allocated again.
    pub fn swap_actions(&mut self, empty: &mut Vec<Action>) {
        std::mem::swap(&mut self.actions, empty);
    }

    pub fn store(&self) -> &Store<M> {
        &self.store
    }

    pub fn handle_response(
        &mut self,
        stream: StreamId,
        exchange: &impl Exchange,
        is_last: bool,
    ) -> Flow {
        let next = match self.streams.remove(&stream) {
            Some(Stream::Passing(pass)) => self.finish_pass(stream, *pass, exchange, is_last),
            Some(Stream::Replied(replied)) => self.repair(replied, exchange, is_last),
            Some(Stream::Fetching(fetch)) => {
                self.reshape_headers(&fetch.request, exchange, is_last);
                self.receive(fetch, exchange, is_last)
            }
            Some(Stream::Shadowing(comparison)) => self.compare_head(comparison, exchange, is_last),
            Some(Stream::Uploading(upload)) => {
                return self.interrupt_upload(stream, *upload, exchange);
            }
            // The answer to the call's decoy must not pass for an acknowledgement.
            Some(Stream::Committing) => {
                self.streams.insert(stream, Stream::Committing);
                return Flow::Pause;
            }
            // Envoy has answered a parked request itself, as on an idle time-out.
            Some(parked @ (Stream::Waiting(_) | Stream::Calling)) => self.forget(parked, exchange),
            other => other,
        };
        self.advance(stream, next);
        Flow::Continue
    }

    pub fn handle_response_body(
        &mut self,
        stream: StreamId,
        exchange: &impl Exchange,
        chunk: Chunk,
    ) {
        let next = match self.streams.remove(&stream) {
            Some(Stream::Replied(replied)) => self.check_body(&replied, exchange, chunk),
            Some(Stream::Substituting(body)) => self.substitute_chunk(body),
            Some(Stream::Filling(fill)) => self.copy_chunk(fill, exchange, chunk),
            Some(Stream::Shadowing(comparison)) => self.compare_chunk(comparison, exchange, chunk),
            other => other,
        };
        self.advance(stream, next);
        self.reshape_chunk(stream, exchange, chunk);
    }

    pub fn handle_response_trailers(&mut self, stream: StreamId, exchange: &impl Exchange) {
        let next = match self.streams.remove(&stream) {
            Some(Stream::Filling(fill)) => self.give_up_on_trailers(*fill, exchange.now()),
            other => other,
        };
        self.advance(stream, next);
    }

    /// The stream has ended, well or badly. Its headers can be read as they were finally sent.
    pub fn handle_end(&mut self, stream: StreamId, exchange: &impl Exchange) {
        self.set_precedent(stream, exchange);
        if let Some(state) = self.streams.remove(&stream) {
            self.forget(state, exchange);
        }
        self.end_documents(stream, exchange);
    }

    fn forget(&mut self, state: Stream, exchange: &impl Exchange) -> Option<Stream> {
        match state {
            Stream::Waiting(parked) => self.waiting.leave(&parked),
            Stream::Fetching(fetch) => self.abandon(*fetch, exchange.now()),
            Stream::Filling(fill) => self.abandon(fill.fetch, exchange.now()),
            Stream::Filled(filled) => self.trace(&filled, exchange),
            Stream::Shadowing(comparison) => self.store.unpin(&comparison.held),
            Stream::Uploading(upload) => self.store.release(upload.weight()),
            Stream::Passing(_)
            | Stream::Replied(_)
            | Stream::Committing
            | Stream::Substituting(_)
            | Stream::Calling => {}
        }
        None
    }

    fn advance(&mut self, stream: StreamId, next: Option<Stream>) {
        if let Some(state) = next {
            self.streams.insert(stream, state);
        }
    }

    fn count(&mut self, metric: Metric, rule: Option<&ActiveRule>) {
        let rule = rule.map(|rule| rule.index);
        self.reporting.tally.note_outcome(rule, metric);
        self.actions.push(Action::Measure { metric, rule, value: 1 });
    }

    /// The cache is never the outage: a failure of its own is counted, and the request goes on.
    fn tolerate<T>(&mut self, result: Result<T, StoreError>) -> Option<T> {
        result.inspect_err(|_| self.count(Metric::StoreErrors, None)).ok()
    }
}
