//! The tier's dashboard and alerts, in a real Prometheus.

use hotcache_kit::{json, until};

use crate::prometheus::{Prometheus, dashboard_queries, series_in_alerts};
use crate::support::*;

#[tokio::test]
async fn every_query_and_every_series_in_an_alert_has_data_from_a_gateway() {
    let (redis, gateway, caller) = single().await;
    let rows = file(&lines([row(1, 1)]));
    let snapshot =
        ["--snapshot", rows.to_str().unwrap(), "--url", TEMPLATE, "--snapshot-version", "1"];
    assert!(outcome(start("bootstrap", &redis, &snapshot)).await.0);
    assert!(feed(&redis, &[], lines([upsert(1, 2)])).await.0);

    let prometheus = Prometheus::scraping(gateway.addr(), json!({"job_name": "tier"})).await;
    let series =
        series_in_alerts().into_iter().filter(|name| name.starts_with("hotcache_gateway_"));
    for query in dashboard_queries("tier-dashboard.json").into_iter().chain(series) {
        until(&format!("there is data for {query}"), async || {
            caller.served("/p/1").await;
            prometheus.query(&query).await.iter().any(|(_, value)| value.is_finite())
        })
        .await;
    }
}
