//! Which entries go when memory is short.
//!
//! An entry's [`worth`] is its hits over the time since the last one, for each byte it takes. That
//! is an estimate of hit density (as in hyperbolic caching and LHD) that needs no ordered list,
//! which shared data could not hold. A worker samples a run of buckets and lines up the least worthy
//! eighth as its next victims. A scan's entries have no hits, so they mostly evict each other.

use std::collections::HashMap;

use super::bucket::{Record, seconds, ticks};
use super::{Partition, SharedMemory, Store, StoreError};
use crate::time::Instant;

const SAMPLE_SIZE: usize = 128;
const VICTIM_DIVISOR: usize = 8;
/// Bounds on one callback's work. Room already made is kept for the next attempt.
const MAX_SAMPLED_BUCKETS: u32 = 1024;
const MAX_EVICTIONS_AT_ONCE: usize = 512;
/// The buckets that one write searches for entries still uncompressed.
const PACKING_STRIDE: u32 = 8;

pub(super) struct Eviction {
    /// The next bucket to sample.
    hand: u32,
    victims: HashMap<Partition, Vec<Record>>,
    /// How many more buckets may hold uncompressed entries.
    unpacked_buckets: HashMap<Partition, u32>,
    packing_hand: u32,
    pub evicted: u64,
}

impl Eviction {
    pub fn new(hand: u32) -> Self {
        let (victims, unpacked_buckets) = Default::default();
        Self { hand, victims, unpacked_buckets, packing_hand: hand, evicted: 0 }
    }

    pub fn has_begun(&self) -> bool {
        !self.victims.is_empty()
    }
}

pub(super) fn worth(record: &Record, now: Instant) -> f32 {
    // Another worker's clock reading may be a little ahead.
    let idle = ticks(now).wrapping_sub(record.used_at).cast_signed().max(0) as f32;
    let density = (f32::from(record.hits) + 1.0) / ((idle + 1.0) * record.size as f32);
    // An expired entry can still answer a caller who asks for stale data.
    if seconds(now) >= record.useless_at { density / 1024.0 } else { density }
}

impl<M: SharedMemory> Store<M> {
    /// How many entries this worker has evicted since it was last asked.
    pub fn take_evictions(&mut self) -> u64 {
        std::mem::take(&mut self.eviction.evicted)
    }

    /// Whether `partition` can now grow by `bytes`.
    pub(super) fn make_room(
        &mut self,
        partition: Partition,
        bytes: i64,
        now: Instant,
    ) -> Result<bool, StoreError> {
        for _ in 0..MAX_EVICTIONS_AT_ONCE {
            let usage = self.usage_of(partition);
            if bytes > usage.limit || usage.used + bytes <= usage.limit {
                return Ok(bytes <= usage.limit);
            }
            let Some(victim) = self.next_victim(partition, now)? else { break };
            if self.unlist(&victim, |listed| listed.used_at == victim.used_at, now)? {
                self.eviction.evicted += 1;
            }
        }
        Ok(false)
    }

    /// After a smaller `memory` was pushed, or the workers' claims grew.
    pub(super) fn shrink_to_budget(&mut self, now: Instant) -> Result<(), StoreError> {
        for partition in self.budget.partitions() {
            self.make_room(partition, 0, now)?;
        }
        self.report_changes()
    }

    fn next_victim(
        &mut self,
        partition: Partition,
        now: Instant,
    ) -> Result<Option<Record>, StoreError> {
        if let Some(victim) = self.eviction.victims.get_mut(&partition).and_then(Vec::pop) {
            return Ok(Some(victim));
        }
        self.flush_touches()?;
        let mut sample = Vec::with_capacity(2 * SAMPLE_SIZE);
        for _ in 0..self.layout.buckets.min(MAX_SAMPLED_BUCKETS) {
            self.eviction.hand = (self.eviction.hand + 1) % self.layout.buckets;
            let records = self.read_bucket(self.eviction.hand)?.records.into_iter();
            let rivals =
                records.filter(|record| self.budget.current(record.partition()) == partition);
            sample.extend(rivals.map(|record| (worth(&record, now), record)));
            if sample.len() >= SAMPLE_SIZE {
                break;
            }
        }
        let count = sample.len().div_ceil(VICTIM_DIVISOR);
        if count < sample.len() {
            sample.select_nth_unstable_by(count, |(a, _), (b, _)| a.total_cmp(b));
        }
        let victims = self.eviction.victims.entry(partition).or_default();
        victims.extend(sample.into_iter().take(count).map(|(_, record)| record));
        Ok(victims.pop())
    }

    /// Whether `partition` is near enough to its limit for compression to pay.
    pub(super) fn is_tight(&mut self, partition: Partition) -> bool {
        let usage = self.usage_of(partition);
        let is_tight = usage.used > usage.limit - usage.limit / 8;
        if !is_tight {
            self.eviction.unpacked_buckets.remove(&partition);
        }
        is_tight
    }

    /// Compresses entries that were stored while there was room, until that has freed `bytes`.
    /// Each write does this first, so nothing is evicted for long while others could still shrink.
    pub(super) fn pack_older_entries(
        &mut self,
        partition: Partition,
        bytes: u32,
        now: Instant,
    ) -> Result<(), StoreError> {
        const MAX_BYTES_AT_ONCE: u32 = 32 << 10;
        let mut allowance = bytes.saturating_mul(4).min(MAX_BYTES_AT_ONCE);
        for _ in 0..PACKING_STRIDE {
            let buckets = self.layout.buckets;
            if *self.eviction.unpacked_buckets.entry(partition).or_insert(buckets) == 0 {
                break;
            }
            for record in self.read_bucket(self.eviction.packing_hand)?.records {
                if record.has(Record::PACKED)
                    || self.budget.current(record.partition()) != partition
                {
                    continue;
                }
                if allowance == 0 {
                    return Ok(());
                }
                allowance = allowance.saturating_sub(record.size);
                if let Some(entry) = self.read_or_drop(&record, now)? {
                    self.rewrite(&record, &entry, record.stamp, true, |_| ())?;
                }
            }
            self.eviction.packing_hand = (self.eviction.packing_hand + 1) % buckets;
            self.eviction.unpacked_buckets.entry(partition).and_modify(|left| *left -= 1);
        }
        Ok(())
    }
}
