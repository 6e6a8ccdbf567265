//! Rounds of change, purge and read on four workers, while other readers keep fills, waiters and
//! revalidations in flight.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use hotcache_kit::config::merged;
use hotcache_kit::{ADMIN_TOKEN, Client, Envoy, Origin, Plugin, Reply, Value, all, json};
use tokio::sync::watch;

use crate::admin::with_admin;
use crate::purges::selectors;
use crate::support::PATIENT;

const ROUNDS: u64 = 10_000;
const TARGET: &str = "/a/1";

/// Answers with the data as it was on arrival. Some answers are slow, so that purges overtake them.
async fn origin_of(data: Arc<AtomicU64>) -> Origin {
    Origin::start(move |seen| {
        let value = data.load(Ordering::SeqCst);
        let etag = format!("\"{value}\"");
        let reply = match seen.header("if-none-match") == Some(&etag) {
            true => Reply::status(304),
            false => Reply::ok(value.to_string()),
        };
        let reply = reply.cache_control("max-age=3600, stale-while-revalidate=3600");
        let reply = reply.header("etag", etag).header("cache-tag", "red");
        if seen.number % 8 == 0 { reply.delay_ms(1) } else { reply }
    })
    .await
}

/// One read, which began after the purge of everything below `floor` was acknowledged.
async fn read(worker: &Client, floor: u64, is_soft: bool, revalidates: bool) {
    let mut request = worker.get(TARGET);
    if revalidates {
        request = request.header("cache-control", "no-cache");
    }
    let response = request.await;
    let value: u64 = response.assert_status(200).text().parse().unwrap();
    let is_excused = is_soft && response.detail() == Some("soft-purged");
    assert!(value >= floor || is_excused, "after the purge for {floor}: {response:?}");
}

async fn race(selector: Value, rounds: u64, may_read_early: bool) {
    let is_soft = selector["soft"] == true;
    let data = Arc::new(AtomicU64::new(0));
    let origin = origin_of(data.clone()).await;
    let flag = json!({"allow_on_headers_stop_iteration": may_read_early});
    let plugin = Plugin::new(with_admin(PATIENT)).with(flag);
    let envoy = Envoy::builder().origin(&origin).plugin(plugin).workers(4).start().await;
    let (operators, readers) = (envoy.workers().await, envoy.workers().await);

    let (acknowledged, floor) = watch::channel(0);
    let readers = all(readers.into_iter().zip(1..).map(|(worker, seed)| {
        let (mut floor, mut rng) = (floor.clone(), fastrand::Rng::with_seed(seed));
        async move {
            while floor.changed().await.is_ok() {
                for _ in 0..rng.u8(..3) {
                    let floor = *floor.borrow();
                    read(&worker, floor, is_soft, rng.u8(..4) == 0).await;
                }
            }
        }
    }));
    let mut rng = fastrand::Rng::with_seed(0);
    for round in 1..=rounds {
        data.store(round, Ordering::SeqCst);
        let purge = operators[rng.usize(..4)].request("POST", "/_hotcache/purge");
        purge.header("x-hotcache-token", ADMIN_TOKEN).json(&selector).await.assert_status(200);
        acknowledged.send_replace(round);
        read(&operators[rng.usize(..4)], round, is_soft, false).await;
    }
    drop(acknowledged);
    readers.await;

    for race in ["hits", "coalesced", "revalidations", "outdated"] {
        let count = envoy.metric(&format!("hotcache_{race}")).await;
        println!("{race}: {count}");
        assert!(count > 0 || is_soft && race != "outdated", "no {race} in {rounds} rounds");
    }
    assert_eq!(envoy.metric("hotcache_store_errors").await, 0);
}

#[tokio::test]
async fn no_old_answer_follows_a_purge_by_url() {
    let [url, ..] = selectors();
    race(url, ROUNDS, true).await
}

#[tokio::test]
async fn no_old_answer_follows_a_purge_by_prefix() {
    let [_, prefix, ..] = selectors();
    race(prefix, ROUNDS, true).await
}

#[tokio::test]
async fn no_old_answer_follows_a_purge_by_tag() {
    let [.., tag, _] = selectors();
    race(tag, ROUNDS, true).await
}

#[tokio::test]
async fn no_old_answer_follows_a_purge_of_everything() {
    let [.., everything] = selectors();
    race(everything, ROUNDS, true).await
}

#[tokio::test]
async fn no_old_answer_follows_a_soft_purge_unless_marked_stale() {
    let [url, ..] = selectors();
    race(merged(url, json!({"soft": true})), ROUNDS / 10, true).await
}

#[tokio::test]
async fn no_old_answer_follows_a_purge_whose_body_envoy_withholds() {
    let [url, ..] = selectors();
    race(url, ROUNDS / 10, false).await
}
