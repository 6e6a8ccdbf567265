//! A hit looks like the miss that filled it, though Envoy treats it as a local reply.

use std::collections::BTreeMap;

use hotcache_kit::config::{ORIGIN, merged, route};
use hotcache_kit::{Client, Envoy, Origin, Reply, Response, json};

use crate::support::*;

/// Headers about one delivery, not about the response.
const INCIDENTAL: [&str; 6] = [
    "age",
    "cache-status",
    "date",
    "content-length",
    "transfer-encoding",
    "x-envoy-upstream-service-time",
];

#[track_caller]
fn assert_alike(found: &Response, miss: &Response) {
    let essence = |response: &Response| {
        let mut headers = BTreeMap::<String, Vec<String>>::new();
        for (name, value) in
            response.headers.iter().filter(|(name, _)| !INCIDENTAL.contains(&name.as_str()))
        {
            let items = value
                .as_bytes()
                .split(|byte| *byte == b',')
                .map(|item| item.trim_ascii().escape_ascii().to_string());
            headers.entry(name.to_string()).or_default().extend(items);
        }
        (response.status, headers, response.body.clone())
    };
    assert_eq!(essence(found), essence(miss), "{}", found.cache_status());
}

async fn assert_hits_are_alike(envoy: &Envoy, path: &str) {
    let miss = envoy.get(path).await;
    for client in [Client::http1(envoy.addr()).await, Client::http2(envoy.addr()).await] {
        assert_alike(client.get(path).await.assert_hit(), &miss);
    }
}

async fn varied() -> Origin {
    Origin::start(|seen| {
        let reply = match seen.path() {
            "/untyped" => Reply::ok("no type"),
            "/empty" => Reply::ok("").header("content-type", "application/json"),
            "/no-content" => Reply::status(204),
            "/missing" => Reply::status(404).body("{}").header("content-type", "application/json"),
            _ => Reply::ok("{}")
                .header("content-type", "application/json")
                .header("link", "</a>")
                .header("link", "</b>"),
        };
        reply.cache_control(FRESH).header("x-edge", "origin")
    })
    .await
}

const VARIED: [&str; 5] = ["/untyped", "/empty", "/no-content", "/missing", "/repeats"];

#[tokio::test]
async fn content_types_and_repeated_headers_are_as_the_origin_sent_them() {
    let origin = varied().await;
    let envoy = Envoy::start(&origin, "").await;
    for path in VARIED {
        assert_hits_are_alike(&envoy, path).await;
    }
}

#[tokio::test]
async fn headers_that_the_route_adds_are_not_doubled() {
    let origin = varied().await;
    let added = json!({"response_headers_to_add": added_headers(&[("x-frame-options", "DENY"), ("x-edge", "route")])});
    let envoy = Envoy::builder()
        .origin(&origin)
        .routes([merged(route("/", ORIGIN), added)])
        .config("")
        .start()
        .await;
    for path in VARIED {
        assert_hits_are_alike(&envoy, path).await;
    }
}

#[tokio::test]
async fn local_reply_config_does_not_rewrite_a_hit() {
    let origin = varied().await;
    let is_404 = json!({"status_code_filter": {"comparison": {"op": "EQ", "value": {"default_value": 404, "runtime_key": "none"}}}});
    let mapper = json!({"filter": is_404, "status_code": 418, "body": {"inline_string": "mapped"}, "headers_to_add": added_headers(&[("x-local", "1")])});
    let format = json!({"json_format": {"error": "%LOCAL_REPLY_BODY%"}});
    let replies = json!({"local_reply_config": {"mappers": [mapper], "body_format": format}});
    let envoy = Envoy::builder().origin(&origin).hcm(replies).config("").start().await;

    for path in VARIED {
        assert_hits_are_alike(&envoy, path).await;
    }
    envoy.request("HEAD", "/untyped").await.assert_hit().assert_header("content-length", "7");
}

