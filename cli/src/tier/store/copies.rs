//! A hot key's copies on other shards.
//!
//! Readers make them, after registering them with the key; writers void every one registered. So
//! nobody has to agree on which keys are hot, or on how many copies they have.

use std::time::Duration;

use futures_util::future::try_join_all;
use hotcache::tier::Want;
use hotcache::url::Url;
use redis::RedisResult;
use tokio::time::Instant;

use super::connection::Via;
use super::keys::variant_name;
use super::lookup::Reading;
use super::{Store, micros};

/// Bounds the harm of a writer that dies between the key and its copies.
const COPY_LIFETIME: Duration = Duration::from_secs(5);

impl Store {
    pub(super) async fn read_copy(&self, want: &Want, slot: u16) -> RedisResult<Option<Reading>> {
        let args = ("read_copy", variant_name(Some(want.variant)), want.takes_pushed);
        let started = Instant::now();
        let row = self.on_entry(Via::Primary, self.copy_key(&want.url, slot), args).await?;
        let Some(row) = row else { return Ok(None) };
        self.complete(row, want, Via::Primary, started).await.map(Some)
    }

    pub(super) async fn make_copy(
        &self,
        url: &Url,
        slot: u16,
        reading: Reading,
    ) -> RedisResult<()> {
        let Some(found) = reading.found else { return Ok(()) };
        let register = ("register_copy", slot, reading.revision);
        if !self.on_entry::<bool>(Via::Primary, self.entry_key(url), register).await? {
            return Ok(());
        }
        let sealed =
            if found.parts.is_some() { Vec::new() } else { found.record.seal(&self.namespace) };
        // Shards' clocks differ, so an age travels between them and a time does not.
        let age = found.held_for + reading.started.elapsed();
        let args = (
            ("make_copy", reading.revision, micros(COPY_LIFETIME)),
            (
                variant_name(found.record.variant),
                micros(age),
                sealed,
                found.parts.unwrap_or_default(),
            ),
        );
        self.on_entry(Via::Primary, self.copy_key(url, slot), args).await
    }

    pub(super) async fn void_copies(
        &self,
        via: Via,
        url: &Url,
        slots: &[u16],
        revision: u64,
    ) -> RedisResult<()> {
        let voids = slots.iter().map(|&slot| {
            self.on_entry::<()>(via, self.copy_key(url, slot), ("void_copy", revision))
        });
        try_join_all(voids).await.map(drop)
    }
}
