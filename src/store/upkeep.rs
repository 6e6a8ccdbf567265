//! The work that a hit leaves for later: counting it, and clearing out what purges have marked.

use super::bucket::ticks;
use super::{Held, SharedMemory, Store, StoreError};
use crate::time::Instant;

const MAX_TOUCHES: usize = 512;
/// An entry's hits are written in steps of this part of its count, and in coarser ones while
/// nothing is being evicted.
const FINE_STEP: u32 = 8;
const COARSE_STEP: u32 = 2;
const MAX_HITS: u8 = 63;
/// One tick's share of the sweep.
const SWEEP_BUCKETS: u32 = 64;
const SWEEP_BYTES: u32 = 1 << 20;
/// What checking an entry costs beyond copying it, in bytes copied.
const SWEEP_ENTRY_COST: u32 = 4 << 10;

pub(super) struct Upkeep {
    touches: Vec<Touch>,
    hand: u32,
    /// The epoch when the current lap began, and the buckets left in it.
    lap: (u64, u32),
}

/// News for an entry's record.
pub(super) struct Touch {
    pub bucket: u32,
    pub stamp: u32,
    pub news: News,
}

pub(super) enum News {
    Hit { count: u8, at: u32 },
    Checked { epoch: u64 },
}

impl Upkeep {
    pub fn new(hand: u32) -> Self {
        Self { touches: Vec::new(), hand, lap: (0, 0) }
    }
}

/// Of two readings of [`ticks`], which wraps.
fn later(a: u32, b: u32) -> u32 {
    if b.wrapping_sub(a).cast_signed() > 0 { b } else { a }
}

impl<M: SharedMemory> Store<M> {
    /// Counts a hit towards keeping `held`.
    pub fn touch(&mut self, held: &Held, now: Instant) {
        let hits = held.hits.get().saturating_add(1);
        held.hits.set(hits);
        let step = if self.eviction.has_begun() { FINE_STEP } else { COARSE_STEP };
        let weight = (hits.min(MAX_HITS.into()) / step).max(1);
        if weight == 1 || self.rng.u32(..weight) == 0 {
            let news = News::Hit { count: weight.try_into().unwrap_or(1), at: ticks(now) };
            let bucket = self.layout.index(held.record.family);
            self.queue_touch(Touch { bucket, stamp: held.record.stamp, news });
        }
    }

    pub(super) fn queue_touch(&mut self, touch: Touch) {
        // A hot key's touches would otherwise fill the list by themselves.
        if let Some(Touch { stamp, news: News::Hit { count, at }, .. }) =
            self.upkeep.touches.last_mut()
            && let News::Hit { count: more, at: latest } = touch.news
            && *stamp == touch.stamp
        {
            (*count, *at) = (count.saturating_add(more), latest);
            return;
        }
        self.upkeep.touches.push(touch);
        if self.upkeep.touches.len() >= MAX_TOUCHES {
            // Losing these costs only precision.
            let _ = self.flush_touches();
        }
    }

    pub(super) fn flush_touches(&mut self) -> Result<(), StoreError> {
        let mut touches = std::mem::take(&mut self.upkeep.touches);
        touches.sort_unstable_by_key(|touch| touch.bucket);
        for run in touches.chunk_by(|a, b| a.bucket == b.bucket) {
            let Some(first) = run.first() else { continue };
            self.update_bucket(first.bucket, |bucket| {
                for touch in run {
                    let Some(record) = bucket.record_mut(touch.stamp) else { continue };
                    match touch.news {
                        News::Hit { count, at } => {
                            record.hits = record.hits.saturating_add(count).min(MAX_HITS);
                            record.used_at = later(record.used_at, at);
                        }
                        News::Checked { epoch } => record.checked = record.checked.max(epoch),
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// A tick's work.
    pub fn keep_up(&mut self, now: Instant) -> Result<(), StoreError> {
        self.read_ledger()?;
        self.sweep(now)?;
        self.flush_touches()?;
        self.shrink_to_budget(now)
    }

    /// Frees purged entries that nobody asks for, and brings the others up to date before the marks
    /// they would need are gone.
    fn sweep(&mut self, now: Instant) -> Result<(), StoreError> {
        let epoch = self.ledger.seen.epoch;
        if self.upkeep.lap.1 == 0 && self.upkeep.lap.0 < epoch {
            self.upkeep.lap = (epoch, self.layout.buckets);
        }
        let mut allowance = SWEEP_BYTES;
        for _ in 0..SWEEP_BUCKETS.min(self.upkeep.lap.1) {
            self.upkeep.lap.1 -= 1;
            self.upkeep.hand = (self.upkeep.hand + 1) % self.layout.buckets;
            for mut record in self.read_bucket(self.upkeep.hand)?.records {
                if record.checked < self.upkeep.lap.0
                    && let Some(entry) = self.read_or_drop(&record, now)?
                {
                    allowance =
                        allowance.saturating_sub(record.size.saturating_add(SWEEP_ENTRY_COST));
                    self.check(&mut record, &entry.meta, now)?;
                }
            }
            if allowance == 0 {
                break;
            }
        }
        Ok(())
    }
}
