//! How `memory` is divided. Side tables and the workers' own holdings come off the top, then each
//! rule that has its own `memory` gets it, and all other rules share the rest.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bells::BELLS;
use super::ledger::WorkerClaim;
use super::shared::{KEY_COST, signed};
use super::{Held, SharedMemory, Store, StoreError};
use crate::config::{Config, Rule};
use crate::digest::Digest;
use crate::time::Instant;

/// Room for a bucket's flights, which come and go too often to count.
const FLIGHT_ALLOWANCE: i64 = 512;
/// All workers' hot copies together get one part in this many.
const HOT_COPY_DIVISOR: u64 = 16;
/// Claims grow in steps of one part in this many, so that most fills need no write.
const CLAIM_STEP_DIVISOR: i64 = 512;
/// What one worker may have in flight, once the budget has no room, to get answers right.
const MAX_OVERDRAWN: i64 = 32 << 20;
const CLAIM_LIFETIME: Duration = Duration::from_secs(6);
const CLAIM_RENEWAL: Duration = Duration::from_secs(2);

/// A part of the budget whose entries compete only with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Partition(pub(super) u32);

impl Partition {
    pub const COMMON: Self = Self(0);

    pub fn of(rule: &Rule) -> Self {
        let by_name = || Digest::of(rule.name.as_bytes()).0.first_chunk().copied();
        rule.memory.and_then(|_| by_name()).map_or(Self::COMMON, |id| Self(u32::from_le_bytes(id)))
    }
}

#[derive(Clone, Debug)]
pub struct Budget {
    pub(super) memory: u64,
    reserved: Vec<(Partition, i64)>,
    /// The most that all workers together may hold in their VMs.
    max_claims: i64,
    /// What this worker's unfinished fills hold.
    in_flight: i64,
}

impl Budget {
    pub fn new(config: &Config) -> Self {
        let own = |rule: &Rule| Some((Partition::of(rule), signed(rule.memory?.0)));
        let memory = config.memory.0;
        // A body of unknown length takes twice its size, because its buffer doubles.
        let one_object = (2 * config.max_object_size.0 + memory / HOT_COPY_DIVISOR).min(memory / 2);
        Self {
            memory,
            reserved: config.rules.iter().filter_map(own).collect(),
            max_claims: signed(one_object.max(memory / 5)),
            in_flight: 0,
        }
    }

    /// Entries of a rule that no longer has its own `memory` fall back into the common part.
    pub(super) fn current(&self, partition: Partition) -> Partition {
        self.reserved(partition).map_or(Partition::COMMON, |_| partition)
    }

    fn reserved(&self, partition: Partition) -> Option<i64> {
        self.reserved.iter().find(|(found, _)| *found == partition).map(|(_, bytes)| *bytes)
    }

    pub(super) fn partitions(&self) -> Vec<Partition> {
        self.reserved.iter().map(|(partition, _)| *partition).chain([Partition::COMMON]).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub used: i64,
    pub limit: i64,
}

impl<M: SharedMemory> Store<M> {
    /// Everything the filter keeps, against `memory`.
    pub fn usage(&self) -> Usage {
        let used = self.overhead() + self.entry_bytes(|_| true);
        Usage { used, limit: signed(self.budget.memory) }
    }

    pub fn entries(&self) -> i64 {
        self.ledger.seen.holdings.entries + self.ledger.unreported.entries
    }

    pub fn usage_of(&self, partition: Partition) -> Usage {
        let usable = (signed(self.budget.memory) - self.overhead()).max(0);
        let reserved: i64 = self.budget.reserved.iter().map(|(_, bytes)| bytes).sum();
        let limit = match self.budget.reserved(partition) {
            Some(own) if reserved > usable => {
                signed(i128::from(own) * i128::from(usable) / i128::from(reserved))
            }
            Some(own) => own,
            None => (usable - reserved).max(0),
        };
        Usage { used: self.entry_bytes(|found| self.budget.current(found) == partition), limit }
    }

    /// Whether any partition could soon be evicting.
    pub(super) fn is_filling_up(&self) -> bool {
        let mut usages = self.budget.partitions().into_iter().map(|found| self.usage_of(found));
        usages.any(|usage| usage.used > usage.limit - usage.limit / 4)
    }

    fn entry_bytes(&self, counts: impl Fn(Partition) -> bool) -> i64 {
        let rows = self.ledger.seen.holdings.bytes.iter().chain(&self.ledger.unreported.bytes);
        rows.filter(|(partition, _)| counts(*partition)).map(|(_, bytes)| bytes).sum()
    }

