//! The origin's data and its faults. Each body begins with a stamp from which the rest follows, so
//! a caller can tell whose it is, how old it is, and whether a byte of it has changed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use fastrand::Rng;
use hotcache_kit::{Reply, Seen};
use serde::{Deserialize, Serialize};

use crate::catalog::{Catalog, requested_id};
use crate::traffic::Zipf;
use crate::{KIB, documents};

pub const IDS: usize = 4_000;
/// Ids share a tag if they are equal modulo this.
pub const TAGS: usize = 200;
pub const LIFETIME: Duration = Duration::from_secs(4);
pub const GRACE: Duration = Duration::from_secs(4);
/// Nothing under this id fits in the cache.
const OVERSIZED_ID: usize = 300;

/// The first segment of a path, which decides how it may be cached.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Section {
    /// Cacheable by its headers, in a variant for each language.
    Pages,
    /// Cached by a rule, with versions, projection and multi-get.
    Profiles,
    /// One entry for each user.
    Inbox,
    /// Claims to be cacheable, but sets a cookie for its one caller.
    Login,
}

impl Section {
    pub const ALL: [Self; 4] = [Self::Pages, Self::Profiles, Self::Inbox, Self::Login];

    pub fn path(self) -> &'static str {
        match self {
            Self::Pages => "/pages",
            Self::Profiles => "/profiles",
            Self::Inbox => "/inbox",
            Self::Login => "/login",
        }
    }

    /// The request header that the origin's answer depends on.
    pub fn caller_header(self) -> Option<&'static str> {
        match self {
            Self::Pages => Some("accept-language"),
            Self::Profiles => None,
            Self::Inbox => Some("x-user-id"),
            Self::Login => Some("x-visitor"),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Stamp {
    pub section: Section,
    pub id: usize,
    pub caller: Option<String>,
    pub version: u64,
    /// On [`World::now`]'s clock.
    pub asked_at: Duration,
}

pub struct World {
    began: Instant,
    pub popularity: Zipf,
    products: Catalog,
    oversized: Bytes,
    versions: Vec<AtomicU64>,
    /// For each id, the version it had when a hard purge that is now acknowledged was sent.
    purged_up_to: Vec<AtomicU64>,
}

impl World {
    pub fn new() -> Self {
        let ones = || (0..IDS).map(|_| AtomicU64::new(1)).collect();
        Self {
            began: Instant::now(),
            popularity: Zipf::new(IDS, 0.9),
            products: Catalog::varied_products(500),
            oversized: documents::product(0, 1_100 * KIB),
            versions: ones(),
            purged_up_to: ones(),
        }
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Gives the id's new version.
    pub fn change(&self, id: usize) -> u64 {
        self.versions[id].fetch_add(1, Relaxed) + 1
    }

    pub fn acknowledge_purge(&self, id: usize, version: u64) {
        self.purged_up_to[id].fetch_max(version, Relaxed);
    }

    pub fn oldest_allowed_version(&self, id: usize) -> u64 {
        self.purged_up_to[id].load(Relaxed)
    }

    pub fn body(&self, stamp: &Stamp) -> Result<Bytes> {
        let product = match (stamp.section, stamp.id) {
            (Section::Pages, OVERSIZED_ID) => self.oversized.clone(),
            _ => self.products.body(stamp.id + stamp.version as usize),
        };
        let stamp = serde_json::to_vec(stamp)?;
        Ok([br#"{"stamp":"#, &stamp[..], br#","product":"#, &product, b"}"].concat().into())
    }

    /// The origin's handler. It fails one request in twenty, and every one for 2 s in each 20.
    pub fn origin(self: Arc<Self>) -> impl FnMut(&Seen) -> Reply {
        let mut rng = Rng::with_seed(11);
        move |request| {
            let Ok((reply, body)) = self.answer(request) else { return Reply::status(404) };
            let (head, tail) = (body.slice(..body.len() / 2), body.slice(body.len() / 2..));
            match rng.u16(..1000) {
                _ if self.now().as_secs() % 20 >= 18 => Reply::status(503),
                0..10 => Reply::reset(),
                10..20 => Reply::status(500).body("failed"),
                20..30 => reply.body(head).then_abort(),
                30..35 => reply.body(head).then_wait(&hotcache_kit::Gate::closed()),
                35..50 => reply.body(body).delay_ms(rng.u64(500..4_000)),
                50..300 => reply.body(head).then_chunk(tail).delay_ms(rng.u64(..30)),
                _ => reply.body(body),
            }
        }
    }

    fn answer(&self, request: &Seen) -> Result<(Reply, Bytes)> {
        let in_section = |section: &Section| request.path().starts_with(section.path());
        let section = Section::ALL.into_iter().find(in_section).context("no such section")?;
        let id = requested_id(request).context("no id")?;
        let version = self.versions.get(id).context("no such id")?.load(Relaxed);
        let caller = section.caller_header().and_then(|name| request.header(name));
        let stamp =
            Stamp { section, id, caller: caller.map(String::from), version, asked_at: self.now() };

        let reply = Reply::status(200)
            .header("content-type", "application/json")
            .header("surrogate-key", format!("tag-{}", id % TAGS));
        let (lifetime, grace) = (LIFETIME.as_secs(), GRACE.as_secs());
        let reply = match section {
            Section::Pages => reply.header("vary", "accept-language").cache_control(&format!(
                "max-age={lifetime}, stale-while-revalidate={grace}, stale-if-error={grace}"
            )),
            Section::Profiles => reply.header("x-version", version.to_string()),
            Section::Inbox => reply.cache_control("private"),
            Section::Login => reply
                .max_age(lifetime)
                .header("set-cookie", format!("visitor={}", caller.unwrap_or_default())),
        };
        Ok((reply, self.body(&stamp)?))
    }
}
