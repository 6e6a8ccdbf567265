//! A real Prometheus, and the queries that the dashboards put to it.

use std::net::SocketAddr;
use std::process::Stdio;

use hotcache_kit::config::merged;
use hotcache_kit::{Port, Request, Value, json, until};
use tempfile::TempDir;
use tokio::process::Child;

use crate::programs::{repo_text, tool};

pub struct Prometheus {
    _process: Child,
    _dir: TempDir,
    port: Port,
}

impl Prometheus {
    /// `job` is a scrape config, whose targets are replaced with `target`.
    pub async fn scraping(target: SocketAddr, job: Value) -> Self {
        let (dir, port) = (tempfile::tempdir().unwrap(), Port::reserve());
        let job = merged(
            job,
            json!({"scrape_interval": "1s", "static_configs": [{"targets": [target]}]}),
        );
        std::fs::write(
            dir.path().join("prometheus.yml"),
            json!({"scrape_configs": [job]}).to_string(),
        )
        .unwrap();
        let process = tool("prometheus")
            .current_dir(&dir)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={}", port.addr()))
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        until("Prometheus is ready", async || {
            Request::to(port.addr(), "GET", "/-/ready")
                .try_send()
                .await
                .is_ok_and(|ready| ready.status == 200)
        })
        .await;
        Self { _process: process, _dir: dir, port }
    }

    /// The labels and value of each series.
    pub async fn query(&self, query: &str) -> Vec<(Value, f64)> {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let answer =
            Request::to(self.port.addr(), "GET", &format!("/api/v1/query?query={encoded}")).await;
        let series = answer.assert_status(200).json()["data"]["result"].take();
        let read = |series: &Value| {
            (series["metric"].clone(), series["value"][1].as_str().unwrap().parse().unwrap())
        };
        series.as_array().unwrap().iter().map(read).collect()
    }
}

/// Each panel's queries, with the variables as Grafana fills them in for "All".
pub fn dashboard_queries(file: &str) -> Vec<String> {
    let mut text = repo_text(&format!("envoy/monitoring/{file}")).replace("$__rate_interval", "1m");
    for variable in ["$job", "$instance", "$rule"] {
        text = text.replace(variable, ".*");
    }
    let dashboard: Value = serde_json::from_str(&text).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten();
    let queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap().into()).collect();
    assert!(!queries.is_empty());
    queries
}

/// The names of Envoy's, the filter's and the gateway's series that the alerts read.
pub fn series_in_alerts() -> Vec<String> {
    let alerts = repo_text("envoy/monitoring/alerts.yaml");
    let words = alerts.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with("hotcache_") || word.starts_with("envoy_"))
        .map(String::from)
        .collect()
}
