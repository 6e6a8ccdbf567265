//! Traffic that the cache leaves alone arrives intact and unbuffered.

use hotcache_kit::config::{ORIGIN, cluster, http2};
use hotcache_kit::{Client, Envoy, Gate, Origin, Reply, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

/// As eager to cache as a config can be.
const EAGER: &str = "max_object_size: 64KiB\nrules: [{audience: everyone, override_ttl: 1h}]";

#[tokio::test]
async fn different_posts_to_one_url_get_different_answers() {
    let origin = Origin::start(|seen| Reply::ok(seen.body.clone()).cache_control(FRESH)).await;
    let envoy = Envoy::start(&origin, EAGER).await;

    for body in [b"one".to_vec(), b"two".to_vec(), noise(3_000_000)] {
        envoy.request("POST", "/a").body(body.clone()).await.assert_fwd("method").assert_body(body);
    }
    envoy.get("/a").await.assert_body("");
}

#[tokio::test]
async fn overrides_and_a_get_with_a_body_neither_read_nor_write_an_entry() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, EAGER).await;
    envoy.get("/a").await.assert_stored();

    for (name, value) in [
        ("x-http-method-override", "DELETE"),
        ("x-http-method", "DELETE"),
        ("x-method-override", "DELETE"),
        ("x-original-url", "/admin"),
        ("x-rewrite-url", "/admin"),
    ] {
        envoy.get("/a").header(name, value).await.assert_not_stored();
        assert_eq!(origin.last().header(name), Some(value));
    }
    envoy.get("/a").body("a query").await.assert_not_stored();
    assert_eq!(origin.last().body, "a query");
    envoy.get("/a").await.assert_hit().assert_body("v1");
}

#[tokio::test]
async fn a_websocket_passes_through_even_where_its_url_is_held() {
    let origin = Origin::start(|seen| match seen.header("upgrade") {
        Some(protocol) => {
            Reply::status(101).header("connection", "upgrade").header("upgrade", protocol)
        }
        None => Reply::ok("page"),
    })
    .await;
    let upgrades = json!({"upgrade_configs": [{"upgrade_type": "websocket"}]});
    let envoy = Envoy::builder().origin(&origin).config(EAGER).hcm(upgrades).start().await;
    envoy.get("/a").await.assert_stored();

    let handshake = envoy
        .get("/a")
        .header("connection", "upgrade")
        .header("upgrade", "websocket")
        .stream()
        .await;
    handshake.head.assert_status(101);
    let mut socket = handshake.upgraded().await;
    for message in [7, 11] {
        socket.write_u64(message).await.unwrap();
        assert_eq!(socket.read_u64().await.unwrap(), message);
    }
}

#[tokio::test]
async fn grpc_and_trailers_pass_through() {
    let origin = counting(|seen, n| {
        let kind = seen.header("content-type").unwrap_or("text/plain");
        version(n)
            .header("content-type", kind)
            .cache_control(FRESH)
            .then_trailer("grpc-status", "0")
    })
    .await;
    let envoy = Envoy::builder()
        .cluster(http2(cluster(ORIGIN, &[origin.addr()])))
        .config(EAGER)
        .start()
        .await;
    let client = Client::http2(envoy.addr()).await;
    let grpc = |method, path| {
        client
            .request(method, path)
            .header("content-type", "application/grpc")
            .header("te", "trailers")
    };

    for request in
        [grpc("POST", "/call").body("\0\0\0\0\0"), grpc("GET", "/get"), client.get("/plain")]
    {
        for body in ["v1", "v2"] {
            assert_eq!(request.clone().await.assert_body(body).trailers["grpc-status"], "0");
        }
    }
}

#[tokio::test]
async fn event_streams_and_oversized_bodies_flow_before_they_end_and_hold_nobody_up() {
    let gate = Gate::closed();
    let events = Reply::ok("data: 1\n\n")
        .header("content-type", "text/event-stream")
        .then_wait(&gate)
        .then_chunk("end");
    let download = Reply::ok(noise(100_000)).then_wait(&gate).then_chunk("end");
    let origin =
        Origin::start(
            move |seen| if seen.path() == "/events" { events.clone() } else { download.clone() },
        )
        .await;
    let envoy = Envoy::start(&origin, format!("{PATIENT}\n{EAGER}")).await;

    for (path, start) in [("/events", b"data: 1\n\n".to_vec()), ("/download", noise(100_000))] {
        gate.close();
        let mut open = Vec::new();
        for _ in 0..3 {
            let mut response = envoy.get(path).stream().await;
            let mut received = Vec::new();
            while received.len() < start.len() {
                received.extend(response.chunk().await.unwrap());
            }
            assert!(received == start);
            open.push(response);
        }
        gate.open();
        for response in open {
            response.finish().await.assert_body("end");
        }
        envoy.get(path).await.assert_forwarded();
    }
}
