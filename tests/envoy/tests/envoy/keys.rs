//! Which requests share an entry, and which never do.

use hotcache_kit::config::{ORIGIN, cluster, merged, route};
use hotcache_kit::{Envoy, Origin, Reply, Value, json, until};

use crate::support::*;

#[tokio::test]
async fn requests_that_differ_in_a_keyed_part_never_share_an_entry() {
    let origin = Origin::start(|seen| version(seen.number).cache_control(FRESH)).await;
    let envoy = Envoy::start(&origin, "rules: [{key: {headers: [x-tenant]}}]").await;
    let requests = [
        envoy.get("/a"),
        envoy.get("/A"),
        envoy.get("/a/"),
        envoy.get("/a?x=1"),
        envoy.get("/a?x=%FF"),
        envoy.get("/a?x=%FE"),
        envoy.get("/a?x=1&y=2"),
        envoy.get("/a?y=2&x=1"),
        envoy.get("/a?x=1%26y=2"),
        envoy.get("/a").host("other.test"),
        envoy.get("/a").host("app.test:8080"),
        envoy.get("/a").header("x-forwarded-proto", "https"),
        envoy.get("/a").header("x-forwarded-host", "other.test"),
        envoy.get("/a").header("origin", "https://other.test"),
        envoy.get("/a").header("x-tenant", "one"),
        envoy.get("/a").header("x-tenant", "one").header("x-tenant", "two"),
    ];

    for (n, request) in requests.iter().enumerate() {
        request.clone().await.assert_stored().assert_body(format!("v{}", n + 1));
    }
    for (n, request) in requests.into_iter().enumerate() {
        request.await.assert_hit().assert_body(format!("v{}", n + 1));
    }
}

#[tokio::test]
async fn ignored_parameters_never_reach_a_fill_and_sorted_ones_share_an_entry() {
    let origin = Origin::start(|seen| Reply::ok(seen.target.clone()).cache_control(FRESH)).await;
    let envoy =
        Envoy::start(&origin, "rules: [{key: {ignore_query: ['utm_*'], sort_query: true}}]").await;

    envoy.get("/a?utm_source=mail&x=1&y=2").await.assert_stored().assert_body("/a?x=1&y=2");
    envoy.get("/a?y=2&utm_medium=web&x=1").await.assert_hit();
    envoy.get("/a?x=1&x=2").await.assert_stored();
    envoy.get("/a?x=2&x=1").await.assert_stored();
}

#[tokio::test]
async fn vary_keeps_variants_apart_and_a_star_is_never_reused() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, "").await;
    let page = || envoy.get("/a").asking_cache_control(FRESH).asking("vary", "Accept-Language");

    page().header("accept-language", "en").await.assert_stored();
    page().header("accept-language", "zh").await.assert_fwd("vary-miss").assert_stored();
    page().await.assert_stored();
    page().header("accept-language", "en").await.assert_hit().assert_body("v1");
    page().header("accept-language", "zh").await.assert_hit().assert_body("v2");
    page().await.assert_hit().assert_body("v3");
    assert!(!is_cached(envoy.get("/b").asking_cache_control(FRESH).asking("vary", "*")).await);
}

#[tokio::test]
async fn a_flood_of_variants_gets_right_answers_and_is_not_all_kept() {
    let origin = Origin::start(|seen| {
        Reply::ok(seen.header("x-variant").unwrap().to_owned())
            .cache_control(FRESH)
            .header("vary", "x-variant")
    })
    .await;
    let envoy = Envoy::start(&origin, "").await;
    let workers = envoy.workers().await;

    let mut hits = 0;
    for (worker, variant) in
        workers.iter().flat_map(|worker| (0..300).map(move |n| (worker, n.to_string())))
    {
        hits += usize::from(
            worker.get("/a").header("x-variant", &variant).await.assert_body(&variant).is_hit(),
        );
    }
    assert!(hits < 300, "all 300 variants of one URL were kept");
}

#[tokio::test]
async fn browsers_share_a_compressed_entry_and_a_client_without_gzip_gets_plain_text() {
    let origin = Origin::start(|seen| {
        let reply = match seen.header("accept-encoding") {
            Some(accepted) if accepted.contains("gzip") && !accepted.contains("q=0") => {
                Reply::ok(gzip(b"hello")).header("content-encoding", "gzip")
            }
            _ => Reply::ok("hello"),
        };
        let reply = reply.cache_control(FRESH);
        if seen.path() == "/honest" { reply.header("vary", "accept-encoding") } else { reply }
    })
    .await;
    let envoy = Envoy::start(&origin, "").await;

    // The second origin forgets its `Vary`.
    for path in ["/honest", "/careless"] {
        let accepting = |encodings| envoy.get(path).header("accept-encoding", encodings);
        accepting("gzip, deflate, br")
            .await
            .assert_stored()
            .assert_header("content-encoding", "gzip");
        assert_eq!(decoded(accepting("br,gzip,deflate").await.assert_hit()), b"hello");
        assert_eq!(decoded(accepting("gzip, deflate, br, zstd").await.assert_hit()), b"hello");
        for plain in [envoy.get(path), accepting("identity"), accepting("gzip;q=0")] {
            plain.await.assert_no_header("content-encoding").assert_body("hello");
        }
    }
}

fn when_header(name: &str, route: Value) -> Value {
    merged(route, json!({"match": {"headers": [{"name": name, "present_match": true}]}}))
}

#[tokio::test]
async fn a_canary_never_answers_for_stable() {
    let stable = Origin::start(|seen| Reply::ok(seen.target.clone()).cache_control(FRESH)).await;
    let canary = Origin::start(|_| Reply::ok("canary").cache_control(FRESH)).await;
    let beta =
        merged(route("/", ORIGIN), json!({"name": "beta", "route": {"prefix_rewrite": "/beta/"}}));
    let envoy = (Envoy::builder().origin(&stable).cluster(cluster("canary", &[canary.addr()])))
        .routes([
            when_header("x-canary", route("/", "canary")),
            when_header("x-beta", beta),
            route("/", ORIGIN),
        ])
        .config("")
        .start()
        .await;

    for hit in [false, true] {
        for (header, body) in [("x-canary", "canary"), ("x-beta", "/beta/a"), ("x-other", "/a")] {
            assert_eq!(envoy.get("/a").header(header, "1").await.assert_body(body).is_hit(), hit);
        }
    }
}

#[tokio::test]
async fn unnamed_routes_that_rewrite_one_key_differently_stop_caching_and_say_why() {
    let origin = Origin::start(|seen| Reply::ok(seen.target.clone()).cache_control(FRESH)).await;
    let beta = merged(route("/", ORIGIN), json!({"route": {"prefix_rewrite": "/beta/"}}));
    let routes = [when_header("x-beta", beta), route("/", ORIGIN)];
    let envoy = Envoy::builder().origin(&origin).routes(routes).config("").start().await;
    let workers = envoy.workers().await;

    workers[0].get("/a").await.assert_stored();
    workers[1].get("/a").header("x-beta", "1").bound("0").await.assert_body("/beta/a");
    for worker in &workers {
        until("the route stops caching", async || !worker.get("/a").await.is_hit()).await;
        let response = worker.get("/a").await;
        assert!(response.assert_not_stored().assert_body("/a").detail().is_some(), "{response:?}");
        worker.get("/a").header("x-beta", "1").await.assert_not_stored().assert_body("/beta/a");
    }
}
