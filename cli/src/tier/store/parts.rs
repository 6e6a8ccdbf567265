//! Values over 1 MiB are split, so that no command keeps a shard busy for long. The parts are written
//! before the entry that names them, under a name that is never used again.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use hotcache::tier::MAX_MESSAGE;
use hotcache::time::millis;
use redis::{RedisResult, cmd};

use super::Store;
use super::connection::Via;
use super::keys::Key;

pub const PART_SIZE: usize = 1 << 20;

impl Store {
    /// Returns the name of the parts, `<id>:<count>`.
    pub(super) async fn write_parts(&self, value: &[u8], keep: Duration) -> RedisResult<String> {
        let name = format!("{:032x}:{}", fastrand::u128(..), value.len().div_ceil(PART_SIZE));
        let writes = self.part_keys(&name).zip(value.chunks(PART_SIZE)).map(|(key, part)| {
            let set = cmd("SET").arg(key.name).arg(part).arg("PX").arg(millis(keep).max(1)).take();
            self.redis.send::<()>(Via::Primary, key.slot, set)
        });
        try_join_all(writes).await?;
        Ok(name)
    }

    /// `None` if a part is gone, as when a write has just replaced the value.
    pub(super) async fn read_parts(&self, name: &str, via: Via) -> RedisResult<Option<Vec<u8>>> {
        let reads = self.part_keys(name).map(|key| {
            self.redis.send::<Option<Vec<u8>>>(via, key.slot, cmd("GET").arg(key.name).take())
        });
        let parts: Option<Vec<_>> = try_join_all(reads).await?.into_iter().collect();
        Ok(parts.map(|parts| parts.concat()))
    }

    /// A part that this misses is unreachable, and expires.
    pub(super) async fn delete_parts(&self, names: &[String]) {
        let deletes = names.iter().flat_map(|name| self.part_keys(name)).map(|key| {
            self.redis.send::<()>(Via::Primary, key.slot, cmd("UNLINK").arg(key.name).take())
        });
        join_all(deletes).await;
    }

    fn part_keys(&self, name: &str) -> impl Iterator<Item = Key> {
        let (id, count) = name.split_once(':').unwrap_or_default();
        let count = count.parse().unwrap_or(0).min(MAX_MESSAGE / PART_SIZE);
        (0..count).map(move |index| self.part_key(id, index))
    }
}
