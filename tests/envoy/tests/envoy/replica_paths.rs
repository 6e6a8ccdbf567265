//! `replicas.rewrite`: a hot key is fetched from suffixed paths, and else from the plain one.

use std::collections::BTreeSet;

use hotcache_kit::config::{ORIGIN, cluster, http2, merged, route};
use hotcache_kit::{Envoy, Origin, Reply, Request, Response, Seen, all, eventually, json, until};

use crate::hot_keys::{hash_balanced, hosts};
use crate::support::*;

const CONFIG: &str = r#"
max_object_size: 10KiB
rules:
  - replicas:
      count: 16
      user_id: {header: x-visitor}
      hot_paths: [/kv/hot]
      hot_rate: 1000000/s
      rewrite: "{path}:{n}""#;

fn echo_target(seen: &Seen) -> Reply {
    Reply::ok(seen.target.clone()).cache_control("no-store")
}

fn is_for_replica(seen: &Seen) -> bool {
    seen.path().contains(':')
}

/// Repeats the request until a replica answers it.
async fn from_replica(request: Request) -> Response {
    eventually("a replica answers", async || {
        Some(request.clone().await)
            .filter(|response| response.assert_status(200).text().contains(':'))
    })
    .await
}

#[tokio::test]
async fn a_hot_key_gets_its_users_suffix_after_the_routes_own_changes() {
    let origin = Origin::start(echo_target).await;
    let changes = json!({
        "route": {"prefix_rewrite": "/v2/", "host_rewrite_literal": "store.test"},
        "request_headers_to_add": added_headers(&[("x-team", "fares")]),
        "request_headers_to_remove": ["x-internal"],
        "response_headers_to_add": added_headers(&[("x-edge", "one")]),
    });
    let envoy = Envoy::builder().origin(&origin).routes([merged(route("/kv/", ORIGIN), changes)]);
    let envoy = envoy.config(CONFIG).start().await;
    let get = |target, user: u32| {
        envoy.get(target).header("x-visitor", user.to_string()).header("x-internal", "forged")
    };

    let mut targets = BTreeSet::new();
    for user in 0..20 {
        let response = from_replica(get("/kv/hot?a=1", user)).await;
        response.assert_header("x-edge", "one").assert_detail("no-store");
        let seen = origin.last();
        assert_eq!((&*seen.host, seen.header("x-team")), ("store.test", Some("fares")));
        assert_eq!(seen.header("x-internal"), None);
        from_replica(get("/kv/hot?a=1", user)).await.assert_body(&response.body);
        targets.insert(seen.target);
        get("/kv/cold", user).await.assert_body("/v2/cold");
    }
    let possible: BTreeSet<_> = (0..16).map(|n| format!("/v2/hot:{n}?a=1")).collect();
    assert!(targets.len() > 8 && targets.is_subset(&possible), "{targets:?}");
}

#[tokio::test]
async fn a_suffixed_path_never_reaches_a_route_that_was_not_judged() {
    let (origin, guarded) = (Origin::start(echo_target).await, Origin::start(echo_target).await);
    let envoy = Envoy::builder().origin(&origin).cluster(cluster("guarded", &[guarded.addr()]));
    let envoy = envoy.routes([route("/kv/hot:", "guarded"), route("/", ORIGIN)]);
    let envoy = envoy.config(CONFIG).start().await;

    for _ in 0..10 {
        from_replica(envoy.get("/kv/hot")).await;
    }
    assert_eq!(guarded.count(), 0);
}

#[tokio::test]
async fn whatever_a_replica_cannot_answer_comes_from_the_plain_key() {
    let origin = Origin::start(echo_target).await;
    let envoy = Envoy::start(&origin, CONFIG).await;
    let failures = [
        Reply::status(404),
        Reply::status(500),
        Reply::reset(),
        Reply::ok("cut").then_abort(),
        Reply::ok(noise(20_000)),
    ];

    for failure in failures {
        origin.answer(
            move |seen| if is_for_replica(seen) { failure.clone() } else { echo_target(seen) },
        );
        let attempts = || origin.requests().into_iter().filter(is_for_replica).count();
        let before = attempts();
        until("replicas have been tried", async || {
            envoy.get("/kv/hot").await.assert_status(200).assert_body("/kv/hot");
            attempts() > before + 1
        })
        .await;
    }
    assert_eq!(envoy.metric("hotcache_origin_errors").await, 0);
}

#[tokio::test]
async fn writes_credentials_and_what_needs_a_later_filter_keep_the_plain_path() {
    let origin = Origin::start(echo_target).await;
    let envoy = Envoy::builder().origin(&origin).after(cors_filter());
    let envoy = envoy.main(|main| main.virtual_host(cors_policy())).config(CONFIG).start().await;
    from_replica(envoy.get("/kv/hot")).await;

    for _ in 0..10 {
        envoy.request("PUT", "/kv/hot").body("x").await.assert_body("/kv/hot");
        assert!(!origin.last().header("x-hotcache-shard").unwrap().contains(':'));
        envoy.get("/kv/hot").header("authorization", "Bearer x").await.assert_body("/kv/hot");
        let cross_origin = envoy.get("/kv/hot").header("origin", "https://shop.test").await;
        cross_origin.assert_header("access-control-allow-origin", "https://shop.test");
    }
}

#[tokio::test]
async fn one_entry_serves_every_suffix_and_is_refreshed_from_a_replica_or_else_the_plain_key() {
    let origin = Origin::start(|seen| Reply::ok(seen.target.clone()).cache_control(BRIEF)).await;
    let envoy = Envoy::start(&origin, CONFIG).await;
    envoy.get("/kv/hot").await.assert_stored();
    from_replica(envoy.get("/kv/hot")).await.assert_hit();

    origin.answer(|seen| match is_for_replica(seen) {
        true => Reply::status(404),
        false => Reply::ok("plain").cache_control(FRESH),
    });
    until("the plain key has refreshed it", async || {
        envoy.get("/kv/hot").await.assert_status(200).assert_hit().body == "plain"
    })
    .await;
    let users = (0..30).map(|user| envoy.get("/kv/hot").header("x-visitor", user.to_string()));
    for response in all(users).await {
        response.assert_hit().assert_body("plain");
    }
}

#[tokio::test]
async fn replicas_spread_over_a_hash_balanced_cluster_each_to_one_host() {
    let hosts = hosts(4, echo_target).await;
    let envoy = hash_balanced(&hosts, |cluster| cluster).config(CONFIG).start().await;
    for _ in 0..100 {
        from_replica(envoy.get("/kv/hot")).await;
    }

    let targets = |host: &Origin| -> BTreeSet<_> {
        host.requests().into_iter().filter(is_for_replica).map(|seen| seen.target).collect()
    };
    let by_host: Vec<_> = hosts.iter().map(targets).filter(|held| !held.is_empty()).collect();
    assert!(by_host.len() > 1);
    assert!(by_host.iter().map(BTreeSet::len).sum::<usize>() <= 16, "{by_host:?}");
}

#[tokio::test]
async fn an_http2_cluster_gets_suffixed_paths_too() {
    let origin = Origin::start(echo_target).await;
    let envoy = Envoy::builder().cluster(http2(cluster(ORIGIN, &[origin.addr()])));
    let envoy = envoy.config(CONFIG).start().await;

    from_replica(envoy.get("/kv/hot")).await;
    assert_eq!(origin.last().host, "app.test");
}
