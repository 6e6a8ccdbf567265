//! Admin calls with a body, however it is sent, and whether or not the plugin may read a body before
//! the headers have gone on. Istio's may not.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use hotcache_kit::config::{ORIGIN, cluster, http2, merged, route};
use hotcache_kit::{
    ADMIN_TOKEN, Builder, Bytes, Envoy, PATIENCE, Plugin, Value, all, json, sleep_ms,
};
use http_body_util::BodyExt;
use http_body_util::channel::Channel;
use hyper::client::conn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::admin::{entry, status_once, with_admin};
use crate::support::*;

const MAX_OBJECT_SIZE: usize = 2 << 20;
/// Longer than the filter waits for a stalled body before it lets the headers go.
const SLOW_MS: u64 = 700;

/// One way to send a body.
#[derive(Clone, Copy, Debug)]
struct Manner {
    is_http2: bool,
    states_length: bool,
    /// Before each half of the body.
    pause_ms: u64,
}

fn manners() -> impl Iterator<Item = Manner> {
    (0..8).map(|bits| Manner {
        is_http2: bits & 1 != 0,
        states_length: bits & 2 == 0,
        pause_ms: if bits & 4 == 0 { 0 } else { SLOW_MS },
    })
}

impl Manner {
    async fn send(self, envoy: &Envoy, method: &str, call: &str, body: Vec<u8>) -> (u16, Value) {
        let origin = if self.is_http2 { "http://app.test" } else { "" };
        let mut request = hyper::Request::builder()
            .method(method)
            .uri(format!("{origin}/_hotcache{call}"))
            .header("host", "app.test")
            .header("x-hotcache-token", ADMIN_TOKEN)
            .header("cache-control", FRESH);
        if self.states_length {
            request = request.header("content-length", body.len());
        }
        let (mut pieces, channel) = Channel::<Bytes, Infallible>::new(1);
        tokio::spawn(async move {
            for piece in body.chunks(body.len().div_ceil(2)) {
                sleep_ms(self.pause_ms).await;
                // A refusal may come before the end.
                pieces.send_data(Bytes::copy_from_slice(piece)).await.ok();
            }
        });
        let request = request.body(channel).unwrap();
        let socket = TokioIo::new(TcpStream::connect(envoy.addr()).await.unwrap());
        let exchange = async {
            if self.is_http2 {
                let (mut sender, connection) =
                    conn::http2::handshake(TokioExecutor::new(), socket).await?;
                tokio::spawn(connection);
                sender.send_request(request).await
            } else {
                let (mut sender, connection) = conn::http1::handshake(socket).await?;
                tokio::spawn(connection);
                sender.send_request(request).await
            }
        };
        let response = tokio::time::timeout(PATIENCE, exchange).await;
        let response = response.unwrap_or_else(|_| panic!("{self:?}: no answer"));
        let (head, body) =
            response.unwrap_or_else(|error| panic!("{self:?}: {error:?}")).into_parts();
        let body = body.collect().await.unwrap_or_else(|error| panic!("{self:?}: {error:?}"));
        let text = String::from_utf8_lossy(&body.to_bytes()).into_owned();
        (head.status.as_u16(), text.parse().unwrap_or_else(|_| panic!("{self:?}: {head:?} {text}")))
    }
}

fn proxy(may_read_early: bool) -> Builder {
    let plugin =
        Plugin::new(with_admin(&format!("memory: 256MiB\nmax_object_size: {MAX_OBJECT_SIZE}B")));
    let flag = json!({"allow_on_headers_stop_iteration": may_read_early});
    Envoy::builder().plugin(plugin.with(flag))
}

