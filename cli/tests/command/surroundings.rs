//! `hotcache check` on Envoy's own configuration.

use hotcache_kit::config::{filter, merged, route, typed};
use hotcache_kit::{Value, json};

use crate::programs::{Finished, check, edited};

fn cache(config: &str) -> Value {
    let configuration = typed("google.protobuf.StringValue", json!({"value": config}));
    let plugin =
        json!({"name": "hotcache", "failure_policy": "FAIL_OPEN", "configuration": configuration});
    filter("wasm", "v3.Wasm", json!({"config": plugin}))
}

fn bootstrap(filters: &[Value], routes: &[Value]) -> String {
    let manager = json!({"http_filters": filters, "route_config": {"virtual_hosts": [{"name": "all", "routes": routes}]}});
    let listener =
        json!({"name": "main", "filter_chains": [{"filters": [{"typed_config": manager}]}]});
    json!({"static_resources": {"listeners": [listener], "clusters": [{"name": "origin"}]}})
        .to_string()
}

async fn check_chain(filters: &[Value]) -> Finished {
    check(bootstrap(filters, &[]), &[]).await
}

fn jwt(provider: Value) -> Value {
    filter("jwt_authn", "v3.JwtAuthentication", json!({"providers": {"login": provider}}))
}

#[tokio::test]
async fn authorization_must_come_first_whatever_the_filter_is_called() {
    for kind in ["rbac", "ext_authz", "jwt_authn", "oauth2", "basic_auth", "api_key_auth"] {
        let gate = merged(filter(kind, "v3.Settings", json!({})), json!({"name": "gate"}));
        check_chain(&[cache(""), gate.clone()])
            .await
            .exits(1)
            .says("before-authorization")
            .says("`gate`");
        check_chain(&[gate, cache("")]).await.exits(0);
    }
}

#[tokio::test]
async fn filters_that_edit_bodies_must_come_first() {
    let script = "function envoy_on_response(handle) handle:body():setBytes('x') end";
    for editor in [
        filter("compressor", "v3.Compressor", json!({})),
        filter(
            "ext_proc",
            "v3.ExternalProcessor",
            json!({"processing_mode": {"response_body_mode": "BUFFERED"}}),
        ),
        filter("lua", "v3.Lua", json!({"default_source_code": {"inline_string": script}})),
    ] {
        check_chain(&[cache(""), editor.clone()]).await.exits(1).says("before-body-editor");
        check_chain(&[editor, cache("")]).await.exits(0);
    }
}

#[tokio::test]
async fn later_code_that_cannot_be_read_is_a_warning_until_strict_or_allowed() {
    let file = bootstrap(&[cache(""), filter("lua", "v3.Lua", json!({}))], &[]);
    check(&file, &[]).await.exits(0).says("warning[before-custom-filter]");
    check(&file, &["--strict"]).await.exits(1);
    check(&file, &["--strict", "--allow", "before-custom-filter"])
        .await
        .exits(0)
        .never_says("warning");
}

#[tokio::test]
async fn a_jwt_filter_must_leave_a_trace_of_the_caller() {
    let custom_header = json!({"forward": true, "from_headers": [{"name": "x-login"}]});
    for traceless in
        [json!({}), custom_header.clone(), json!({"forward_payload_header": "x-claims"})]
    {
        check_chain(&[jwt(traceless), cache("")])
            .await
            .exits(1)
            .says("jwt-leaves-no-trace")
            .says("`login`");
    }
    for traced in [
        json!({"forward": true}),
        json!({"payload_in_metadata": "p"}),
        json!({"forward_payload_header": "X-Jwt-Payload"}),
    ] {
        check_chain(&[jwt(traced), cache("")]).await.exits(0);
    }
    check_chain(&[jwt(custom_header), cache("rules: [{credential_headers: [x-login]}]")])
        .await
        .exits(0);
    check_chain(&[jwt(json!({})), cache("rules: [{audience: everyone}]")]).await.exits(0);
}

#[tokio::test]
async fn routes_told_apart_only_by_headers_need_names() {
    let beta = merged(route("/api", "origin"), json!({"match": {"headers": [{"name": "x-beta"}]}}));
    let with = async |routes: &[Value]| check(bootstrap(&[cache("")], routes), &[]).await;
    with(&[beta.clone(), route("/", "origin")])
        .await
        .exits(1)
        .says("unnamed-routes")
        .says("routes[0] and routes[1]");
    with(&[merged(beta.clone(), json!({"name": "beta"})), route("/", "origin")]).await.exits(0);
    with(&[beta.clone(), route("/", "other")]).await.exits(0);
    with(&[beta, route("/images", "origin")]).await.exits(0);
    with(&[route("/api", "origin"), route("/", "origin")]).await.exits(0);
}

#[tokio::test]
async fn a_token_variable_must_reach_the_vm() {
    check(edited("envoy/envoy.yaml", "# admin:", "admin:"), &["--strict"]).await.exits(0);
    check_chain(&[cache("admin: {token_env: TOKEN}")]).await.exits(1).says("token-not-passed");
}

#[tokio::test]
async fn a_tier_must_name_clusters_that_exist() {
    let config =
        "tiers: {main: {clusters: [origin, typo], namespace: shop, token: 0123456789abcdef}}";
    check_chain(&[cache(config)]).await.exits(1).says("no cluster `typo`").never_says("`origin`");
}

#[tokio::test]
async fn a_struct_configuration_is_refused() {
    let file = edited("envoy/envoy.yaml", "google.protobuf.StringValue", "google.protobuf.Struct");
    check(file, &[]).await.exits(1).says("must be a google.protobuf.StringValue");
}

#[tokio::test]
async fn camel_case_as_istioctl_prints_it_is_understood() {
    let mut file = bootstrap(&[cache(""), filter("rbac", "v3.RBAC", json!({}))], &[]);
    for (snake, camel) in [
        ("http_filters", "httpFilters"),
        ("typed_config", "typedConfig"),
        ("filter_chains", "filterChains"),
    ] {
        file = file.replace(snake, camel);
    }
    check(file, &[]).await.exits(1).says("listener main").says("before-authorization");
}

#[tokio::test]
async fn a_file_without_the_filter_does_not_pass() {
    let renamed = edited("envoy/envoy.yaml", "hotcache", "edge");
    check(&renamed, &[]).await.exits(1).says("--plugin");
    check(&renamed, &["--plugin", "edge"]).await.exits(0);
}
