//! `PUT /entry`: what a writer sends becomes the URL's response, and nothing else does.

use hotcache_kit::{ADMIN_TOKEN, Envoy, Reply, json};

use crate::admin::{entry, with_admin};
use crate::support::*;

const RULES: &str = "
rules:
  - {match: {path_prefix: /own/}, audience: user, identity: [{header: x-user-id}]}
  - {match: {path_prefix: /granted/}, audience: everyone, default_ttl: 1h, key: {sort_query: true}}
  - {match: {path_prefix: /p/}, version_header: x-scn}";

#[tokio::test]
async fn a_push_is_served_on_every_worker_with_the_headers_that_describe_it() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, with_admin(RULES)).await;
    let described = [
        ("content-type", "application/json"),
        ("content-language", "en"),
        ("cache-control", FRESH),
        ("etag", "\"seven\""),
        ("surrogate-key", "people staff"),
        ("x-scn", "7"),
    ];
    let push = envoy.admin("PUT", &entry("/p/1")).header("x-hotcache-header-x-shelf", "top");
    let push = described.iter().fold(push, |push, (name, value)| push.header(name, value));

    let reply = push.body(r#"{"id":1}"#).await.assert_status(200).json();
    assert_eq!((&reply["stored"], &reply["version"]), (&json!(true), &json!("7")));
    for worker in envoy.workers().await {
        let response = worker.get("/p/1").await;
        response.assert_hit().assert_body(r#"{"id":1}"#).assert_header("x-shelf", "top");
        for (name, value) in described {
            response.assert_header(name, value);
        }
        worker.get("/p/1").header("if-none-match", "\"seven\"").await.assert_status(304);
    }
    envoy.get("/p/1").header("x-forwarded-proto", "https").await.assert_hit();
    assert_eq!(origin.count_for("/p/1"), 0);

    envoy.purge(json!({"tag": "staff"})).await.assert_status(200);
    envoy.get("/p/1").await.assert_body("v1");
}

#[tokio::test]
async fn a_push_may_have_no_body_a_gzip_body_or_only_the_rules_lifetime() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, with_admin(RULES)).await;
    let push = |target| envoy.admin("PUT", &entry(target));

    push("/p/empty").header("cache-control", FRESH).await.assert_status(200);
    envoy.get("/p/empty").await.assert_status(200).assert_hit().assert_body("");

    push("/granted/a?y=2&x=1").body("pushed").await.assert_status(200);
    envoy.get("/granted/a?x=1&y=2").await.assert_hit().assert_body("pushed");

    let packed = push("/granted/b").header("content-encoding", "gzip").body(gzip(b"pushed"));
    packed.await.assert_status(200);
    let response = envoy.get("/granted/b").header("accept-encoding", "gzip").await;
    assert_eq!(decoded(response.assert_hit()), b"pushed");
    envoy.get("/granted/b").await.assert_no_header("content-encoding");
}

#[tokio::test]
async fn the_callers_own_headers_are_not_stored() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, with_admin(RULES)).await;
    let own = ["authorization", "cookie", "x-api-key", "x-user-id", "user-agent", "x-anything"];
    let push = envoy.admin("PUT", &entry("/granted/a")).body("pushed");
    own.iter().fold(push, |push, name| push.header(name, "hunter2")).await.assert_status(200);

    let served = format!("{:?}", envoy.get("/granted/a").await.assert_hit());
    for secret in ["hunter2", ADMIN_TOKEN, "x-forwarded", "x-request-id"] {
        assert!(!served.contains(secret), "{served}");
    }
}

#[tokio::test]
async fn a_push_that_could_not_have_come_from_the_origin_is_refused_and_leaves_the_entry() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, with_admin(RULES)).await;
    envoy.get("/p/1").await.assert_stored();

    let bare = |target| envoy.admin("PUT", &entry(target)).body("pushed");
    let with = |name, value| bare("/p/1").header("cache-control", FRESH).header(name, value);
    for (push, status, problem) in [
        (bare("/p/1"), 422, "send Cache-Control"),
        (with("cache-control", "private"), 422, "private"),
        (with("cache-control", "no-store"), 422, "no-store"),
        (with("vary", "*"), 422, "vary"),
        (with("set-cookie", "session=1"), 422, "set-cookie"),
        (with("x-hotcache-header-set-cookie", "session=1"), 422, "set-cookie"),
        (with("x-hotcache-header-authorization", "Bearer x"), 400, "credential"),
        (with("x-hotcache-header-cookie", "session=1"), 400, "credential"),
        (with("x-hotcache-header-x-hotcache-token", ADMIN_TOKEN), 400, "credential"),
        (with("x-hotcache-header-content-length", "1"), 400, "content-length"),
        (with("x-hotcache-header-transfer-encoding", "chunked"), 400, "hop-by-hop"),
        (with("x-hotcache-header-", "nameless"), 400, "does not allow"),
        (with("content-range", "bytes 0-5/100"), 400, "content-range"),
        (with("x-scn", "seven"), 400, "x-scn"),
        (with("x-scn", "18446744073709551616"), 400, "x-scn"),
        (bare("/p/1\r\nx-injected: 1"), 400, "control character"),
        (bare("/own/1").header("cache-control", FRESH), 422, "no rule"),
        (bare("/unruled").header("cache-control", FRESH), 422, "no rule"),
    ] {
        let refusal = push.await.assert_status(status).json();
        assert!(refusal["error"].as_str().unwrap().contains(problem), "{problem}: {refusal}");
    }
    envoy.get("/p/1").await.assert_hit().assert_body("v1");
}

#[tokio::test]
async fn a_push_supersedes_every_variant_and_expires_like_any_entry() {
    let origin = counting(|_, n| version(n).cache_control(FRESH).header("vary", "x-shape")).await;
    let envoy = Envoy::start(&origin, with_admin(RULES)).await;
    let requests = [
        envoy.get("/p/1").header("x-shape", "round"),
        envoy.get("/p/1").header("x-shape", "square"),
        envoy.get("/p/1").header("origin", "https://shop.test"),
    ];
    for request in requests.clone() {
        request.await.assert_stored();
    }

    let push = envoy.admin("PUT", &entry("/p/1")).header("cache-control", BRIEF);
    push.body("pushed").await.assert_status(200);
    origin.answer(|_| Reply::ok("newer").cache_control(FRESH));
    let [round, square, cross_origin] = requests;
    cross_origin.await.assert_forwarded().assert_body("newer");
    for request in [round.clone(), square] {
        assert!(matches!(request.await.text(), "pushed" | "newer"));
    }
    until_hit(round, "newer").await;
}
