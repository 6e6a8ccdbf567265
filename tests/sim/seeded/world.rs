//! Runs one seed: a timeline of events, and workers that take them.
//!
//! Workers are threads in Envoy. Here a worker can be preempted before any operation on the shared
//! memory: other workers' events then run, nested inside it, and may be preempted in turn.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use fastrand::Rng;
use hotcache::config::Config;
use hotcache::engine::{CalloutResult, StreamId, TICK};
use hotcache::message::Headers;
use hotcache::metrics::Kind;
use hotcache::store::QueueId;

use super::audit::Audit;
use super::model::{Broken, Model, Promise, Tally};
use super::origin::Origin;
use super::scenario::{Document, FETCH_TIMEOUT, Plan, Setting, Step, plans};
use crate::fake::{Clock, Defect, Event, Memory, Outgoing, Sender, Worker, config};

/// Beyond its longest wait, the time a request has for its own fetch.
const GRACE: Duration = Duration::from_secs(2);

enum Job {
    Plan(Plan),
    Origin(usize, Sender, Headers),
    Worker(usize, Event),
}

/// A place for a worker, whose index is its queue.
enum Seat {
    Free(Box<Worker>),
    InCallback,
    Gone,
}

struct World {
    this: Weak<RefCell<World>>,
    setting: Setting,
    config: Rc<Config>,
    rng: Rng,
    clock: Clock,
    memory: Memory,
    timeline: BTreeMap<(Duration, u64), Job>,
    last_id: u64,
    seats: Vec<Seat>,
    /// The seats that take new requests. The others are draining.
    serving: Vec<usize>,
    origin: Origin,
    model: Model,
    tally: Tally,
    /// The subject of the latest request.
    in_focus: Option<Document>,
    verdict: Result<(), Broken>,
}

pub fn run(seed: u64, defect: Option<Defect>) -> Result<Tally, Broken> {
    let mut rng = Rng::with_seed(seed);
    let setting = Setting::draw(&mut rng);
    let (config, plans) = (config(&setting.config(&mut rng)), plans(&mut rng));
    let (memory, clock) = (Memory::with_defect(defect), Clock::default());
    let mut audit = Audit::new(memory.clone(), &config, &setting, rng.u64(..));
    let mut quiet_from = plans.last().unwrap().0;
    let world = Rc::new_cyclic(|this| {
        RefCell::new(World {
            this: this.clone(),
            last_id: plans.len() as u64,
            timeline: (0..)
                .zip(plans)
                .map(|(id, (at, plan))| ((at, id), Job::Plan(plan)))
                .collect(),
            seats: Vec::new(),
            serving: Vec::new(),
            origin: Origin::new(setting),
            model: Model::default(),
            tally: Tally::new(),
            in_focus: None,
            verdict: Ok(()),
            clock: clock.clone(),
            setting,
            config,
            rng,
            memory,
        })
    });
    world.borrow_mut().start_workers();
    while clock.elapsed() < quiet_from + 3 * TICK {
        step(&world, Duration::MAX);
        let world = &mut *world.borrow_mut();
        std::mem::replace(&mut world.verdict, Ok(()))?;
        if let Some(document) = world.in_focus {
            audit.inspect(document, &mut world.model, clock.read().now)?;
        }
        if let Some((_, oldest)) = world.model.pending.first_key_value() {
            let is_in_time = clock.elapsed() < oldest.sent_at + FETCH_TIMEOUT + GRACE;
            Promise::EveryRequestIsAnswered.holds_if(is_in_time, || format!("{oldest:?}"))?;
        }
        let is_tick = |job: &Job| matches!(job, Job::Worker(_, Event::Tick));
        if !world.model.pending.is_empty() || !world.timeline.values().all(is_tick) {
            quiet_from = quiet_from.max(clock.elapsed());
        }
    }
    audit.close()?;
    let World { memory, tally, .. } = &mut *world.borrow_mut();
    tally.insert("conflicts", memory.conflicts());
    Ok(std::mem::take(tally))
}

/// Does the next job that is due within `horizon` and can be done now.
fn step(world: &RefCell<World>, horizon: Duration) {
    let Some((seat, mut worker, event)) = world.borrow_mut().next_callback(horizon) else { return };
    let outgoing = worker.handle(event);
    let mut world = world.borrow_mut();
    world.seats[seat] = Seat::Free(worker);
    outgoing.into_iter().for_each(|outgoing| world.pass_on(seat, outgoing));
}

fn preempt(world: &RefCell<World>) {
    // It is borrowed while a worker starts.
    let Ok(mut dice) = world.try_borrow_mut() else { return };
    if dice.rng.u32(..1000) < dice.setting.preemption_rate {
        dice.count("preemptions", 1);
        let jobs = if dice.rng.u8(..8) == 0 { 16 } else { 2 };
        drop(dice);
        (0..jobs).for_each(|_| step(world, Duration::from_millis(2)));
    }
}

impl World {
    fn count(&mut self, name: &'static str, amount: u64) {
        *self.tally.entry(name).or_default() += amount;
    }

    fn schedule(&mut self, delay: Duration, job: Job) {
        self.last_id += 1;
        self.timeline.insert((self.clock.elapsed() + delay, self.last_id), job);
    }

    /// Mostly much sooner than `longest`.
    fn schedule_within(&mut self, longest: Duration, job: Job) {
        let delay = longest.mul_f64(self.rng.f64().powi(3));
        self.schedule(delay, job);
    }

