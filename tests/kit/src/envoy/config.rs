//! Pieces of Envoy configuration, as JSON that a test can adjust with [`merged`].

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

/// The cluster that the default route leads to.
pub const ORIGIN: &str = "origin";

const WASM_TYPE: &str = "envoy.extensions.filters.http.wasm.v3.Wasm";

/// `base` with `patch` laid over it. Objects merge, and a null removes its key.
pub fn merged(mut base: Value, patch: Value) -> Value {
    let (Some(fields), Value::Object(changes)) = (base.as_object_mut(), &patch) else {
        return patch;
    };
    for (key, change) in changes {
        let old = fields.remove(key).unwrap_or_default();
        if !change.is_null() {
            fields.insert(key.clone(), merged(old, change.clone()));
        }
    }
    base
}

/// A protobuf `Any`, such as `typed("envoy.extensions.filters.http.cors.v3.Cors", json!({}))`.
pub fn typed(message: &str, fields: Value) -> Value {
    merged(json!({"@type": format!("type.googleapis.com/{message}")}), fields)
}

/// One of Envoy's HTTP filters, such as `filter("cors", "v3.Cors", json!({}))`.
pub fn filter(name: &str, message: &str, fields: Value) -> Value {
    let config = typed(&format!("envoy.extensions.filters.http.{name}.{message}"), fields);
    json!({"name": format!("envoy.filters.http.{name}"), "typed_config": config})
}

/// An unnamed route from a path prefix to a cluster, with no time-out.
pub fn route(prefix: &str, cluster: &str) -> Value {
    json!({"match": {"prefix": prefix}, "route": {"cluster": cluster, "timeout": "0s"}})
}

/// A static HTTP/1.1 cluster whose circuit breakers stay out of the way.
pub fn cluster(name: &str, hosts: &[SocketAddr]) -> Value {
    let endpoints: Vec<_> =
        hosts.iter().map(|host| json!({"endpoint": {"address": address(*host)}})).collect();
    let unlimited = json!({"max_connections": 100_000, "max_pending_requests": 100_000, "max_requests": 100_000});
    json!({
        "name": name,
        "connect_timeout": "30s",
        "circuit_breakers": {"thresholds": [unlimited]},
        "load_assignment": {"cluster_name": name, "endpoints": [{"lb_endpoints": endpoints}]},
    })
}

/// The same cluster, spoken to in HTTP/2.
pub fn http2(cluster: Value) -> Value {
    let message = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    let options = typed(message, json!({"explicit_http_config": {"http2_protocol_options": {}}}));
    merged(cluster, json!({"typed_extension_protocol_options": {message: options}}))
}

/// An ORIGINAL_DST cluster that takes no callouts, like Istio's inbound ones. Route to it from a
/// [`Listener::original_destination`].
pub fn original_dst_cluster(name: &str) -> Value {
    json!({"name": name, "type": "ORIGINAL_DST", "lb_policy": "CLUSTER_PROVIDED", "connect_timeout": "30s"})
}

pub(super) fn address(addr: SocketAddr) -> Value {
    json!({"socket_address": {"address": addr.ip().to_string(), "port_value": addr.port()}})
}

pub(super) fn file_source(path: &Path) -> Value {
    json!({"resource_api_version": "V3", "path_config_source": {"path": path}})
}

/// A wasm filter. Envoy gets it by ECDS, as from Istio, so a push keeps connections open.
#[derive(Clone, Debug)]
pub struct Plugin {
    pub(super) name: String,
    config: String,
    module: Option<PathBuf>,
    patch: Value,
}

impl Plugin {
    /// The module under test, named `hotcache`, with this YAML or JSON configuration.
    pub fn new(config: impl ToString) -> Self {
        Self { name: "hotcache".into(), config: config.to_string(), module: None, patch: json!({}) }
    }