/// Pushes and purges in every manner at once, and checks that each took effect.
async fn exercise(envoy: Envoy) {
    let envoy = Arc::new(envoy);
    all(manners().enumerate().map(|(n, manner)| {
        let (envoy, path) = (envoy.clone(), format!("/{n}"));
        async move {
            for length in [10, 100_000, MAX_OBJECT_SIZE] {
                let (status, reply) =
                    manner.send(&envoy, "PUT", &entry(&path), noise(length)).await;
                assert_eq!(status, 200, "{manner:?}, {length} bytes: {reply}");
                envoy.get(&path).await.assert_hit().assert_body(noise(length));
            }
            let oversized = format!(r#"{{"all": true{}}}"#, " ".repeat(66_000));
            let (status, reply) = manner.send(&envoy, "POST", "/purge", oversized.into()).await;
            assert_eq!(status, 413, "{manner:?}: {reply}");
            let purge = json!({"url": format!("http://app.test{path}")}).to_string();
            let (status, reply) = manner.send(&envoy, "POST", "/purge", purge.into()).await;
            assert_eq!(status, 200, "{manner:?}: {reply}");
            envoy.get(&path).header("cache-control", "only-if-cached").await.assert_status(504);
        }
    }))
    .await;
}

#[tokio::test]
async fn a_plugin_that_may_read_early_takes_every_body_and_sends_the_origin_nothing() {
    let origin = versions(FRESH).await;
    exercise(proxy(true).origin(&origin).start().await).await;
    assert_eq!(origin.count(), 0);
}

#[tokio::test]
async fn any_other_plugin_takes_every_body_whichever_http_the_origin_speaks() {
    for speaking in [|cluster| cluster, http2] {
        let origin = versions(FRESH).await;
        exercise(proxy(false).cluster(speaking(cluster(ORIGIN, &[origin.addr()]))).start().await)
            .await;
        assert_eq!(origin.count(), 0, "no request was ever complete");
    }
}

#[tokio::test]
async fn an_origin_that_answers_without_reading_cuts_no_body_short() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let roomy = json!({"circuit_breakers": {"thresholds": [{"max_retries": 100}]}});
    let hasty = merged(cluster(ORIGIN, &[listener.local_addr().unwrap()]), roomy);
    let heard = Arc::new(Mutex::new(String::new()));
    let record = heard.clone();
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let record = record.clone();
            tokio::spawn(async move {
                socket.readable().await.ok();
                socket.write_all(b"HTTP/1.1 405 No\r\ncontent-length: 0\r\n\r\n").await.ok();
                let mut request = Vec::new();
                socket.read_to_end(&mut request).await.ok();
                record.lock().unwrap().push_str(&String::from_utf8_lossy(&request));
            });
        }
    });

    exercise(proxy(false).cluster(hasty).start().await).await;
    let heard = heard.lock().unwrap();
    assert!(!heard.is_empty() && !heard.contains(ADMIN_TOKEN) && !heard.contains("hotcache"));
    for request in heard.split_terminator("\r\n\r\n") {
        assert!(request.starts_with("OPTIONS / HTTP/1.1\r\n"), "{request}");
    }
}

#[tokio::test]
async fn with_no_route_for_the_options_a_body_is_refused_with_advice_and_a_query_still_purges() {
    let origin = versions(FRESH).await;
    let envoy = proxy(false).origin(&origin).routes([route("/a", ORIGIN)]).start().await;
    envoy.get("/a").await.assert_stored();

    let slowly = Manner { is_http2: false, states_length: true, pause_ms: SLOW_MS };
    let (status, reply) = slowly.send(&envoy, "POST", "/purge", br#"{"all": true}"#.into()).await;
    assert_eq!(status, 503);
    assert!(reply["error"].as_str().unwrap().contains("query parameters"), "{reply}");
    envoy.get("/a").await.assert_hit();

    envoy.admin("POST", "/purge?all=true").await.assert_status(200);
    envoy.get("/a").await.assert_body("v2");
}

#[tokio::test]
async fn a_body_that_breaks_off_stores_nothing_and_gives_its_memory_back() {
    let origin = versions(FRESH).await;
    for may_read_early in [true, false] {
        let envoy = proxy(may_read_early).origin(&origin).start().await;
        let used = |status: &Value| status["memory"]["used"].as_u64().unwrap();
        let before = used(&envoy.admin("GET", "/status").await.json());
        let head = format!(
            "PUT /_hotcache{} HTTP/1.1\r\nhost: app.test\r\nx-hotcache-token: {ADMIN_TOKEN}\r\n\
             cache-control: {FRESH}\r\ncontent-length: {MAX_OBJECT_SIZE}\r\n\r\n",
            entry("/a")
        );
        let mut socket = TcpStream::connect(envoy.addr()).await.unwrap();
        socket.write_all(&[head.into_bytes(), noise(MAX_OBJECT_SIZE - 1)].concat()).await.unwrap();
        status_once(&envoy, "the body is charged", |status| used(status) > before + (2 << 20) - 1)
            .await;

        drop(socket);
        status_once(&envoy, "the body is released", |status| used(status) < before + (2 << 20) - 1)
            .await;
        envoy.get("/a").await.assert_forwarded();
    }
}
