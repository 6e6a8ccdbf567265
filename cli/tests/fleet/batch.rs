//! A multi-get in front of the tier.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use hotcache_fleet::Fleet;
use hotcache_kit::{Gate, Origin, Reply, Response, Value, json, sleep_ms, until};

use crate::support::*;

fn rule() -> Value {
    let batch = json!({"path": "/p", "query": "ids", "item": "/p/{id}"});
    json!({"default_ttl": "1h", "projection": {"query": "fields"}, "batch": batch})
}

fn ids(count: u64) -> String {
    format!("/p?ids={}", (0..count).map(|id| id.to_string()).collect::<Vec<_>>().join(","))
}

async fn lookups(fleet: &Fleet) -> Option<f64> {
    fleet.gateways[0].metric(r#"hotcache_gateway_calls_total{call="lookup",result="ok"}"#).await
}

#[tokio::test]
async fn a_batch_asks_the_tier_for_all_its_items_in_one_call() {
    let origin = Origin::start(|_| Reply::status(404)).await;
    let mut fleet = fleet(0, &origin, json!({}), rule()).await;
    assert!(feed(&fleet.redis, &[], lines((0..100).map(|id| upsert(id, 1)))).await.0);
    fleet.grow(1, &origin, &Fleet::config(json!({}), rule())).await;

    let response = fleet.envoys[0].get(&format!("{}&fields=id", ids(100))).await;
    let expected: Value = (0..100).map(|id| (id.to_string(), json!({"id": id}))).collect();
    assert_eq!(response.assert_hit().json()["results"], expected);
    assert_eq!((lookups(&fleet).await, origin.count()), (Some(1.0), 0));
}

#[tokio::test]
async fn the_items_that_one_envoys_batch_fetches_answer_the_others() {
    let origin = Origin::start(|seen| Reply::json(&json!({"path": seen.path()}))).await;
    let fleet = fleet(2, &origin, json!({}), rule()).await;
    fleet.envoys[0].get("/p/0").await.assert_stored();
    let fetched = fleet.envoys[0].get(&ids(10)).await.json();
    written(&fleet, 10).await;

    assert_eq!(fetched["results"]["9"], json!({"path": "/p/9"}));
    assert_eq!(fleet.envoys[1].get(&ids(10)).await.assert_hit().json(), fetched);
    assert_eq!(origin.count(), 10);
}

/// An origin whose documents name the number held, as `v`.
async fn numbered() -> (Origin, Arc<AtomicU64>) {
    let version = Arc::new(AtomicU64::new(1));
    let current = Arc::clone(&version);
    (Origin::start(move |_| Reply::json(&json!({"v": current.load(SeqCst)}))).await, version)
}

fn versions(batch: &Response) -> Vec<u64> {
    let results = batch.json()["results"].take();
    results.as_object().unwrap().values().map(|item| item["v"].as_u64().unwrap()).collect()
}

#[tokio::test]
async fn each_item_comes_from_the_nearest_place_that_meets_the_bound() {
    let (origin, version) = numbered().await;
    let fleet = fleet(2, &origin, json!({}), rule()).await;
    let [a, b] = &fleet.envoys[..] else { panic!() };
    a.get("/p/0").await.assert_stored();
    version.store(2, SeqCst);
    b.get("/p/1").await.assert_stored();
    written(&fleet, 2).await;

    version.store(3, SeqCst);
    assert_eq!(versions(&a.get(&ids(4)).await), [1, 2, 3, 3]);
    assert_eq!(origin.count(), 4);
    written(&fleet, 4).await;
    version.store(4, SeqCst);
    sleep_ms(200).await;
    assert_eq!(versions(b.get(&ids(4)).bound("1h").await.assert_hit()), [1, 2, 3, 3]);
    assert_eq!(versions(&b.get(&ids(4)).bound("100ms").await), [4; 4]);
}

#[tokio::test]
async fn a_purge_of_one_item_reaches_the_batches_of_every_envoy() {
    let (origin, version) = numbered().await;
    let fleet = fleet(2, &origin, json!({}), rule()).await;
    let [a, b] = &fleet.envoys[..] else { panic!() };
    for envoy in [a, b] {
        assert_eq!(versions(&envoy.get(&ids(3)).await), [1; 3]);
    }
    version.store(2, SeqCst);
    a.purge(json!({"url": "http://app.test/p/1"})).await.assert_status(200);

    assert_eq!(versions(&a.get(&ids(3)).await), [1, 2, 1]);
    until("the purge arrives", async || versions(&b.get(&ids(3)).await) == [1, 2, 1]).await;
}

#[tokio::test]
async fn under_reject_a_batch_has_what_is_held_and_a_503_for_the_rest() {
    let (origin, _) = numbered().await;
    let mut fleet = fleet(1, &origin, json!({"on_failure": "reject"}), rule()).await;
    fleet.envoys[0].get("/p/0").await.assert_stored();
    fleet.gateways.iter_mut().for_each(|gateway| gateway.process.kill());

    let errors = json!({"1": {"status": 503}, "2": {"status": 503}});
    let expected = json!({"results": {"0": {"v": 1}}, "errors": errors});
    assert_eq!((fleet.envoys[0].get(&ids(3)).await.json(), origin.count()), (expected, 1));
}

#[tokio::test]
async fn first_batches_on_two_envoys_do_not_wait_for_each_other() {
    let gate = Gate::closed();
    let reply = Reply::json(&json!({"v": 1})).after(&gate);
    let origin = Origin::start(move |_| reply.clone()).await;
    let fleet = fleet(2, &origin, json!({}), rule()).await;
    let calls = async |call| {
        let series = format!(r#"hotcache_gateway_calls_total{{call="{call}",result="ok"}}"#);
        fleet.gateways[0].metric(&series).await
    };

    let first = fleet.envoys[0].get(&ids(5)).spawn();
    origin.wait_for(5).await;
    until("the leases from before the trial end", async || calls("release").await >= Some(5.0))
        .await;
    let second = fleet.envoys[1].get(&ids(5)).spawn();
    origin.wait_for(10).await;
    assert_eq!(calls("wait").await, None);
    gate.open();
    for batch in [first, second] {
        assert_eq!(versions(&batch.await.unwrap()), [1; 5]);
    }
}
