//! Asks the tier for what the store lacks. The asker keeps the key's flight meanwhile, so a process
//! makes one lookup however many requests wait, and those of one callback share one call.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::Grant;
use super::adopt::Adopted;
use super::calls::{Outcome, Purpose};
use crate::engine::lookup::{Candidate, Found};
use crate::engine::request::Request;
use crate::engine::{Action, Engine, Stream};
use crate::metrics::Metric;
use crate::semantics::cache_status::Forwarded;
use crate::semantics::demand::Verdict;
use crate::semantics::freshness::fraction;
use crate::store::{Ending, SharedMemory, Ticket};
use crate::tier::{self, Answer, Bid, HotCopy, Lease, Lookup, Next, Reply, Want, variant};
use crate::time::{Clocks, Instant, millis};

const KEYS_PER_CALL: usize = 256;
/// How long one call waits for another proxy's fetch.
const WAIT: Duration = Duration::from_secs(1);
/// How often a lookup is repeated because of what it found.
const MAX_ROUNDS: u8 = 4;

pub(super) struct Asker {
    pub request: Request,
    pub ticket: Option<Ticket>,
    pub reason: Forwarded,
    /// Otherwise the request has its answer, and this is a refresh.
    pub has_client: bool,
    /// The store's epoch before the lookup was sent.
    pub born: u64,
    pub vary: Bytes,
    /// A record this old has proved, or would prove, of no use.
    max_age: Option<Duration>,
    holder: u64,
    rounds: u8,
    is_waiting: bool,
    /// The tier may still hold what this process has invalidated.
    is_suspect: bool,
}

pub(super) struct Ended {
    asker: Asker,
    /// `None` if no gateway answered.
    answer: Option<(Answer, Timing)>,
}

#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub sent_at: Instant,
    pub answered: Clocks,
}

impl Asker {
    fn want(&self, is_on_trial: bool, fetch_timeout: Duration, now: Instant) -> Want {
        let Request { key, headers, demand, rule, replica, arrived, .. } = &self.request;
        let own_limit = demand.age_limit().filter(|_| self.has_client);
        let suspicion = self.is_suspect.then_some(Duration::ZERO);
        let max_age = [self.max_age, own_limit, suspicion].into_iter().flatten().min();
        // Waiting is pointless when no record could do.
        let takes_turns = self.ticket.is_some_and(|ticket| ticket.is_leading())
            && max_age != Some(Duration::ZERO)
            && now < *arrived + fetch_timeout
            && !is_on_trial;
        let lease = Lease { variant: variant::id(key, headers, b""), holder: self.holder };
        Want {
            url: key.url.clone(),
            variant: variant::id(key, headers, &self.vary),
            vary: self.vary.clone(),
            takes_pushed: key.takes_pushed,
            max_age,
            // Half, so that there is time to take over from a proxy that died.
            lease: takes_turns.then_some(Bid { lease, span: fetch_timeout / 2 }),
            copy: replica
                .zip(rule.replicas.as_ref())
                .map(|(index, replicas)| HotCopy { index, count: replicas.count }),
        }
    }
}

impl<M: SharedMemory> Engine<M> {
    /// Parks a request that the store cannot answer until the tier has.
    pub(in crate::engine) fn ask_tier(
        &mut self,
        request: Request,
        ticket: Option<Ticket>,
        reason: Forwarded,
    ) {
        let asker = self.asker(request, ticket, reason, true);
        self.park_for_lookup(asker);
    }

    /// Refreshes the entry that `request` is being answered from.
    pub(in crate::engine) fn refresh_from_tier(&mut self, request: Request, ticket: Ticket) {
        let asker = self.asker(request, Some(ticket), Forwarded::Stale, false);
        self.queue_lookup(asker);
    }

    fn asker(
        &mut self,
        request: Request,
        ticket: Option<Ticket>,
        reason: Forwarded,
        has_client: bool,
    ) -> Asker {
        let held = self.find(&request, request.arrived).ok().and_then(|found| found.candidate);
        let max_age = held.as_ref().map(|Candidate { standing, .. }| {
            match standing.is_fresh() && !has_client {
                // An early refresh wants more than the same entry again.
                true => standing.lifespan.lifetime / 2,
                false => standing.lifespan.lifetime,
            }
        });
        let usual_vary = || self.tiers.vary.get(request.rule.seed).cloned().unwrap_or_default();
        let vary =
            held.map_or_else(usual_vary, |held| variant::vary(&held.held.entry.meta.selector));
        let holder = self.rng.u64(..);
        Asker {
            request,
            ticket,
            reason,
            has_client,
            born: 0,
            vary,
            max_age,
            holder,
            rounds: 0,
            is_waiting: false,
            is_suspect: false,
        }
    }

    fn park_for_lookup(&mut self, asker: Asker) {
        if asker.has_client {
            self.streams.insert(asker.request.stream, Stream::Calling);
        }
        self.queue_lookup(asker);
    }

