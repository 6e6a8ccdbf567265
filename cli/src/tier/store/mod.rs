//! The tier in Redis, as the gateway, `feed` and `bootstrap` share it. Nothing else knows its keys.
//!
//! Three fences keep old data out. Versions and purges of one URL are checked atomically in that
//! URL's hash (`entry.lua`). Purges by tag or prefix delete nothing: they are marks in the purge
//! stream (`stream.lua`), which void every record whose fetch began at an earlier position. And a
//! write is announced only once a replica has it, so a proxy that reacts cannot read what it replaced.

mod connection;
mod copies;
mod keys;
mod lookup;
mod marks;
mod mirror;
mod parts;
mod stream;
mod topology;
mod write;

use std::sync::Arc;
use std::time::Duration;

use hotcache::config::Name;

pub use connection::{Redis, RedisArgs, Via, is_full};
pub use keys::Key;
pub use mirror::Mirror;
pub use stream::Reports;
pub use write::{Announce, Committed, Outcome, Write};

/// One namespace in one Redis. Clones share their connections.
#[derive(Clone)]
pub struct Store {
    redis: Arc<Redis>,
    namespace: Arc<str>,
}

impl Store {
    pub fn new(redis: Arc<Redis>, namespace: &Name) -> Self {
        Self { redis, namespace: Arc::from(&**namespace) }
    }
}

/// The unit of the scripts.
fn micros(span: Duration) -> u64 {
    u64::try_from(span.as_micros()).unwrap_or(u64::MAX)
}
