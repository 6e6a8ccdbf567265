//! Sparing the origin: jitter, early refresh, the cap on refreshes, health, and per-rule memory.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use hotcache_kit::config::{ORIGIN, cluster, merged, route};
use hotcache_kit::{Client, Envoy, Gate, Origin, Reply, Response, all, json, sleep_ms, until};

use crate::admin::{entry, status_once, with_admin};
use crate::support::*;

const KEYS: usize = 50;

/// Asks for each of the keys under `prefix`, over all the workers.
async fn sweep(workers: &[Client], prefix: &str) -> Vec<Response> {
    let requests = workers.iter().cycle().zip(0..KEYS);
    all(requests.map(|(worker, n)| worker.get(&format!("{prefix}/{n}")))).await
}

#[tokio::test]
async fn jitter_only_shortens_and_only_a_lifetime_that_the_rule_grants() {
    let origin = Origin::start(|seen| match seen.path().starts_with("/stated") {
        true => version(1).max_age(1000),
        false => version(1),
    })
    .await;
    let rules = "
rules:
  - {match: {path_prefix: /wide}, audience: everyone, default_ttl: 1000s, jitter: 50%}
  - {match: {path_prefix: /exact}, audience: everyone, default_ttl: 1000s, jitter: 0%}
  - {audience: everyone, default_ttl: 1000s}";
    let envoy = Envoy::start(&origin, with_admin(rules)).await;
    let workers = envoy.workers_http2().await;

    for (prefix, least) in [("/usual", 900), ("/wide", 500), ("/exact", 1000), ("/stated", 1000)] {
        sweep(&workers, prefix).await;
        let explained =
            all((0..KEYS).map(|n| envoy.admin("GET", &entry(&format!("{prefix}/{n}")))));
        let lifetime = |reply: &Response| reply.json()["variants"][0]["lifetime_ms"].as_u64();
        let seconds: BTreeSet<_> =
            explained.await.iter().map(|reply| lifetime(reply).unwrap() / 1000).collect();
        let (shortest, longest) = (*seconds.first().unwrap(), *seconds.last().unwrap());
        assert!(least <= shortest && longest <= 1000, "{prefix}: {seconds:?}");
        assert!(longest - shortest >= (1000 - least) / 2, "{prefix}: {seconds:?}");
    }
}

#[tokio::test]
async fn popular_entries_are_refreshed_before_they_expire_and_others_are_not() {
    // With no stale use allowed, only an early refresh is made by callout.
    let origin = versions("max-age=4").await;
    let envoy = Envoy::start(&origin, "").await;
    let workers = envoy.workers_http2().await;
    sweep(&workers, "/rare").await;

    until("most popular entries were refreshed early", async || {
        sweep(&workers, "/popular").await;
        origin.requests().iter().filter(|seen| seen.is_callout()).count() > KEYS / 2
    })
    .await;
    assert_eq!(envoy.metric("hotcache_stale_hits").await, 0);
    assert_eq!(
        origin.requests().iter().filter(|seen| seen.path().starts_with("/rare")).count(),
        KEYS
    );
}

#[tokio::test]
async fn no_more_refreshes_run_at_once_than_the_cap_and_nobody_waits_for_a_turn() {
    let origin = versions(BRIEF).await;
    let envoy = Envoy::start(&origin, format!("{PATIENT}\nmax_refreshes: 6")).await;
    let workers = envoy.workers_http2().await;
    sweep(&workers, "").await;
    let gate = Gate::closed();
    let held_back = version(2).cache_control(FRESH).after(&gate);
    origin.answer(move |_| held_back.clone());
    expire().await;

    for _ in 0..5 {
        for response in sweep(&workers, "").await {
            response.assert_hit().assert_body("v1");
        }
    }
    origin.wait_for(KEYS + 6).await;
    assert_eq!(envoy.metric("hotcache_refreshes").await, 6);

    gate.open();
    until("every entry is refreshed", async || {
        sweep(&workers, "").await.iter().all(|response| response.body == "v2")
    })
    .await;
    assert_eq!(origin.count(), 2 * KEYS);
}

/// Clients keep reading while the origin gives `failure` for a while, and then recovers.
async fn ride_out(failure: Reply, stale_use: &str) {
    let origin = versions("max-age=1").await;
    let config = format!("rules: [{{name: shop, audience: everyone, {stale_use}: 1h}}]");
    let envoy = Envoy::start(&origin, with_admin(&config)).await;
    let workers = envoy.workers_http2().await;
    sweep(&workers, "").await;
    let stale_sweep = async || {
        for response in sweep(&workers, "").await {
            response.assert_status(200).assert_body("v1");
        }
        sleep_ms(50).await;
    };

    origin.answer(move |_| failure.clone());
    let failed = Instant::now();
    while failed.elapsed() < Duration::from_secs(5) || origin.count() < KEYS + 32 {
        stale_sweep().await;
    }
    let before = origin.count();
    for _ in 0..60 {
        stale_sweep().await;
    }
    let (probes, requests) = (origin.count() - before, 60 * KEYS);
    println!("the failing origin got {probes} of {requests} requests");
    assert!((1..requests / 20).contains(&probes));
    let status =
        status_once(&envoy, "it is reported", |status| status["rules"][0]["healthy"] == false);
    assert_eq!(status.await["rules"][0]["unhealthy_clusters"], json!([ORIGIN]));
    envoy.wait_for_stat("wasmcustom.hotcache_rule_unhealthy_origins.rule.shop", 1).await;

    origin.answer(|_| version(2).cache_control(FRESH));
    let recovered = Instant::now();
    until("every answer is fresh", async || {
        sweep(&workers, "").await.iter().all(|response| response.assert_status(200).body == "v2")
    })
    .await;
    println!("every answer was fresh {:?} after the recovery", recovered.elapsed());
    until("the gauges are back at zero", async || {
        envoy.stats("hotcache.*unhealthy_origins").await.values().all(|&value| value == 0)
    })
    .await;
}

