//! A real Envoy, started for one test.

mod builder;
pub mod config;
mod process;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};

pub use builder::Builder;
pub use config::{Listener, Plugin};
use process::Process;
use serde_json::Value;

use crate::{ADMIN_TOKEN, Client, Origin, Request, Response, eventually, until};

/// Envoy picks its own ports and reports them, so parallel tests cannot collide.
const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// A running proxy. Dropping it kills the process, and fails the test if a VM trapped.
pub struct Envoy {
    process: Process,
    admin: SocketAddr,
    listeners: BTreeMap<String, SocketAddr>,
    workers: usize,
    plugins: Vec<Plugin>,
    pushes: AtomicUsize,
}

impl Envoy {
    /// Two workers, one route to `origin`, and the module with this YAML or JSON configuration.
    pub async fn start(origin: &Origin, config: impl ToString) -> Self {
        Self::builder().origin(origin).config(config).start().await
    }

    pub fn builder() -> Builder {
        Builder::default()
    }

    async fn once_ready(mut process: Process, workers: usize, plugins: Vec<Plugin>) -> Self {
        let admin = process.admin_addr().await;
        until("Envoy is ready", async || {
            assert!(process.is_running(), "Envoy did not start");
            Request::to(admin, "GET", "/ready")
                .try_send()
                .await
                .is_ok_and(|ready| ready.status == 200)
        })
        .await;
        let listing = Request::to(admin, "GET", "/listeners").await;
        let listeners = (listing.text().lines().filter_map(|line| line.split_once("::")))
            .filter_map(|(name, addr)| Some((name.to_owned(), addr.parse().ok()?)))
            .collect();
        let envoy =
            Self { process, admin, listeners, workers, plugins, pushes: AtomicUsize::new(0) };
        for plugin in &envoy.plugins {
            assert!(envoy.verdict(plugin, (0, 0)).await, "Envoy rejected {plugin:?}");
        }
        envoy.wait_for_stat("listener_manager.workers_started", 1).await;
        envoy
    }

    /// The main listener's address.
    pub fn addr(&self) -> SocketAddr {
        self.listener("main")
    }

    pub fn listener(&self, name: &str) -> SocketAddr {
        *self.listeners.get(name).unwrap_or_else(|| panic!("no listener is named {name}"))
    }

    /// The address of Envoy's own admin interface.
    pub fn admin_addr(&self) -> SocketAddr {
        self.admin
    }

    /// A GET on a connection of its own.
    pub fn get(&self, target: &str) -> Request {
        self.request("GET", target)
    }

    pub fn request(&self, method: &str, target: &str) -> Request {
        Request::to(self.addr(), method, target)
    }

    /// A call to hotcache's admin API with [`ADMIN_TOKEN`], such as `admin("GET", "/status")`.
    pub fn admin(&self, method: &str, call: &str) -> Request {
        self.request(method, &format!("/_hotcache{call}")).header("x-hotcache-token", ADMIN_TOKEN)
    }

    pub async fn purge(&self, selector: Value) -> Response {
        self.admin("POST", "/purge").json(&selector).await
    }

    /// One HTTP/1.1 connection to each worker. Open no other connection meanwhile.
    pub async fn workers(&self) -> Vec<Client> {
        self.one_per_worker(Client::http1).await
    }

    /// One HTTP/2 connection to each worker. Open no other connection meanwhile.
    pub async fn workers_http2(&self) -> Vec<Client> {
        self.one_per_worker(Client::http2).await
    }

    async fn one_per_worker(&self, connect: impl AsyncFn(SocketAddr) -> Client) -> Vec<Client> {
        let accepted =
            async || self.stats(r"^listener\.main\.worker_[0-9]*\.downstream_cx_total").await;
        let mut by_worker = BTreeMap::new();
        // Kept open until the end, so that the balancer moves on to another worker.
        let mut spare = Vec::new();
        while by_worker.len() < self.workers {
            let before = accepted().await;
            let client = connect(self.addr()).await;
            let (worker, _) = eventually("a worker accepts the connection", async || {
                accepted()
                    .await
                    .into_iter()
                    .find(|(name, total)| total > before.get(name).unwrap_or(&0))
            })
            .await;
            spare.extend(by_worker.insert(worker, client));
        }
        by_worker.into_values().collect()
    }