#[tokio::test]
async fn revalidated_and_rescued_answers_look_like_the_miss_too() {
    let origin = counting(|seen, n| match (n, seen.path()) {
        (1, _) => Reply::ok("no type")
            .cache_control("max-age=1, stale-if-error=3600")
            .header("etag", "\"1\""),
        (_, "/revalidated") => Reply::status(304).header("etag", "\"1\""),
        (_, "/empty-error") => Reply::status(503),
        _ => Reply::status(503).body("down").header("content-type", "text/html"),
    })
    .await;
    let added = json!({"response_headers_to_add": added_headers(&[("x-frame-options", "DENY")])});
    let replies = json!({"local_reply_config": {"body_format": {"json_format": {"error": "%LOCAL_REPLY_BODY%"}}}});
    let envoy =
        (Envoy::builder().origin(&origin).routes([merged(route("/", ORIGIN), added)]).hcm(replies))
            .main(|main| main.before(cors_filter()).virtual_host(cors_policy()))
            .config("")
            .start()
            .await;
    let requests = ["/error", "/empty-error", "/revalidated"]
        .map(|path| envoy.get(path).header("origin", "https://shop.test"));
    let misses = hotcache_kit::all(requests.clone()).await;
    expire().await;

    for (request, miss) in requests.into_iter().zip(misses) {
        assert_alike(request.await.assert_fwd("stale"), &miss);
    }
}

#[tokio::test]
async fn hop_by_hop_headers_are_not_stored_and_the_origins_date_is() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, "").await;
    let date = http_date(-100);
    let fill = envoy
        .get("/a")
        .asking_cache_control(FRESH)
        .asking("date", &date)
        .asking("connection", "x-hop");
    fill.asking("x-hop", "1")
        .asking("keep-alive", "timeout=5")
        .asking("proxy-authenticate", "Basic")
        .await
        .assert_stored();

    let hit = envoy.get("/a").await;
    // A date is rounded down by up to a second.
    assert!(hit.assert_hit().assert_header("date", date).age() >= Some(99));
    hit.assert_no_header("x-hop")
        .assert_no_header("keep-alive")
        .assert_no_header("proxy-authenticate");
}

#[tokio::test]
async fn header_bytes_that_are_not_utf8_pass_and_are_stored_unchanged() {
    let origin = counting(|seen, n| {
        let reply = version(n).header("x-name", &seen.headers["x-name"]).header("vary", "x-name");
        reply.cache_control(if n == 1 { BRIEF } else { FRESH })
    })
    .await;
    let envoy = Envoy::start(&origin, "").await;
    let named = |name: &[u8]| envoy.get("/a").header("x-name", name);

    named(b"caf\xe9").await.assert_stored().assert_header("x-name", b"caf\xe9");
    named(b"caf\xe9").await.assert_hit().assert_header("x-name", b"caf\xe9");
    expire().await;
    until_hit(named(b"caf\xe9"), "v2").await.assert_header("x-name", b"caf\xe9");
    named(b"caf\xff").await.assert_stored().assert_header("x-name", b"caf\xff");

    for name in [
        "cookie",
        "cache-control",
        "range",
        "if-none-match",
        "if-modified-since",
        "accept-encoding",
        "origin",
        "x-hotcache-debug",
    ] {
        named(b"caf\xe9").header(name, b"\xff\xfe=\x80").await.assert_status(200);
    }
}

#[tokio::test]
async fn a_header_that_the_route_computes_is_never_another_callers() {
    let origin = versions(FRESH).await;
    let greeting =
        json!({"response_headers_to_add": added_headers(&[("x-hello", "%REQ(x-name)%")])});
    let routes = [merged(route("/", ORIGIN), greeting)];
    let envoy = Envoy::builder().origin(&origin).routes(routes).config("").start().await;
    envoy.get("/a").header("x-name", "bobby").await.assert_stored();

    for worker in envoy.workers_http2().await {
        worker.get("/a").header("x-name", "bob").await.assert_hit().assert_header("x-hello", "bob");
        worker.get("/a").await.assert_hit().assert_no_header("x-hello");
    }
}
