//! Looks into the shared memory, while no worker is in the middle of a callback.

use std::collections::BTreeMap;

use hotcache::config::Config;
use hotcache::store::{Budget, Partition, Store, Table};
use hotcache::time::Instant;
use hotcache::url::Url;

use super::model::{Broken, Model, Promise};
use super::scenario::{Document, MEMORY, Section, Setting};
use crate::fake::{Memory, Worker};

/// What an entry takes in its bucket, with padding.
const RECORD_LEN: usize = 108;

pub struct Audit {
    memory: Memory,
    store: Store<Memory>,
    partitions: Vec<Partition>,
    /// Workers that make room at the same moment each count on the same free bytes.
    overdraft: usize,
    highest_held: BTreeMap<Document, u64>,
}

impl Audit {
    pub fn new(memory: Memory, config: &Config, setting: &Setting, seed: u64) -> Self {
        let (budget, rng) = (Budget::new(config), fastrand::Rng::with_seed(seed));
        let store =
            Store::open(memory.clone(), Worker::PLUGIN, budget, config.version_memory.0, rng);
        let mut partitions: Vec<_> = config.rules.iter().map(Partition::of).collect();
        partitions.retain(|partition| *partition != Partition::COMMON);
        partitions.push(Partition::COMMON);
        let overdraft = (setting.workers - 1) * setting.largest_body;
        Self { memory, store: store.unwrap(), partitions, overdraft, highest_held: BTreeMap::new() }
    }

    /// Checks the budget and what is held of `document`, which from now on binds the model too.
    pub fn inspect(
        &mut self,
        document: Document,
        model: &mut Model,
        now: Instant,
    ) -> Result<(), Broken> {
        let bytes = self.memory.bytes();
        Promise::BudgetHolds
            .holds_if(bytes <= MEMORY + self.overdraft, || format!("{bytes} bytes"))?;
        if document.section != Section::Versioned {
            return Ok(());
        }
        let url = Url::new(b"app", document.path().as_bytes());
        let Some(held) = self.store.versions(&url, now).unwrap().0 else { return Ok(()) };
        let highest = self.highest_held.insert(document, held).unwrap_or(0);
        model.raise_version(document, held);
        Promise::VersionsOnlyRise
            .holds_if(held >= highest, || format!("{url} fell from {highest} to {held}"))
    }

    /// Once all has gone quiet, the books must balance to the byte.
    pub fn close(&mut self) -> Result<(), Broken> {
        self.store.epoch().unwrap();
        let slots = self.memory.records_in(Table::Slot);
        let held: usize = slots.iter().map(|(_, value)| value.len() + RECORD_LEN).sum();
        let parts = self.partitions.iter().map(|&partition| self.store.usage_of(partition));
        let booked = (self.store.entries(), parts.clone().map(|part| part.used).sum());
        let held = (slots.len() as i64, held as i64);
        Promise::LedgerIsTrue
            .holds_if(booked == held, || format!("booked {booked:?}, held {held:?}"))?;

        let (usage, bytes) = (self.store.usage(), self.memory.bytes());
        let evidence =
            || format!("{usage:?} of {:?}, and {bytes} held", Vec::from_iter(parts.clone()));
        Promise::LedgerIsTrue.holds_if(bytes as i64 <= usage.used, evidence)?;
        let fits = bytes <= MEMORY && parts.clone().all(|part| part.used <= part.limit);
        Promise::BudgetHolds.holds_if(fits, evidence)
    }
}