    fn overhead(&self) -> i64 {
        let ledger = &self.ledger.seen;
        let claims: i64 = ledger.workers.iter().map(|claim| claim.bytes).sum();
        ledger.tables
            + self.shared.growth()
            + claims
            + i64::from(self.layout.buckets) * FLIGHT_ALLOWANCE
            + i64::from(BELLS) * KEY_COST
    }

    /// Asks for room to hold `bytes` of an unfinished fill. Pair it with [`Store::release`].
    pub fn reserve(&mut self, bytes: usize, now: Instant) -> bool {
        self.budget.in_flight += signed(bytes);
        let has_room = self.own_claim().is_some_and(|claim| claim.bytes >= self.held_locally())
            || self.claim(now) == Ok(true);
        if !has_room {
            self.release(bytes);
        }
        has_room
    }

    /// Like [`Store::reserve`], for what a caller's answer cannot do without.
    pub fn overdraw(&mut self, bytes: usize, now: Instant) -> bool {
        if self.reserve(bytes, now) {
            return true;
        }
        let has_credit = self.budget.in_flight + signed(bytes) <= MAX_OVERDRAWN;
        self.budget.in_flight += if has_credit { signed(bytes) } else { 0 };
        has_credit
    }

    pub fn release(&mut self, bytes: usize) {
        self.budget.in_flight -= signed(bytes);
    }

    /// Reserves room for an entry that is kept in hand, once however many requests keep it.
    pub fn pin(&mut self, held: &Held, now: Instant) -> bool {
        let has_room = held.pins.get() > 0 || self.reserve(held.entry.weight(), now);
        held.pins.update(|pins| pins + u32::from(has_room));
        has_room
    }

    pub fn unpin(&mut self, held: &Held) {
        if held.pins.replace(held.pins.get().saturating_sub(1)) == 1 {
            self.release(held.entry.weight());
        }
    }

    fn held_locally(&self) -> i64 {
        self.budget.in_flight + signed(self.copies.weight()) + signed(self.packer.weight())
    }

    fn own_claim(&self) -> Option<&WorkerClaim> {
        self.ledger.seen.workers.iter().find(|claim| claim.worker == self.ledger.worker)
    }

    /// What this worker holds, and a step to grow into.
    fn wanted_claim(&self) -> i64 {
        let step = signed(self.budget.memory) / CLAIM_STEP_DIVISOR;
        (self.held_locally() / step + 1) * step
    }

    /// Whether the ledger granted all that this worker holds. It keeps the old claim if not.
    fn claim(&mut self, now: Instant) -> Result<bool, StoreError> {
        let (worker, wanted, limit) =
            (self.ledger.worker, self.wanted_claim(), self.budget.max_claims);
        let held = self.own_claim().map_or(0, |claim| claim.bytes);
        let is_granted = self.write_ledger(|ledger| {
            ledger.workers.retain(|claim| claim.worker != worker && claim.until > now);
            let others: i64 = ledger.workers.iter().map(|claim| claim.bytes).sum();
            let is_granted = wanted <= held || others + wanted <= limit;
            let bytes = if is_granted { wanted } else { held };
            ledger.workers.push(WorkerClaim { worker, bytes, until: now + CLAIM_LIFETIME });
            is_granted
        })?;
        self.fit_copies();
        self.shrink_to_budget(now)?;
        Ok(is_granted)
    }

    /// A worker's share shrinks as others join. Copies beyond it would be paid for with entries.
    pub(super) fn fit_copies(&mut self) {
        if self.own_claim().is_some() {
            self.copies.set_capacity(self.budget.memory / HOT_COPY_DIVISOR / self.workers() as u64);
        }
    }

    /// Gives this worker's claim to the ones that replace it, without waiting for it to lapse.
    pub fn give_up_claim(&mut self) -> Result<(), StoreError> {
        let worker = self.ledger.worker;
        self.write_ledger(|ledger| ledger.workers.retain(|claim| claim.worker != worker))
    }

    /// Keeps this worker's claim alive, and near to what it really holds.
    pub fn renew_claim(&mut self, now: Instant) -> Result<(), StoreError> {
        let is_current = self.own_claim().is_some_and(|claim| {
            claim.until > now + (CLAIM_LIFETIME - CLAIM_RENEWAL)
                && claim.bytes >= self.held_locally()
        });
        if !is_current {
            self.claim(now)?;
        }
        Ok(())
    }
}
