//! The one record that every write changes. It has a [bell](super::bells) of its own, so that a
//! lookup reads it only when it has changed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::budget::Partition;
use super::shared::{MAX_ATTEMPTS, decode, encode};
use super::{Cas, SharedMemory, Store, StoreError, Table};
use crate::time::Instant;

const LEDGER: u32 = 0;
const BELL: u32 = 1;
/// Side tables change by a few bytes at every tick, which is not worth a ring.
const MAX_UNREPORTED_GROWTH: i64 = 1024;
const MAX_SUSPENDED_ROUTES: usize = 32;
/// A changed route config looks like an ambiguous route, so suspicion has to wear off.
const SUSPENSION: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// Counts purges. A fetch notes it first, and so can tell which purges came after it began.
    pub epoch: u64,
    /// The epoch just after the latest purge by URL, by prefix and by tag.
    pub url_epoch: u64,
    pub prefix_epoch: u64,
    pub tag_epoch: u64,
    pub holdings: Holdings,
    /// The bytes in keys and side tables.
    pub tables: i64,
    pub workers: Vec<WorkerClaim>,
    pub suspended_routes: Vec<(u64, Instant)>,
}

/// Entries held, or a change to them. Workers report out of order, so totals can dip below zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Holdings {
    pub entries: i64,
    pub bytes: Vec<(Partition, i64)>,
}

impl Holdings {
    pub fn add(&mut self, partition: Partition, entries: i64, bytes: i64) {
        self.entries += entries;
        match self.bytes.iter_mut().find(|(found, _)| *found == partition) {
            Some((_, held)) => *held += bytes,
            None => self.bytes.push((partition, bytes)),
        }
        self.bytes.retain(|(_, held)| *held != 0);
    }
}

/// Memory that a worker holds in its own VM.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct WorkerClaim {
    pub worker: u32,
    pub bytes: i64,
    /// A dead worker's claim lapses.
    pub until: Instant,
}

/// A worker's copy of the ledger, and what it has yet to report.
pub(super) struct LedgerView {
    pub worker: u32,
    pub seen: Ledger,
    /// Of `seen`; unknown after this worker's own write.
    cas: Option<Cas>,
    /// As it was just before `seen` was read.
    bell: Option<Cas>,
    pub unreported: Holdings,
}

impl LedgerView {
    pub fn new(worker: u32) -> Self {
        Self {
            worker,
            seen: Ledger::default(),
            cas: None,
            bell: None,
            unreported: Holdings::default(),
        }
    }
}

impl<M: SharedMemory> Store<M> {
    /// Catches up with every write that has been acknowledged.
    pub(super) fn read_ledger(&mut self) -> Result<(), StoreError> {
        let bell = self.shared.version(Table::Ledger, BELL);
        if self.ledger.bell != Some(bell) {
            self.load_ledger()?;
            self.ledger.bell = Some(bell);
        }
        Ok(())
    }

    fn load_ledger(&mut self) -> Result<Cas, StoreError> {
        let (bytes, cas) = self.shared.get(Table::Ledger, LEDGER);
        if self.ledger.cas != Some(cas) {
            self.ledger.seen = decode(&bytes)?;
            self.ledger.cas = Some(cas);
            self.fit_copies();
        }
        Ok(cas)
    }

    /// Reports what this worker changed, along with `edit`.
    pub(super) fn write_ledger<R>(
        &mut self,
        mut edit: impl FnMut(&mut Ledger) -> R,
    ) -> Result<R, StoreError> {
        for _ in 0..MAX_ATTEMPTS {
            let cas = match self.ledger.cas {
                Some(cas) => cas,
                None => self.load_ledger()?,
            };
            self.ledger.cas = None;
            let mut next = self.ledger.seen.clone();
            let growth = self.shared.growth();
            next.tables += growth;
            next.holdings.entries += self.ledger.unreported.entries;
            for &(partition, bytes) in &self.ledger.unreported.bytes {
                next.holdings.add(partition, 0, bytes);
            }
            let result = edit(&mut next);
            if self.shared.set(Table::Ledger, LEDGER, &encode(&next, Vec::with_capacity(256))?, cas)
            {
                self.shared.bump(Table::Ledger, BELL);
                self.shared.grow(-growth);
                self.ledger.unreported = Holdings::default();
                self.ledger.seen = next;
                return Ok(result);
            }
        }
        Err(StoreError::Contended)
    }

    /// A worker can go at any time, with its config, and what it has not reported is wrong for good.
    pub(super) fn report_changes(&mut self) -> Result<(), StoreError> {
        let is_due = self.ledger.unreported != Holdings::default()
            || self.shared.growth().abs() > MAX_UNREPORTED_GROWTH;
        if is_due { self.write_ledger(|_| ()) } else { Ok(()) }
    }

    /// The current epoch, even if the purge that began it has not rung the bell yet.
    pub fn epoch(&mut self) -> Result<u64, StoreError> {
        self.load_ledger().map(|_| self.ledger.seen.epoch)
    }

    /// How many workers are serving requests from this store.
    pub fn workers(&self) -> usize {
        self.ledger.seen.workers.len().max(1)
    }

    /// Stops caching on a route for a while.
    pub fn suspend_route(&mut self, route: u64, now: Instant) -> Result<(), StoreError> {
        self.write_ledger(|ledger| {
            let routes = &mut ledger.suspended_routes;
            routes.retain(|&(found, until)| found != route && until > now);
            routes.insert(0, (route, now + SUSPENSION));
            routes.truncate(MAX_SUSPENDED_ROUTES);
        })?;
        self.ring_all();
        Ok(())
    }

    /// As of the latest lookup.
    pub fn is_route_suspended(&self, route: u64, now: Instant) -> bool {
        self.ledger
            .seen
            .suspended_routes
            .iter()
            .any(|&(found, until)| found == route && until > now)
    }
}
