//! The cache among Envoy's own filters, over HTTP/1.1 and HTTP/2.

use hotcache_kit::config::{filter, typed};
use hotcache_kit::{Builder, Client, Envoy, Origin, Reply, Value, json};

use crate::support::*;

/// With the neighbour ahead of the cache, and behind it.
const PLACES: [fn(Builder, Value) -> Builder; 2] = [Builder::before, Builder::after];

async fn clients(envoy: &Envoy) -> [Client; 2] {
    [Client::http1(envoy.addr()).await, Client::http2(envoy.addr()).await]
}

#[tokio::test]
async fn each_site_gets_its_own_cors_headers_once() {
    for place in PLACES {
        let origin = versions(FRESH).await;
        let builder = Envoy::builder()
            .origin(&origin)
            .config("")
            .main(|main| main.virtual_host(cors_policy()));
        let envoy = place(builder, cors_filter()).start().await;

        for (round, client) in clients(&envoy).await.iter().enumerate() {
            for site in ["https://a.test", "https://b.test"] {
                let response = client.get("/a").header("origin", site).await;
                assert_eq!(
                    response.assert_header("access-control-allow-origin", site).is_hit(),
                    round > 0
                );
            }
            client.get("/a").await.assert_no_header("access-control-allow-origin");
            client
                .get("/a")
                .header("origin", "http://refused.test")
                .await
                .assert_no_header("access-control-allow-origin");
            let preflight = client.request("OPTIONS", "/a").header("origin", "https://a.test");
            preflight
                .header("access-control-request-method", "GET")
                .await
                .assert_header("access-control-allow-origin", "https://a.test");
        }
    }
}

#[tokio::test]
async fn the_compressor_compresses_hits_once_and_only_for_clients_that_accept_it() {
    let text = "a fare that compresses well, ".repeat(100);
    let gzip = typed("envoy.extensions.compression.gzip.compressor.v3.Gzip", json!({}));
    let compressor = filter(
        "compressor",
        "v3.Compressor",
        json!({"compressor_library": {"name": "gzip", "typed_config": gzip}}),
    );

    for place in PLACES {
        let reply =
            Reply::ok(text.clone()).cache_control(FRESH).header("content-type", "text/plain");
        let origin = Origin::start(move |_| reply.clone()).await;
        let envoy =
            place(Envoy::builder().origin(&origin).config(""), compressor.clone()).start().await;

        for client in clients(&envoy).await {
            let compressed = client.get("/a").header("accept-encoding", "gzip, br").await;
            assert_eq!(
                decoded(compressed.assert_header("content-encoding", "gzip")),
                text.as_bytes()
            );
            client.get("/a").await.assert_no_header("content-encoding").assert_body(&text);
        }
        assert!(origin.count() <= 2);
    }
}

#[tokio::test]
async fn a_caller_that_jwt_authn_or_rbac_denies_never_gets_a_hit() {
    let origin = versions(FRESH).await;
    let is_alice = json!({"header": {"name": "x-subject", "string_match": {"exact": "alice"}}});
    let policies = json!({"alice": {"permissions": [{"any": true}], "principals": [is_alice]}});
    let envoy = (Envoy::builder().origin(&origin).before(jwt_filter(json!({}))))
        .before(filter(
            "rbac",
            "v3.RBAC",
            json!({"rules": {"action": "ALLOW", "policies": policies}}),
        ))
        .config("rules: [{audience: everyone, override_ttl: 1h, stale_if_error: 1h}]")
        .start()
        .await;
    envoy.get("/a").header("authorization", bearer("alice")).await.assert_stored();

    for client in clients(&envoy).await {
        let with = |token| client.get("/a").header("authorization", token);
        for (request, status) in [
            (with(bearer("bob")), 403),
            (client.get("/a"), 403),
            (with("Bearer forged".into()), 401),
        ] {
            assert_ne!(request.await.assert_status(status).body, "v1");
        }
        with(bearer("alice")).await.assert_hit().assert_body("v1");
    }
}
