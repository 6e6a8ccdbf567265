//! Finds hotcache in Istio's and Envoy Gateway's Kubernetes resources.

use yaml_serde::Value;

use super::finding::Code;
use super::site::Site;
use super::tree::Tree;

pub fn is_manifest(document: &Value) -> bool {
    document.has("apiVersion") && document.has("kind")
}

/// `plugin` is a word that marks our plugin among others.
pub fn sites(documents: &[Value], plugin: &str) -> Vec<Site> {
    let resources: Vec<_> = documents
        .iter()
        .flat_map(|document| document.search(&|value| is_manifest(value) && !value.has("items")))
        .collect();
    let is_marked = |value: &Value, marks: &[&str]| {
        marks.iter().any(|mark| value.at(mark).text().contains(plugin))
    };
    let mut sites = Vec::new();
    for resource in &resources {
        let spec = resource.at("spec");
        match resource.at("kind").text() {
            kind @ ("WasmPlugin" | "TrafficExtension") => {
                let wasm = if kind == "WasmPlugin" { spec } else { spec.at("wasm") };
                if is_marked(wasm, &["url", "pluginName"])
                    || (!wasm.is_null() && is_marked(resource, &["metadata.name"]))
                {
                    sites.push(istio(resource, wasm));
                }
            }
            "EnvoyExtensionPolicy" => {
                let ours = spec
                    .at("wasm")
                    .items()
                    .filter(|wasm| is_marked(wasm, &["name", "code.image.url", "code.http.url"]));
                sites.extend(ours.map(|wasm| envoy_gateway(resource, wasm, &resources)));
            }
            _ => {}
        }
    }
    sites
}

/// Both control planes hand the filter its config as JSON.
fn site<'a>(
    resource: &Value,
    config: &Value,
    environment: impl Iterator<Item = &'a Value>,
) -> Site {
    let name: Vec<_> = ["metadata.namespace", "metadata.name"]
        .iter()
        .filter_map(|part| resource.at(part).as_str())
        .collect();
    let mut site = Site {
        place: Some(format!("{} {}", resource.at("kind").text(), name.join("/"))),
        environment: Some(environment.map(|name| name.text().into()).collect()),
        is_manifest: true,
        ..Site::default()
    };
    match serde_json::to_vec(config) {
        Ok(json) => site.config = json,
        Err(error) => site
            .findings
            .push(Code::Invalid.because(format!("the config cannot be written as JSON: {error}"))),
    }
    site
}

fn istio(resource: &Value, wasm: &Value) -> Site {
    let variables = wasm.at("vmConfig.env");
    let mut site = site(
        resource,
        wasm.at("pluginConfig"),
        variables.items().map(|variable| variable.at("name")),
    );
    let matches = resource.at("spec.match");
    site.is_outbound = matches.items().count() > 0
        && matches.items().all(|traffic| traffic.at("mode") == "CLIENT");
    if let phase @ ("AUTHN" | "AUTHZ") = resource.at("spec.phase").text() {
        let message =
            format!("in phase {phase} a hit skips AuthorizationPolicy; use `phase: STATS`");
        site.findings.push(Code::BeforeAuthorization.because(message));
    }
    if wasm.at("failStrategy") != "FAIL_OPEN" {
        let message = "if the image cannot be pulled, Istio denies all traffic; set `failStrategy: FAIL_OPEN`";
        site.findings.push(Code::FailsClosed.because(message));
    }
    if variables.items().any(|variable| variable.has("value")) {
        let message = "`vmConfig.env` holds a value that anyone who can read the manifest can read; use `valueFrom: HOST`";
        site.findings.push(Code::TokenInManifest.because(message));
    }
    site
}

fn envoy_gateway(resource: &Value, wasm: &Value, resources: &[&Value]) -> Site {
    let mut site = site(resource, wasm.at("config"), wasm.at("env.hostKeys").items());
    let proxies = resources.iter().filter(|resource| resource.at("kind") == "EnvoyProxy");
    if !proxies.flat_map(|proxy| proxy.at("spec.filterOrder").items()).any(puts_rbac_before_wasm) {
        site.findings.push(Code::BeforeAuthorization.because(
            "Envoy Gateway runs wasm before RBAC, so a hit skips SecurityPolicy authorization; add an EnvoyProxy to this \
             file with `filterOrder: [{name: envoy.filters.http.rbac, before: envoy.filters.http.wasm}]`",
        ));
    }
    if wasm.at("failOpen").as_bool() != Some(true) {
        site.findings.push(
            Code::FailsClosed
                .because("if the module fails, so does every request; set `failOpen: true`"),
        );
    }
    site
}

fn puts_rbac_before_wasm(position: &Value) -> bool {
    let filter = |field| position.at(field).text().trim_start_matches("envoy.filters.http.");
    matches!(
        (filter("name"), filter("before"), filter("after")),
        ("rbac", "wasm", _) | ("wasm", "router", _) | ("wasm", _, "rbac")
    )
}
