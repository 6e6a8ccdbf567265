//! Connections to a single Redis or a Cluster, behind one interface.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::{select_ok, try_join_all};
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_read_routing::RandomReplicaStrategy;
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, Slot, SlotAddr};
use redis::{
    Cmd, ConnectionAddr, ConnectionInfo, ErrorKind, FromRedisValue, InfoDict, IntoConnectionInfo,
    RedisError, RedisResult, ServerErrorKind, ToRedisArgs, Value, cmd,
};
use tokio::sync::watch;

use super::keys::{Key, SLOTS};
use super::topology::{Address, Shard, Topology};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);
const REPLICATION_TIMEOUT_MS: u64 = 1500;
const TOPOLOGY_PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone, clap::Args)]
pub struct RedisArgs {
    /// redis://[user:password@]host:port, or rediss:// for TLS. Give several nodes of a Cluster, or
    /// a single Redis and then its replicas
    #[arg(id = "redis", long, value_name = "URL", required = true, value_delimiter = ',')]
    // Spaces part them too, or the error for a stray argument would quote its password.
    #[arg(env = "HOTCACHE_REDIS", hide_env_values = true, num_args = 1..)]
    pub urls: Vec<String>,
}

/// Where a command goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Via {
    Primary,
    Replica,
    /// The primary, on the connection that [`Redis::replicate`] covers. `WAIT` blocks a connection,
    /// so lookups keep off this one.
    Durable,
}

pub struct Redis {
    links: watch::Sender<Links>,
}

enum Links {
    Single {
        primary: ConnectionManager,
        durable: ConnectionManager,
        replicas: Vec<ConnectionManager>,
    },
    Cluster {
        primary: ClusterConnection,
        durable: ClusterConnection,
        replicas: ClusterConnection,
        topology: Topology,
    },
}

enum Link {
    Single(ConnectionManager),
    Cluster(ClusterConnection),
}

/// A Lua script whose first argument names an operation.
pub struct Script {
    source: &'static str,
    hash: String,
}

impl Script {
    pub fn new(source: &'static str) -> Self {
        Self { source, hash: redis::Script::new(source).get_hash().into() }
    }
}

impl Redis {
    pub async fn connect(args: &RedisArgs) -> anyhow::Result<Arc<Self>> {
        // The URL may hold a password, so no message quotes it.
        let seeds = args.urls.iter().map(|url| url.as_str().into_connection_info().ok());
        let seeds: Vec<_> = seeds
            .collect::<Option<_>>()
            .context("a Redis URL must look like redis://host:6379 or rediss://:password@host")?;
        let mut first = first_reachable(&seeds).await?;
        let info: InfoDict = cmd("INFO").arg("cluster").query_async(&mut first).await?;
        if info.get("cluster_enabled") != Some(1) {
            return Ok(Arc::new(Self { links: watch::Sender::new(single(&seeds)?) }));
        }
        let topology =
            Topology::parse(&cmd("CLUSTER").arg("SLOTS").query_async(&mut first).await?)?;
        let redis = Arc::new(Self { links: watch::Sender::new(cluster(&seeds, topology).await?) });
        tokio::spawn(follow_topology(Arc::downgrade(&redis), seeds));
        Ok(redis)
    }

    /// Fails if a node may evict: every key has a TTL, so any policy but one can lose tombstones.
    pub async fn check_eviction_policy(&self) -> anyhow::Result<()> {
        let nodes = match &*self.links.borrow() {
            Links::Single { .. } => Vec::new(),
            Links::Cluster { topology, .. } => topology.nodes(),
        };
        let by_address = |(host, port)| SingleNodeRoutingInfo::ByAddress { host, port };
        let routes = nodes.into_iter().map(by_address).chain([SingleNodeRoutingInfo::Random]);
        let checks = routes.map(async |route| {
            // A node that is down is checked when it is back.
            let answer = self.route(Via::Primary, route, cmd("INFO").arg("memory").take()).await;
            let policy =
                answer.ok().and_then(|info: InfoDict| info.get::<String>("maxmemory_policy"));
            match policy.filter(|policy| policy != "noeviction") {
                None => Ok(()),
                Some(policy) => Err(anyhow::anyhow!(
                    "Redis has maxmemory-policy {policy}, which could evict tombstones and let \
                     purged data return; set it to noeviction"
                )),
            }
        });
        try_join_all(checks).await.map(drop)
    }

