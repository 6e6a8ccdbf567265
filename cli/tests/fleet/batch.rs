//! A multi-get in front of the tier.

use hotcache_fleet::Fleet;
use hotcache_kit::{Origin, Reply, Value, json};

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
