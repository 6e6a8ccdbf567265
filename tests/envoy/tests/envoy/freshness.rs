//! What is stored, and for how long.

use hotcache_kit::{Envoy, Request};

use crate::support::*;

/// The lifetime that a response was given, read from a hit. `None` if it is not reused.
async fn lifetime(request: Request) -> Option<u64> {
    request.clone().await;
    let second = Some(request.await).filter(|response| response.is_hit())?;
    Some(second.cache_param("ttl").unwrap().parse::<u64>().unwrap() + second.age().unwrap())
}

#[track_caller]
fn assert_about(lifetime: Option<u64>, expected: Option<u64>, case: &str) {
    let close =
        lifetime.zip(expected).is_some_and(|(found, expected)| found.abs_diff(expected) <= 2);
    assert!(close || lifetime == expected, "{case}: {lifetime:?}, expected {expected:?}");
}

#[tokio::test]
async fn with_no_rules_the_origins_headers_decide() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, "").await;
    let (now, later, earlier) = (http_date(0), http_date(900), http_date(-900));
    let cases: &[(&[_], _)] = &[
        (&[], None),
        (&[("cache-control", "max-age=600")], Some(600)),
        (&[("cache-control", "MAX-AGE=\"600\"")], Some(600)),
        (&[("cache-control", "max-age=600, s-maxage=1200")], Some(1200)),
        (&[("cache-control", "max-age=1200"), ("cache-control", "s-maxage=600")], Some(600)),
        (&[("cache-control", "x=\"no-store, max-age=1\", max-age=600")], Some(600)),
        (&[("cache-control", "max-age=600"), ("cache-control", "No-Store")], None),
        (&[("cache-control", "max-age=600, PRIVATE")], None),
        (&[("cache-control", "max-age=600, no-cache")], None),
        (&[("cache-control", "max-age=600, no-store, must-understand")], Some(600)),
        (&[("cache-control", "max-age=600"), ("age", "700")], None),
        (&[("cache-control", "max-age=600"), ("date", &earlier)], None),
        (&[("cache-control", "max-age=600"), ("expires", &earlier)], Some(600)),
        (&[("date", &now), ("expires", &later)], Some(900)),
        (
            &[("date", "Sun Aug  8 02:00:00 2094"), ("expires", "Thu Aug  8 02:10:00 2094")],
            Some(600),
        ),
        (&[("expires", "0")], None),
        (&[("last-modified", &earlier)], None),
        (&[("cache-control", "no-store"), ("cdn-cache-control", "max-age=600")], Some(600)),
        (&[("cache-control", "max-age=600"), ("cdn-cache-control", "no-store")], None),
    ];

    for (n, (headers, expected)) in cases.iter().enumerate() {
        let request = headers.iter().fold(envoy.get(&format!("/{n}")), |request, (name, value)| {
            request.asking(name, value)
        });
        assert_about(lifetime(request).await, *expected, &format!("{headers:?}"));
    }
}

#[tokio::test]
async fn a_rule_can_grant_replace_or_cap_a_lifetime() {
    let origin = obedient().await;
    let rules = "
rules:
  - {match: {path_prefix: /default}, audience: everyone, jitter: 0%, default_ttl: 10m}
  - {match: {path_prefix: /override}, audience: everyone, jitter: 0%, override_ttl: 10m}
  - {match: {path_prefix: /negative}, audience: everyone, jitter: 0%, negative_ttl: 10m}
  - {match: {path_prefix: /heuristic}, audience: everyone, jitter: 0%, heuristic_ttl: 10%}
  - {match: {path_prefix: /max}, jitter: 0%, max_ttl: 10m}";
    let envoy = Envoy::start(&origin, rules).await;

    for (n, (rule, status, directives, expected)) in [
        ("default", "200", "public", Some(600)),
        ("default", "200", "max-age=900", Some(900)),
        ("default", "200", "max-age=0", None),
        ("default", "404", "public", None),
        ("override", "200", "max-age=1", Some(600)),
        ("override", "200", "no-store", None),
        ("override", "200", "no-cache", None),
        ("override", "200", "private", None),
        ("negative", "404", "public", Some(600)),
        ("negative", "410", "public", Some(600)),
        ("negative", "500", "public", None),
        ("heuristic", "200", "public", Some(10_000)),
        ("max", "200", "max-age=9000", Some(600)),
        ("max", "200", "max-age=300", Some(300)),
    ]
    .into_iter()
    .enumerate()
    {
        let request = envoy
            .get(&format!("/{rule}/{n}"))
            .header("x-status", status)
            .asking_cache_control(directives);
        let request = request.asking("last-modified", &http_date(-100_000));
        assert_about(lifetime(request).await, expected, &format!("{rule}, {status}, {directives}"));
    }
}

#[tokio::test]
async fn a_cacheable_status_is_replayed_as_that_status() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, "").await;

    for status in [203, 204, 301, 302, 308, 404, 410] {
        let path = format!("/{status}");
        let request =
            envoy.get(&path).header("x-status", status.to_string()).asking_cache_control(FRESH);
        let miss = request.asking("location", "/elsewhere").await;
        miss.assert_status(status);
        envoy
            .get(&path)
            .await
            .assert_hit()
            .assert_status(status)
            .assert_header("location", "/elsewhere")
            .assert_body(&miss.body);
        assert_eq!(origin.count_for(&path), 1);
    }
}

#[tokio::test]
async fn an_expired_entry_is_fetched_again() {
    let origin = versions("max-age=1").await;
    let envoy = Envoy::start(&origin, "").await;
    envoy.get("/a").await.assert_body("v1");
    expire().await;
    envoy.get("/a").await.assert_forwarded().assert_body("v2");
}

#[tokio::test]
async fn a_successful_unsafe_request_invalidates_its_url_on_every_worker() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, "").await;
    let workers = envoy.workers().await;
    let read = |worker: usize, path| workers[worker].get(path).asking_cache_control(FRESH);

    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        read(0, "/a").await;
        read(1, "/a").await.assert_hit();
        workers[0].request(method, "/a").header("x-status", "500").await.assert_fwd("method");
        read(1, "/a").await.assert_hit();
        workers[0].request(method, "/a").await.assert_status(200);
        read(1, "/a").await.assert_stored();
    }

    read(0, "/made").await;
    envoy.request("POST", "/b").host("other.test").asking("location", "http://app.test/made").await;
    read(1, "/made").await.assert_hit();
    envoy.request("POST", "/b").asking("location", "/made").await;
    read(1, "/made").await.assert_stored();
}
