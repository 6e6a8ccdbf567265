//! Events in a Redis stream, as Debezium Server's Redis sink writes them, read as a consumer group.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use hotcache::tier::Record;
use redis::streams::{StreamId, StreamReadReply};
use redis::{Cmd, FromRedisValue, RedisResult, cmd, from_redis_value_ref};

use super::source::{BATCH, Message, Source};
use crate::text::Printable;
use crate::tier::load::persist;
use crate::tier::store::{Key, Redis, Via};

/// Storing an event twice is harmless. So every feed of a group is the same consumer, and any of them
/// finishes what another left unacknowledged.
const CONSUMER: &str = "feed";
const SWEEP_PERIOD: Duration = Duration::from_secs(30);
const MAX_REJECTS: usize = 10_000;

pub struct RedisStream {
    redis: Arc<Redis>,
    stream: Key,
    rejects: Key,
    group: String,
    /// When to look again for events that were delivered and never acknowledged.
    next_sweep: Instant,
}

impl RedisStream {
    pub async fn open(redis: Arc<Redis>, stream: String, group: String) -> anyhow::Result<Self> {
        let rejects = Key::new(format!("{stream}:rejected"));
        let source =
            Self { redis, stream: Key::new(stream), rejects, group, next_sweep: Instant::now() };
        let Key { name, .. } = &source.stream;
        let failure = || format!("cannot read the stream {name}");
        let exists = source.send::<bool>(&source.stream, cmd("EXISTS").arg(name).take());
        if !exists.await.with_context(failure)? {
            eprintln!("there is no stream {} yet; waiting for its first event", Printable(name));
        }
        source.join().await.with_context(failure)?;
        Ok(source)
    }

    async fn join(&self) -> RedisResult<()> {
        let create =
            cmd("XGROUP").arg(("CREATE", &self.stream.name, &self.group, 0, "MKSTREAM")).take();
        match self.send(&self.stream, create).await {
            Err(error) if error.code() == Some("BUSYGROUP") => Ok(()),
            result => result,
        }
    }

    async fn read(&mut self) -> RedisResult<Vec<StreamId>> {
        let is_sweep = Instant::now() >= self.next_sweep;
        let read = cmd("XREADGROUP")
            .arg(("GROUP", &self.group, CONSUMER, "COUNT", BATCH, "BLOCK", 1000))
            .arg(("STREAMS", &self.stream.name, if is_sweep { "0" } else { ">" }))
            .take();
        let reply = self.send::<Option<StreamReadReply>>(&self.stream, read).await;
        if reply.is_err() {
            // The reply may have been lost on its way, or the group in a failover.
            self.next_sweep = Instant::now();
            self.join().await?;
        }
        let entries: Vec<_> =
            reply?.unwrap_or_default().keys.into_iter().flat_map(|key| key.ids).collect();
        if is_sweep && entries.len() < BATCH {
            self.next_sweep = Instant::now() + SWEEP_PERIOD;
        }
        Ok(entries)
    }

    async fn send<T: FromRedisValue>(&self, key: &Key, command: Cmd) -> RedisResult<T> {
        self.redis.send(Via::Primary, key.slot, command).await
    }

    async fn insist(&self, what: &str, key: &Key, command: &Cmd) {
        persist(what, async || Ok(self.send::<()>(key, command.clone()).await?)).await;
    }
}

impl Source for RedisStream {
    type Receipt = ();

    async fn next(&mut self) -> anyhow::Result<Option<Vec<Message<()>>>> {
        let entries = persist("read the stream", async || Ok(self.read().await?)).await;
        Ok(Some(entries.into_iter().map(message).collect()))
    }

    async fn keep(&mut self, message: &Message<()>, problem: &str) -> anyhow::Result<()> {
        let add = cmd("XADD")
            .arg((&self.rejects.name, "MAXLEN", "~", MAX_REJECTS, "*"))
            .arg(("position", &message.position, "problem", problem, "value", &message.text[..]))
            .take();
        let expire = cmd("EXPIRE").arg(&self.rejects.name).arg(Record::MAX_KEEP.as_secs()).take();
        for command in [add, expire] {
            self.insist("keep a bad event", &self.rejects, &command).await;
        }
        Ok(())
    }

    async fn acknowledge(&mut self, messages: &[Message<()>]) -> anyhow::Result<()> {
        let ids: Vec<_> = messages.iter().map(|message| &message.position).collect();
        let acknowledge = cmd("XACK").arg((&self.stream.name, &self.group, ids)).take();
        self.insist("acknowledge events", &self.stream, &acknowledge).await;
        Ok(())
    }
}

/// The sink's extended format has the event in `value`; its compact one has a single field.
fn message(entry: StreamId) -> Message<()> {
    let only_field = || entry.map.values().next().filter(|_| entry.map.len() == 1);
    let text = entry
        .map
        .get("value")
        .or_else(only_field)
        .and_then(|value| from_redis_value_ref::<Bytes>(value).ok());
    let problem = match &text {
        None => Some("the entry has no `value`, or was trimmed before it was stored".into()),
        Some(text) if text.len() > Record::MAX_BODY => {
            Some(format!("longer than {} bytes", Record::MAX_BODY))
        }
        Some(_) => None,
    };
    Message { position: entry.id, text: text.unwrap_or_default(), problem, receipt: () }
}