    fn queue_lookup(&mut self, asker: Asker) {
        if let Some(link) = asker.request.rule.link.and_then(|link| self.tiers.links.get_mut(link))
        {
            link.unsent.push(asker);
            self.schedule_chores();
        }
    }

    pub(super) fn send_lookups(&mut self, index: usize, now: Instant) {
        let unsent = self.tiers.links.get_mut(index).map(|link| std::mem::take(&mut link.unsent));
        let Some(mut askers) = unsent.filter(|askers| !askers.is_empty()) else { return };
        let born = self.store.epoch().unwrap_or(0);
        askers.iter_mut().for_each(|asker| asker.born = born);
        if self.update_tier(index, |state| state.cursor).flatten().is_none() {
            return self.greet(index, askers, now);
        }
        // A call ends when its last key does, so one that waits has no company.
        for asker in askers.extract_if(.., |asker| asker.is_waiting) {
            self.send_lookup(index, vec![asker], WAIT, now);
        }
        while !askers.is_empty() {
            let batch = askers.drain(..askers.len().min(KEYS_PER_CALL)).collect();
            self.send_lookup(index, batch, Duration::ZERO, now);
        }
    }

    fn send_lookup(&mut self, index: usize, mut askers: Vec<Asker>, wait: Duration, now: Instant) {
        let Some(link) = self.tiers.links.get(index) else { return };
        for asker in &mut askers {
            let url = self.store.hash(asker.request.key.url.as_bytes());
            asker.is_suspect = link.seen.suspects.iter().any(|suspect| suspect.covers(url, now));
        }
        let fetch_timeout = self.config.fetch_timeout.0;
        let want = |asker: &Asker| asker.want(self.is_on_trial(&asker.request), fetch_timeout, now);
        let keys = askers.iter().map(want).collect();
        let timeout = link.settings.timeout();
        // The rest is for the way there and back, so that one slow shard fails only its own keys.
        let lookup = Lookup { after: link.needs(now), timeout: timeout * 4 / 5, wait, keys };
        let purpose = Purpose::Lookup(askers);
        if let Some(Purpose::Lookup(askers)) =
            self.call_tier(index, tier::Request::Lookup(lookup), timeout + wait, purpose, now)
        {
            self.fail_lookups(askers);
        }
    }

    /// A trial holds back its items until all have come, so two that shared out the leases would
    /// each wait for the other.
    fn is_on_trial(&self, request: &Request) -> bool {
        let batch = request.item().and_then(|item| self.documents.batches.open.get(&item.batch));
        batch.is_some_and(|batch| batch.trial.is_some())
    }

    fn greet(&mut self, index: usize, askers: Vec<Asker>, now: Instant) {
        let timeout = self.tiers.links.get(index).map(|link| link.settings.timeout());
        let watch = tier::Request::Watch { after: None, wait: Duration::ZERO };
        if let Some(Purpose::Greeting(askers)) = self.call_tier(
            index,
            watch,
            timeout.unwrap_or_default(),
            Purpose::Greeting(askers),
            now,
        ) {
            self.end_greeting(index, askers, Err(String::new()), now, now);
        }
    }

    pub(super) fn end_greeting(
        &mut self,
        link: usize,
        askers: Vec<Asker>,
        outcome: Outcome,
        sent_at: Instant,
        now: Instant,
    ) {
        self.take_changes(link, None, outcome, sent_at, now);
        let is_blind = self.update_tier(link, |state| {
            state.was_blind |= state.cursor.is_none();
            state.cursor.is_none()
        });
        match is_blind {
            Some(false) => askers.into_iter().for_each(|asker| self.queue_lookup(asker)),
            _ => self.fail_lookups(askers),
        }
    }

    pub(super) fn end_lookups(
        &mut self,
        askers: Vec<Asker>,
        outcome: Outcome,
        sent_at: Instant,
        answered: Clocks,
    ) {
        let answers = match outcome {
            Ok(Reply::Answers(answers)) if answers.len() == askers.len() => answers,
            _ => return self.fail_lookups(askers),
        };
        if askers.iter().all(|asker| !asker.is_waiting) {
            let value = millis(answered.now.since(sent_at));
            self.actions.push(Action::Measure { metric: Metric::TierLatencyMs, rule: None, value });
        }
        let ended =
            |(asker, answer)| Ended { asker, answer: Some((answer, Timing { sent_at, answered })) };
        self.tiers.ended.extend(askers.into_iter().zip(answers).map(ended));
    }

    fn fail_lookups(&mut self, askers: Vec<Asker>) {
        self.tiers.ended.extend(askers.into_iter().map(|asker| Ended { asker, answer: None }));
    }

