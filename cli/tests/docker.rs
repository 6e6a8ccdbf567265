//! The Compose stack, which `make test-docker` starts first.

#[path = "support/programs.rs"]
mod programs;
#[path = "support/smoke.rs"]
mod smoke;

use hotcache_kit::{Request, until};

async fn wait_for_page(port: u16, target: &str, text: &str) {
    until(&format!("{target} has {text}"), async || {
        let page = Request::to(([127, 0, 0, 1], port).into(), "GET", target).try_send().await;
        page.is_ok_and(|page| page.text().contains(text))
    })
    .await;
}

#[tokio::test]
async fn the_stack_caches_and_its_metrics_reach_prometheus() {
    let token = std::env::var("HOTCACHE_TOKEN").unwrap_or(hotcache_demo::TOKEN.into());
    smoke::the_example_works(([127, 0, 0, 1], 10000).into(), &token).await;
    wait_for_page(9090, "/api/v1/query?query=hotcache_rule_hits", r#""rule":"profiles""#).await;
    wait_for_page(3000, "/api/dashboards/home", "hotcache").await;
}
