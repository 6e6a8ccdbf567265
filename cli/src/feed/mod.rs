//! `hotcache feed`: keeps the tier current from a database's change events.
//!
//! A batch is acknowledged only after Redis and a replica have it. Versions make that safe: events
//! may come twice and in any order.

mod debezium;
mod redis_stream;
mod source;
mod stdin;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use futures_util::{StreamExt, stream};
use hotcache::tier::{Position, Purge, Selector};
use hotcache::url::Url;

use self::debezium::{Change, Mapping};
use self::redis_stream::RedisStream;
use self::source::{Message, Source};
use self::stdin::Stdin;
use crate::text::Printable;
use crate::tier::load::{Fetched, Origin, OriginArgs, TargetArgs, persist};
use crate::tier::stop_signal;
use crate::tier::store::{Announce, Committed, Redis, RedisArgs, Store, Write, is_full};

/// Before each try at an origin that is failing, or reads from a replica that lags.
const REFETCH_PAUSES: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(50), Duration::from_millis(250)];
const MAX_TABLES_MENTIONED: usize = 100;

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 at the end of its input if any event was bad.")]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    mapping: Mapping,
    /// Read this Redis stream, not standard input. Bad events go to STREAM:rejected
    #[arg(long)]
    stream: Option<String>,
    /// The stream's consumer group; each namespace needs its own [default: hotcache-NAMESPACE]
    #[arg(long, requires = "stream")]
    group: Option<String>,
    /// The Redis that has the stream, if it is not the tier's
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    #[arg(env = "HOTCACHE_SOURCE_REDIS", hide_env_values = true, num_args = 1..)]
    source_redis: Vec<String>,
    /// Note here how far standard input has been stored, and skip that much after a restart
    #[arg(long, value_name = "FILE", conflicts_with = "stream")]
    checkpoint: Option<PathBuf>,
    /// Where bad events from standard input are kept
    #[arg(long, value_name = "FILE", default_value = "rejected-events.jsonl")]
    rejects: PathBuf,
    #[command(flatten, next_help_heading = "Refetching the URL instead of storing the row")]
    origin: OriginArgs,
}

