//! What `feed` and `bootstrap` share: turning rows and origin responses into records.

mod lines;
mod origin;
mod template;

use std::time::Duration;

use bytes::Bytes;
use hotcache::config::{HeaderName, Name, Span};
use hotcache::message::Headers;
use hotcache::tier::{Position, Purge, Record, Selector};
use hotcache::url::Url;

pub use lines::{Line, read_lines};
pub use origin::{Fetched, Origin, OriginArgs};
pub use template::{Row, Template};

use super::store::{Redis, RedisArgs, Store, Write};
use crate::text::Printable;

/// Where records go, and for how long.
#[derive(clap::Args)]
pub struct TargetArgs {
    #[command(flatten)]
    pub redis: RedisArgs,
    /// The tier's `namespace` in the filter's config
    #[arg(long)]
    pub namespace: Name,
    /// How long Redis keeps a record, and a tombstone; at most 7d
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_ttl)]
    pub ttl: Duration,
    /// The rule's `version_header`: read from the origin's responses, and set on stored rows
    #[arg(long, value_name = "NAME")]
    pub version_header: Option<HeaderName>,
}

impl TargetArgs {
    pub async fn connect(&self) -> anyhow::Result<Store> {
        let redis = Redis::connect(&self.redis).await?;
        redis.check_eviction_policy().await?;
        Ok(Store::new(redis, &self.namespace))
    }

    /// A row as the JSON response for `url`.
    pub fn row(&self, url: Url, version: u64, json: Bytes, since: Position) -> Write {
        let mut headers = Headers::from_iter([("content-type", "application/json")]);
        headers.extend(self.version_header.iter().map(|name| (name, version.to_string())));
        Write::Push(Record {
            version: Some(version),
            headers,
            body: json,
            ..self.blank(url, since)
        })
    }

    /// Removes and refuses whatever is below `version`.
    pub fn tombstone(&self, url: Url, version: u64) -> Write {
        let selector = Selector::Url { url, version: Some(version), remember: self.ttl };
        Write::Purge(Purge { selector, soft: false })
    }

    /// Like [`Self::tombstone`], for a row that lives on. Updates are too many for the proxies to keep
    /// a tombstone of each.
    pub fn outdate(&self, url: Url, version: u64) -> Write {
        Write::Outdate { url, version, remember: self.ttl }
    }

    /// The rule decides how long a pushed record is fresh, so here that is as long as it is kept.
    fn blank(&self, url: Url, since: Position) -> Record {
        Record {
            url,
            variant: None,
            version: None,
            since,
            initial_age: Duration::ZERO,
            fresh_for: self.ttl,
            keep_for: self.ttl,
            is_credentialed: false,
            is_bare: false,
            tags: Vec::new(),
            status: 200,
            headers: Headers::new(),
            body: Bytes::new(),
        }
    }
}

fn parse_ttl(text: &str) -> Result<Duration, String> {
    let Span(ttl) = text.parse()?;
    let is_allowed = (Duration::from_secs(1)..=Record::MAX_KEEP).contains(&ttl);
    is_allowed.then_some(ttl).ok_or_else(|| "must be from 1s to 7d".into())
}

/// Tries until it works, saying so when it does not. Input waits meanwhile, so none is lost.
pub async fn persist<T>(what: &str, mut attempt: impl AsyncFnMut() -> anyhow::Result<T>) -> T {
    let mut pause = Duration::from_millis(100);
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => eprintln!("cannot {what}, trying again: {}", Printable(&error)),
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(5));
    }
}
