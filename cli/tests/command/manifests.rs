//! `hotcache check` on Istio's and Envoy Gateway's resources.

use hotcache_kit::{Value, json};

use crate::programs::{check, edited, repo_text};

const GATEWAY: &str = "envoy/istio/gateway.yaml";
const EXTENSION: &str = "envoy/istio/traffic-extension.yaml";
const POLICY: &str = "envoy/envoy-gateway/policy.yaml";

#[tokio::test]
async fn a_phase_before_authorization_fails() {
    for (file, phase) in
        [(GATEWAY, "phase: AUTHN"), (GATEWAY, "phase: AUTHZ"), (EXTENSION, "phase: AUTHZ")]
    {
        check(edited(file, "phase: STATS", phase), &[]).await.exits(1).says("before-authorization");
    }
}

#[tokio::test]
async fn envoy_gateway_needs_rbac_moved_ahead() {
    let unordered = edited(POLICY, "envoy.filters.http.rbac", "envoy.filters.http.cors");
    check(&unordered, &[]).await.exits(1).says("filterOrder");
    check(&unordered, &["--allow", "before-authorization"]).await.exits(0);
}

#[tokio::test]
async fn a_mistake_in_the_embedded_config_names_its_resource() {
    for (file, place) in [
        (GATEWAY, "WasmPlugin istio-system/hotcache"),
        (POLICY, "EnvoyExtensionPolicy shop/hotcache"),
    ] {
        let checked = check(edited(file, "default_ttl: 1m", "default_ttl: 60"), &[]).await;
        checked.exits(1).says(place).says("rules[0].default_ttl").never_says("line 1");
    }
}

#[tokio::test]
async fn a_token_in_the_manifest_and_failing_closed_are_warnings() {
    let inline = edited(GATEWAY, "token_env: HOTCACHE_TOKEN", "token: 0123456789abcdef");
    check(inline, &[]).await.exits(0).says("token-in-manifest").never_says("0123456789abcdef");
    check(edited(GATEWAY, "FAIL_OPEN", "FAIL_CLOSE"), &[]).await.exits(0).says("fails-closed");
}

#[tokio::test]
async fn a_list_from_kubectl_is_read_and_other_plugins_are_left_alone() {
    let ours: Value = yaml_serde::from_str(&repo_text(EXTENSION)).unwrap();
    let other = json!({"apiVersion": "v1", "kind": "WasmPlugin", "spec": {"url": "oci://waf", "phase": "AUTHN"}});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [other, ours]});
    let report = check(list.to_string(), &["--json"]).await.exits(0).json();
    assert_eq!(report["configs"].as_array().unwrap().len(), 1);
}
