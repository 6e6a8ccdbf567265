//! Who is fetching what, so that a miss costs the origin one request across all workers.
//!
//! A flight is a lease in the key's bucket. Its holder renews it while the fetch makes progress, so
//! a worker that dies holds nobody up for longer than [`LEASE`]. A flight that ends badly leaves a
//! short note in its place.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bucket::{Bucket, low_half};
use super::{SharedMemory, Sighting, Store, StoreError};
use crate::request::Key;
use crate::semantics::vary::Codings;
use crate::time::Instant;

pub const LEASE: Duration = Duration::from_secs(3);
const UNSHAREABLE_FOR: Duration = Duration::from_secs(10);
/// The pause before another refresh, if the origin did not name one.
const BACK_OFF: Duration = Duration::from_secs(1);
const MAX_BACK_OFF: Duration = Duration::from_secs(3600);
/// For each bucket. With more, fetches go ahead uncoalesced.
const MAX_FLIGHTS: usize = 16;
/// Any further workers notice a flight's end at their next tick.
const MAX_WATCHERS: usize = 256;

/// A worker's wake-up queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueId(pub u32);

/// Names the requests that can share one fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FlightKey {
    bucket: u32,
    hash: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Flight {
    hash: u32,
    until: Instant,
    state: State,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum State {
    Fetching { lease: u32, since: Instant, born: u64, turn: Turn, watchers: Vec<QueueId> },
    Unshareable,
    Failed { status: u16, at: Instant, was_retry: bool, has_retry_after: bool },
}

/// Why a flight began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Turn {
    First,
    /// The one before failed.
    Retry,
    /// A purge may have overtaken the one before.
    Takeover,
}

/// What a request wants of a flight.
#[derive(Clone, Copy)]
pub enum Intent<'a> {
    /// It has its answer, and would refresh the entry unless somebody is.
    Refresh,
    /// It needs an answer.
    Answer(&'a Waiter<'a>),
}

pub struct Waiter<'a> {
    pub queue: QueueId,
    pub may_lead: bool,
    /// Whether it has a stale entry to use while the origin asks for a pause.
    pub has_fallback: bool,
    /// When it arrived, if it has already waited for a fetch that failed.
    pub let_down_since: Option<Instant>,
    /// Whether data fetched this long ago is fresh enough for it.
    pub tolerates: &'a dyn Fn(Duration) -> bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// Fetch, and hand the ticket to [`Store::land`].
    Go(Ticket),
    /// Another request is fetching.
    Wait(FlightKey),
    /// The origin has just failed with this status, and is to be left alone.
    BackOff(u16),
    /// The key's entries changed since the lookup.
    LookAgain,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub flight: FlightKey,
    /// `None` for a fetch that nobody waits for.
    lease: Option<u32>,
}

impl Ticket {
    /// Landing this as [`Ending::Stored`] has the waiters look again, while the flight goes on.
    pub fn without_lease(self) -> Self {
        Self { lease: None, ..self }
    }

    pub fn is_leading(&self) -> bool {
        self.lease.is_some()
    }
}

/// How a fetch ended, which tells its waiters what to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    /// Look again.
    Stored,
    /// One waiter takes over.
    Abandoned,
    /// All go to the origin together. With `mark`, so do later requests for a while.
    Unshareable {
        mark: bool,
    },
    Failed {
        status: u16,
        retry_after: Option<Duration>,
    },
}

impl<M: SharedMemory> Store<M> {
    pub fn claim_flight(
        &mut self,
        key: &Key,
        sighting: &Sighting,
        intent: Intent<'_>,
        now: Instant,
    ) -> Result<Claim, StoreError> {
        let family = self.layout.family(key.family());
        // Callers that take gzip can nearly always share; a waiter that cannot goes round again.
        let variant = sighting.selection ^ u32::from(key.codings.includes(Codings::GZIP));
        let hash = low_half(key.digest().short()) ^ variant;
        let flight = FlightKey { bucket: self.layout.index(family), hash };
        let lease = self.rng.u32(..);
        let claim = self.update_bucket(flight.bucket, |bucket| {
            if bucket.entries_of(key, family) != sighting.entries {
                return Ok(Claim::LookAgain);
            }
            bucket.flights.retain(|flight| flight.until > now);
            let current = bucket.flights.iter_mut().find(|found| found.hash == hash);
            let (turn, watchers) = match self.join(current, flight, key, intent, now)? {
                Joined::Settled(claim) => return Ok(claim),
                Joined::Lead { turn, watchers } => (turn, watchers),
            };
            let state = State::Fetching { lease, since: now, born: sighting.epoch, turn, watchers };
            let is_listed = bucket.post(Flight { hash, until: now + LEASE, state });
            Ok(Claim::Go(Ticket { flight, lease: is_listed.then_some(lease) }))
        })?;
        if claim == Claim::LookAgain {
            self.doubt(key);
        }
        Ok(claim)
    }

