//! What callers get while the origin fails.

use hotcache_kit::config::{ORIGIN, cluster, merged, route};
use hotcache_kit::{Envoy, Gate, Reply, Response, json, until};

use crate::support::*;

const STALE_IF_ERROR: &str = "rules: [{stale_if_error: 1h}]";

#[track_caller]
fn assert_rescued(response: &Response) {
    response.assert_status(200).assert_detail("stale-if-error").assert_body("v1");
}

#[tokio::test]
async fn with_the_origin_down_stale_answers_continue_but_never_past_a_bound() {
    let origin = versions("max-age=1").await;
    let rules = "rules: [{match: {path: /short}, stale_if_error: 1s}, {stale_if_error: 1h}]";
    let envoy = Envoy::start(&origin, rules).await;
    envoy.get("/a").await;
    envoy.get("/short").await;
    origin.stop().await;
    expire().await;
    expire().await;

    for worker in envoy.workers().await.into_iter().chain(envoy.workers_http2().await) {
        assert_rescued(&worker.get("/a").await);
        worker.get("/a").bound("1h").await.assert_status(200).assert_body("v1");
        worker.get("/a").bound("2s").await.assert_status(503);
        worker.get("/a").bound("0").await.assert_status(503);
        worker.get("/short").await.assert_status(503);
    }
    origin.restart().await;
    until("fresh data returns", async || envoy.get("/a").await.assert_status(200).body != "v1")
        .await;
}

#[tokio::test]
async fn every_kind_of_failure_gets_the_stale_copy_whole() {
    let never = Gate::closed();
    let origin = counting(move |seen, n| match (n, seen.path()) {
        (1, _) => version(n).max_age(1).header("content-type", "application/json"),
        (_, "/empty-500") => Reply::status(500),
        (_, "/long-502") => Reply::status(502).body(noise(100_000)).then_chunk(noise(2_000_000)),
        (_, "/cookie-503") => Reply::status(503).body("down").header("set-cookie", "id=1"),
        (_, "/fresh-503") => Reply::status(503).body("down").cache_control(FRESH),
        (_, "/trailer-500") => Reply::status(500).then_trailer("x-why", "unknown"),
        (_, "/429") => Reply::status(429),
        (_, "/reset") => Reply::reset(),
        _ => version(n).after(&never),
    })
    .await;
    let paths = [
        "/empty-500",
        "/long-502",
        "/cookie-503",
        "/fresh-503",
        "/trailer-500",
        "/429",
        "/reset",
        "/timeout",
    ];
    let rules: Vec<_> =
        paths.iter().map(|path| json!({"match": {"path": path}, "stale_if_error": "1h"})).collect();
    let routes = [
        merged(route("/timeout", ORIGIN), json!({"route": {"timeout": "3s"}})),
        route("/", ORIGIN),
    ];
    let envoy = Envoy::builder()
        .origin(&origin)
        .routes(routes)
        .config(json!({"rules": rules}))
        .start()
        .await;
    for path in paths {
        envoy.get(path).await.assert_status(200);
    }
    expire().await;

    for path in paths {
        let response = envoy.get(path).await;
        assert_rescued(&response);
        response.assert_header("content-type", "application/json").assert_no_header("set-cookie");
        assert_eq!(origin.count_for(path), 2, "{path}");
    }
}

#[tokio::test]
async fn a_cluster_that_empties_or_disappears_leaves_stale_answers_and_a_live_proxy() {
    let origin = counting(|seen, n| {
        version(n).cache_control(if seen.path() == "/background" { BRIEF } else { "max-age=1" })
    })
    .await;
    let envoy = Envoy::start(&origin, STALE_IF_ERROR).await;
    envoy.get("/foreground").await;
    envoy.get("/background").await;
    expire().await;

    envoy.push_clusters([cluster(ORIGIN, &[])]).await;
    until("the cluster is empty", async || envoy.request("POST", "/probe").await.status == 503)
        .await;
    assert_rescued(&envoy.get("/foreground").await);
    envoy.get("/background").await.assert_status(200).assert_body("v1");

    envoy.push_clusters([]).await;
    for worker in envoy.workers().await {
        let response = worker.get("/background").await;
        assert!(response.body == "v1" || response.status == 503, "{response:?}");
    }
    envoy.push_clusters([cluster(ORIGIN, &[origin.addr()])]).await;
    until_hit(envoy.get("/background"), "v2").await;
}

#[tokio::test]
async fn the_origin_can_grant_or_forbid_stale_answers_on_error() {
    let origin = obedient().await;
    let envoy =
        Envoy::start(&origin, "rules: [{match: {path: /forbidden}, stale_if_error: 1h}, {}]").await;
    envoy.get("/granted").asking_cache_control("max-age=1, stale-if-error=3600").await;
    envoy.get("/forbidden").asking_cache_control("max-age=1, must-revalidate").await;
    envoy.get("/silent").asking_cache_control("max-age=1").await;
    expire().await;

    origin.answer(|_| Reply::status(500));
    assert_rescued(&envoy.get("/granted").await);
    envoy.get("/forbidden").await.assert_status(500);
    envoy.get("/silent").await.assert_status(500);
}

#[tokio::test]
async fn an_error_with_explicit_freshness_is_stored_only_when_nothing_usable_is_held() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, STALE_IF_ERROR).await;
    let failing = |path| envoy.get(path).header("x-status", "503").asking_cache_control(FRESH);

    failing("/cold").await.assert_stored();
    envoy.get("/cold").await.assert_hit().assert_status(503);
    envoy.get("/held").asking_cache_control(FRESH).await.assert_stored();
    failing("/held").bound("0").await.assert_status(503);
    envoy.get("/held").await.assert_hit().assert_status(200).assert_body("v1");
}
