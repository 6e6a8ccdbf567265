//! The purge stream in Redis, and the notes that `feed` and `bootstrap` leave beside it.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use hotcache::tier::{Position, Purge, Selector, decode, encode};
use redis::{FromRedisValue, RedisResult, ToRedisArgs};

use super::connection::{Script, Via};
use super::marks::{MAX_MARKS, Marks};
use super::{Store, micros};

static STREAM: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("stream.lua")));

const PURGES_PER_ENTRY: usize = 128;
const ENTRIES_PER_READ: usize = 64;

#[derive(Debug)]
pub(super) struct Entry {
    pub after: Position,
    pub position: Position,
    pub purges: Vec<Purge>,
}

/// A stretch of the stream.
pub(super) struct Page {
    pub head: Position,
    pub floor: Position,
    /// `None` if they do not go on from the position asked for.
    pub entries: Option<Vec<Entry>>,
}

/// What the writers last said of themselves. Absent for one that has never run.
#[derive(Debug)]
pub struct Reports {
    pub feed_lag: Option<Duration>,
    pub since_feed: Option<Duration>,
    pub since_bootstrap: Option<Duration>,
}

impl Store {
    /// The end of the stream, which is the `since` of a record that is fetched or pushed next.
    pub async fn position(&self) -> RedisResult<Position> {
        self.on_stream(Via::Primary, "head").await.map(Position)
    }

    pub(super) async fn append(&self, purges: &[Purge]) -> anyhow::Result<Position> {
        let mut position = Position::default();
        for purges in purges.chunks(PURGES_PER_ENTRY) {
            let marks =
                purges.iter().filter(|purge| !matches!(purge.selector, Selector::Url { .. }));
            let marks: Vec<_> = marks.map(encode).collect();
            position.0 =
                self.on_stream(Via::Durable, ("append", MAX_MARKS, encode(&purges), marks)).await?;
        }
        if !purges.is_empty() {
            self.redis.replicate(&[self.stream_keys()[0].slot]).await?;
        }
        Ok(position)
    }

    pub(super) async fn page_after(&self, after: Position) -> RedisResult<Page> {
        let (head, floor, rows): (u64, u64, Vec<(u64, u64, Bytes)>) =
            self.on_stream(Via::Primary, ("read", after.0, ENTRIES_PER_READ)).await?;
        let entries = rows.into_iter().map(|(position, after, purges)| {
            Some(Entry {
                after: Position(after),
                position: Position(position),
                purges: decode(&purges).ok()?,
            })
        });
        let entries = entries
            .collect::<Option<Vec<_>>>()
            .filter(|entries| entries.first().map_or(Position(head), |entry| entry.after) == after);
        Ok(Page { head: Position(head), floor: Position(floor), entries })
    }

    /// Every mark, and the position that they reach.
    pub(super) async fn read_marks(&self) -> RedisResult<(Position, Marks)> {
        let (head, floor, rows): (u64, u64, Vec<(Bytes, f64)>) =
            self.on_stream(Via::Primary, "marks").await?;
        let mut marks = Marks::default();
        marks.raise_floor(Position(floor));
        for (purge, score) in rows {
            // A mark that cannot be read might cover anything.
            let purge = decode(&purge).unwrap_or(Purge { selector: Selector::All, soft: false });
            marks.add(&purge, Position(score as u64));
        }
        Ok((Position(head), marks))
    }

    /// Notes how far the feed is behind its source.
    pub async fn report_feed(&self, lag: Duration) -> RedisResult<()> {
        self.on_stream(Via::Primary, ("report_feed", micros(lag))).await
    }

    /// Notes that a bootstrap has just finished.
    pub async fn report_bootstrap(&self) -> RedisResult<()> {
        self.on_stream(Via::Primary, "report_bootstrap").await
    }

    pub async fn reports(&self) -> RedisResult<Reports> {
        let (now, feed_lag, fed, bootstrapped): (u64, Option<u64>, Option<u64>, Option<u64>) =
            self.on_stream(Via::Primary, "reports").await?;
        let since =
            |then: Option<u64>| then.map(|then| Duration::from_micros(now.saturating_sub(then)));
        let feed_lag = feed_lag.map(Duration::from_micros);
        Ok(Reports { feed_lag, since_feed: since(fed), since_bootstrap: since(bootstrapped) })
    }

    async fn on_stream<T: FromRedisValue>(
        &self,
        via: Via,
        args: impl ToRedisArgs,
    ) -> RedisResult<T> {
        self.redis.run(via, &STREAM, &self.stream_keys(), args).await
    }
}