struct Feed<'a> {
    args: &'a Args,
    store: Store,
    origin: Option<Origin>,
    events: u64,
    rejected: u64,
    /// The tables that have been said to have no URL.
    unmapped: HashSet<String>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let origin = args.origin.open()?;
    ensure!(
        origin.is_none() || args.target.version_header.is_some(),
        "--origin needs --version-header, to tell a response from before a change from one after it"
    );
    let stop = stop_signal()?;
    let store = args.target.connect().await?;
    let mut feed =
        Feed { args: &args, store, origin, events: 0, rejected: 0, unmapped: HashSet::new() };
    let has_ended = tokio::select! {
        result = feed.follow_source() => result.map(|()| true)?,
        // What is not acknowledged yet will be read again.
        () = stop => false,
    };
    eprintln!("{} events, {} bad", feed.events, feed.rejected);
    Ok(if has_ended && feed.rejected > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Feed<'_> {
    async fn follow_source(&mut self) -> anyhow::Result<()> {
        let Args { stream, group, source_redis, rejects, checkpoint, target, .. } = self.args;
        let Some(stream) = stream else {
            return self.follow(Stdin::open(rejects.clone(), checkpoint.clone())?).await;
        };
        let urls = if source_redis.is_empty() { &target.redis.urls } else { source_redis };
        // Its own connections even to the same Redis, because a read blocks one.
        let redis = Redis::connect(&RedisArgs { urls: urls.clone() }).await?;
        let group = group.clone().unwrap_or_else(|| format!("hotcache-{}", target.namespace));
        self.follow(RedisStream::open(redis, stream.clone(), group).await?).await
    }

    async fn follow<S: Source>(&mut self, mut source: S) -> anyhow::Result<()> {
        while let Some(messages) = source.next().await? {
            let (mut changes, mut committed) = (Vec::new(), None);
            for message @ Message { position, text, problem, .. } in &messages {
                match problem.clone().map_or_else(|| self.args.mapping.read(text), Err) {
                    Ok(event) => {
                        changes.extend(event.changes);
                        committed = event.committed.or(committed);
                        event.unmapped.into_iter().for_each(|table| self.mention(table));
                    }
                    Err(problem) => {
                        eprintln!(
                            "{}",
                            Printable(format_args!("bad event at {position}: {problem}"))
                        );
                        source.keep(message, &problem).await?;
                        self.rejected += 1;
                    }
                }
            }
            if !messages.is_empty() {
                self.apply(latest(changes)).await;
                source.acknowledge(&messages).await?;
                self.events += messages.len() as u64;
            }
            let lag = committed.and_then(|time| time.elapsed().ok()).unwrap_or_default();
            // The next batch reports again.
            self.store.report_feed(lag).await.ok();
        }
        Ok(())
    }

    /// A misspelt table would otherwise lose all its events without a word.
    fn mention(&mut self, table: String) {
        if self.unmapped.len() < MAX_TABLES_MENTIONED && !self.unmapped.contains(&table) {
            eprintln!("skipping table `{}`, which no --url names", Printable(&table));
            self.unmapped.insert(table);
        }
    }

    async fn apply(&self, changes: Vec<Change>) {
        // A truncation voids what was stored before it, so it cannot share a commit with later rows.
        let is_truncation = |change: &Change| matches!(change, Change::Truncated { .. });
        for changes in changes.split_inclusive(is_truncation) {
            let since = persist("reach Redis", async || Ok(self.store.position().await?)).await;
            let writes = stream::iter(changes).map(|change| self.writes(change, since));
            let concurrency = self.origin.as_ref().map_or(1, |origin| origin.concurrency);
            let writes = writes.buffer_unordered(concurrency).concat().await;
            persist("store events", async || self.commit(changes, &writes).await).await;
        }
    }

    async fn commit(&self, changes: &[Change], writes: &[Write]) -> anyhow::Result<Committed> {
        match self.store.commit(writes, Announce::Everything).await {
            // To wait for room would keep the old rows in service, and hold up the deletes.
            Err(error) if error.downcast_ref().is_some_and(is_full) => {
                eprintln!("Redis is full, so changed rows are only purged");
                let removals: Vec<_> = changes.iter().map(|change| self.removal(change)).collect();
                self.store.commit(&removals, Announce::Everything).await
            }
            result => result,
        }
    }

    async fn writes(&self, change: &Change, since: Position) -> Vec<Write> {
        match (change, &self.origin) {
            (Change::Row { url, version, json: Some(json) }, None) => {
                vec![self.args.target.row(url.clone(), *version, json.clone(), since)]
            }
            (Change::Row { url, version, .. }, Some(origin)) => {
                // Whatever the origin does, the response from before the change must go.
                let refetched = self.refetch(origin, url, *version).await;
                refetched.into_iter().chain([self.removal(change)]).collect()
            }
            _ => vec![self.removal(change)],
        }
    }

    /// Removes what was held before `change`.
    fn removal(&self, change: &Change) -> Write {
        let target = &self.args.target;
        match change {
            Change::Row { url, version, .. } => target.outdate(url.clone(), *version),
            Change::Gone { url, version } => target.tombstone(url.clone(), *version),
            Change::Truncated { prefix } => {
                Write::Purge(Purge { selector: Selector::Prefix(prefix.clone()), soft: false })
            }
        }
    }

    async fn refetch(&self, origin: &Origin, url: &Url, changed: u64) -> Option<Write> {
        let mut problem = String::new();
        for pause in REFETCH_PAUSES {
            tokio::time::sleep(pause).await;
            problem = match origin.fetch(&self.store, &self.args.target, url).await {
                Ok(Fetched::Storable(write, Some(version))) if version >= changed => {
                    return Some(write);
                }
                Ok(Fetched::Storable(_, Some(version))) => {
                    format!("the origin has version {version}, not yet {changed}")
                }
                Ok(Fetched::Storable(_, None)) => "the response has no version".into(),
                Ok(Fetched::Unfit(reason)) => {
                    problem = reason;
                    break;
                }
                Err(error) => error.to_string(),
            };
        }
        eprintln!("{}", Printable(format_args!("purged {url} without storing it: {problem}")));
        None
    }
}

/// Keeps, for each URL, the last change with the highest version. A batch is written in no particular
/// order, so this is what settles a tie.
fn latest(changes: Vec<Change>) -> Vec<Change> {
    let mut best = HashMap::new();
    for (index, change) in changes.iter().enumerate() {
        if let Change::Row { url, version, .. } | Change::Gone { url, version } = change {
            let rank = (*version, matches!(change, Change::Row { .. }), index);
            best.entry(url.clone()).and_modify(|held| *held = rank.max(*held)).or_insert(rank);
        }
    }
    let is_kept = |(index, change): &(usize, Change)| match change {
        Change::Row { url, .. } | Change::Gone { url, .. } => best[url].2 == *index,
        Change::Truncated { .. } => true,
    };
    changes.into_iter().enumerate().filter(is_kept).map(|(_, change)| change).collect()
}