    /// Gives the first plugin a new configuration, and waits until every worker has it.
    pub async fn push(&self, config: impl ToString) {
        let plugin = self.plugin().config(config);
        assert!(self.try_push(&plugin).await, "Envoy rejected {plugin:?}");
    }

    /// The first plugin as it was at the start, to change and hand to [`Self::try_push`].
    pub fn plugin(&self) -> Plugin {
        self.plugins.first().expect("this Envoy has no plugin").clone()
    }

    /// Replaces the plugin of that name, module included. False if Envoy rejects it.
    pub async fn try_push(&self, plugin: &Plugin) -> bool {
        let before = self.loads_and_rejections(plugin).await;
        let push = self.pushes.fetch_add(1, Ordering::Relaxed) + 1;
        builder::publish(&plugin.file(self.process.dir()), vec![plugin.resource(push)]);
        self.verdict(plugin, before).await
    }

    async fn verdict(&self, plugin: &Plugin, before: (u64, u64)) -> bool {
        eventually("Envoy loads or rejects the plugin", async || {
            let now = self.loads_and_rejections(plugin).await;
            // A rejection counts as a load too.
            (now != before).then_some(now.1 == before.1)
        })
        .await
    }

    async fn loads_and_rejections(&self, plugin: &Plugin) -> (u64, u64) {
        let scope = format!("extension_config_discovery.http_filter.{}", plugin.name);
        (
            self.stat(&format!("{scope}.config_reload")).await,
            self.stat(&format!("{scope}.config_fail")).await,
        )
    }

    /// Replaces all clusters. Those left out disappear.
    pub async fn push_clusters(&self, clusters: impl IntoIterator<Item = Value>) {
        let updates = "cluster_manager.cds.update_success";
        let before = self.stat(updates).await;
        builder::publish_clusters(self.process.dir(), clusters.into_iter().collect());
        self.wait_for_stat(updates, before + 1).await;
    }

    /// Counters and gauges whose names match a regular expression.
    pub async fn stats(&self, pattern: &str) -> BTreeMap<String, u64> {
        let pattern: String = pattern.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let page = Request::to(self.admin, "GET", &format!("/stats?filter={pattern}")).await;
        (page.text().lines().filter_map(|line| line.split_once(": ")))
            .filter_map(|(name, value)| Some((name.to_owned(), value.parse().ok()?)))
            .collect()
    }

    /// One of Envoy's counters or gauges. Envoy creates some on first use, so absent means 0.
    pub async fn stat(&self, name: &str) -> u64 {
        self.stats(name).await.get(name).copied().unwrap_or(0)
    }

    pub async fn wait_for_stat(&self, name: &str, at_least: u64) {
        until(&format!("{name} reaches {at_least}"), async || self.stat(name).await >= at_least)
            .await
    }

    /// One of the module's metrics, such as `hotcache_hits`. It must exist.
    pub async fn metric(&self, name: &str) -> u64 {
        let name = format!("wasmcustom.{name}");
        *self.stats(&name).await.get(&name).unwrap_or_else(|| panic!("no metric is named {name}"))
    }

    /// How many requests the main listener has received, answered or not.
    pub async fn received(&self) -> u64 {
        self.stat(RECEIVED).await
    }

    /// Waits until the main listener has received `count` requests in all.
    pub async fn wait_for_requests(&self, count: u64) {
        self.wait_for_stat(RECEIVED, count).await
    }

    /// Envoy's standard output and error so far.
    pub fn log(&self) -> String {
        self.process.log()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Resident memory, in bytes.
    pub fn rss(&self) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.pid())).expect("read /proc");
        let field =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")).expect("a VmRSS line");
        field.trim_end_matches("kB").trim().parse::<u64>().expect("a size in KiB") * 1024
    }
}

const RECEIVED: &str = "http.main.downstream_rq_total";