    /// Names both the plugin and its filter. Each plugin in a process needs its own name.
    pub fn name(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn config(self, config: impl ToString) -> Self {
        Self { config: config.to_string(), ..self }
    }

    pub fn module(self, path: impl Into<PathBuf>) -> Self {
        Self { module: Some(path.into()), ..self }
    }

    pub fn vm_id(self, vm_id: &str) -> Self {
        self.with(json!({"vm_config": {"vm_id": vm_id}}))
    }

    /// Lays fields over Envoy's `PluginConfig`, such as `root_id` or `failure_policy`.
    pub fn with(self, patch: Value) -> Self {
        Self { patch: merged(self.patch, patch), ..self }
    }

    pub(super) fn resource(&self, push: usize) -> Value {
        let module = self.module.clone().unwrap_or_else(crate::module_path);
        // Envoy ignores a push that changes nothing, so each one differs in trailing white space.
        let text = format!("{}{}", self.config, "\n".repeat(push));
        let plugin = json!({
            "name": self.name,
            "configuration": typed("google.protobuf.StringValue", json!({"value": text})),
            "vm_config": {
                "vm_id": "hotcache",
                "runtime": "envoy.wasm.runtime.v8",
                "code": {"local": {"filename": module}},
            },
        });
        let wasm = typed(WASM_TYPE, json!({"config": merged(plugin, self.patch.clone())}));
        typed(
            "envoy.config.core.v3.TypedExtensionConfig",
            json!({"name": self.name, "typed_config": wasm}),
        )
    }

    pub(super) fn file(&self, dir: &Path) -> PathBuf {
        dir.join(format!("plugin-{}.json", self.name))
    }

    fn filter(&self, dir: &Path) -> Value {
        let types = [format!("type.googleapis.com/{WASM_TYPE}")];
        let discovery = json!({"config_source": file_source(&self.file(dir)), "type_urls": types});
        json!({"name": self.name, "config_discovery": discovery})
    }
}

/// An HTTP listener on a free port: filters, plugins, more filters, then the router.
#[derive(Clone, Debug)]
pub struct Listener {
    pub(super) name: String,
    pub(super) plugins: Vec<Plugin>,
    before: Vec<Value>,
    after: Vec<Value>,
    routes: Vec<Value>,
    network_filters: Vec<Value>,
    host_patch: Value,
    manager_patch: Value,
    patch: Value,
}

impl Listener {
    /// A listener with no plugin, which routes everything to [`ORIGIN`].
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            plugins: Vec::new(),
            before: Vec::new(),
            after: Vec::new(),
            routes: vec![route("/", ORIGIN)],
            network_filters: Vec::new(),
            host_patch: json!({}),
            manager_patch: json!({}),
            patch: json!({}),
        }
    }

    pub fn plugin(mut self, plugin: Plugin) -> Self {
        self.plugins.push(plugin);
        self
    }

    /// Adds an HTTP filter ahead of the plugins.
    pub fn before(mut self, filter: Value) -> Self {
        self.before.push(filter);
        self
    }

    /// Adds an HTTP filter between the plugins and the router.
    pub fn after(mut self, filter: Value) -> Self {
        self.after.push(filter);
        self
    }

    /// Replaces the routes.
    pub fn routes(self, routes: impl IntoIterator<Item = Value>) -> Self {
        Self { routes: routes.into_iter().collect(), ..self }
    }

    /// Lays fields over the one virtual host.
    pub fn virtual_host(self, patch: Value) -> Self {
        Self { host_patch: merged(self.host_patch, patch), ..self }
    }

    /// Lays fields over the HTTP connection manager.
    pub fn hcm(self, patch: Value) -> Self {
        Self { manager_patch: merged(self.manager_patch, patch), ..self }
    }

    /// Lays fields over the listener itself, such as `traffic_direction`.
    pub fn with(self, patch: Value) -> Self {
        Self { patch: merged(self.patch, patch), ..self }
    }

    /// Treats every connection as if iptables had diverted it on its way to `addr`.
    pub fn original_destination(mut self, addr: SocketAddr) -> Self {
        let state = json!({"on_new_connection": [{
            "object_key": "envoy.network.transport_socket.original_dst_address",
            "format_string": {"text_format_source": {"inline_string": addr.to_string()}},
        }]});
        let config = typed("envoy.extensions.filters.network.set_filter_state.v3.Config", state);
        self.network_filters.push(json!({"name": "original_destination", "typed_config": config}));
        self
    }

    pub(super) fn resource(&self, dir: &Path) -> Value {
        let plugins = self.plugins.iter().map(|plugin| plugin.filter(dir)).collect();
        let router = vec![filter("router", "v3.Router", json!({}))];
        let host = json!({"name": "all", "domains": ["*"], "routes": self.routes});
        let manager = json!({
            "stat_prefix": self.name,
            "http_filters": ([self.before.clone(), plugins, self.after.clone(), router].concat()),
            "route_config": {"validate_clusters": false, "virtual_hosts": [merged(host, self.host_patch.clone())]},
        });
        let manager = typed(
            "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
            merged(manager, self.manager_patch.clone()),
        );
        let mut filters = self.network_filters.clone();
        filters.push(json!({"name": "http", "typed_config": manager}));
        let listener = json!({
            "name": self.name,
            "stat_prefix": self.name,
            "address": address(super::ANY_PORT),
            "enable_reuse_port": false,
            // Each connection goes to the worker that has the fewest.
            "connection_balance_config": {"exact_balance": {}},
            "filter_chains": [{"filters": filters}],
        });
        merged(listener, self.patch.clone())
    }
}
