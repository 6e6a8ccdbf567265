//! `mode: shadow`.

use hotcache_kit::config::{ORIGIN, route};
use hotcache_kit::{Envoy, Gate, Listener, Origin, Reply, Request, Seen, all, until};

/// Every setting here would change a request or a response if the rule were serving.
const CONFIG: &str = "
rules:
  - name: trial
    mode: shadow
    audience: everyone
    default_ttl: 10m
    stale_if_error: 1h
    key: {ignore_query: [utm_*], sort_query: true}
    ignore_cookies: [_ga*]
    strip_set_cookie: [lb]
    accept: application/json
    projection: {query: fields}
    replicas: {count: 4, hot_paths: [/a]}
";

/// Shadow hits, misses, and mismatches for the same caller and for others.
async fn wait_for_counts(envoy: &Envoy, expected: [u64; 4]) {
    for (name, expected) in ["hits", "misses", "mismatches_same_caller", "mismatches_other_caller"]
        .into_iter()
        .zip(expected)
    {
        let name = format!("hotcache_shadow_{name}");
        until(&format!("{name} reaches {expected}"), async || {
            envoy.metric(&name).await >= expected
        })
        .await;
        assert_eq!(envoy.metric(&name).await, expected, "{name}");
    }
}

#[tokio::test]
async fn requests_and_responses_are_the_same_as_with_no_filter() {
    let origin = Origin::start(|seen| match seen.header("x-fail") {
        Some(_) => Reply::status(503).body("down"),
        None => Reply::ok(r#"{"a":1,"b":2}"#)
            .header("content-type", "application/json")
            .header("etag", "\"1\"")
            .header("set-cookie", "lb=1")
            .header("surrogate-key", "t"),
    })
    .await;
    let plain = Listener::new("plain").routes([route("/", ORIGIN)]);
    let envoy = Envoy::builder().origin(&origin).config(CONFIG).listener(plain).start().await;

    let exchange =
        async |listener: &str, method: &str, target: &str, (name, value): (&str, &str)| {
            let before = origin.count();
            let mut response = Request::to(envoy.listener(listener), method, target)
                .header("x-request-id", "1")
                .header(name, value)
                .await;
            assert_eq!(origin.count(), before + 1);
            response.headers.remove("date");
            response.headers.remove("x-envoy-upstream-service-time");
            let Seen { method, host, target, headers, .. } = origin.last();
            ((method, host, target, headers), (response.status, response.headers, response.body))
        };
    let headers = [
        ("cookie", "_ga=1; session=2"),
        ("accept", "text/html"),
        ("accept-encoding", "gzip, br"),
        ("if-none-match", "\"1\""),
        ("range", "bytes=0-1"),
        ("cache-control", "only-if-cached"),
        ("x-staleness-bound", "soon"),
        ("x-hotcache-shard", "mine"),
        ("x-fail", "1"),
    ];
    for (method, target) in
        [("GET", "/a?z=1&utm_x=1&b=2"), ("GET", "/a?fields=a"), ("HEAD", "/a"), ("POST", "/a")]
    {
        for header in headers {
            let shadowed = exchange("main", method, target, header).await;
            assert_eq!(
                shadowed,
                exchange("plain", method, target, header).await,
                "{method} {target} {header:?}"
            );
        }
    }
}

#[tokio::test]
async fn concurrent_requests_do_not_wait_for_each_other() {
    let gate = Gate::closed();
    let held = gate.clone();
    let origin = Origin::start(move |_| Reply::ok("page").after(&held)).await;
    let envoy = Envoy::start(&origin, CONFIG).await;
    let crowd = all((0..5).map(|_| envoy.get("/page")));
    origin.wait_for(5).await;
    gate.open();
    assert!(crowd.await.iter().all(|response| response.text() == "page"));
}

#[tokio::test]
async fn an_origin_that_gives_everyone_the_same_answer_shows_hits_and_no_mismatches() {
    let origin = Origin::start(|_| Reply::ok("catalogue")).await;
    let envoy = Envoy::start(&origin, CONFIG).await;
    for user in ["ann", "ann", "bob", "eve"] {
        envoy.get("/page").header("authorization", user).await.assert_body("catalogue");
    }
    wait_for_counts(&envoy, [3, 1, 0, 0]).await;
    assert_eq!((origin.count(), envoy.metric("hotcache_hits").await), (4, 0));
}

#[tokio::test]
async fn an_origin_that_personalises_without_saying_so_is_reported() {
    let origin =
        Origin::start(|seen| Reply::ok(format!("hello {}", seen.header("authorization").unwrap())))
            .await;
    let envoy = Envoy::start(&origin, CONFIG).await;
    for user in ["ann", "ann", "bob", "eve"] {
        envoy.get("/page").header("authorization", user).await.assert_body(format!("hello {user}"));
    }
    wait_for_counts(&envoy, [3, 1, 0, 2]).await;
}

#[tokio::test]
async fn data_that_changes_within_its_lifetime_is_reported_apart() {
    let origin = Origin::start(|seen| Reply::ok(format!("version {}", seen.number))).await;
    let envoy = Envoy::start(&origin, CONFIG).await;
    for _ in 0..2 {
        envoy.get("/page").header("authorization", "ann").await;
    }
    wait_for_counts(&envoy, [1, 1, 1, 0]).await;
}