    fn join(
        &self,
        current: Option<&mut Flight>,
        flight: FlightKey,
        key: &Key,
        intent: Intent<'_>,
        now: Instant,
    ) -> Result<Joined, StoreError> {
        let alone = Joined::Settled(Claim::Go(Ticket { flight, lease: None }));
        let waiter = match intent {
            Intent::Refresh => None,
            Intent::Answer(waiter) => Some(waiter),
        };
        let was_let_down = waiter.is_some_and(|waiter| waiter.let_down_since.is_some());
        let (mut turn, mut inherited) =
            (if was_let_down { Turn::Retry } else { Turn::First }, Vec::new());
        match (current.map(|flight| &mut flight.state), waiter) {
            // Waiting for a fetch that a purge has overtaken would gain nothing. Purges by tag are
            // mostly of other keys, and a stream of them must not end coalescing.
            (Some(State::Fetching { born, turn: earlier, watchers, .. }), _)
                if *earlier != Turn::Takeover && self.was_tag_purged_since(*born)
                    || self.is_fenced(&key.url, *born)? =>
            {
                (turn, inherited) = (Turn::Takeover, watchers.clone());
            }
            (Some(State::Fetching { .. }), None) => {
                return Ok(Joined::Settled(Claim::Wait(flight)));
            }
            (Some(State::Fetching { since, watchers, .. }), Some(waiter)) => {
                if !(waiter.tolerates)(now.since(*since)) {
                    return Ok(alone);
                }
                if !watchers.contains(&waiter.queue) && watchers.len() < MAX_WATCHERS {
                    watchers.push(waiter.queue);
                }
                return Ok(Joined::Settled(Claim::Wait(flight)));
            }
            (Some(State::Unshareable), Some(_)) => return Ok(alone),
            (Some(&mut State::Failed { status, at, was_retry, has_retry_after }), _)
                if waiter.is_none_or(|waiter| {
                    has_retry_after && waiter.has_fallback
                        || was_retry && waiter.let_down_since.is_some_and(|arrived| arrived <= at)
                }) =>
            {
                return Ok(Joined::Settled(Claim::BackOff(status)));
            }
            _ => {}
        }
        Ok(match waiter {
            Some(waiter) if !waiter.may_lead => alone,
            _ => Joined::Lead { turn, watchers: inherited },
        })
    }

    /// Ends a fetch, and returns the workers to wake.
    pub fn land(
        &mut self,
        ticket: Ticket,
        ending: Ending,
        now: Instant,
    ) -> Result<Vec<QueueId>, StoreError> {
        let hash = ticket.flight.hash;
        self.update_bucket(ticket.flight.bucket, |bucket| {
            let current =
                bucket.flights.iter().find(|found| found.hash == hash && found.until > now);
            let (was_retry, watchers) = match current {
                Some(Flight { state: State::Fetching { lease, turn, watchers, .. }, .. }) => {
                    if ticket.lease != Some(*lease) {
                        // Another's flight goes on, but its waiters may find what they need.
                        return Ok(if ending == Ending::Stored {
                            watchers.clone()
                        } else {
                            Vec::new()
                        });
                    }
                    (*turn == Turn::Retry, watchers.clone())
                }
                Some(Flight { state: State::Unshareable, until, .. }) => {
                    let is_waning = *until < now + UNSHAREABLE_FOR / 2;
                    let renews = is_waning && ending == Ending::Unshareable { mark: true };
                    if !renews && ending != Ending::Stored {
                        return Ok(Vec::new());
                    }
                    (false, Vec::new())
                }
                _ => (false, Vec::new()),
            };
            bucket.flights.retain(|found| found.hash != hash && found.until > now);
            let note = match ending {
                Ending::Unshareable { mark: true } => Some((UNSHAREABLE_FOR, State::Unshareable)),
                Ending::Failed { status, retry_after } => {
                    let has_retry_after = retry_after.is_some_and(|pause| !pause.is_zero());
                    let pause = retry_after.unwrap_or_default().clamp(BACK_OFF, MAX_BACK_OFF);
                    Some((pause, State::Failed { status, at: now, was_retry, has_retry_after }))
                }
                _ => None,
            };
            if let Some((span, state)) = note {
                bucket.post(Flight { hash, until: now + span, state });
            }
            Ok(watchers)
        })
    }

    pub fn renew_lease(&mut self, ticket: Ticket, now: Instant) -> Result<(), StoreError> {
        self.update_bucket(ticket.flight.bucket, |bucket| {
            for flight in &mut bucket.flights {
                if matches!(flight.state, State::Fetching { lease, .. } if Some(lease) == ticket.lease) {
                    flight.until = now + LEASE;
                }
            }
            Ok(())
        })
    }

    /// The backstop for a wake-up that never came.
    pub fn is_in_flight(&self, flight: FlightKey, now: Instant) -> bool {
        self.read_bucket(flight.bucket).is_ok_and(|bucket| {
            let mut flights = bucket.flights.iter().filter(|found| found.is_fetching());
            flights.any(|found| found.hash == flight.hash && found.until > now)
        })
    }
}

enum Joined {
    Settled(Claim),
    Lead { turn: Turn, watchers: Vec<QueueId> },
}

impl Flight {
    fn is_fetching(&self) -> bool {
        matches!(self.state, State::Fetching { .. })
    }
}

impl Bucket {
    /// Whether there was room. The oldest note gives way, but never a lease.
    fn post(&mut self, flight: Flight) -> bool {
        self.flights.retain(|found| found.hash != flight.hash);
        if self.flights.len() >= MAX_FLIGHTS {
            let Some(note) = self.flights.iter().position(|found| !found.is_fetching()) else {
                return false;
            };
            self.flights.remove(note);
        }
        self.flights.push(flight);
        true
    }
}
