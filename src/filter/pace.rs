//! The root's timer. Envoy has no event for the arrival of a body that it withholds, so while one is
//! expected the timer runs fast, and the firings between two ticks only poll.

use std::time::Duration;

use proxy_wasm::hostcalls;

use crate::engine::TICK;
use crate::time::Instant;

const POLL: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Pace {
    is_fast: bool,
    ticked_at: Instant,
}

impl Pace {
    pub fn quicken(&mut self) {
        if !std::mem::replace(&mut self.is_fast, true) {
            let _ = hostcalls::set_tick_period(POLL);
        }
    }

    /// Whether this firing of the timer is a tick. Each tick slows the timer down again.
    pub fn take_tick(&mut self, now: Instant) -> bool {
        if self.is_fast && now.since(self.ticked_at) < TICK {
            return false;
        }
        if std::mem::take(&mut self.is_fast) {
            let _ = hostcalls::set_tick_period(TICK);
        }
        self.ticked_at = now;
        true
    }
}
