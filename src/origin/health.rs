//! Whether each origin, by rule and cluster, is failing. Each worker judges by what it sees itself.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::recent::Recent;
use crate::time::Instant;

const MAX_ORIGINS: usize = 1024;
/// The verdict is on this many of the latest fetches: unhealthy once half have failed.
const WINDOW: u32 = 16;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Also the longest that recovery goes unnoticed while requests arrive.
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// A verdict with no fetch behind it for this long is dropped.
const MEMORY: Duration = Duration::from_secs(30);

/// Names an origin.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub rule: usize,
    pub cluster: &'a [u8],
}

impl Origin<'_> {
    fn hash(self) -> u64 {
        xxh3_64_with_seed(self.cluster, self.rule as u64)
    }
}

struct Record {
    rule: usize,
    cluster: Vec<u8>,
    /// A bit for each recent fetch, set if it failed.
    failures: u32,
    heard_at: Instant,
    pause: Duration,
    next_probe: Instant,
}

impl Record {
    fn is_unhealthy(&self, now: Instant) -> bool {
        self.failures.count_ones() >= WINDOW / 2 && now.since(self.heard_at) < MEMORY
    }
}

#[derive(Default)]
pub struct Health(Recent<Record, MAX_ORIGINS>);

impl Health {
    pub fn record(&mut self, origin: Origin<'_>, has_failed: bool, now: Instant) {
        let record = match self.0.get_mut(origin.hash()) {
            Some(record) => record,
            None if !has_failed => return,
            None => self.0.get_or_insert_with(origin.hash(), || Record {
                rule: origin.rule,
                cluster: origin.cluster.into(),
                failures: 0,
                heard_at: now,
                pause: FIRST_PAUSE,
                next_probe: now,
            }),
        };
        let was_unhealthy = record.is_unhealthy(now);
        let history = if now.since(record.heard_at) < MEMORY { record.failures } else { 0 };
        // One success ends the verdict, and a few more failures bring it back.
        let kept_bits = if was_unhealthy && !has_failed { WINDOW / 4 } else { WINDOW };
        record.failures = (history << 1 | u32::from(has_failed)) & ((1 << kept_bits) - 1);
        record.heard_at = now;
        if !was_unhealthy {
            (record.pause, record.next_probe) = (FIRST_PAUSE, now + FIRST_PAUSE);
        }
    }

    pub fn is_unhealthy(&self, origin: Origin<'_>, now: Instant) -> bool {
        self.0.get(origin.hash()).is_some_and(|record| record.is_unhealthy(now))
    }

    /// Whether a refresh may start: always if the origin is healthy, and else as a probe.
    pub fn allows_refresh(&self, origin: Origin<'_>, now: Instant) -> bool {
        self.0
            .get(origin.hash())
            .is_none_or(|record| !record.is_unhealthy(now) || now >= record.next_probe)
    }

    pub fn note_refresh(&mut self, origin: Origin<'_>, now: Instant) {
        if let Some(record) =
            self.0.get_mut(origin.hash()).filter(|record| record.is_unhealthy(now))
        {
            record.pause = (record.pause * 2).min(MAX_PAUSE);
            record.next_probe = now + record.pause;
        }
    }

    pub fn unhealthy(&self, now: Instant) -> impl Iterator<Item = Origin<'_>> {
        let failing = self.0.values().filter(move |record| record.is_unhealthy(now));
        failing.map(|record| Origin { rule: record.rule, cluster: &record.cluster })
    }
}
