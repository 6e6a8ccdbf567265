//! What each kind of purge reaches, and what it leaves alone.

use hotcache_kit::{Envoy, Gate, Origin, Reply, Request, Value, json};

use crate::admin::with_admin;
use crate::support::*;

/// A purge of `/a/1` by each kind of selector, for an entry tagged `red`.
pub fn selectors() -> [Value; 4] {
    [
        json!({"url": "http://app.test/a/1"}),
        json!({"prefix": "http://app.test/a/"}),
        json!({"tag": "red"}),
        json!({"all": true}),
    ]
}

async fn are_hits<const N: usize>(requests: &[Request; N]) -> [bool; N] {
    let mut hits = [false; N];
    for (hit, request) in hits.iter_mut().zip(requests) {
        *hit = request.clone().await.is_hit();
    }
    hits
}

#[tokio::test]
async fn each_selector_removes_what_it_names_and_nothing_else() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, with_admin("")).await;
    let get = |target| envoy.get(target).asking_cache_control(FRESH);
    let requests = [
        get("/a/1"),
        get("/a/1?page=2").asking("surrogate-key", "blue red"),
        get("/a/10").asking("cache-tag", "blue, red"),
        get("/ab").asking("cache-groups", r#""blue", "red""#),
        get("/a/1").host("other.test").asking("cache-tag", "reddish"),
    ];
    assert_eq!(are_hits(&requests).await, [false; 5]);

    for (query, left) in [
        ("url=https://APP.test:443/a/1", [false, true, true, true, true]),
        ("url=http://app.test/a/1%3Fpage%3D2", [true, false, true, true, true]),
        ("prefix=https://app.test/a/", [false, false, false, true, true]),
        ("prefix=http://app.test", [false, false, false, false, true]),
        ("tag=red", [true, false, false, false, true]),
        ("tag=green", [true; 5]),
        ("all=true", [false; 5]),
    ] {
        let reply = envoy.admin("POST", &format!("/purge?{query}")).await.assert_status(200).json();
        assert_eq!(reply["purged"], true);
        assert_eq!(are_hits(&requests).await, left, "{query}");
    }
}

#[tokio::test]
async fn purging_a_url_removes_every_variant_of_it_under_any_bound_or_error() {
    let origin = obedient().await;
    let rules = "
rules:
  - {match: {headers: {x-user-id: '*'}}, audience: user, identity: [{header: x-user-id}]}
  - key: {headers: [x-tenant], ignore_query: [utm], sort_query: true}";
    let envoy = Envoy::start(&origin, with_admin(rules)).await;
    let lasting = "max-age=3600, stale-if-error=3600";
    let get = || envoy.get("/a?y=2&x=1").asking_cache_control(lasting).asking("vary", "x-shape");
    let variants = [
        get(),
        get().header("x-shape", "round"),
        get().header("x-tenant", "acme"),
        get().header("x-user-id", "7"),
        get().header("origin", "https://shop.test"),
        get().header("x-forwarded-proto", "https"),
    ];
    assert_eq!(are_hits(&variants).await, [false; 6]);
    assert_eq!(are_hits(&variants).await, [true; 6]);

    envoy.purge(json!({"url": "http://app.test/a?y=2&x=1"})).await.assert_status(200);
    origin.answer(|_| Reply::status(503).body("down"));
    for variant in variants {
        variant.bound("24h").await.assert_status(503);
    }
}

#[tokio::test]
async fn a_fill_or_a_304_in_flight_at_a_purge_is_neither_stored_nor_given_to_a_later_request() {
    let origin = Origin::start(|_| Reply::status(500)).await;
    let envoy = Envoy::start(&origin, with_admin(PATIENT)).await;
    let tagged = |reply: Reply| reply.cache_control(FRESH).header("cache-tag", "red");
    let old = tagged(Reply::ok("old").header("etag", "\"old\""));

    for selector in selectors() {
        for stage in ["headers", "body", "304"] {
            envoy.admin("POST", "/purge?all=true").await.assert_status(200);
            let gate = Gate::closed();
            let mut request = envoy.get("/a/1");
            let held_back = match stage {
                "headers" => old.clone().after(&gate),
                "body" => old.clone().then_wait(&gate).then_chunk("er"),
                _ => {
                    let old = old.clone();
                    origin.answer(move |_| old.clone());
                    request.clone().await.assert_stored();
                    request = request.header("cache-control", "no-cache");
                    tagged(Reply::status(304).header("etag", "\"old\"")).after(&gate)
                }
            };
            origin.answer(move |_| held_back.clone());
            let asked = origin.count();
            let early = request.spawn();
            origin.wait_for(asked + 1).await;

            origin.answer(move |_| tagged(Reply::ok("new")));
            envoy.purge(selector.clone()).await.assert_status(200);
            envoy.get("/a/1").await.assert_body("new");
            gate.open();
            early.await.unwrap().assert_status(200);
            envoy.get("/a/1").await.assert_hit().assert_body("new");
        }
    }
}

