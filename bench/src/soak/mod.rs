//! The soak: mixed load on four workers while everything that can go wrong does, with every answer
//! checked against what the origin could have sent that caller.

mod caller;
mod operator;
mod world;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use hotcache_kit::config::{ORIGIN, merged, route};
use hotcache_kit::{Client, Envoy, Origin, json};
use tokio::time::sleep;

use self::caller::{Call, Tally};
use self::world::World;
use crate::MIB;
use crate::load::{Pace, paced};
use crate::stats::median;

const WORKERS: usize = 4;
/// A busy machine slows the soak down, where an unrelenting pace would bury it.
const PACE: Pace = Pace { per_second: 2_000, most_open: 500 };
const SHORTEST: Duration = Duration::from_secs(10);
const RSS_SAMPLES: u32 = 100;
/// How much RSS may grow between the middle of the run and its end.
const RSS_TOLERANCE: f64 = 1.05;

pub async fn run(duration: Duration) -> Result<()> {
    ensure!(duration >= SHORTEST, "a soak takes at least {} s", SHORTEST.as_secs());
    let world = Arc::new(World::new());
    let origin = Origin::start(world.clone().origin()).await;
    let envoy = Envoy::builder()
        .origin(&origin)
        .routes([merged(route("/", ORIGIN), json!({"route": {"timeout": "3s"}}))])
        .config(operator::config(0))
        .workers(WORKERS)
        .start()
        .await;

    let end = Instant::now() + duration;
    let tally = RefCell::new(Tally::default());
    let mut rng = Rng::with_seed(10);
    let calls = std::iter::repeat_with(|| Call::random(&world, &mut rng));
    let calls = calls.take_while(|_| Instant::now() < end);
    let call = async |client: &Client, call: Call| {
        let outcome = call.make(&world, client, envoy.addr()).await;
        tally.borrow_mut().record(outcome)
    };
    let (_, purges, pushes, rss) = tokio::try_join!(
        async { Ok(paced(envoy.addr(), PACE, calls, call).await) },
        operator::change_and_purge(&world, &envoy, end),
        operator::push_and_upgrade(&envoy, duration),
        async { Ok(watch(&envoy, &tally, duration).await) },
    )?;

    let tally = tally.take();
    let (middle, last) = (median(rss[55..70].to_vec()), median(rss[85..].to_vec()));
    println!("\n{tally}\n{purges} purges, {pushes} config pushes, one of them a module upgrade");
    println!("{} origin requests", origin.count());
    println!("RSS: {middle:.0} MiB after the upgrade, {last:.0} MiB at the end");
    tally.verdict()?;
    ensure!(last <= middle * RSS_TOLERANCE, "RSS is still growing");
    // This fails the run if Envoy exited or a VM trapped.
    drop(envoy);
    println!("No wrong answer, hung request or VM failure, and RSS is flat.");
    Ok(())
}

/// Prints progress, and gives evenly spaced samples of RSS in MiB.
async fn watch(envoy: &Envoy, tally: &RefCell<Tally>, duration: Duration) -> Vec<f64> {
    let mut samples = Vec::new();
    for percent in 1..=RSS_SAMPLES {
        sleep(duration / RSS_SAMPLES).await;
        let rss = envoy.rss() as f64 / MIB as f64;
        samples.push(rss);
        if percent.is_multiple_of(10) {
            println!("{percent:3}%  RSS {rss:.0} MiB; {}", tally.borrow());
        }
    }
    samples
}
