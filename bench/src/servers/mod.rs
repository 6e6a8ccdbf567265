//! The servers that get measured. Each listens on loopback and stops when dropped.

mod daemon;
mod nginx;
mod varnish;

use std::any::Any;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use hotcache_kit::{Builder, Envoy, Origin, Plugin, Response, Value, config, json, repo_path};

use crate::MIB;
use crate::usage::Family;

const REFERENCE_FILTERS: &str = "target/bench/reference-filters.wasm";

pub enum Subject {
    /// With this configuration.
    Hotcache(Value),
    /// A wasm filter that lets every request through.
    Nothing,
    /// A wasm filter that reads `:path` and gives this response.
    Bare(Response),
    /// A wasm filter that makes the host calls that a hit needs, and gives this response.
    Floor(Response),
    /// A wasm filter that makes the host calls that a bypassed request needs.
    BypassFloor,
    /// A wasm filter that makes the host calls that storing a response needs.
    MissFloor,
    /// Envoy's own filter, which has no memory limit and serves nothing stale.
    CacheV2,
    Varnish(Tuning),
    Nginx(Tuning),
}

/// What a peer is told, to match hotcache's configuration.
#[derive(Clone, Copy)]
pub struct Tuning {
    pub memory: usize,
    /// How long an expired entry is served while it is refreshed, or while the origin fails.
    pub grace: Duration,
    /// Whether Varnish stores bodies compressed. nginx cannot.
    pub gzip: bool,
    /// Whether Varnish reorders its LRU list on every hit, and not once in 2 s for each object. A
    /// trace replayed in seconds would otherwise turn its LRU into FIFO.
    pub exact_lru: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { memory: 64 * MIB, grace: Duration::ZERO, gzip: false, exact_lru: false }
    }
}

pub struct Server {
    pub name: &'static str,
    pub addr: SocketAddr,
    pub usage: Family,
    _process: Box<dyn Any>,
}

impl Subject {
    pub fn default_hotcache() -> Self {
        Self::Hotcache(json!({}))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Hotcache(_) => "hotcache",
            Self::Nothing => "empty filter",
            Self::Bare(_) => "bare filter",
            Self::Floor(_) | Self::BypassFloor | Self::MissFloor => "floor",
            Self::CacheV2 => "cache_v2",
            Self::Varnish(Tuning { gzip: true, .. }) => "Varnish with gzip",
            Self::Varnish(_) => "Varnish",
            Self::Nginx(_) => "nginx",
        }
    }

    /// Varnish has a thread for each request, so `workers` does not apply to it.
    pub async fn start(&self, origin: &Origin, workers: usize) -> Result<Server> {
        let name = self.name();
        let envoy = Envoy::builder().origin(origin).workers(workers);
        let envoy = match self {
            Self::Hotcache(config) => envoy.config(config),
            Self::Nothing => envoy.plugin(reference("nothing", None)?),
            Self::Bare(hit) => envoy.plugin(reference("bare", Some(hit))?),
            Self::Floor(hit) => envoy.plugin(reference("floor", Some(hit))?),
            Self::BypassFloor => envoy.plugin(reference("bypass-floor", None)?),
            Self::MissFloor => envoy.plugin(reference("miss-floor", None)?),
            Self::CacheV2 => envoy.before(cache_v2()),
            Self::Varnish(tuning) => return varnish::start(name, origin.addr(), tuning).await,
            Self::Nginx(tuning) => return nginx::start(name, origin.addr(), tuning, workers).await,
        };
        Server::envoy(name, envoy).await
    }
}

impl Server {
    pub async fn envoy(name: &'static str, builder: Builder) -> Result<Self> {
        let envoy = builder.start().await;
        let usage = Family::of(envoy.pid())?;
        Ok(Self { name, addr: envoy.addr(), usage, _process: Box::new(envoy) })
    }
}

/// The programs' names and versions, for those that are installed.
pub fn versions() -> Vec<String> {
    let envoy = hotcache_kit::envoy_binary();
    let programs = [
        ("Envoy", envoy.as_os_str(), "--version"),
        ("Varnish", varnish::PROGRAM.as_ref(), "-V"),
        ("nginx", nginx::PROGRAM.as_ref(), "-v"),
    ];
    let describe = |(name, program, flag)| {
        let output = std::process::Command::new(program).arg(flag).output().ok()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat()).ok()?;
        let mut numbers = text.split(|c: char| !c.is_ascii_digit() && c != '.');
        Some(format!("{name} {}", numbers.find(|number| number.matches('.').count() == 2)?))
    };
    programs.into_iter().filter_map(describe).collect()
}

fn reference(kind: &str, reply: Option<&Response>) -> Result<Plugin> {
    const ADDED_BY_ENVOY: [&str; 2] = ["content-length", "server"];
    let module = repo_path(REFERENCE_FILTERS);
    ensure!(module.is_file(), "{} is missing: run `make bench`", module.display());
    let mut config = format!("{kind}\n");
    for (name, value) in reply.iter().flat_map(|reply| &reply.headers) {
        if !ADDED_BY_ENVOY.contains(&name.as_str()) {
            config += &format!("{name}: {}\n", value.to_str()?);
        }
    }
    Ok(Plugin::new(format!("{config}\n{}", reply.map_or("", Response::text))).module(module))
}

fn cache_v2() -> Value {
    let store = "envoy.extensions.http.cache_v2.simple_http_cache.v3.SimpleHttpCacheV2Config";
    let fields = json!({"typed_config": config::typed(store, json!({}))});
    config::filter("cache_v2", "v3.CacheV2Config", fields)
}
