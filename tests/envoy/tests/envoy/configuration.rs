//! Loading a config, matching its rules, and replacing it while entries are held.

use hotcache_kit::{Envoy, json, until};

use crate::support::*;

#[tokio::test]
async fn the_first_matching_rule_wins_and_an_unmatched_request_is_not_cached() {
    let origin = versions(FRESH).await;
    let yaml = "
rules:
  - {match: {path_prefix: /api/live}, mode: bypass}
  - match: {path_prefix: /api/}
  - match: {host: static.test}
  - match: {path_regex: '^/items/[0-9]+$'}
  - match: {headers: {x-app: 'mobile*'}, cluster: origin}";
    let envoy = Envoy::start(&origin, yaml).await;

    assert!(is_cached(envoy.get("/api/a")).await);
    assert!(is_cached(envoy.get("/logo").host("static.test")).await);
    assert!(is_cached(envoy.get("/items/12")).await);
    assert!(is_cached(envoy.get("/home").header("x-app", "mobile-ios")).await);
    assert!(!is_cached(envoy.get("/api/live/a")).await);
    for unmatched in ["/logo", "/items/twelve", "/home"] {
        envoy.get(unmatched).await.assert_status(200).assert_fwd("bypass").assert_detail("no-rule");
    }
}

#[tokio::test]
async fn a_json_config_loads_as_yaml_does() {
    let origin = obedient().await;
    let config =
        json!({"memory": "8MiB", "rules": [{"audience": "everyone", "default_ttl": "1h"}]});
    let envoy = Envoy::start(&origin, config).await;
    assert!(is_cached(envoy.get("/a")).await);
}

#[tokio::test]
async fn a_bad_config_is_rejected_by_its_path_and_the_previous_one_stays() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, "").await;
    let workers = envoy.workers().await;
    envoy.get("/a").await.assert_stored();

    for (config, clues) in [
        ("rules: [{}, {defualt_ttl: 1m}]", ["rules[1]", "default_ttl"]),
        ("rules: [{stale_if_error: 10}]", ["rules[0].stale_if_error", "unit"]),
        ("rules: [{}, {}, {default_ttl: 1m}]", ["rules[2].audience", "default_ttl"]),
    ] {
        assert!(!envoy.try_push(&envoy.plugin().config(config)).await, "{config} was accepted");
        let explains = |line: &str| clues.iter().all(|clue| line.contains(clue));
        until(&format!("the log has {clues:?}"), async || envoy.log().lines().any(explains)).await;
        for worker in &workers {
            worker.get("/a").await.assert_hit().assert_body("v1");
        }
    }
}

#[tokio::test]
async fn a_new_key_or_audience_makes_old_entries_unreachable() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, "rules: [{audience: everyone}]").await;
    assert!(is_cached(envoy.get("/a")).await);

    envoy.push("rules: [{audience: anonymous}]").await;
    envoy.get("/a").await.assert_stored().assert_body("v2");
    envoy.push("rules: [{audience: anonymous, key: {generation: v42}}]").await;
    envoy.get("/a").await.assert_stored().assert_body("v3");
}

#[tokio::test]
async fn a_shorter_lifetime_applies_to_entries_already_held() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, "rules: [{audience: everyone, default_ttl: 1h}]").await;
    assert!(is_cached(envoy.get("/by-rule")).await);
    assert!(is_cached(envoy.get("/by-origin").asking_cache_control(FRESH)).await);
    expire().await;

    envoy.push("rules: [{audience: everyone, default_ttl: 1s}]").await;
    envoy.get("/by-rule").await.assert_body("v2");
    envoy.get("/by-origin").await.assert_hit();
    envoy.push("rules: [{audience: everyone, max_ttl: 1s}]").await;
    envoy.get("/by-origin").await.assert_body("v2");
}
