use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use hotcache::time::{Clocks, Instant};

/// Starts at noon on Friday, 1 January 2027, and moves only when told to. Clones share the time.
#[derive(Clone, Default)]
pub struct Clock(Rc<Cell<Duration>>);

impl Clock {
    const UPTIME: Instant = Instant::from_nanos(3_600_000_000_000);
    const NOON: Duration = Duration::from_secs(1_798_804_800);

    pub fn elapsed(&self) -> Duration {
        self.0.get()
    }

    pub fn advance(&self, span: Duration) {
        self.0.set(self.elapsed() + span);
    }

    pub fn read(&self) -> Clocks {
        let wall = SystemTime::UNIX_EPOCH + Self::NOON + self.elapsed();
        Clocks { now: Self::UPTIME + self.elapsed(), wall }
    }
}