    pub(super) fn conclude_lookup(&mut self, Ended { mut asker, answer }: Ended, now: Instant) {
        let stream = asker.request.stream;
        asker.has_client &= matches!(self.streams.get(&stream), Some(Stream::Calling));
        if asker.has_client {
            self.streams.remove(&stream);
        }
        let Some((Answer { held, next, corrupt }, timing)) = answer else {
            return self.do_without_tier(asker, now);
        };
        if corrupt {
            self.count(Metric::TierCorrupt, None);
        }
        // One that is waiting has already been given the stale record.
        let held = held.filter(|_| !asker.is_suspect && (next == Next::Serve || !asker.is_waiting));
        // Rules out the same record again, with a margin for the error in its age.
        let younger = held.as_ref().map_or(Duration::ZERO, |held| fraction(held.age, 0.75));
        let adopted = held.and_then(|held| self.adopt(&asker, held, timing, now));
        if let Some(Adopted { standing, is_stored: true, .. }) = &adopted
            && next != Next::Serve
            && standing.age() < standing.lifespan.answers_until()
        {
            // The requests that wait here may be content with a stale copy.
            self.land(asker.ticket.map(Ticket::without_lease), Ending::Stored, now);
        }
        match (next, adopted) {
            (Next::Serve, Some(adopted)) => self.serve_adopted(asker, adopted, younger, now),
            (Next::Serve, None) => self.ask_for_newer(asker, younger, now),
            (Next::Vary(vary), _) => {
                self.tiers.vary.insert(asker.request.rule.seed, vary.clone());
                self.ask_again(Asker { vary, ..asker }, now);
            }
            (Next::Wait, _) => self.wait_for_fleet(asker, now),
            (Next::Fetch(ticket), _) => {
                self.count(Metric::TierMisses, None);
                asker.request.grant = Some(Rc::new(Grant(ticket)));
                self.go_to_origin(asker, now);
            }
            (Next::Failed, _) => self.do_without_tier(asker, now),
        }
    }

    /// The tier takes the record to be fresh enough, but the reader's own rule has the last word.
    fn serve_adopted(&mut self, asker: Asker, adopted: Adopted, younger: Duration, now: Instant) {
        let Adopted { entry, standing, is_stored } = adopted;
        let is_enough = match asker.has_client {
            true => asker.request.demand.judge(&standing) == Verdict::Fresh,
            false => standing.is_fresh(),
        };
        if !is_enough {
            let lifetime = standing.lifespan.lifetime;
            let max_age = if standing.data_age >= lifetime { lifetime } else { younger };
            return self.ask_for_newer(asker, max_age, now);
        }
        self.count(Metric::TierHits, None);
        self.land(asker.ticket, if is_stored { Ending::Stored } else { Ending::Abandoned }, now);
        if asker.has_client {
            self.answer_from_tier(&asker.request, &entry, standing);
        }
    }

    fn ask_for_newer(&mut self, asker: Asker, max_age: Duration, now: Instant) {
        let max_age = Some(asker.max_age.map_or(max_age, |earlier| earlier.min(max_age)));
        self.ask_again(Asker { max_age, ..asker }, now);
    }

    fn ask_again(&mut self, asker: Asker, now: Instant) {
        match asker.rounds < MAX_ROUNDS {
            true => self.park_for_lookup(Asker { rounds: asker.rounds + 1, ..asker }),
            false => self.go_to_origin(asker, now),
        }
    }

    fn wait_for_fleet(&mut self, mut asker: Asker, now: Instant) {
        if asker.has_client
            && let Some(candidate) = self.found_now(&asker, now).candidate
            && !asker.request.has_outlived_local_ttl(&candidate)
            && let Verdict::Stale(detail) = asker.request.demand.judge(&candidate.standing)
        {
            self.answer(&asker.request, &candidate, Some(detail), now);
            asker.has_client = false;
        }
        match std::mem::replace(&mut asker.is_waiting, true)
            && now >= asker.request.arrived + self.config.fetch_timeout.0
        {
            true => self.go_to_origin(asker, now),
            false => self.park_for_lookup(asker),
        }
    }

    /// What the store holds now, fenced from before the tier was asked.
    pub(super) fn found_now(&mut self, asker: &Asker, now: Instant) -> Found {
        let mut found = self.find(&asker.request, now).unwrap_or_default();
        found.sighting.epoch = asker.born;
        found
    }

    pub(super) fn go_to_origin(&mut self, mut asker: Asker, now: Instant) {
        let found = self.found_now(&asker, now);
        let verdict =
            found.candidate.as_ref().map(|held| asker.request.demand.judge(&held.standing));
        let is_refresh = !asker.has_client || matches!(verdict, Some(Verdict::Stale(_)));
        if asker.has_client {
            if is_refresh {
                self.note_refresh(&asker.request, now);
            }
            let reason = if is_refresh { Forwarded::Stale } else { asker.reason };
            return self.fetch(asker.request, found, asker.ticket, reason, now);
        }
        if !asker
            .ticket
            .is_some_and(|ticket| self.refresh_by_callout(&asker.request, &found, ticket, now))
        {
            self.give_up_grant(&mut asker.request, Ending::Abandoned, now);
            self.land(asker.ticket, Ending::Abandoned, now);
        }
    }
}