    fn start_workers(&mut self) {
        self.serving = (0..self.setting.workers).map(|_| self.start_worker()).collect();
    }

    fn start_worker(&mut self) -> usize {
        let (seat, world) = (self.seats.len(), self.this.clone());
        let memory = self.memory.interrupted_by(move || preempt(&world.upgrade().unwrap()));
        let (config, clock, route) = (self.config.clone(), self.clock.clone(), self.setting.route);
        let worker =
            Worker::start(config, memory, clock, route, QueueId(seat as u32), self.rng.u64(..));
        self.seats.push(Seat::Free(Box::new(worker.unwrap())));
        self.schedule_within(TICK, Job::Worker(seat, Event::Tick));
        seat
    }

    /// Takes a job off the timeline. If it is a worker's, that worker leaves its seat to do it.
    fn next_callback(&mut self, horizon: Duration) -> Option<(usize, Box<Worker>, Event)> {
        let is_free = |seat: &usize| !matches!(self.seats[*seat], Seat::InCallback);
        let free: Vec<_> = self.serving.iter().copied().filter(is_free).collect();
        let latest = self.clock.elapsed().saturating_add(horizon);
        let mut due = self.timeline.iter().take_while(|((at, _), _)| *at <= latest);
        let (&key, _) = due.find(|(_, job)| match job {
            Job::Plan(_) => !free.is_empty(),
            Job::Origin(..) => true,
            Job::Worker(seat, _) => is_free(seat),
        })?;
        // No two jobs share a moment, so times also give their order.
        self.clock.advance(key.0.saturating_sub(self.clock.elapsed()) + Duration::from_micros(1));
        let (seat, event) = match self.timeline.remove(&key)? {
            Job::Plan(plan) => {
                let seat = free[self.rng.u8(..free.len() as u8) as usize];
                (seat, self.carry_out(plan, seat)?)
            }
            Job::Origin(seat, sender, request) => {
                self.ask_origin(seat, sender, &request);
                return None;
            }
            Job::Worker(seat, event) => (seat, event),
        };
        let Seat::Free(worker) = std::mem::replace(&mut self.seats[seat], Seat::Gone) else {
            return None;
        };
        match event {
            Event::Tick if worker.is_idle() && !self.serving.contains(&seat) => return None,
            Event::Tick => self.schedule(TICK, Job::Worker(seat, Event::Tick)),
            Event::End(stream) => drop(self.model.pending.remove(&stream)),
            _ => {}
        }
        self.seats[seat] = Seat::InCallback;
        Some((seat, worker, event))
    }

    fn carry_out(&mut self, plan: Plan, seat: usize) -> Option<Event> {
        match plan {
            Plan::Request(document, step) => return self.send(seat, document, step),
            Plan::KillWorker => {
                self.count("deaths", 1);
                self.seats[seat] = Seat::Gone;
                self.model.pending.retain(|_, pending| pending.worker != seat);
                let successor = self.start_worker();
                self.serving.retain(|&other| other != seat);
                self.serving.push(successor);
            }
            Plan::PushConfig => {
                self.count("config_pushes", 1);
                self.config = config(&self.setting.config(&mut self.rng));
                self.start_workers();
            }
        }
        None
    }

    fn send(&mut self, seat: usize, document: Document, step: Step) -> Option<Event> {
        self.last_id += 1;
        self.in_focus = Some(document);
        let (stream, now) = (StreamId(self.last_id), self.clock.elapsed());
        let (headers, body) =
            self.model.begin((seat, stream), (document, step), &mut self.origin, now)?;
        self.count("pushes", matches!(step, Step::Push).into());
        // The client leaves, or the origin resets the stream.
        if self.rng.u8(..16) == 0 {
            self.schedule_within(
                self.setting.longest_latency,
                Job::Worker(seat, Event::End(stream)),
            );
        }
        Some(Event::Request(stream, headers, body))
    }

    fn ask_origin(&mut self, seat: usize, sender: Sender, request: &Headers) {
        let response = self.origin.answer(request, self.clock.elapsed(), &mut self.rng);
        let event = match (sender, self.rng.u8(..40)) {
            (Sender::Callout(id), 0) => Event::Callout(id, CalloutResult::Broken),
            (Sender::Callout(id), 1) => Event::Callout(id, CalloutResult::NotSent),
            _ => sender.gets(response),
        };
        self.schedule_within(self.setting.longest_latency, Job::Worker(seat, event));
    }

    fn pass_on(&mut self, seat: usize, outgoing: Outgoing) {
        let latency = self.setting.longest_latency;
        match outgoing {
            Outgoing::Upstream(sender, request) => {
                self.count("callouts", matches!(sender, Sender::Callout(_)).into());
                self.schedule_within(latency / 4, Job::Origin(seat, sender, request));
            }
            Outgoing::Answer(stream, answer) => {
                let now = self.clock.elapsed();
                let verdict = self.model.finish(stream, &answer, &mut self.origin, now);
                self.verdict = std::mem::replace(&mut self.verdict, Ok(())).and(verdict);
            }
            // A tick has to make up for a message that is lost.
            Outgoing::Event(_, Event::Message(_)) if self.rng.u8(..50) == 0 => {}
            Outgoing::Event(queue, event) => {
                self.schedule_within(latency / 4, Job::Worker(queue.0 as usize, event));
            }
            Outgoing::Count(metric, amount) if metric.kind() == Kind::Counter => {
                self.count(metric.into(), amount);
            }
            Outgoing::Count(..) => {}
        }
    }
}
