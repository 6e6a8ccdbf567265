use std::process::Command;

use hotcache_kit::{Port, eventually, repo_path, until};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, FromRedisValue, InfoDict, ToRedisArgs, Value};
use tempfile::TempDir;

use crate::Process;

const SLOTS: usize = 16384;
const SHARDS: usize = 3;

/// One `redis-server`, which keeps nothing on disk.
pub struct Node {
    pub process: Process,
    port: Port,
    bus: Port,
    _dir: TempDir,
}

impl Node {
    /// `settings` are as on its command line.
    pub async fn start(settings: &[&str]) -> Self {
        let program =
            repo_path(std::env::var_os("REDIS_SERVER").unwrap_or(".tools/bin/redis-server".into()));
        assert!(
            program.is_file(),
            "{} is missing: run `make redis` or set REDIS_SERVER",
            program.display()
        );
        let (port, bus, dir) =
            (Port::reserve(), Port::reserve(), TempDir::new().expect("create a directory"));
        let mut command = Command::new(program);
        command
            .current_dir(&dir)
            .args(["--bind", "127.0.0.1", "--port", &port.number().to_string()])
            .args([
                "--cluster-port",
                &bus.number().to_string(),
                "--save",
                "",
                "--loglevel",
                "warning",
            ])
            .args(["--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1"])
            .args(settings);
        let node = Self { process: Process::spawn(&mut command), port, bus, _dir: dir };
        until("Redis listens", async || std::net::TcpStream::connect(node.port.addr()).is_ok())
            .await;
        node
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.port.addr())
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub async fn connect(&self) -> MultiplexedConnection {
        let client = Client::open(self.url()).expect("a valid URL");
        let patient =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        client
            .get_multiplexed_async_connection_with_config(&patient)
            .await
            .expect("connect to Redis")
    }

    /// Runs a command, given as a tuple such as `("GET", key)`.
    pub async fn run<T: FromRedisValue>(&self, command: impl ToRedisArgs) -> T {
        redis::Cmd::new()
            .arg(command)
            .query_async(&mut self.connect().await)
            .await
            .expect("run a Redis command")
    }

    pub async fn info<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        self.run::<InfoDict>("INFO").await.get(field)
    }

    pub async fn keys(&self, pattern: &str) -> Vec<String> {
        self.run(("KEYS", pattern)).await
    }

    async fn wait_until_replicating(&self) {
        let is_up = async || self.info("master_link_status").await == Some(String::from("up"));
        until("a replica has synced", is_up).await;
    }
}

/// A single Redis or a Cluster. Primaries come first, and then their replicas in the same order.
pub struct Redis {
    pub nodes: Vec<Node>,
}

impl Redis {
    pub async fn single() -> Self {
        Self { nodes: vec![Node::start(&[]).await] }
    }

    pub async fn with_replica() -> Self {
        let primary = Node::start(&[]).await;
        let replica = Node::start(&["--replicaof", "127.0.0.1", &primary.port().to_string()]).await;
        replica.wait_until_replicating().await;
        Self { nodes: vec![primary, replica] }
    }

    /// Three primaries with a replica each, which takes over after three seconds.
    pub async fn cluster() -> Self {
        let mut nodes = Vec::new();
        for epoch in 1..=2 * SHARDS {
            let node =
                Node::start(&["--cluster-enabled", "yes", "--cluster-node-timeout", "3000"]).await;
            node.run::<()>(("CLUSTER", "SET-CONFIG-EPOCH", epoch)).await;
            nodes.push(node);
        }
        let (primaries, replicas) = nodes.split_at(SHARDS);
        for (shard, primary) in primaries.iter().enumerate() {
            let (first, last) = (SLOTS * shard / SHARDS, SLOTS * (shard + 1) / SHARDS - 1);
            primary.run::<()>(("CLUSTER", "ADDSLOTSRANGE", first, last)).await;
        }
        for (index, node) in nodes.iter().enumerate() {
            for other in &nodes[..index] {
                node.run::<()>(("CLUSTER", "MEET", "127.0.0.1", other.port(), other.bus.number()))
                    .await;
            }
        }
        for (primary, replica) in primaries.iter().zip(replicas) {
            let id: String = primary.run(("CLUSTER", "MYID")).await;
            let follow = redis::cmd("CLUSTER").arg(("REPLICATE", id)).take();
            eventually("a replica meets its primary", async || {
                follow.exec_async(&mut replica.connect().await).await.ok()
            })
            .await;
        }
        for node in &nodes {
            until("the cluster is whole", async || is_whole(node).await).await;
        }
        Self { nodes }
    }

    /// For `--redis`.
    pub fn urls(&self) -> String {
        self.nodes.iter().map(Node::url).collect::<Vec<_>>().join(",")
    }

    /// Those that began as primaries.
    pub fn primaries(&self) -> &[Node] {
        &self.nodes[..self.nodes.len().div_ceil(2)]
    }

    /// The index of the primary that has the only key matching `pattern`, and that key.
    pub async fn locate(&self, pattern: &str) -> (usize, String) {
        let mut found = Vec::new();
        for (index, node) in self.primaries().iter().enumerate() {
            found.extend(node.keys(pattern).await.into_iter().map(|key| (index, key)));
        }
        assert_eq!(found.len(), 1, "keys matching {pattern}: {found:?}");
        found.remove(0)
    }
}

async fn is_whole(node: &Node) -> bool {
    let (state, ranges): (String, Vec<Vec<Value>>) =
        (node.run(("CLUSTER", "INFO")).await, node.run(("CLUSTER", "SLOTS")).await);
    // Each range has its bounds, a primary and a replica.
    state.contains("cluster_state:ok") && ranges.iter().all(|range| range.len() == 4)
}