    /// Succeeds if any node answers: one shard's failure is no reason to take a gateway out of service.
    pub async fn ping(&self) -> RedisResult<()> {
        let pings = [Via::Primary, Via::Primary, Via::Replica]
            .map(|via| Box::pin(self.send::<()>(via, fastrand::u16(..SLOTS), cmd("PING"))));
        select_ok(pings).await.map(drop)
    }

    pub async fn send<T: FromRedisValue>(
        &self,
        via: Via,
        slot: u16,
        command: Cmd,
    ) -> RedisResult<T> {
        let role = if via == Via::Replica { SlotAddr::ReplicaRequired } else { SlotAddr::Master };
        let slot = Slot::new(slot).ok_or((ErrorKind::Client, "no such slot"))?;
        self.route(via, SingleNodeRoutingInfo::SpecificNode(Route::with_slot(slot, role)), command)
            .await
    }

    /// Unlike the crate's own helper, this loads a script only on the node that lacks it, and so
    /// works while another is down.
    pub(super) async fn run<T: FromRedisValue>(
        &self,
        via: Via,
        script: &Script,
        keys: &[Key],
        args: impl ToRedisArgs,
    ) -> RedisResult<T> {
        let names: Vec<_> = keys.iter().map(|key| &key.name).collect();
        let command =
            |verb, script| cmd(verb).arg(script).arg(keys.len()).arg(&names).arg(&args).take();
        match self.send(via, keys[0].slot, command("EVALSHA", script.hash.as_str())).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                self.send(via, keys[0].slot, command("EVAL", script.source)).await
            }
            result => result,
        }
    }

    /// Returns once what was written [`Via::Durable`] to `slots` would survive a failover.
    pub(super) async fn replicate(&self, slots: &[u16]) -> anyhow::Result<()> {
        let waits = self.shards(slots).await?.into_iter().filter(|shard| shard.replicas > 0);
        let waits = waits.map(async |shard| {
            // Any replica may be read or promoted, so all get their chance before one is enough.
            let wait = cmd("WAIT").arg(shard.replicas).arg(REPLICATION_TIMEOUT_MS).take();
            let acknowledged: usize = self.send(Via::Durable, shard.slot, wait).await?;
            ensure!(acknowledged > 0, "no Redis replica acknowledged the write");
            Ok(())
        });
        try_join_all(waits).await.map(drop)
    }

    async fn shards(&self, slots: &[u16]) -> anyhow::Result<Vec<Shard>> {
        let named = match &*self.links.borrow() {
            _ if slots.is_empty() => return Ok(Vec::new()),
            Links::Cluster { topology, .. } => return Ok(topology.shards(slots)),
            Links::Single { replicas, .. } => replicas.len(),
        };
        let info: InfoDict =
            self.send(Via::Primary, 0, cmd("INFO").arg("replication").take()).await?;
        Ok(vec![Shard { slot: 0, replicas: named.max(info.get("connected_slaves").unwrap_or(0)) }])
    }

    async fn route<T: FromRedisValue>(
        &self,
        via: Via,
        route: SingleNodeRoutingInfo,
        command: Cmd,
    ) -> RedisResult<T> {
        let value = match self.link(via).ok_or((ErrorKind::Client, "no replica was named"))? {
            Link::Single(mut link) => link.send_packed_command(&command).await?,
            Link::Cluster(mut link) => {
                link.route_command(command, RoutingInfo::SingleNode(route)).await?
            }
        };
        Ok(T::from_redis_value(value.extract_error()?)?)
    }

    fn link(&self, via: Via) -> Option<Link> {
        Some(match (&*self.links.borrow(), via) {
            (Links::Single { primary, .. }, Via::Primary) => Link::Single(primary.clone()),
            (Links::Single { durable, .. }, Via::Durable) => Link::Single(durable.clone()),
            (Links::Single { replicas, .. }, Via::Replica) => {
                Link::Single(fastrand::choice(replicas)?.clone())
            }
            (Links::Cluster { durable, .. }, Via::Durable) => Link::Cluster(durable.clone()),
            (Links::Cluster { primary, .. }, Via::Primary) => Link::Cluster(primary.clone()),
            (Links::Cluster { replicas, .. }, Via::Replica) => Link::Cluster(replicas.clone()),
        })
    }

    async fn refresh_topology(&self, seeds: &[ConnectionInfo]) -> anyhow::Result<()> {
        let slots = cmd("CLUSTER").arg("SLOTS").take();
        let answer = self.route::<Value>(Via::Primary, SingleNodeRoutingInfo::Random, slots);
        let latest = Topology::parse(&tokio::time::timeout(TOPOLOGY_PERIOD, answer).await??)?;
        if !matches!(&*self.links.borrow(), Links::Cluster { topology, .. } if *topology == latest)
        {
            self.links.send_replace(cluster(seeds, latest).await?);
        }
        Ok(())
    }
}

