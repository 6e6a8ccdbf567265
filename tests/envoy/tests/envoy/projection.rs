//! One stored document answers every choice of its fields.

use hotcache_kit::{Envoy, Gate, Origin, Reply, Value, json};

use crate::support::*;

const CONFIG: &str = "
fetch_timeout: 2m
max_object_size: 64KiB
admin: {token: ADMIN_TOKEN}
rules: [{audience: everyone, projection: {query: fields}}]";

const PROFILE: &str = r#"{ "id": 12345678901234567890123, "score": 1.50e+2,
  "name": {"first": "Ren\u00e9e", "last": "Li"}, "jobs": [{"title": "a", "pay": 1}, {"pay": 2}] }"#;

async fn start(origin: &Origin) -> Envoy {
    Envoy::start(origin, CONFIG.replace("ADMIN_TOKEN", hotcache_kit::ADMIN_TOKEN)).await
}

fn document(body: impl Into<Vec<u8>>) -> Reply {
    Reply::ok(body.into()).header("content-type", "application/json").cache_control(FRESH)
}

#[tokio::test]
async fn a_thousand_projections_make_one_origin_request_and_one_entry_that_one_purge_removes() {
    let members = |set: usize, version: usize| -> Value {
        (0..10).filter(|bit| set >> bit & 1 == 1).map(|bit| (format!("f{bit}"), version)).collect()
    };
    let origin = counting(move |_, n| document(members(usize::MAX, n).to_string())).await;
    let envoy = start(&origin).await;
    let workers = envoy.workers().await;

    for version in [1, 2] {
        for (set, worker) in (1..=1000).zip(workers.iter().cycle()) {
            let expected = members(set, version);
            let names: Vec<_> = expected.as_object().unwrap().keys().cloned().collect();
            let response =
                worker.get(&format!("/p?fields={}", names.join(","))).host("a.test").await;
            assert_eq!(response.json(), expected);
        }
        assert_eq!((origin.count(), &*origin.last().target), (version, "/p"));
        envoy.wait_for_stat("wasmcustom.hotcache_entries", 1).await;
        assert_eq!(envoy.metric("hotcache_entries").await, 1);
        envoy.purge(json!({"url": "http://a.test/p"})).await.assert_status(200);
    }
}

#[tokio::test]
async fn the_miss_its_waiters_and_later_hits_get_the_origins_exact_text() {
    let gate = Gate::closed();
    let (first, rest) = PROFILE.split_at(40);
    let reply = document(first).then_wait(&gate).then_chunk(rest);
    let origin = Origin::start(move |_| reply.clone()).await;
    let envoy = start(&origin).await;
    let target = "/p?lang=en&fields=jobs.title,name.first%2Cid,score,absent.x";
    let expected = r#"{"id": 12345678901234567890123,"score": 1.50e+2,"name":{"first": "Ren\u00e9e"},"jobs":[{"title": "a"},{}]}"#;

    let responses = crowd(&envoy, target, 10).await;
    gate.open();
    for response in responses.await {
        response.assert_body(expected);
    }
    let length = expected.len().to_string();
    envoy.get(target).await.assert_hit().assert_body(expected);
    envoy.request("HEAD", target).await.assert_hit().assert_header("content-length", length);
    envoy.get("/p?lang=en").await.assert_hit().assert_body(PROFILE);
    assert_eq!((origin.count(), &*origin.last().target), (1, "/p?lang=en"));
}

#[tokio::test]
async fn each_projection_has_its_own_validator_on_the_miss_as_on_the_hit() {
    let origin = counting(|_, n| document(PROFILE).header("etag", format!("\"v{n}\""))).await;
    let envoy = start(&origin).await;
    let ask = |fields: &str, etag: &str| {
        envoy.get(&format!("/p?fields={fields}")).header("if-none-match", etag)
    };

    let miss = ask("id,score", "\"v1\"").header("range", "bytes=0-1").await;
    let etag = miss.assert_status(200).assert_stored().header("etag").unwrap();
    assert_eq!(
        (origin.last().header("if-none-match"), origin.last().header("range")),
        (None, None)
    );
    ask("score,id", etag).await.assert_hit().assert_status(304).assert_header("etag", etag);
    ask("id", etag).await.assert_hit().assert_status(200);
    envoy.get("/p").header("if-none-match", etag).await.assert_status(200);
    ask("id,score", etag).bound("0").await.assert_status(200).assert_body(&miss.body);
}

