//! The scrape configs, alerts and dashboard, in a real Prometheus.

use hotcache::metrics::Metric;
use hotcache_demo::Demo;
use hotcache_kit::{Envoy, Origin, Reply, Value, all, json, until};
use strum::IntoEnumIterator;

use crate::programs::{Run, repo_text, tool};
use crate::prometheus::{Prometheus, dashboard_queries, series_in_alerts};

fn yaml(file: &str) -> Value {
    yaml_serde::from_str(&repo_text(&format!("envoy/monitoring/{file}"))).unwrap()
}

#[tokio::test]
async fn the_alerts_pass_their_tests_and_each_has_one() {
    tool("promtool")
        .args(["check", "config", "envoy/monitoring/prometheus.yaml"])
        .run()
        .await
        .exits(0);
    tool("promtool")
        .args(["test", "rules", "envoy/monitoring/alerts.test.yaml"])
        .run()
        .await
        .exits(0);
    let (tests, manual) =
        (repo_text("envoy/monitoring/alerts.test.yaml"), repo_text("docs/monitoring.md"));
    for alert in repo_text("envoy/monitoring/alerts.yaml")
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(
            tests.contains(alert) && manual.contains(alert),
            "{alert} is untested or undocumented"
        );
    }
}

#[test]
fn the_manual_lists_every_metric() {
    let manual = repo_text("docs/monitoring.md");
    for metric in Metric::iter() {
        let row = format!(
            "| `{}` | {} |",
            <&str>::from(metric),
            if metric.is_per_rule() { "✓" } else { "" }
        );
        assert!(
            manual.contains(&row.replace("|  |", "| |")),
            "docs/monitoring.md has no row {row}"
        );
    }
}

#[tokio::test]
async fn every_dashboard_query_and_every_series_in_an_alert_has_data_from_the_demo() {
    let demo = Demo::start_on_free_ports().await.unwrap();
    let prometheus =
        Prometheus::scraping(demo.admin, yaml("prometheus.yaml")["scrape_configs"][0].take()).await;
    let series =
        series_in_alerts().into_iter().filter(|name| !name.starts_with("hotcache_gateway_"));

    for query in dashboard_queries("dashboard.json").into_iter().chain(series) {
        until(&format!("there is data for {query}"), async || {
            let values = prometheus.query(&query).await;
            // The demo has no shadow rule, so those ratios are 0/0. The next test gives them numbers.
            let has_data =
                values.iter().any(|(_, value)| value.is_finite() || query.contains("shadow"));
            if !has_data {
                all((0..100).map(|_| demo.get("/profiles/1"))).await;
                demo.get("/prices/CN-SHA").bound("0").await;
            }
            has_data
        })
        .await;
    }
    let rules = prometheus.query("sum by (rule) (hotcache_rule_hits) > 0").await;
    assert!(rules.iter().any(|(labels, _)| *labels == json!({"rule": "profiles"})), "{rules:?}");

    // What `HotcacheVmDead` rests on: two workers and the main thread each count their own time.
    until("three VMs are seen to be alive", async || {
        prometheus
            .query("round(rate(hotcache_vm_uptime_ms[10s]) / 1000) == envoy_server_concurrency + 1")
            .await
            .len()
            == 1
    })
    .await;
}

/// Envoy has no stats tags here, as under Istio.
#[tokio::test]
async fn the_pod_monitor_labels_series_by_rule_and_the_shadow_panels_have_numbers() {
    let origin = Origin::start(|_| Reply::ok("page").max_age(600)).await;
    let config =
        "rules: [{name: order_count, match: {path: /orders}}, {name: trial, mode: shadow}]";
    let untagged = json!({"stats_config": {"use_all_default_tags": false}});
    let envoy = Envoy::builder().origin(&origin).config(config).bootstrap(untagged).start().await;

    let endpoint = yaml("pod-monitor.yaml")["spec"]["podMetricsEndpoints"][0].take();
    let relabelings = endpoint["metricRelabelings"].to_string().replace("Label", "_label");
    let job = json!({
        "job_name": "mesh",
        "metrics_path": endpoint["path"],
        "params": endpoint["params"],
        "metric_relabel_configs": serde_json::from_str::<Value>(&relabelings).unwrap(),
    });
    let prometheus = Prometheus::scraping(envoy.admin_addr(), job).await;

    let labelled = ["hits", "origin_latency_ms_count", "origin_latency_ms_bucket"]
        .map(|name| format!("hotcache_rule_{name}{{rule='order_count'}} > 0"));
    let shadow =
        dashboard_queries("dashboard.json").into_iter().filter(|query| query.contains("shadow"));
    for query in shadow.chain(labelled).chain(["envoy_server_concurrency".into()]) {
        until(&format!("there is data for {query}"), async || {
            all(["/orders", "/page"].map(|path| envoy.get(path))).await;
            prometheus.query(&query).await.iter().any(|(_, value)| value.is_finite())
        })
        .await;
    }
}
