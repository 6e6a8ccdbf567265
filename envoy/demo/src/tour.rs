//! Each step sends real requests, prints what came back, and fails if it is not what was promised.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use hotcache_kit::{Request, Response, all, eventually, sleep_ms};

use crate::Demo;

const COLD: &str = "/prices/CN-PEK";
const HOT: &str = "/prices/CN-SHA";
const USERS: usize = 40;

pub async fn run(demo: &Demo) -> Result<()> {
    println!(
        "Envoy is on http://{}, in front of a service that takes 300 ms to answer.",
        demo.addr
    );
    miss_then_hit(demo).await?;
    stale_then_refreshed(demo).await?;
    bounded(demo).await?;
    spreading(demo).await
}

async fn miss_then_hit(demo: &Demo) -> Result<()> {
    println!("\n1. The first request is a miss, and waits for the service.");
    ensure!(
        show("/profiles/7", demo.get("/profiles/7")).await.is_stored(),
        "the answer was not stored"
    );

    println!("\n2. The next is a hit, on any of Envoy's workers.");
    ensure!(
        show("/profiles/7", demo.get("/profiles/7")).await.is_hit(),
        "the request was not a hit"
    );
    Ok(())
}

async fn stale_then_refreshed(demo: &Demo) -> Result<()> {
    println!(
        "\n3. Prices are fresh for 3 s. After that nobody waits: the old fare is served at once,"
    );
    println!("   while one refresh fetches the new one.");
    let first = show(COLD, demo.get(COLD)).await;
    println!("   ... 4 s later");
    sleep_ms(4000).await;
    let stale = show(COLD, demo.get(COLD)).await;
    ensure!(stale.is_hit() && stale.body == first.body, "the stale copy was not served");

    eventually("the refresh ends", async || {
        (demo.get(COLD).await.body != first.body).then_some(())
    })
    .await;
    println!("   ... a moment later");
    ensure!(show(COLD, demo.get(COLD)).await.is_hit(), "the refreshed copy was not a hit");
    Ok(())
}

async fn bounded(demo: &Demo) -> Result<()> {
    println!(
        "\n4. Each caller says how old an answer may be. A listing takes a minute; checkout does not."
    );
    let with_bound = async |bound| {
        show(&format!("{COLD}  x-staleness-bound: {bound}"), demo.get(COLD).bound(bound)).await
    };
    ensure!(with_bound("1m").await.is_hit(), "a generous bound was not a hit");
    ensure!(!with_bound("100ms").await.is_hit(), "a tight bound was answered from the store");
    Ok(())
}

async fn spreading(demo: &Demo) -> Result<()> {
    println!(
        "\n5. {USERS} users insist on live prices (x-staleness-bound: 0) from the service's four instances."
    );
    println!(
        "   A cold key stays on one instance. A hot key spreads, and each user keeps their instance."
    );
    ensure!(instances_asked(demo, COLD).await == 1, "the cold key moved");
    ensure!(instances_asked(demo, HOT).await > 1, "the hot key did not spread");
    Ok(())
}

async fn instances_asked(demo: &Demo, path: &str) -> usize {
    let requests = (0..USERS)
        .map(|user| demo.get(path).bound("0").header("x-user-id", format!("user-{user}")));
    let mut counts = BTreeMap::<String, usize>::new();
    for response in all(requests).await {
        *counts.entry(response.json()["served_by"].as_str().unwrap_or("?").into()).or_default() +=
            1;
    }
    println!("   GET {path}");
    for (instance, count) in &counts {
        println!("       instance {instance}  {count:>2} {}", "#".repeat(*count));
    }
    counts.len()
}

async fn show(label: &str, request: Request) -> Response {
    let start = Instant::now();
    let response = request.await;
    let milliseconds = start.elapsed().as_secs_f64() * 1000.0;
    println!("   GET {label}");
    println!(
        "       {} in {milliseconds:.1} ms  Cache-Status: {}",
        response.status,
        response.cache_status()
    );
    println!("       {}", response.text().trim_end());
    response
}