#[tokio::test]
async fn a_compressed_document_is_projected() {
    let origin = Origin::start(|seen| match seen.header("accept-encoding") {
        Some("gzip") => document(gzip(PROFILE.as_bytes())).header("content-encoding", "gzip"),
        _ => Reply::status(406),
    })
    .await;
    let envoy = start(&origin).await;
    let request = envoy.get("/p?fields=name.last").header("accept-encoding", "br, gzip");

    assert_eq!(decoded(request.clone().await.assert_stored()), br#"{"name":{"last": "Li"}}"#);
    assert_eq!(decoded(request.await.assert_hit()), br#"{"name":{"last": "Li"}}"#);
}

#[tokio::test]
async fn a_document_that_cannot_be_stored_is_still_projected() {
    let origin = Origin::start(|seen| match seen.path() {
        "/private" => document(r#"{"a":1,"b":2}"#).cache_control("private"),
        "/trailers" => document(r#"{"a":1,"#).then_chunk(r#""b":2}"#).then_trailer("x-sum", "3"),
        _ => document(json!({"a": 1, "b": "x".repeat(3 << 20)}).to_string()),
    })
    .await;
    let envoy = start(&origin).await;

    for path in ["/private", "/trailers", "/large"] {
        envoy.get(&format!("{path}?fields=a")).await.assert_forwarded().assert_body(r#"{"a":1}"#);
    }
}

#[tokio::test]
async fn a_large_document_that_is_streamed_element_by_element_is_projected() {
    let element = json!({"a": 1, "b": "}".repeat(12_000)});
    let first = document(format!("[{element}"));
    let reply = (1..1000).fold(first, |reply, _| reply.then_chunk(format!(",{element}")));
    let reply = reply.then_chunk("]").then_trailer("x-count", "1000");
    let origin = Origin::start(move |_| reply.clone()).await;
    let envoy = start(&origin).await;

    assert_eq!(envoy.get("/p?fields=a").await.json(), json!(vec![json!({"a": 1}); 1000]));
}

#[tokio::test]
async fn what_is_not_a_json_document_reaches_the_caller_whole() {
    let origin = Origin::start(|seen| match seen.path() {
        "/text" => {
            Reply::ok(r#"{"b":2}"#).header("content-type", "text/plain").cache_control(FRESH)
        }
        "/broken" => document(r#"{"b":2,}"#),
        _ => Reply::status(404).body(r#"{"b":2}"#).header("content-type", "application/json"),
    })
    .await;
    let envoy = start(&origin).await;

    for _ in 0..2 {
        envoy.get("/text?fields=a").await.assert_body(r#"{"b":2}"#);
        envoy.get("/broken?fields=a").await.assert_body(r#"{"b":2,}"#);
        envoy.get("/gone?fields=a").await.assert_status(404).assert_body(r#"{"b":2}"#);
    }
}

#[tokio::test]
async fn a_stale_document_is_projected_when_it_stands_in_for_an_error() {
    let origin = counting(|_, n| match n {
        1 => Reply::json(&json!({"a": 1, "b": 2})).cache_control("max-age=1, stale-if-error=600"),
        _ => Reply::status(503).body("down"),
    })
    .await;
    let envoy = start(&origin).await;
    envoy.get("/p").await.assert_stored();
    expire().await;

    envoy.get("/p?fields=b").await.assert_detail("stale-if-error").assert_body(r#"{"b":2}"#);
}

#[tokio::test]
async fn fields_past_a_limit_get_a_400_that_names_it() {
    let origin = Origin::start(|_| document(PROFILE)).await;
    let envoy = start(&origin).await;

    let many = vec!["a_name_of_some_length"; 513].join(",");
    for (fields, limit) in [(many, "512 fields"), (["a"; 33].join("."), "32 levels")] {
        let response = envoy.get(&format!("/p?fields={fields}")).await;
        assert!(response.assert_status(400).text().contains(limit), "{response:?}");
    }
    assert_eq!(origin.count(), 0);
}

#[tokio::test]
async fn a_pinned_accept_header_serves_readers_of_every_schema_version_from_one_copy() {
    let reply = Reply::ok(noise(500)).header("x-schema-version", "7").header("vary", "accept");
    let origin = Origin::start(move |_| reply.clone().cache_control(FRESH)).await;
    let envoy = Envoy::start(&origin, "rules: [{accept: application/avro}]").await;

    for version in 1..=3 {
        let response =
            envoy.get("/p").header("accept", format!("application/avro;v={version}")).await;
        response.assert_body(noise(500)).assert_header("x-schema-version", "7");
    }
    assert_eq!((origin.count(), origin.last().header("accept")), (1, Some("application/avro")));
}
