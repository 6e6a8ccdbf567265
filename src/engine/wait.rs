//! Requests that wait for another's fetch. When it ends they repeat their lookup, so a response
//! reaches them only by way of the store, under all of its checks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::request::Request;
use super::{Action, Engine, Stream, StreamId};
use crate::metrics::Metric;
use crate::store::{Ending, FlightKey, QueueId, SharedMemory, Ticket};
use crate::time::{Clocks, Instant};

/// What waiting requests may hold on one worker. Any more go to the origin.
const MAX_PARKED_BYTES: usize = 32 << 20;
/// Envoy nests the replies of one callback, and a few hundred overflow the VM's stack.
const BATCH: usize = 32;

pub(super) struct Parked {
    request: Request,
    flight: FlightKey,
}

impl Parked {
    fn weight(&self) -> usize {
        let Request { headers, key, .. } = &self.request;
        size_of::<Self>() + headers.byte_size() + 24 * headers.len() + 2 * key.as_bytes().len()
    }
}

#[derive(Serialize, Deserialize)]
enum Message {
    /// There is work that only a root callback can do.
    Chores,
    Landed(FlightKey, Ending),
}

pub(super) struct Waiting {
    pub queue: QueueId,
    flights: BTreeMap<FlightKey, Group>,
    parked_bytes: usize,
    /// Streams whose wait is over, and why; `None` for a deadline.
    woken: VecDeque<(StreamId, Option<Ending>)>,
    has_chores_due: bool,
}

#[derive(Default)]
struct Group {
    streams: BTreeSet<StreamId>,
    /// The earliest of theirs, or earlier.
    deadline: Option<Instant>,
    /// A tick found the flight gone. Its message may be on its way, with more to say.
    is_orphaned: bool,
}

impl Waiting {
    pub fn new(queue: QueueId) -> Self {
        Self {
            queue,
            flights: BTreeMap::new(),
            parked_bytes: 0,
            woken: VecDeque::new(),
            has_chores_due: false,
        }
    }

    pub fn has_room(&self) -> bool {
        self.parked_bytes < MAX_PARKED_BYTES
    }

    pub fn leave(&mut self, parked: &Parked) {
        self.parked_bytes -= parked.weight();
        if let Some(group) = self.flights.get_mut(&parked.flight) {
            group.streams.remove(&parked.request.stream);
        }
    }

    /// Has a waiting request fetch for itself.
    pub fn release(&mut self, stream: StreamId) {
        self.woken.push_back((stream, Some(Ending::Unshareable { mark: false })));
    }

    fn wake(&mut self, flight: FlightKey, ending: Ending) {
        let streams = self.flights.remove(&flight).unwrap_or_default().streams;
        self.woken.extend(streams.into_iter().map(|stream| (stream, Some(ending))));
    }
}

impl<M: SharedMemory> Engine<M> {
    pub(super) fn park(&mut self, mut request: Request, flight: FlightKey) {
        request.waited.has_parked = true;
        let deadline = request.arrived + self.config.fetch_timeout.0;
        let group = self.waiting.flights.entry(flight).or_default();
        group.streams.insert(request.stream);
        group.deadline = Some(group.deadline.map_or(deadline, |earliest| earliest.min(deadline)));
        let parked = Box::new(Parked { request, flight });
        self.waiting.parked_bytes += parked.weight();
        self.streams.insert(parked.request.stream, Stream::Waiting(parked));
    }

    /// Ends a fetch, and tells the workers that have requests waiting for it.
    pub(super) fn land(&mut self, ticket: Option<Ticket>, ending: Ending, now: Instant) {
        let Some(ticket) = ticket else { return };
        let watchers = self.store.land(ticket, ending, now);
        for queue in self.tolerate(watchers).unwrap_or_default() {
            self.notify(queue, &Message::Landed(ticket.flight, ending));
        }
    }

    /// Asks for a root callback soon.
    pub(super) fn schedule_chores(&mut self) {
        if !std::mem::replace(&mut self.waiting.has_chores_due, true) {
            self.notify(self.waiting.queue, &Message::Chores);
        }
    }

    fn notify(&mut self, queue: QueueId, message: &Message) {
        if let Ok(message) = postcard::to_allocvec(message) {
            self.actions.push(Action::Notify { queue, message });
        }
    }

    /// A message from an [`Action::Notify`] has reached this engine's queue.
    pub fn handle_message(&mut self, message: &[u8], clocks: Clocks) {
        match postcard::from_bytes(message) {
            Ok(Message::Landed(flight, ending)) => self.waiting.wake(flight, ending),
            Ok(Message::Chores) | Err(_) => self.waiting.has_chores_due = false,
        }
        self.do_chores(clocks.now);
    }

    /// Ends every root callback.
    pub(super) fn do_chores(&mut self, now: Instant) {
        for _ in 0..BATCH {
            let Some((stream, ending)) = self.waiting.woken.pop_front() else { break };
            match self.streams.remove(&stream) {
                Some(Stream::Waiting(parked)) => {
                    self.waiting.leave(&parked);
                    self.resume(parked.request, ending, now);
                }
                other => self.advance(stream, other),
            }
        }
        self.look_for_uploads(now);
        self.do_tier_chores(BATCH, now);
        let has_batches_due = self.advance_batches(BATCH, now);
        if self.dispatch_callouts(BATCH) || has_batches_due || !self.waiting.woken.is_empty() {
            self.schedule_chores();
        }
    }

    fn resume(&mut self, mut request: Request, ending: Option<Ending>, now: Instant) {
        let waited = &mut request.waited;
        let failure = match ending {
            Some(Ending::Failed { status, .. }) => waited.failure.replace(status).map(|_| status),
            None => waited.failure,
            Some(_) => {
                waited.in_vain += u8::from(ending == Some(Ending::Stored));
                waited.failure = waited.failure.filter(|_| ending == Some(Ending::Abandoned));
                None
            }
        };
        waited.is_released =
            failure.is_some() || matches!(ending, None | Some(Ending::Unshareable { .. }));
        if ending.is_none() {
            self.count(Metric::WaitTimeouts, None);
            request.waited.failure.get_or_insert(504);
        }
        match failure {
            // It has seen the retry fail too, or run out of time after one failure.
            Some(status) if self.fallback(&request, now).is_none() => {
                self.share_failure(&request, status)
            }
            _ => self.serve(request, now),
        }
    }

    /// Catches flights whose leader died, and requests that have waited long enough.
    pub(super) fn check_waiters(&mut self, now: Instant) {
        // In case the message that would have cleared it was lost.
        self.waiting.has_chores_due = false;
        self.waiting.flights.retain(|_, group| !group.streams.is_empty());
        let mut orphaned = Vec::new();
        for (&flight, group) in &mut self.waiting.flights {
            let is_gone = !self.store.is_in_flight(flight, now);
            if std::mem::replace(&mut group.is_orphaned, is_gone) && is_gone {
                orphaned.push(flight);
            } else if group.deadline.is_some_and(|deadline| deadline <= now) {
                let deadline = |stream: &StreamId| match self.streams.get(stream) {
                    Some(Stream::Waiting(parked)) => {
                        parked.request.arrived + self.config.fetch_timeout.0
                    }
                    _ => now,
                };
                for stream in group.streams.extract_if(.., |stream| deadline(stream) <= now) {
                    self.waiting.woken.push_back((stream, None));
                }
                group.deadline = group.streams.iter().map(deadline).min();
            }
        }
        orphaned.into_iter().for_each(|flight| self.waiting.wake(flight, Ending::Abandoned));
    }
}
