//! A tick's work, most of which is clearing out what purges have marked.

use super::{SharedMemory, Store, StoreError};
use crate::time::Instant;

/// One tick's share of the sweep.
const SWEEP_BUCKETS: u32 = 64;
const SWEEP_BYTES: u32 = 1 << 20;
/// What checking an entry costs beyond copying it, in bytes copied.
const SWEEP_ENTRY_COST: u32 = 4 << 10;

/// Goes round the buckets after a purge.
pub(super) struct Sweep {
    hand: u32,
    /// When the current lap began.
    epoch: u64,
    buckets_left: u32,
}

impl Sweep {
    pub fn new(hand: u32) -> Self {
        Self { hand, epoch: 0, buckets_left: 0 }
    }
}

impl<M: SharedMemory> Store<M> {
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
        if self.sweep.buckets_left == 0 && self.sweep.epoch < epoch {
            (self.sweep.epoch, self.sweep.buckets_left) = (epoch, self.layout.buckets);
        }
        let mut allowance = SWEEP_BYTES;
        for _ in 0..SWEEP_BUCKETS.min(self.sweep.buckets_left) {
            self.sweep.buckets_left -= 1;
            self.sweep.hand = (self.sweep.hand + 1) % self.layout.buckets;
            for mut record in self.read_bucket(self.sweep.hand)?.records {
                if record.checked < self.sweep.epoch
                    && let Some(entry) = self.read_or_drop(&record, now)?
                {
                    allowance =
                        allowance.saturating_sub(record.size.saturating_add(SWEEP_ENTRY_COST));
                    self.check(&mut record, &entry.meta, now)?;
                }
            }
            self.write_touches(self.sweep.hand)?;
            if allowance == 0 {
                break;
            }
        }
        Ok(())
    }
}