/// Whether Redis refused a write for want of memory.
pub fn is_full(error: &RedisError) -> bool {
    error.code() == Some("OOM")
}

/// The client learns of a failover from a redirect or a closed connection. A frozen primary gives
/// neither, so a change of topology replaces the connections.
async fn follow_topology(redis: Weak<Redis>, seeds: Vec<ConnectionInfo>) {
    while let Some(redis) = redis.upgrade() {
        // The node asked may be the one that failed; the next round picks another.
        redis.refresh_topology(&seeds).await.ok();
        tokio::time::sleep(TOPOLOGY_PERIOD).await;
    }
}

async fn first_reachable(seeds: &[ConnectionInfo]) -> anyhow::Result<ConnectionManager> {
    let attempts = seeds.iter().map(|seed| {
        Box::pin(async move {
            let mut link = manager(seed)?;
            let greeted = cmd("PING").exec_async(&mut link).await;
            greeted
                .map(|()| link)
                .map_err(|error| anyhow::anyhow!("cannot use Redis at {}: {error}", seed.addr()))
        })
    });
    Ok(select_ok(attempts).await?.0)
}

fn manager(server: &ConnectionInfo) -> RedisResult<ConnectionManager> {
    let config = ConnectionManagerConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(Some(RESPONSE_TIMEOUT))
        .set_number_of_retries(0);
    ConnectionManager::new_lazy_with_config(redis::Client::open(server.clone())?, config)
}

fn single(servers: &[ConnectionInfo]) -> RedisResult<Links> {
    let replicas = servers[1..].iter().map(manager).collect::<RedisResult<_>>()?;
    Ok(Links::Single { primary: manager(&servers[0])?, durable: manager(&servers[0])?, replicas })
}

async fn cluster(seeds: &[ConnectionInfo], topology: Topology) -> RedisResult<Links> {
    let known = topology.nodes().into_iter().map(|address| at(&seeds[0], address));
    let nodes: Vec<_> = if topology.nodes().is_empty() { seeds.to_vec() } else { known.collect() };
    let builder = || {
        ClusterClient::builder(nodes.clone())
            .connection_timeout(CONNECT_TIMEOUT)
            .response_timeout(RESPONSE_TIMEOUT)
            .retries(2)
            .min_retry_wait(5)
            .max_retry_wait(20)
    };
    // Apart, because a client that may read replicas also does so unasked when a primary is down.
    let (strict, lenient) =
        (builder().build()?, builder().read_routing_strategy(RandomReplicaStrategy).build()?);
    let (primary, durable, replicas) = tokio::try_join!(
        strict.get_async_connection(),
        strict.get_async_connection(),
        lenient.get_async_connection()
    )?;
    Ok(Links::Cluster { primary, durable, replicas, topology })
}

/// Another node, with the credentials and TLS settings of `seed`.
fn at(seed: &ConnectionInfo, address: Address) -> ConnectionInfo {
    let mut addr = seed.addr().clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut addr {
        (*host, *port) = address;
    }
    seed.clone().set_addr(addr)
}
