//! From a description of a proxy to a running one.

use std::path::Path;

use serde_json::{Value, json};

use super::config::{self, Listener, ORIGIN, Plugin, merged};
use super::process::Process;
use super::{ANY_PORT, Envoy};
use crate::Origin;

/// A proxy with one listener, `main`, to which the methods that name no listener apply.
#[derive(Clone, Debug)]
pub struct Builder {
    main: Listener,
    others: Vec<Listener>,
    clusters: Vec<Value>,
    workers: usize,
    env: Vec<(String, String)>,
    bootstrap_patch: Value,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            main: Listener::new("main"),
            others: Vec::new(),
            clusters: Vec::new(),
            workers: 2,
            env: Vec::new(),
            bootstrap_patch: json!({}),
        }
    }
}

impl Builder {
    /// Adds the cluster that the default route leads to.
    pub fn origin(self, origin: &Origin) -> Self {
        self.cluster(config::cluster(ORIGIN, &[origin.addr()]))
    }

    /// Adds the module under test with this YAML or JSON configuration.
    pub fn config(self, config: impl ToString) -> Self {
        self.plugin(Plugin::new(config))
    }

    pub fn plugin(self, plugin: Plugin) -> Self {
        self.main(|main| main.plugin(plugin))
    }

    /// Adds an HTTP filter ahead of the cache.
    pub fn before(self, filter: Value) -> Self {
        self.main(|main| main.before(filter))
    }

    /// Adds an HTTP filter between the cache and the router.
    pub fn after(self, filter: Value) -> Self {
        self.main(|main| main.after(filter))
    }

    pub fn routes(self, routes: impl IntoIterator<Item = Value>) -> Self {
        self.main(|main| main.routes(routes))
    }

    /// Lays fields over the HTTP connection manager.
    pub fn hcm(self, patch: Value) -> Self {
        self.main(|main| main.hcm(patch))
    }

    /// Makes any other change to the main listener.
    pub fn main(self, change: impl FnOnce(Listener) -> Listener) -> Self {
        Self { main: change(self.main), ..self }
    }

    /// Adds a listener. Its address is [`Envoy::listener`].
    pub fn listener(mut self, listener: Listener) -> Self {
        self.others.push(listener);
        self
    }

    pub fn cluster(mut self, cluster: Value) -> Self {
        self.clusters.push(cluster);
        self
    }

    pub fn workers(self, workers: usize) -> Self {
        Self { workers, ..self }
    }

    /// Sets a variable in Envoy's environment.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Lays fields over the bootstrap, such as `stats_config`.
    pub fn bootstrap(self, patch: Value) -> Self {
        Self { bootstrap_patch: merged(self.bootstrap_patch, patch), ..self }
    }

    /// Starts Envoy, and returns once every worker runs every plugin.
    pub async fn start(self) -> Envoy {
        let dir = tempfile::tempdir().expect("create a temporary directory");
        let listeners = [vec![self.main], self.others].concat();
        let plugins: Vec<_> =
            listeners.iter().flat_map(|listener| listener.plugins.clone()).collect();
        for plugin in &plugins {
            publish(&plugin.file(dir.path()), vec![plugin.resource(0)]);
        }
        publish_clusters(dir.path(), self.clusters);

        let listeners: Vec<_> =
            listeners.iter().map(|listener| listener.resource(dir.path())).collect();
        let bootstrap = json!({
            "node": {"id": "test", "cluster": "test"},
            "admin": {"address": config::address(ANY_PORT)},
            "static_resources": {"listeners": listeners},
            "dynamic_resources": {"cds_config": config::file_source(&dir.path().join(CLUSTERS))},
        });
        let process =
            Process::spawn(dir, &merged(bootstrap, self.bootstrap_patch), self.workers, &self.env);
        Envoy::once_ready(process, self.workers, plugins).await
    }
}

const CLUSTERS: &str = "clusters.json";

pub(super) fn publish_clusters(dir: &Path, clusters: Vec<Value>) {
    let typed = |cluster| config::typed("envoy.config.cluster.v3.Cluster", cluster);
    publish(&dir.join(CLUSTERS), clusters.into_iter().map(typed).collect());
}

/// Envoy reloads an xDS file when another is moved over it.
pub(super) fn publish(file: &Path, resources: Vec<Value>) {
    let draft = file.with_extension("draft");
    std::fs::write(&draft, json!({"resources": resources}).to_string()).expect("write an xDS file");
    std::fs::rename(draft, file).expect("move an xDS file into place");
}
