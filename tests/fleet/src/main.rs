//! `make demo-fleet`. Each step sends real requests, prints what came back, and fails if it is not
//! what was promised.

use std::io::Write;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use hotcache_fleet::{Fleet, NAMESPACE, Process, Redis};
use hotcache_kit::{HOST, Origin, Reply, Response, Value, all, json, until};
use tokio::signal::unix::{SignalKind, signal};

const PROFILE: &str = "/profiles/7";

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let program = std::env::args().nth(1).expect("usage: hotcache-fleet PATH-TO-HOTCACHE");
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // On a signal the tour is dropped, and that stops every server.
    tokio::select! {
        () = tour(&program) => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}

async fn tour(program: &str) {
    println!(
        "Starting a Redis Cluster of three primaries with replicas, two gateways and three Envoys."
    );
    let version = Arc::new(AtomicU64::new(1));
    let current = Arc::clone(&version);
    let origin = Origin::start(move |_| {
        let version = current.load(SeqCst);
        Reply::json(&profile(version)).header("x-scn", version.to_string()).delay_ms(300)
    })
    .await;
    let tier = json!({"timeout": "1s", "on_failure": "reject"});
    let config = Fleet::config(tier, json!({"default_ttl": "1h", "version_header": "x-scn"}));
    let mut fleet = Fleet::new(program, Redis::cluster().await).await;
    fleet.grow(3, &origin, &config).await;

    println!("\n1. All three are asked for a cold key at once. One of them asks the origin.");
    show_all(&fleet, &origin, 1).await;

    println!("\n2. Envoy 3 is restarted, and warms from the tier.");
    fleet.envoys.pop();
    fleet.grow(1, &origin, &config).await;
    show_all(&fleet, &origin, 1).await;

    println!("\n3. The profile changes, and Envoy 1 is told to purge it.");
    version.store(2, SeqCst);
    fleet.envoys[0]
        .purge(json!({"url": format!("http://{HOST}{PROFILE}")}))
        .await
        .assert_status(200);
    wait_for_version(&fleet, 2).await;
    show_all(&fleet, &origin, 2).await;

    println!("\n4. `hotcache feed` gets change events for versions 4 and 3, in that order.");
    for version in [4, 3] {
        feed(program, &fleet, version).await;
    }
    wait_for_version(&fleet, 4).await;
    show_all(&fleet, &origin, 2).await;

    println!("\n5. A gateway is killed, and so is the Redis primary that has the profile.");
    let (shard, _) = fleet.redis.locate("*:entry:*").await;
    fleet.gateways[0].process.kill();
    fleet.redis.nodes[shard].process.kill();
    let killed = Instant::now();
    show_all(&fleet, &origin, 2).await;

    println!("\n6. Its replica takes over, and the feed goes on.");
    feed(program, &fleet, 5).await;
    wait_for_version(&fleet, 5).await;
    println!("   ... {:.0} s after the kill", killed.elapsed().as_secs_f64());
    show_all(&fleet, &origin, 2).await;
}

fn profile(version: u64) -> Value {
    json!({"id": 7, "version": version})
}

async fn get_from_all(fleet: &Fleet) -> Vec<Response> {
    all(fleet.envoys.iter().map(|envoy| envoy.get(PROFILE))).await
}

async fn show_all(fleet: &Fleet, origin: &Origin, expected_requests: usize) {
    for (number, response) in (1..).zip(get_from_all(fleet).await) {
        println!(
            "   Envoy {number}: {}  {}",
            response.assert_status(200).text(),
            response.cache_status()
        );
    }
    println!("   Origin requests so far: {}", origin.count_for(PROFILE));
    assert_eq!(origin.count_for(PROFILE), expected_requests);
}

async fn wait_for_version(fleet: &Fleet, version: u64) {
    let has_it =
        |response: &Response| response.status == 200 && response.json() == profile(version);
    until("every Envoy has the change", async || get_from_all(fleet).await.iter().all(has_it))
        .await;
}

async fn feed(program: &str, fleet: &Fleet, version: u64) {
    let mut command = Command::new(program);
    command.args(["feed", "--redis", &fleet.redis.urls(), "--namespace", NAMESPACE]);
    let mut feed =
        Process::spawn(command.args(["--url", &format!("http://{HOST}/profiles/{{id}}")]));
    let event = json!({"op": "u", "after": profile(version), "source": {"lsn": version}});
    writeln!(feed.stdin(), "{event}").expect("write to the feed");
    assert!(feed.exit().await.success(), "{}", feed.log());
}
