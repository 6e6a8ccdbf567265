//! Asking the origin whether a stale entry still holds.

use hotcache_kit::{Envoy, Origin, Reply, eventually};

use crate::support::*;

const MODIFIED: &str = "Tue, 15 Nov 1994 12:45:26 GMT";

/// Sends a 1,000-second-old "document" that lasts one more second, and `not_modified` to a match.
async fn validating(directives: &'static str, not_modified: Reply) -> Origin {
    Origin::start(move |seen| {
        let (validator, condition, value) = match seen.path() {
            "/dated" => ("last-modified", "if-modified-since", MODIFIED),
            _ => ("etag", "if-none-match", "\"one\""),
        };
        if seen.header(condition) == Some(value) {
            return not_modified.clone().header(validator, value);
        }
        let reply =
            Reply::ok("document").header(validator, value).header("content-type", "text/html");
        reply
            .cache_control(directives)
            .header("age", "1000")
            .header("x-note", "old")
            .header("x-kept", "yes")
    })
    .await
}

fn not_modified() -> Reply {
    Reply::status(304).cache_control(FRESH).header("x-note", "new")
}

#[tokio::test]
async fn a_304_gives_an_unconditional_client_the_body_and_restarts_its_age() {
    let origin = validating("max-age=1001", not_modified()).await;
    let envoy = Envoy::start(&origin, "").await;
    envoy.get("/tagged").await;
    envoy.get("/dated").await;
    expire().await;

    for path in ["/tagged", "/dated"] {
        let revalidated = envoy.get(path).await;
        assert_eq!(revalidated.assert_fwd("stale").cache_param("fwd-status"), Some("304"));
        let hit = envoy.get(path).await;
        assert!(hit.assert_hit().age().unwrap() < 1000, "{hit:?}");
        for response in [revalidated, hit] {
            response
                .assert_status(200)
                .assert_body("document")
                .assert_header("content-type", "text/html");
            response.assert_header("x-note", "new").assert_header("x-kept", "yes");
        }
        assert_eq!(origin.count_for(path), 2);
    }
}

#[tokio::test]
async fn a_background_refresh_revalidates_too() {
    let origin = validating("max-age=1001, stale-while-revalidate=3600", not_modified()).await;
    let envoy = Envoy::start(&origin, "").await;
    envoy.get("/tagged").await.assert_stored();
    expire().await;

    let renewed = eventually("the 304 is merged", async || {
        let response = envoy.get("/tagged").await;
        (response.assert_hit().assert_body("document").header("x-note") == Some("new"))
            .then_some(response)
    })
    .await;
    assert!(renewed.age().unwrap() < 1000, "{renewed:?}");
    assert!(origin.last().is_callout());
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn no_cache_revalidates_every_time() {
    let origin = validating("no-cache", Reply::status(304)).await;
    let envoy = Envoy::start(&origin, "").await;

    for _ in 0..3 {
        envoy.get("/tagged").await.assert_status(200).assert_body("document");
    }
    envoy
        .get("/tagged")
        .header("if-none-match", "\"one\"")
        .await
        .assert_status(304)
        .assert_body("");
    envoy
        .get("/tagged")
        .header("if-none-match", "\"other\"")
        .await
        .assert_status(200)
        .assert_body("document");
    assert_eq!(origin.count(), 5);
    assert_eq!(origin.requests()[2].header("if-none-match"), Some("\"one\""));
}

#[tokio::test]
async fn a_304_never_changes_the_stored_length_or_encoding() {
    let lying = not_modified().header("content-length", "0").header("content-encoding", "gzip");
    let origin = validating("no-cache", lying).await;
    let envoy = Envoy::start(&origin, "").await;

    for _ in 0..3 {
        envoy
            .get("/tagged")
            .await
            .assert_body("document")
            .assert_header("content-length", "8")
            .assert_no_header("content-encoding");
    }
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn a_cookie_on_a_304_reaches_only_the_caller_it_was_set_for() {
    let origin = validating("no-cache", not_modified().header("set-cookie", "id=alice")).await;
    let envoy = Envoy::start(&origin, "").await;
    envoy.get("/tagged").await;

    // The 304 may be passed over for a whole response, which sets no cookie.
    let alice = envoy.get("/tagged").await;
    let was_set = origin.last().header("if-none-match").is_some();
    assert_eq!(alice.assert_body("document").header("set-cookie"), was_set.then_some("id=alice"));
    origin.answer(|_| Reply::ok("document"));
    envoy.get("/tagged").await.assert_body("document").assert_no_header("set-cookie");
}

#[tokio::test]
async fn a_workers_first_expired_entry_costs_one_request_even_if_its_headers_changed() {
    let origin = validating("no-cache", not_modified()).await;
    let envoy = Envoy::start(&origin, "").await;
    envoy.get("/tagged").await;

    origin.answer(|_| Reply::ok("changed").header("content-type", "text/html"));
    envoy.get("/tagged").await.assert_body("changed");
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn a_changed_document_replaces_the_entry() {
    let origin = validating("no-cache", not_modified()).await;
    let envoy = Envoy::start(&origin, "").await;
    envoy.get("/tagged").await;

    origin.answer(|_| Reply::ok("changed").cache_control(FRESH).header("etag", "\"two\""));
    envoy.get("/tagged").await.assert_stored().assert_body("changed");
    envoy.get("/tagged").await.assert_hit().assert_body("changed").assert_no_header("x-kept");
}
