//! News for entries' records that is not worth a write each: hits, and purge checks passed. It
//! waits in the worker, by bucket, so that one write carries several.

use std::collections::BTreeMap;

use super::bucket::{Record, ticks};
use super::{Held, SharedMemory, Store, StoreError};
use crate::time::Instant;

/// A bucket is written once this many of its records have news.
const BATCH: usize = 8;
/// An entry's hits are written in steps of this part of its count, and in coarser ones while
/// nothing is being evicted.
const FINE_STEP: u32 = 8;
const COARSE_STEP: u32 = 2;
const MAX_HITS: u8 = 63;

/// How long news may wait, in buckets.
struct Patience {
    waiting: usize,
    written_each_tick: usize,
}

/// Every worker's choice of victims depends on the news, so none outlasts a tick.
const WHILE_EVICTING: Patience = Patience { waiting: 256, written_each_tick: 256 };
const WITH_ROOM: Patience = Patience { waiting: 1024, written_each_tick: 32 };

#[derive(Default)]
pub(super) struct Touches {
    by_bucket: BTreeMap<u32, Vec<Touch>>,
    /// Where a tick goes on writing, so that every bucket has its turn.
    hand: u32,
    is_urgent: bool,
}

struct Touch {
    stamp: u32,
    hits: u8,
    /// Meaningful with `hits`.
    used_at: u32,
    checked: u64,
}

impl Touch {
    fn apply(&self, record: &mut Record) {
        record.checked = record.checked.max(self.checked);
        record.hits = record.hits.saturating_add(self.hits).min(MAX_HITS);
        // `ticks` wraps.
        if self.hits > 0 && self.used_at.wrapping_sub(record.used_at).cast_signed() > 0 {
            record.used_at = self.used_at;
        }
    }
}

impl Touches {
    fn patience(&self) -> Patience {
        if self.is_urgent { WHILE_EVICTING } else { WITH_ROOM }
    }
}

impl<M: SharedMemory> Store<M> {
    /// Counts a hit towards keeping `held`.
    pub fn touch(&mut self, held: &Held, now: Instant) {
        let hits = held.hits.get().saturating_add(1);
        held.hits.set(hits);
        let step = if self.eviction.has_begun() { FINE_STEP } else { COARSE_STEP };
        let weight = (hits.min(MAX_HITS.into()) / step).max(1);
        if weight == 1 || self.rng.u32(..weight) == 0 {
            self.note(&held.record, |touch| {
                touch.hits = touch.hits.saturating_add(weight.try_into().unwrap_or(1));
                touch.used_at = ticks(now);
            });
        }
    }

    /// Spares the next reader the checks that `record` has just passed.
    pub(super) fn note_checked(&mut self, record: &Record) {
        self.note(record, |touch| touch.checked = record.checked);
    }

    fn note(&mut self, record: &Record, edit: impl FnOnce(&mut Touch)) {
        let (bucket, stamp) = (self.layout.index(record.family), record.stamp);
        let is_crowded = self.touches.by_bucket.len() > self.touches.patience().waiting;
        let waiting = self.touches.by_bucket.entry(bucket).or_default();
        match waiting.iter_mut().find(|touch| touch.stamp == stamp) {
            Some(touch) => return edit(touch),
            None => edit(waiting.push_mut(Touch { stamp, hits: 0, used_at: 0, checked: 0 })),
        }
        if is_crowded || waiting.len() >= BATCH {
            // Losing these costs only precision.
            let _ = self.write_touches(bucket);
        }
    }

    /// Writes as much as one callback should.
    pub(super) fn flush_touches(&mut self) -> Result<(), StoreError> {
        self.touches.is_urgent = self.is_filling_up();
        for _ in 0..self.touches.patience().written_each_tick {
            let Touches { by_bucket, hand, .. } = &mut self.touches;
            let next = by_bucket.range(*hand..).next().or_else(|| by_bucket.first_key_value());
            let Some((&bucket, _)) = next else { break };
            *hand = bucket;
            self.write_touches(bucket)?;
        }
        Ok(())
    }

    pub(super) fn write_touches(&mut self, index: u32) -> Result<(), StoreError> {
        let Some(touches) = self.touches.by_bucket.remove(&index) else { return Ok(()) };
        self.update_bucket(index, |bucket| {
            for touch in &touches {
                bucket.record_mut(touch.stamp).into_iter().for_each(|record| touch.apply(record));
            }
            Ok(())
        })
    }
}
