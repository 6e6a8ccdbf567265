//! Fills, pushes and purges.

use std::sync::LazyLock;
use std::time::Duration;

use futures_util::future::try_join_all;
use hotcache::tier::{Fill, Lease, Position, Purge, Record, Selector};
use hotcache::url::Url;
use redis::{FromRedisValue, RedisResult, ToRedisArgs};

use super::connection::{Script, Via};
use super::keys::{Key, variant_name, version_text};
use super::parts::PART_SIZE;
use super::{Store, micros};

static ENTRY: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("entry.lua")));

/// How long nobody waits for a key whose response could not be shared.
const UNSHAREABLE_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub enum Write {
    /// A record that is as new as the moment it is written.
    Push(Record),
    /// A record whose fetch began at this reading of [`Store::clock`].
    Fetched(Record, u64),
    Purge(Purge),
    /// A tombstone that proxies hear of as they do of a push, and so do not keep one of their own.
    Outdate {
        url: Url,
        version: u64,
        remember: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The key was empty, or already had this version.
    Stored,
    /// Proxies may hold something older.
    Replaced,
    /// A higher version or a later purge got there first.
    Refused,
}

/// Which writes the proxies hear of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Announce {
    /// A proxy may hold what Redis does not, and a retry cannot tell how far its first try got.
    Everything,
    /// Renewing a record must not empty every local cache.
    Replacements,
}

pub struct Committed {
    /// One for each write, in order.
    pub outcomes: Vec<Outcome>,
    /// The writes hold from here on.
    pub position: Position,
}

struct Applied {
    outcome: Outcome,
    /// Those that it wrote to.
    slots: Vec<u16>,
}

impl Write {
    fn announcement(&self) -> Purge {
        let (url, version) = match self {
            Self::Push(record) | Self::Fetched(record, _) => (record.url.clone(), record.version),
            Self::Outdate { url, version, .. } => (url.clone(), Some(*version)),
            Self::Purge(purge) => return purge.clone(),
        };
        Purge { selector: Selector::Url { url, version, remember: Duration::ZERO }, soft: false }
    }
}

impl Store {
    /// Writes back a proxy's fetch, and ends its lease. Losing one costs only a miss, so it waits for
    /// no replica.
    pub async fn fill(&self, mut record: Record, fill: Fill) -> RedisResult<Outcome> {
        record.since = fill.ticket.position;
        let stored = self.put(Via::Primary, &record, Some(fill.ticket.clock), &fill.vary).await;
        let outcome = stored.map(|applied| applied.outcome);
        if let Some(lease) = fill.ticket.lease {
            let is_stored = matches!(outcome, Ok(Outcome::Stored | Outcome::Replaced));
            self.release(&record.url, lease, !is_stored).await?;
        }
        outcome
    }

    /// Ends a lease whose fetch gave nothing to store.
    pub async fn give_up(&self, url: &Url, lease: Lease, unshareable: bool) -> RedisResult<()> {
        if unshareable {
            self.write(
                Via::Primary,
                url,
                ("discard", variant_name(Some(lease.variant)), lease.holder),
            )
            .await?;
        }
        self.release(url, lease, unshareable).await
    }

    async fn release(&self, url: &Url, lease: Lease, unshareable: bool) -> RedisResult<()> {
        let free_for = if unshareable { micros(UNSHAREABLE_FOR) } else { 0 };
        let args = ("release", variant_name(Some(lease.variant)), lease.holder, free_for);
        self.on_entry(Via::Primary, self.entry_key(url), args).await
    }

    /// Applies `writes` in no particular order, and tells the proxies. On success they would survive
    /// a failover. After a failure it is safe to try again.
    pub async fn commit(&self, writes: &[Write], announce: Announce) -> anyhow::Result<Committed> {
        let applied = try_join_all(writes.iter().map(|write| self.apply(write))).await?;
        let (outcomes, slots): (Vec<_>, Vec<_>) =
            applied.into_iter().map(|Applied { outcome, slots }| (outcome, slots)).unzip();
        self.redis.replicate(&slots.concat()).await?;

        let is_news = |outcome| announce == Announce::Everything || outcome == Outcome::Replaced;
        let news = writes.iter().zip(&outcomes).filter(|(_, outcome)| is_news(**outcome));
        let mut news: Vec<_> = news.map(|(write, _)| write.announcement()).collect();
        news.dedup();
        Ok(Committed { position: self.append(&news).await?, outcomes })
    }

    async fn apply(&self, write: &Write) -> RedisResult<Applied> {
        match write {
            Write::Push(record) => self.put(Via::Durable, record, None, b"").await,
            Write::Fetched(record, asked) => {
                self.put(Via::Durable, record, Some(*asked), b"").await
            }
            Write::Purge(Purge { selector: Selector::Url { url, version, remember }, soft }) => {
                self.purge(url, *version, *remember, *soft).await
            }
            Write::Outdate { url, version, remember } => {
                self.purge(url, Some(*version), *remember, false).await
            }
            // Its entry in the stream is all there is to it.
            Write::Purge(_) => Ok(Applied { outcome: Outcome::Replaced, slots: Vec::new() }),
        }
    }

    async fn purge(
        &self,
        url: &Url,
        version: Option<u64>,
        remember: Duration,
        soft: bool,
    ) -> RedisResult<Applied> {
        let remember = micros(Record::MAX_KEEP.min(remember));
        self.write(Via::Durable, url, ("purge", version_text(version), remember, soft)).await
    }

    async fn put(
        &self,
        via: Via,
        record: &Record,
        asked: Option<u64>,
        vary: &[u8],
    ) -> RedisResult<Applied> {
        let keep = record.keep_for.min(Record::MAX_KEEP);
        let (mut sealed, mut parts) = (record.seal(&self.namespace), String::new());
        if sealed.len() > PART_SIZE {
            parts = self.write_parts(&std::mem::take(&mut sealed), keep).await?;
        }
        let asked = asked.map(|clock| clock.to_string()).unwrap_or_default();
        let args = (
            ("store", variant_name(record.variant), version_text(record.version), asked),
            (micros(keep), vary, sealed, parts),
        );
        self.write(via, &record.url, args).await
    }

    /// Changes a URL's entry, and then whatever depends on it on other shards.
    async fn write(&self, via: Via, url: &Url, args: impl ToRedisArgs) -> RedisResult<Applied> {
        let key = self.entry_key(url);
        let slot = key.slot;
        let (outcome, revision, mut slots, orphans): (String, u64, Vec<u16>, Vec<String>) =
            self.on_entry(via, key, args).await?;
        self.void_copies(via, url, &slots, revision).await?;
        self.delete_parts(&orphans).await;
        slots.push(slot);
        let outcome = match outcome.as_str() {
            "stored" => Outcome::Stored,
            "replaced" => Outcome::Replaced,
            _ => Outcome::Refused,
        };
        Ok(Applied { outcome, slots })
    }

    pub(super) async fn on_entry<T: FromRedisValue>(
        &self,
        via: Via,
        key: Key,
        args: impl ToRedisArgs,
    ) -> RedisResult<T> {
        self.redis.run(via, &ENTRY, &[key], args).await
    }
}