#[tokio::test]
async fn an_origin_answering_500_gets_only_probes_while_clients_get_stale_answers() {
    ride_out(Reply::status(500).body("broken"), "stale_if_error").await
}

#[tokio::test]
async fn background_refreshes_stop_while_the_origin_resets_connections() {
    ride_out(Reply::reset(), "stale_while_revalidate").await
}

#[tokio::test]
async fn time_outs_make_one_rule_and_cluster_unhealthy_and_leave_the_others_alone() {
    let (sick, well) = (versions("max-age=1").await, versions("max-age=1").await);
    let impatient = merged(route("/a/slow", "sick"), json!({"route": {"timeout": "0.05s"}}));
    let rules = "
rules:
  - {name: a, match: {path_prefix: /a/}, audience: everyone, stale_if_error: 1h}
  - {name: b, audience: everyone, stale_if_error: 1h}";
    let envoy = Envoy::builder().origin(&well).cluster(cluster("sick", &[sick.addr()]));
    let envoy = envoy.routes([impatient, route("/a/well", ORIGIN), route("/", "sick")]);
    let envoy = envoy.config(with_admin(rules)).start().await;
    let workers = envoy.workers_http2().await;
    let paths = ["/a/sick", "/a/well", "/b/sick"];
    for path in paths {
        workers[0].get(path).await.assert_stored();
    }
    sick.answer(|seen| match seen.path().starts_with("/a/slow") {
        true => version(2).after(&Gate::closed()),
        false => version(2).max_age(1),
    });
    expire().await;

    // What has no stale copy still goes to the origin.
    for response in sweep(&workers, "/a/slow").await {
        response.assert_status(504);
    }
    workers[0].get("/a/sick").await.assert_hit().assert_detail("stale-if-error");
    workers[0].get("/a/well").await.assert_body("v2");
    workers[0].get("/b/sick").await.assert_body("v2");
    let status =
        status_once(&envoy, "it is reported", |status| status["rules"][0]["healthy"] == false);
    let rules = &status.await["rules"];
    assert_eq!(
        (&rules[0]["unhealthy_clusters"], &rules[1]["healthy"]),
        (&json!(["sick"]), &json!(true))
    );
}

#[tokio::test]
async fn a_few_errors_among_successes_leave_the_origin_healthy() {
    let origin =
        Origin::start(|seen| Reply::status(if seen.number % 4 == 0 { 500 } else { 204 })).await;
    let envoy = Envoy::start(&origin, with_admin("")).await;
    let worker = &envoy.workers().await[0];
    for n in 0..200 {
        worker.get(&format!("/{n}")).await.assert_forwarded();
    }

    let status = status_once(&envoy, "all are counted", |status| status["misses"] == 200).await;
    assert_eq!(status["rules"][0]["healthy"], true);
}

#[tokio::test]
async fn a_rules_own_memory_shields_it_from_a_scan_and_confines_its_own() {
    let origin = Origin::start(|seen| {
        let mut body = vec![0; 20_000];
        fastrand::Rng::with_seed(seen.number as u64).fill(&mut body);
        Reply::ok(body).cache_control(FRESH)
    })
    .await;
    let config = "
memory: 12MiB
rules:
  - {name: shielded, match: {path_prefix: /shielded/}, memory: 2MiB}
  - {name: confined, match: {path_prefix: /confined/}, memory: 2MiB}
  - {name: common}";
    let envoy = Envoy::start(&origin, with_admin(config)).await;
    let workers = envoy.workers_http2().await;
    // Each is read twice, so it is worth more than any entry that is only stored.
    let scan = async |prefix| {
        for batch in 0..15 {
            for _ in 0..2 {
                sweep(&workers, &format!("{prefix}/{batch}")).await;
            }
        }
    };
    let hits = async |prefix| sweep(&workers, prefix).await.iter().filter(|r| r.is_hit()).count();
    assert_eq!((hits("/shielded").await, hits("/common").await), (0, 0));

    scan("/confined").await;
    assert_eq!(hits("/common").await, KEYS);
    scan("/common").await;
    assert_eq!(hits("/shielded").await, KEYS);

    let status = envoy.admin("GET", "/status").await.json();
    for memory in [&status["memory"], &status["rules"][1]["memory"]] {
        let [used, limit] = ["used", "limit"].map(|field| memory[field].as_u64().unwrap());
        assert!(limit / 2 < used && used <= limit, "{status}");
    }
    envoy.wait_for_stat("wasmcustom.hotcache_evictions", 1000).await;
}
