//! An origin that takes time, and queues what it cannot do at once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::traffic::log_normal;

/// A fixed number of slots, like a database's connection pool, taken in order of arrival.
pub struct Backend {
    free_at: BinaryHeap<Reverse<Instant>>,
    median: Duration,
    rng: Rng,
}

impl Backend {
    /// Lookups are log-normal around `median`; one in a hundred takes over three times as long.
    pub fn new(slots: usize, median: Duration) -> Self {
        let free_at = vec![Reverse(Instant::now()); slots].into();
        Self { free_at, median, rng: Rng::with_seed(4) }
    }

    /// Starts `count` lookups side by side, and gives the milliseconds until the last one ends.
    pub fn look_up(&mut self, count: usize) -> u64 {
        let now = Instant::now();
        let mut done = now;
        for _ in 0..count {
            if let Some(mut slot) = self.free_at.peek_mut() {
                slot.0 = slot.0.max(now) + self.median.mul_f64(log_normal(&mut self.rng, 0.5));
                done = done.max(slot.0);
            }
        }
        (done - now).as_millis() as u64
    }
}
