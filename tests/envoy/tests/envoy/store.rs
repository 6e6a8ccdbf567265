//! One bounded store for the whole process.

use std::net::SocketAddr;

use hotcache_kit::config::{ORIGIN, cluster};
use hotcache_kit::{Envoy, Origin, Reply, all, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::*;

#[tokio::test]
async fn one_fill_is_a_hit_on_every_worker_and_still_is_after_a_config_push() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, "rules: [{name: all}]").await;
    let workers = envoy.workers().await;

    workers[0].get("/a").await.assert_fwd("uri-miss").assert_stored();
    for worker in &workers {
        worker.get("/a").await.assert_hit().assert_body("v1");
    }
    envoy.push("rules: [{name: other, match: {path: /other}, mode: bypass}, {name: all}]").await;
    for worker in &workers {
        worker.get("/other").await.assert_fwd("bypass");
        worker.get("/a").await.assert_hit().assert_body("v1");
    }
    assert_eq!(origin.count_for("/a"), 1);
}

#[tokio::test]
async fn a_replaced_entry_is_replaced_on_every_worker() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::builder().origin(&origin).config("").workers(4).start().await;
    let workers = envoy.workers().await;

    for (round, writer) in workers.iter().enumerate() {
        writer.get("/a").bound("0").await.assert_stored();
        // Enough reads for each worker to keep a hot copy.
        for reader in workers.iter().cycle().take(80) {
            reader.get("/a").await.assert_hit().assert_body(format!("v{}", round + 1));
        }
    }
}

#[tokio::test]
async fn a_scan_stays_inside_the_budget_and_spares_the_entries_in_use() {
    let body = noise(16 << 10);
    let origin = Origin::start(move |_| Reply::ok(body.clone()).cache_control(FRESH)).await;
    let envoy = Envoy::start(&origin, "memory: 4MiB").await;
    let workers = envoy.workers().await;
    let popular = || (0..20).map(|n| format!("/popular/{n}"));

    for worker in workers.iter().cycle().take(30) {
        all(popular().map(|path| worker.get(&path))).await;
    }
    for (n, worker) in workers.iter().cycle().take(1000).enumerate() {
        worker.get(&format!("/scan/{n}")).await.assert_status(200);
    }

    let again = all(popular().map(|path| envoy.get(&path))).await;
    let kept = again.iter().filter(|response| response.is_hit()).count();
    assert!(kept >= 18, "a scan of four times the budget left {kept} of 20 popular entries");
    assert!(envoy.metric("hotcache_evictions").await > 0);
    assert!(envoy.metric("hotcache_bytes").await <= 4 << 20);
}

#[tokio::test]
async fn memory_levels_off_under_a_million_distinct_urls() {
    // A second Envoy is the origin, because it is far quicker than an unoptimised test.
    let answer = json!({
        "match": {"prefix": "/"},
        "direct_response": {"status": 200, "body": {"inline_string": "a small response"}},
        "response_headers_to_add": added_headers(&[("cache-control", FRESH)]),
    });
    let origin = Envoy::builder().workers(1).routes([answer]).start().await;
    let envoy = Envoy::builder()
        .cluster(cluster(ORIGIN, &[origin.addr()]))
        .config("memory: 8MiB")
        .start()
        .await;
    let scan = |batches: std::ops::Range<usize>| async {
        for first in batches.step_by(20) {
            all((first..first + 20).map(|batch| thousand_urls(envoy.addr(), batch))).await;
        }
    };

    scan(0..200).await;
    let full = envoy.rss();
    scan(200..1000).await;

    assert_eq!(envoy.stat("http.main.downstream_rq_2xx").await, 1_000_000);
    assert!(envoy.metric("hotcache_evictions").await > 0);
    // Keeping even 16 bytes for each URL would exceed this.
    let growth = envoy.rss().saturating_sub(full);
    assert!(growth < 12 << 20, "the last 800,000 URLs added {growth} bytes");
}

/// Pipelines the requests on one connection, and discards the answers.
async fn thousand_urls(addr: SocketAddr, batch: usize) {
    let request = |n, connection| {
        format!("GET /{batch}/{n} HTTP/1.1\r\nhost: a\r\nconnection: {connection}\r\n\r\n")
    };
    let requests: String =
        (1..=1000).map(|n| request(n, if n < 1000 { "keep-alive" } else { "close" })).collect();
    let mut stream = TcpStream::connect(addr).await.unwrap();
    let (mut reader, mut writer) = stream.split();
    let mut answers = tokio::io::sink();
    tokio::try_join!(
        writer.write_all(requests.as_bytes()),
        tokio::io::copy(&mut reader, &mut answers)
    )
    .unwrap();
}
