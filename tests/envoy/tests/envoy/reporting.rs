//! Every answer explains itself: in `Cache-Status`, the access log and the metrics.

use hotcache_kit::config::typed;
use hotcache_kit::{Envoy, Reply, Request, json, until};

use crate::support::*;

#[tokio::test]
async fn each_outcome_reaches_the_header_the_access_log_and_a_counter() {
    let origin = obedient().await;
    let format = json!({"text_format_source": {"inline_string": "%REQ(:PATH)% %FILTER_STATE(wasm.cache_status:PLAIN)%\n"}});
    let logger = typed(
        "envoy.extensions.access_loggers.stream.v3.StdoutAccessLog",
        json!({"log_format": format}),
    );
    let envoy = (Envoy::builder()
        .origin(&origin)
        .hcm(json!({"access_log": [{"name": "log", "typed_config": logger}]})))
    .config("max_object_size: 1KiB\nrules: [{match: {path_prefix: /c/}}]")
    .start()
    .await;
    let explains = async |path, request: fn(Request) -> Request, start: &str| {
        let response = request(envoy.get(path)).await;
        let status = response.cache_status();
        assert!(status.starts_with(start), "{response:?}");
        let outcome = status.trim_start_matches("hotcache; ");
        let is_logged = |line: &str| line.starts_with(path) && line.ends_with(outcome);
        until(&format!("`{status}` is logged"), async || envoy.log().lines().any(is_logged)).await;
    };

    explains("/c/a", |r| r.asking_cache_control(FRESH), "hotcache; fwd=uri-miss; stored").await;
    explains("/c/a", |r| r, "hotcache; hit; ttl=3").await;
    explains(
        "/c/b",
        |r| r.asking_cache_control("no-store"),
        "hotcache; fwd=uri-miss; detail=no-store",
    )
    .await;
    explains("/other", |r| r, "hotcache; fwd=bypass; detail=no-rule").await;
    explains("/c/c", |r| r.asking_cache_control(BRIEF), "hotcache; fwd=uri-miss; stored").await;
    expire().await;
    expire().await;
    explains("/c/c", |r| r, "hotcache; hit; ttl=-").await;
    origin.wait_for(5).await;
    origin.answer(|_| Reply::ok(noise(2000)).cache_control(FRESH));
    explains("/c/d", |r| r, "hotcache; fwd=uri-miss; detail=too-large").await;

    for (metric, expected) in [
        ("hits", 2),
        ("stale_hits", 1),
        ("misses", 4),
        ("bypasses", 1),
        ("refreshes", 1),
        ("oversized", 1),
    ] {
        let name = format!("hotcache_{metric}");
        until(&format!("{name} is {expected}"), async || envoy.metric(&name).await == expected)
            .await;
    }
    let prometheus =
        Request::to(envoy.admin_addr(), "GET", "/stats/prometheus?filter=hotcache_hits").await;
    assert!(prometheus.text().contains("\nhotcache_hits{} 2\n"), "{prometheus:?}");
}

#[tokio::test]
async fn an_earlier_caches_status_is_kept_ahead_of_ours() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, "").await;
    let request = envoy.get("/a").asking_cache_control(FRESH).asking("cache-status", "Shield; hit");

    for response in [request.clone().await, request.await] {
        assert_eq!(response.list("cache-status"), ["Shield; hit", response.cache_status()]);
    }
}
