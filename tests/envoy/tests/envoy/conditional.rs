//! Conditional, HEAD and range requests.

use hotcache_kit::{Client, Envoy, Origin, Reply};

use crate::support::*;

const BODY: &str = "0123456789";
const ETAG: &str = "\"one\"";
const MODIFIED: &str = "Tue, 15 Nov 1994 12:45:26 GMT";
const EARLIER: &str = "Mon, 14 Nov 1994 12:45:26 GMT";

/// Honours `if-none-match` and one range, as a file server would.
async fn file_server() -> Origin {
    Origin::start(|seen| {
        let reply = match (seen.header("if-none-match"), seen.header("range")) {
            (Some(ETAG), _) => Reply::status(304),
            (_, Some("bytes=2-4")) => {
                Reply::status(206).body("234").header("content-range", "bytes 2-4/10")
            }
            _ => Reply::ok(BODY).header("content-length", "10"),
        };
        reply
            .cache_control(FRESH)
            .header("etag", ETAG)
            .header("last-modified", MODIFIED)
            .header("content-type", "text/csv")
    })
    .await
}

async fn both_protocols(envoy: &Envoy) -> [Client; 2] {
    [Client::http1(envoy.addr()).await, Client::http2(envoy.addr()).await]
}

#[tokio::test]
async fn conditions_are_answered_from_the_store() {
    let origin = file_server().await;
    let envoy = Envoy::start(&origin, "").await;
    envoy.get("/a").await.assert_stored();

    for client in both_protocols(&envoy).await {
        let with = |name, value| client.get("/a").header(name, value);
        for tags in [ETAG, "W/\"one\"", "\"zero\", \"one\"", "*"] {
            with("if-none-match", tags)
                .await
                .assert_hit()
                .assert_status(304)
                .assert_header("etag", ETAG)
                .assert_body("");
        }
        with("if-modified-since", MODIFIED).await.assert_status(304);
        with("if-modified-since", EARLIER).await.assert_body(BODY);
        with("if-none-match", "\"zero\"")
            .header("if-modified-since", MODIFIED)
            .await
            .assert_body(BODY);
    }
    assert_eq!(origin.count(), 1);
}

#[tokio::test]
async fn a_cold_conditional_request_does_not_keep_a_url_from_being_cached() {
    let origin = file_server().await;
    let envoy = Envoy::start(&origin, "").await;

    for _ in 0..3 {
        envoy.get("/a").header("if-none-match", ETAG).await.assert_status(304).assert_body("");
    }
    envoy.get("/a").await.assert_status(200).assert_body(BODY);
    envoy.get("/a").await.assert_hit().assert_body(BODY);
    assert!(origin.count() <= 2, "{:?}", origin.requests());
}

#[tokio::test]
async fn head_get_head_gives_the_get_its_body_and_each_head_the_true_length() {
    let origin = file_server().await;
    let envoy = Envoy::start(&origin, "").await;

    for (client, path) in both_protocols(&envoy).await.iter().zip(["/a", "/b"]) {
        let cold = client.request("HEAD", path).await;
        client.get(path).await.assert_body(BODY);
        let warm = client.request("HEAD", path).await;
        for head in [&cold, warm.assert_hit()] {
            head.assert_status(200)
                .assert_header("content-length", "10")
                .assert_header("content-type", "text/csv")
                .assert_body("");
        }
        client.get(path).await.assert_hit().assert_body(BODY);
    }
}

#[tokio::test]
async fn single_ranges_are_answered_from_the_store() {
    let origin = file_server().await;
    let envoy = Envoy::start(&origin, "").await;
    envoy.get("/a").await.assert_stored();

    for client in both_protocols(&envoy).await {
        let range = |range| client.get("/a").header("range", range);
        for (asked, given, body) in [
            ("bytes=2-4", "2-4", "234"),
            ("bytes=7-", "7-9", "789"),
            ("bytes=-2", "8-9", "89"),
            ("bytes=8-99", "8-9", "89"),
        ] {
            range(asked)
                .await
                .assert_status(206)
                .assert_header("content-range", format!("bytes {given}/10"))
                .assert_body(body);
        }
        range("bytes=10-").await.assert_status(416).assert_header("content-range", "bytes */10");
        range("bytes=2-4").header("if-range", ETAG).await.assert_status(206);
        for outdated in ["\"zero\"", "W/\"one\"", EARLIER] {
            range("bytes=2-4")
                .header("if-range", outdated)
                .await
                .assert_status(200)
                .assert_body(BODY);
        }
        range("pages=1").await.assert_status(200).assert_body(BODY);
    }
    assert_eq!(origin.count(), 1);
}

#[tokio::test]
async fn a_plain_request_after_a_range_on_one_connection_gets_a_full_200() {
    let origin = file_server().await;
    let envoy = Envoy::start(&origin, "").await;
    let client = Client::http1(envoy.addr()).await;

    for _cold_then_warm in 0..2 {
        client.get("/a").header("range", "bytes=2-4").await.assert_status(206).assert_body("234");
        client
            .get("/a")
            .await
            .assert_status(200)
            .assert_no_header("content-range")
            .assert_body(BODY);
    }
}