#[tokio::test]
async fn a_background_refresh_in_flight_at_a_purge_does_not_bring_the_entry_back() {
    let gate = Gate::closed();
    let held_back = gate.clone();
    let origin = counting(move |_, n| match n {
        1 => version(1).cache_control(BRIEF).header("etag", "\"1\""),
        2 => Reply::status(304).cache_control(FRESH).header("etag", "\"1\"").after(&held_back),
        _ => version(n).cache_control(FRESH),
    })
    .await;
    let envoy = Envoy::start(&origin, with_admin(PATIENT)).await;
    envoy.get("/a/1").await.assert_stored();
    expire().await;
    envoy.get("/a/1").await.assert_hit();
    origin.wait_for(2).await;

    envoy.admin("POST", "/purge?url=http://app.test/a/1").await.assert_status(200);
    gate.open();
    envoy.wait_for_stat("wasmcustom.hotcache_outdated", 1).await;
    envoy.get("/a/1").await.assert_body("v3");
}

#[tokio::test]
async fn after_a_soft_purge_the_old_answer_is_marked_stale_until_one_refresh_ends() {
    let lasting = "max-age=3600, stale-while-revalidate=3600";
    let answer = move |n| version(n).cache_control(lasting).header("cache-tag", "red");
    let origin = Origin::start(move |_| answer(1)).await;
    let envoy = Envoy::start(&origin, with_admin(PATIENT)).await;
    let workers = envoy.workers().await;
    workers[0].get("/a/1").await.assert_stored();

    for (old, mut selector) in (1..).zip(selectors()) {
        let gate = Gate::closed();
        let held_back = answer(old + 1).after(&gate);
        origin.answer(move |_| held_back.clone());
        selector["soft"] = true.into();
        assert_eq!(envoy.purge(selector).await.json()["soft"], true);

        for worker in workers.iter().cycle().take(10) {
            let response = worker.get("/a/1").await;
            response.assert_hit().assert_body(format!("v{old}")).assert_detail("soft-purged");
            assert!(response.cache_param("ttl").unwrap().starts_with('-'));
        }
        gate.open();
        for worker in &workers {
            assert_eq!(
                until_hit(worker.get("/a/1"), &format!("v{}", old + 1)).await.detail(),
                None
            );
        }
        assert_eq!(origin.count_for("/a/1"), old + 1);
    }
}

#[tokio::test]
async fn a_soft_purge_of_what_may_not_be_served_stale_makes_the_next_request_revalidate() {
    let origin = counting(|seen, _| match seen.header("if-none-match") {
        Some(_) => Reply::status(304).cache_control(FRESH).header("etag", "\"1\""),
        None => version(1).cache_control("max-age=3600, must-revalidate").header("etag", "\"1\""),
    })
    .await;
    let envoy = Envoy::start(&origin, with_admin("")).await;
    envoy.get("/a").await.assert_stored();

    envoy.admin("POST", "/purge?all=true&soft=true").await.assert_status(200);
    let response = envoy.get("/a").await;
    assert_eq!(response.assert_body("v1").cache_param("fwd-status"), Some("304"), "{response:?}");
    assert_eq!(envoy.get("/a").await.assert_hit().detail(), None);
}

#[tokio::test]
async fn a_successful_write_purges_the_groups_it_names_on_its_own_host() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, "").await;
    let get =
        |path, groups| envoy.get(path).asking_cache_control(FRESH).asking("cache-groups", groups);
    let requests = [
        get("/a", r#""red""#),
        get("/b", r#""blue", "green""#),
        get("/c", r#""Red""#),
        get("/a", r#""red""#).host("other.test"),
    ];
    assert_eq!(are_hits(&requests).await, [false; 4]);
    let write = |method| {
        envoy.request(method, "/write").asking("cache-group-invalidation", r#""red", "green""#)
    };

    write("GET").await.assert_status(200);
    write("POST").header("x-status", "500").await.assert_status(500);
    assert_eq!(are_hits(&requests).await, [true; 4]);
    write("POST").await.assert_status(200);
    assert_eq!(are_hits(&requests).await, [false, false, true, true]);
}
