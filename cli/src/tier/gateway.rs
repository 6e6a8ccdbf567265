//! What the gateway does with a call. All it keeps can be read again from Redis.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::{StreamExt, stream};
use hotcache::config::Name;
use hotcache::tier::{
    Answer, Lookup, MAX_MESSAGE, MAX_WAIT, Next, Position, Record, Reply, Request,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::metrics::Metrics;
use super::store::{Announce, Committed, Mirror, Outcome, Redis, Store, Write};
use crate::text::Printable;

const MAX_NAMESPACES: usize = 256;
/// A namespace that no proxy has used for this long is no longer followed.
const IDLE: Duration = Duration::from_mins(5);
const STREAM_PERIOD: Duration = Duration::from_millis(20);
const POLICY_PERIOD: Duration = Duration::from_secs(5);
const WRITE_TIMEOUT: Duration = Duration::from_secs(4);
const CONCURRENT_KEYS: usize = 128;

pub struct Gateway {
    redis: Arc<Redis>,
    namespaces: Mutex<HashMap<Name, Namespace>>,
    /// Why Redis must not be used, if it must not.
    refusal: watch::Sender<Option<String>>,
    draining: watch::Sender<bool>,
    pub metrics: Metrics,
}

struct Namespace {
    mirror: Arc<Mirror>,
    used: Instant,
}

impl Gateway {
    pub fn new(redis: Arc<Redis>) -> Self {
        Self {
            redis,
            namespaces: Mutex::default(),
            refusal: watch::Sender::new(None),
            draining: watch::Sender::new(false),
            metrics: Metrics::default(),
        }
    }

    pub async fn call(
        self: &Arc<Self>,
        namespace: Name,
        request: Request,
    ) -> anyhow::Result<Reply> {
        let arrived = Instant::now();
        if let Some(refusal) = &*self.refusal.borrow() {
            bail!("{refusal}");
        }
        let wait = match &request {
            Request::Lookup(Lookup { wait, .. }) | Request::Watch { wait, .. } => {
                MAX_WAIT.min(*wait)
            }
            _ => Duration::ZERO,
        };
        let work =
            async { self.perform(&*self.mirror(namespace).await?, request, arrived, wait).await };
        timeout(wait + WRITE_TIMEOUT, work).await.context("Redis did not answer in time")?
    }

    async fn perform(
        &self,
        mirror: &Mirror,
        request: Request,
        arrived: Instant,
        wait: Duration,
    ) -> anyhow::Result<Reply> {
        let store = mirror.store();
        Ok(match request {
            Request::Lookup(lookup) => {
                Reply::Answers(self.lookup(mirror, lookup, arrived, wait).await?)
            }
            Request::Fill(record, fill) => {
                self.metrics.count_write(store.fill(*record, fill).await?);
                Reply::Done
            }
            Request::Release { url, lease, unshareable } => {
                store.give_up(&url, lease, unshareable).await?;
                Reply::Done
            }
            Request::Push(record) => {
                let push = Write::Push(Record { since: store.position().await?, ..*record });
                let Committed { outcomes, position } =
                    store.commit(&[push], Announce::Everything).await?;
                self.metrics.count_write(outcomes[0]);
                if outcomes[0] == Outcome::Refused {
                    Reply::Outdated
                } else {
                    committed(mirror, position).await
                }
            }
            Request::Purge(purges) => {
                let writes: Vec<_> = purges.into_iter().map(Write::Purge).collect();
                committed(mirror, store.commit(&writes, Announce::Everything).await?.position).await
            }
            Request::Watch { after, .. } => Reply::Changes(tokio::select! {
                changes = mirror.watch(after, wait) => changes?,
                () = self.drained() => mirror.watch(after, Duration::ZERO).await?,
            }),
        })
    }

    async fn lookup(
        &self,
        mirror: &Mirror,
        lookup: Lookup,
        arrived: Instant,
        wait: Duration,
    ) -> anyhow::Result<Vec<Answer>> {
        let limit = lookup.timeout.min(WRITE_TIMEOUT);
        timeout(limit, mirror.reach(lookup.after))
            .await
            .context("the purge stream did not answer")??;
        let mut room = MAX_MESSAGE - (1 << 20);
        let answers = stream::iter(lookup.keys)
            .map(|want| async move { mirror.lookup(&want, arrived, limit, wait).await })
            .buffered(CONCURRENT_KEYS)
            .map(|mut answer| {
                let size = answer.held.as_ref().map_or(0, |held| size(&held.record));
                match room.checked_sub(size) {
                    Some(rest) => room = rest,
                    None if answer.next == Next::Serve => {
                        (answer.held, answer.next) = (None, Next::Wait)
                    }
                    None => answer.held = None,
                }
                self.metrics.count_answer(&answer);
                answer
            });
        Ok(answers.collect().await)
    }

    async fn mirror(self: &Arc<Self>, name: Name) -> anyhow::Result<Arc<Mirror>> {
        if let Some(namespace) = self.namespaces().get_mut(&name) {
            namespace.used = Instant::now();
            return Ok(Arc::clone(&namespace.mirror));
        }
        let mirror = Arc::new(Mirror::open(Store::new(Arc::clone(&self.redis), &name)).await?);
        let mut namespaces = self.namespaces();
        ensure!(
            namespaces.len() < MAX_NAMESPACES,
            "a gateway serves at most {MAX_NAMESPACES} namespaces"
        );
        let namespace = namespaces.entry(name).or_insert_with_key(|name| {
            tokio::spawn(Arc::clone(self).follow(name.clone(), Arc::clone(&mirror)));
            Namespace { mirror, used: Instant::now() }
        });
        Ok(Arc::clone(&namespace.mirror))
    }

    async fn follow(self: Arc<Self>, name: Name, mirror: Arc<Mirror>) {
        let mut was_following = true;
        while self.namespaces().get(&name).is_some_and(|namespace| namespace.used.elapsed() < IDLE)
        {
            sleep(STREAM_PERIOD).await;
            let result = mirror.reach(None).await;
            match &result {
                Err(error) if was_following => {
                    eprintln!("{name}: lost the purge stream: {}", Printable(error))
                }
                Ok(()) if !was_following => eprintln!("{name}: following the purge stream again"),
                _ => {}
            }
            was_following = result.is_ok();
        }
        self.namespaces().remove(&name);
    }

    /// The eviction policy can change under a running gateway.
    pub async fn watch_redis(self: Arc<Self>) {
        loop {
            sleep(POLICY_PERIOD).await;
            let refusal =
                self.redis.check_eviction_policy().await.err().map(|error| error.to_string());
            if let (None, Some(refusal)) = (self.refusal.send_replace(refusal.clone()), refusal) {
                eprintln!("refusing calls: {}", Printable(refusal));
            }
        }
    }

    /// Whether proxies should be sent here.
    pub async fn readiness(&self) -> anyhow::Result<()> {
        if let Some(refusal) = &*self.refusal.borrow() {
            bail!("{refusal}");
        }
        self.redis.ping().await.map_err(|error| anyhow!("Redis does not answer: {error}"))
    }

    /// Ends the waits of proxies that are watching the stream.
    pub fn drain(&self) {
        self.draining.send_replace(true);
    }

    async fn drained(&self) {
        self.draining.subscribe().wait_for(|&draining| draining).await.ok();
    }

    pub fn mirrors(&self) -> Vec<(Name, Arc<Mirror>)> {
        let namespaces = self.namespaces();
        namespaces
            .iter()
            .map(|(name, namespace)| (name.clone(), Arc::clone(&namespace.mirror)))
            .collect()
    }

    fn namespaces(&self) -> MutexGuard<'_, HashMap<Name, Namespace>> {
        self.namespaces.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Passes the news on to this gateway's watchers without waiting for its next reading.
async fn committed(mirror: &Mirror, position: Position) -> Reply {
    // It holds either way.
    mirror.reach(Some(position)).await.ok();
    Reply::Committed(position)
}

/// Roughly what a record adds to a reply.
fn size(record: &Record) -> usize {
    let tags: usize = record.tags.iter().map(|tag| tag.len() + 2).sum();
    record.body.len()
        + record.headers.byte_size()
        + 10 * record.headers.len()
        + record.url.as_bytes().len()
        + tags
}
