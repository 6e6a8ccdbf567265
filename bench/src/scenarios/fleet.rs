//! Three Envoys that share a tier: two gateways, and a Redis Cluster of three primaries with replicas.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use hotcache_fleet::{Fleet, NAMESPACE, Process, Redis};
use hotcache_kit::{
    ADMIN_TOKEN, Client, Envoy, HOST, Origin, PATIENCE, Reply, json, repo_path, sleep_ms, until,
};

use super::Settings;
use crate::MIB;
use crate::catalog::{Catalog, LONG_LIFETIME};
use crate::load::{Pool, get, millis_since, send};
use crate::report::{Report, Row, Target, Unit};
use crate::servers::{Subject, Tuning};
use crate::stats::{median, p99};
use crate::traffic::Trace;

const SIDECARS: usize = 3;
const MEMORY_MIB: usize = 16;

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    ensure!(command().is_file(), "{} is missing: run `make command`", command().display());
    let mut fleet = Fleet::new(command(), Redis::cluster().await).await;
    offload(&mut fleet, settings, report).await?;
    feed(&fleet, settings, report).await?;
    purge(&mut fleet, settings, report).await
}

fn command() -> PathBuf {
    repo_path("dist/hotcache")
}

async fn replace_envoys(fleet: &mut Fleet, origin: &Origin) {
    let mut config = Fleet::config(json!({}), json!({}));
    config["memory"] = format!("{MEMORY_MIB}MiB").into();
    fleet.envoys.clear();
    fleet.grow(SIDECARS, origin, &config).await;
}

async fn offload(fleet: &mut Fleet, settings: &Settings, report: &mut Report) -> Result<()> {
    let trace = settings.trace.as_deref().map_or_else(|| Ok(Trace::synthetic()), Trace::read)?;
    let catalog = Catalog::varied_products(trace.keys);
    let (ours, theirs) = (catalog.serve().await, catalog.serve().await);
    replace_envoys(fleet, &ours).await;
    replay(&trace, &catalog, fleet.envoys.iter().map(Envoy::addr)).await?;

    let varnish = Subject::Varnish(Tuning {
        memory: MEMORY_MIB * MIB,
        gzip: true,
        exact_lru: true,
        ..Tuning::default()
    });
    let sidecars = try_join_all((0..SIDECARS).map(|_| varnish.start(&theirs, 2))).await?;
    replay(&trace, &catalog, sidecars.iter().map(|sidecar| sidecar.addr)).await?;

    let used =
        join_all(fleet.redis.primaries().iter().map(|node| node.info::<usize>("used_memory")))
            .await;
    let used = used.into_iter().flatten().sum::<usize>() / MIB;
    let (ours, theirs) = (ours.count(), theirs.count());
    let measure = format!(
        "Origin requests of three {MEMORY_MIB} MiB sidecars with a tier, against three Varnishes with gzip"
    );
    let row = Row::check(measure, ours as f64 / theirs as f64, Unit::Times, Target::AtMost(0.5));
    report.add(row.from(format_args!(
        "{ours} against {theirs} for {} keys; Redis's primaries hold {used} MiB",
        trace.keys
    )));
    Ok(())
}

/// Deals the trace's requests out in turn, as a load balancer would.
async fn replay(
    trace: &Trace,
    catalog: &Catalog,
    sidecars: impl Iterator<Item = SocketAddr>,
) -> Result<()> {
    let share = async |(turn, addr)| {
        let requests = trace.requests.iter().copied().skip(turn).step_by(SIDECARS);
        Pool::connect(addr, 4).await.perform(catalog.exchanges(requests)).await
    };
    try_join_all(sidecars.enumerate().map(share)).await.map(drop)
}

/// With the three Envoys following the stream, since they hear of every event.
async fn feed(fleet: &Fleet, settings: &Settings, report: &mut Report) -> Result<()> {
    let count = if settings.quick { 30_000 } else { 100_000 };
    let row = |id| json!({"id": id, "name": "Ada Lovelace", "title": "Analyst", "city": "London"});
    let event =
        |id| json!({"op": "u", "after": row(id), "source": {"table": "people", "lsn": 1000 + id}});
    let events: String = (0..count).map(|id| format!("{}\n", event(id))).collect();

    let started = Instant::now();
    let mut command = Command::new(command());
    command.args(["feed", "--redis", &fleet.redis.urls(), "--namespace", NAMESPACE]);
    let mut feed = Process::spawn(command.args(["--url", &format!("http://{HOST}/people/{{id}}")]));
    let mut stdin = feed.stdin();
    std::thread::spawn(move || stdin.write_all(events.as_bytes()));
    ensure!(feed.exit().await.success(), "the feed failed: {}", feed.log());
    let seconds = started.elapsed().as_secs_f64();

    let mut stored = 0;
    for node in fleet.redis.primaries() {
        stored += node.run::<usize>("DBSIZE").await;
    }
    ensure!(stored >= count, "Redis has {stored} keys after {count} events");
    let row = Row::check(
        "Small events that `feed` stores a second",
        count as f64 / seconds,
        Unit::Count,
        Target::AtLeast(10_000.0),
    );
    report.add(row.from(format_args!("{count} in {seconds:.1} s, each on a replica too")));
    Ok(())
}

/// From sending the purge to one Envoy until the last of them has answered with the new body.
async fn purge(fleet: &mut Fleet, settings: &Settings, report: &mut Report) -> Result<()> {
    let version = Arc::new(AtomicU64::new(0));
    let current = Arc::clone(&version);
    let origin = Origin::start(move |_| {
        Reply::ok(current.load(SeqCst).to_string())
            .max_age(LONG_LIFETIME)
            .header("surrogate-key", "tag")
    })
    .await;
    replace_envoys(fleet, &origin).await;
    let clients = join_all(fleet.envoys.iter().map(|envoy| Client::http1(envoy.addr()))).await;
    let selectors = [json!({"url": format!("http://{HOST}/a")}), json!({"tag": "tag"})];

    let mut millis = Vec::new();
    let rounds = 1..=if settings.quick { 100 } else { 500 };
    for (round, (purger, selector)) in
        rounds.zip(clients.iter().cycle().zip(selectors.iter().cycle()))
    {
        for client in &clients {
            until("the entry is held", async || get(client, "/a").await.is_hit()).await;
        }
        version.store(round, SeqCst);
        let sent = Instant::now();
        let request = purger.request("POST", "/_hotcache/purge").json(selector);
        let response = send(request.header("x-hotcache-token", ADMIN_TOKEN)).await?;
        ensure!(response.status == 200, "the purge {selector} got {response:?}");
        for client in &clients {
            while send(get(client, "/a")).await?.text() != round.to_string() {
                ensure!(sent.elapsed() < PATIENCE, "the purge {selector} never arrived");
                sleep_ms(1).await;
            }
        }
        millis.push(millis_since(sent));
    }
    let measure = "Milliseconds until a purge is in force on all three, at p99";
    let row = Row::check(measure, p99(millis.clone()), Unit::Count, Target::AtMost(250.0));
    report.add(row.from(format_args!(
        "median {:.0} ms over {} purges",
        median(millis.clone()),
        millis.len()
    )));
    Ok(())
}
