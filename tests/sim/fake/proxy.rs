//! Two workers that a test drives step by step.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use hotcache::config::Config;
use hotcache::engine::{StreamId, TICK};
use hotcache::message::{Headers, Response};
use hotcache::store::QueueId;

use super::{Clock, Event, Memory, Outgoing, Route, Sender, Worker, admin, config, get, ok};

pub struct Proxy {
    /// What the origin answers to anything.
    pub origin: Response,
    /// Every request that has reached it.
    pub asked: Vec<Headers>,
    pub memory: Memory,
    pub clock: Clock,
    workers: Vec<Option<Worker>>,
    unanswered: VecDeque<(QueueId, Sender)>,
    answers: BTreeMap<StreamId, Response>,
    last_stream: u64,
}

impl Proxy {
    /// `rule` is the inside of a YAML mapping. Lifetimes get no jitter.
    pub fn with_rule(rule: &str) -> Self {
        Self::new(&format!("memory: 4MiB\nrules: [{{jitter: 0%, {rule}}}]"))
    }

    pub fn new(yaml: &str) -> Self {
        Self::on(Memory::default(), Clock::default(), config(yaml))
    }

    /// Starts on shared data that earlier workers may have left. A worker that cannot start is absent.
    pub fn on(memory: Memory, clock: Clock, config: Rc<Config>) -> Self {
        let start = |index: u32| {
            // No two generations of workers draw the same numbers.
            let seed = (memory.bytes() as u64) << 8 | u64::from(index);
            let (config, route) = (config.clone(), Route::default());
            Worker::start(config, memory.clone(), clock.clone(), route, QueueId(index), seed).ok()
        };
        Self {
            workers: (0..2).map(start).collect(),
            origin: ok(&["cache-control: max-age=60"]),
            asked: Vec::new(),
            unanswered: VecDeque::new(),
            answers: BTreeMap::new(),
            last_stream: 0,
            memory,
            clock,
        }
    }

    pub fn is_running(&self) -> bool {
        self.workers.iter().all(Option::is_some)
    }

    pub fn push_config(&mut self, yaml: &str) {
        self.workers = Self::on(self.memory.clone(), self.clock.clone(), config(yaml)).workers;
    }

    pub fn kill(&mut self, worker: u32) {
        self.workers[worker as usize] = None;
    }

    pub fn get(&mut self, path: &str, lines: &[&str]) -> Response {
        self.exchange(get(path, lines), "")
    }

    /// Gets `path` while the origin answers `origin`, as it goes on doing.
    pub fn fill(&mut self, path: &str, origin: Response) -> Response {
        self.origin = origin;
        self.get(path, &[])
    }

    /// Whether `path` can be answered without the origin.
    pub fn holds(&mut self, path: &str) -> bool {
        self.get(path, &["cache-control: only-if-cached"]).status != 504
    }

    pub fn purge(&mut self, query: &str) {
        let reply = self.exchange(admin("POST", &format!("/purge?{query}"), &[]), "");
        assert_eq!(reply.status, 200, "{reply:?}");
    }

    pub fn status(&mut self) -> hotcache::admin::api::Status {
        serde_json::from_slice(&self.exchange(admin("GET", "/status", &[]), "").body).unwrap()
    }

    /// Takes a request to its answer, and finishes any refresh. The workers take turns.
    pub fn exchange(&mut self, request: Headers, body: impl Into<Bytes>) -> Response {
        let stream = self.send((self.last_stream % 2) as u32, request, body);
        while self.let_origin_answer() {}
        self.answer(stream).expect("the request is stranded")
    }

    /// Starts a request, which gets as far as it can while the origin keeps silent.
    pub fn send(&mut self, worker: u32, request: Headers, body: impl Into<Bytes>) -> StreamId {
        self.last_stream += 1;
        let stream = StreamId(self.last_stream);
        self.run(QueueId(worker), Event::Request(stream, request, body.into()));
        stream
    }

    /// The origin answers the oldest request that it has not, if there is one.
    pub fn let_origin_answer(&mut self) -> bool {
        let Some((queue, sender)) = self.unanswered.pop_front() else { return false };
        self.run(queue, sender.gets(self.origin.clone()));
        true
    }

    pub fn answer(&mut self, stream: StreamId) -> Option<Response> {
        self.answers.remove(&stream)
    }

    /// Jumps ahead, with one tick at the end.
    pub fn wait(&mut self, seconds: u64) {
        self.tick_after(Duration::from_secs(seconds));
    }

    pub fn tick(&mut self) {
        self.tick_after(TICK);
    }

    fn tick_after(&mut self, span: Duration) {
        self.clock.advance(span);
        (0..2).for_each(|worker| self.run(QueueId(worker), Event::Tick));
    }

    fn run(&mut self, queue: QueueId, event: Event) {
        let mut events = VecDeque::from([(queue, event)]);
        while let Some((queue, event)) = events.pop_front() {
            let Some(worker) = &mut self.workers[queue.0 as usize] else { continue };
            for outgoing in worker.handle(event) {
                match outgoing {
                    Outgoing::Upstream(sender, request) => {
                        self.asked.push(request);
                        self.unanswered.push_back((queue, sender));
                    }
                    Outgoing::Answer(stream, answer) => drop(self.answers.insert(stream, answer)),
                    Outgoing::Event(queue, event) => events.push_back((queue, event)),
                    Outgoing::Count(..) => {}
                }
            }
        }
    }
}
