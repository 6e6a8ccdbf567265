//! Finds hotcache in Envoy's own configuration: a bootstrap, an xDS file, a config dump or a fragment.

use std::collections::BTreeSet;

use yaml_serde::Value;

use super::chain::Filter;
use super::finding::Code;
use super::routes;
use super::site::Site;
use super::tree::Tree;

const BOOTSTRAP_KEYS: [&str; 3] = ["static_resources", "dynamic_resources", "resources"];

pub fn is_envoy(document: &Value) -> bool {
    BOOTSTRAP_KEYS.iter().any(|key| document.has(key))
        || !document.search(&|value| value.has("typed_config")).is_empty()
}

/// `plugin` is a word that marks our wasm filter among others.
pub fn sites(document: &Value, plugin: &str) -> Vec<Site> {
    let is_cache = |value: &Value| is_ours(Filter::new(value), plugin);
    let is_manager = |value: &Value| value.has("http_filters");
    let is_listener =
        |value: &Value| value.has("filter_chains") || value.has("default_filter_chain");
    let found =
        document.search(&|value| is_listener(value) || is_manager(value) || is_cache(value));
    // With ECDS, as under Istio, a chain holds only a name, and the filter stands on its own.
    let (loose, listeners): (Vec<_>, Vec<_>) = found.into_iter().partition(|value| is_cache(value));
    let loose: Vec<_> = loose.into_iter().map(Filter::new).collect();
    let resolve = |filter| {
        let filter = Filter::new(filter);
        let discovered =
            loose.iter().find(|loose| filter.settings.is_null() && loose.name == filter.name);
        discovered.copied().unwrap_or(filter)
    };

    let (mut sites, mut placed) = (Vec::new(), BTreeSet::new());
    for listener in listeners {
        for manager in listener.search(&is_manager) {
            let chain: Vec<_> = manager.at("http_filters").items().map(resolve).collect();
            for (position, cache) in
                chain.iter().enumerate().filter(|(_, filter)| is_ours(**filter, plugin))
            {
                let (earlier, later) = chain.split_at(position);
                let later = later.iter().filter(|later| !is_ours(**later, plugin));
                let mut site = site(*cache, listener, document);
                site.jwt_providers =
                    earlier.iter().flat_map(|filter| filter.jwt_providers()).collect();
                site.findings.extend(later.filter_map(|filter| filter.fault_when_later()));
                site.findings.extend(
                    route_configs(manager, document).into_iter().flat_map(routes::lookalikes),
                );
                placed.insert(cache.name);
                // A config dump repeats itself, and so do a listener's filter chains.
                if !sites.contains(&site) {
                    sites.push(site);
                }
            }
        }
    }
    for cache in loose.iter().filter(|cache| !placed.contains(cache.name)) {
        let mut site = site(*cache, &Value::Null, document);
        let message = "the filter chain is elsewhere; hotcache belongs after authorization in it";
        site.findings.push(Code::ChainUnknown.because(message));
        sites.push(site);
    }
    sites
}

fn is_ours(filter: Filter, plugin: &str) -> bool {
    let marks = [
        "name",
        "root_id",
        "vm_config.vm_id",
        "vm_config.code.local.filename",
        "vm_config.code.remote.http_uri.uri",
    ];
    let config = filter.settings.at("config");
    filter.kind == "wasm"
        && !config.is_null()
        && marks
            .iter()
            .map(|mark| config.at(mark).text())
            .chain([filter.name])
            .any(|mark| mark.contains(plugin))
}

/// The manager's own routes, or those that a config dump holds under its RDS name.
fn route_configs<'a>(manager: &'a Value, document: &'a Value) -> Vec<&'a Value> {
    match manager.at("rds.route_config_name").as_str() {
        Some(name) => {
            document.search(&|value| value.has("virtual_hosts") && value.at("name") == name)
        }
        None => vec![manager.at("route_config")],
    }
}

fn site(filter: Filter, listener: &Value, document: &Value) -> Site {
    let plugin = filter.settings.at("config");
    let configuration = plugin.at("configuration");
    let variables = plugin.at("vm_config.environment_variables");
    let inline_variables =
        variables.at("key_values").as_mapping().into_iter().flat_map(|map| map.keys());
    let within =
        listener.at("name").as_str().map(|name| format!("listener {name}, ")).unwrap_or_default();
    let mut site = Site {
        is_outbound: listener.at("traffic_direction") == "OUTBOUND",
        place: Some(format!("{within}filter {}", filter.name)),
        config: configuration.at("value").text().into(),
        environment: Some(
            variables
                .at("host_env_keys")
                .items()
                .chain(inline_variables)
                .map(|name| name.text().into())
                .collect(),
        ),
        clusters: static_clusters(document),
        ..Site::default()
    };
    let is_text = configuration["@type"].text().ends_with("google.protobuf.StringValue")
        && configuration.at("value").is_string();
    if !configuration.is_null() && !is_text {
        let message = "`configuration` must be a google.protobuf.StringValue whose `value` is text; start it with `value: |`";
        site.config.clear();
        site.findings.push(Code::Invalid.because(message));
    }
    if plugin.at("fail_open").as_bool() != Some(true)
        && !matches!(plugin.at("failure_policy").text(), "FAIL_OPEN" | "FAIL_RELOAD")
    {
        site.findings
            .push(Code::FailsClosed.because(
                "if a VM dies, its worker answers 503 from then on; set `failure_policy`",
            ));
    }
    site
}

fn static_clusters(document: &Value) -> Option<Vec<String>> {
    let is_complete =
        document.has("static_resources") && !document.has("dynamic_resources.cds_config");
    is_complete.then(|| {
        document
            .at("static_resources.clusters")
            .items()
            .map(|cluster| cluster.at("name").text().into())
            .collect()
    })
}
