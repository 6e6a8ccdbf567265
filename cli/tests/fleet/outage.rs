//! The tier fails: no wrong answer, no hung request, and recovery with nobody's help.

use std::cell::Cell;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use hotcache_fleet::{Fleet, Redis};
use hotcache_kit::{Client, Origin, PATIENCE, Reply, all, config, json, sleep_ms, until};

use crate::support::*;

fn kill_gateways(fleet: &mut Fleet) {
    fleet.gateways.iter_mut().for_each(|gateway| gateway.process.kill());
}

#[tokio::test]
async fn a_failing_cluster_is_passed_over_then_avoided_then_taken_back() {
    let (origin, _) = versioned(FRESH).await;
    let mut fleet = fleet(1, &origin, json!({"on_failure": "reject"}), json!({})).await;
    fleet.gateways[0].process.kill();
    let mut paths = (0..).map(|number| format!("/{number}"));
    let unhealthy = async |fleet: &Fleet| fleet.metric("hotcache_tier_unhealthy_clusters").await;
    until("the cluster is avoided", async || {
        fleet.envoys[0].get(&paths.next().unwrap()).await.assert_stored();
        unhealthy(&fleet).await == 1
    })
    .await;
    assert_eq!(fleet.metric("hotcache_tier_failures").await, 0);

    fleet.gateways[0].restart().await;
    until("a probe gets through", async || unhealthy(&fleet).await == 0).await;
    fleet.gateways[1].process.kill();
    fleet.envoys[0].get("/last").await.assert_stored();
}

#[tokio::test]
async fn by_default_the_origin_answers_for_a_tier_that_was_never_there() {
    let (origin, version) = versioned(FRESH).await;
    let mut fleet = Fleet::new(HOTCACHE, Redis::single().await).await;
    kill_gateways(&mut fleet);
    let envoy = fleet.builder(&Fleet::config(json!({}), json!({}))).origin(&origin).start().await;
    envoy.get("/a").await.assert_stored();
    envoy.get("/a").await.assert_hit();
    envoy.purge(json!({"tag": "other"})).await.assert_status(503);

    // It cannot know what was purged while it had no place in the stream.
    version.store(2, SeqCst);
    fleet.gateways[1].restart().await;
    until_body(&envoy, "/a", "v2").await;
}

#[tokio::test]
async fn reject_serves_what_is_held_and_turns_the_rest_away() {
    let origin = Origin::start(|seen| {
        Reply::ok("held").cache_control(match seen.path() {
            "/fresh" => FRESH,
            "/stale" => "max-age=1",
            _ => "max-age=1, must-revalidate",
        })
    })
    .await;
    let tier = json!({"on_failure": "reject", "max_disconnect": "1h"});
    let mut fleet =
        fleet(1, &origin, tier, json!({"local_ttl": "100ms", "stale_if_error": "1h"})).await;
    for path in ["/fresh", "/stale", "/strict"] {
        fleet.envoys[0].get(path).await.assert_stored();
    }
    kill_gateways(&mut fleet);
    sleep_ms(1100).await;

    let envoy = &fleet.envoys[0];
    envoy.get("/fresh").await.assert_hit();
    envoy.get("/stale").await.assert_hit().assert_detail("tier-unavailable");
    let refused = [envoy.get("/strict"), envoy.get("/fresh").bound("1s")];
    for response in all(refused.into_iter().chain((0..50).map(|_| envoy.get("/cold")))).await {
        response
            .assert_status(503)
            .assert_header("retry-after", "1")
            .assert_detail("tier-unavailable");
    }
    assert_eq!(origin.count(), 3);
}

#[tokio::test]
async fn a_rate_limits_what_reaches_the_origin() {
    let (origin, _) = versioned(FRESH).await;
    let mut fleet = fleet(1, &origin, json!({"on_failure": "5/s"}), json!({})).await;
    kill_gateways(&mut fleet);

    let started = Instant::now();
    let responses = all((0..100).map(|number| fleet.envoys[0].get(&format!("/{number}")))).await;
    let allowed = 5 + (started.elapsed().as_secs_f64() * 5.0) as usize;
    assert!((5..=allowed).contains(&origin.count()), "{} requests", origin.count());
    assert_eq!(
        responses.iter().filter(|response| response.status == 503).count(),
        100 - origin.count()
    );
}

#[tokio::test]
async fn an_envoy_cut_off_from_the_stream_trusts_its_entries_only_so_long() {
    let (origin, version) = versioned(FRESH).await;
    let mut fleet = fleet(1, &origin, json!({"max_disconnect": "2s"}), json!({})).await;
    fleet.envoys[0].get("/a").await.assert_stored();
    kill_gateways(&mut fleet);
    version.store(2, SeqCst);
    sleep_ms(2000).await;

    fleet.envoys[0].get("/a").await.assert_body("v2");
    until("the lag shows", async || fleet.metric("hotcache_tier_stream_lag_ms").await >= 2000)
        .await;
}

#[tokio::test]
async fn a_write_during_an_outage_is_purged_from_the_tier_afterwards() {
    let (origin, version) = versioned(FRESH).await;
    let mut fleet = fleet(2, &origin, json!({}), json!({})).await;
    fleet.envoys[1].get("/a").await.assert_stored();
    written(&fleet, 1).await;
    kill_gateways(&mut fleet);
    version.store(2, SeqCst);
    fleet.envoys[0].request("PUT", "/a").await.assert_status(200);

    fleet.gateways[0].restart().await;
    until_body(&fleet.envoys[1], "/a", "v2").await;
}

#[tokio::test]
async fn the_failure_policy_applies_when_the_cluster_disappears_during_a_lookup() {
    let (origin, _) = versioned(FRESH).await;
    let fleet = fleet(1, &origin, json!({"on_failure": "reject"}), json!({})).await;
    let envoy = &fleet.envoys[0];
    fleet.gateways[0].process.freeze();
    let parked = envoy.get("/a").spawn();
    envoy.wait_for_requests(envoy.received().await.max(1)).await;

    envoy.push_clusters([config::cluster(config::ORIGIN, &[origin.addr()])]).await;
    parked.await.unwrap().assert_status(503).assert_detail("tier-unavailable");
    envoy.get("/b").await.assert_status(503);
    assert_eq!(origin.count(), 0);
}

#[tokio::test]
async fn under_load_a_dead_gateway_a_dead_primary_and_a_frozen_redis_do_no_harm() {
    const KEYS: u64 = 200;
    const MAX_GROWTH: u64 = 64 << 20;
    let origin = Origin::start(|_| Reply::ok("from the origin")).await;
    let tier = json!({"on_failure": "reject", "timeout": "500ms", "max_disconnect": "2s"});
    let rule = json!({"default_ttl": "1h", "version_header": "x-scn", "local_ttl": "20ms"});
    let mut fleet = Fleet::new(HOTCACHE, Redis::cluster().await).await;
    let events = (0..KEYS).map(|id| upsert(id, 1)).chain((0..KEYS).map(|id| upsert(id, 2)));
    for version in events.collect::<Vec<_>>().chunks(KEYS as usize) {
        assert!(feed(&fleet.redis, &[], lines(version)).await.0);
    }
    fleet.grow(3, &origin, &Fleet::config(tier, rule)).await;
    let mut clients: Vec<Client> = Vec::new();
    for envoy in &fleet.envoys {
        clients.extend(envoy.workers_http2().await);
    }

    let (sent, rejected) = (Cell::new(0), Cell::new(0));
    // Every key from some worker. Returns whether none was turned away.
    let round = async || {
        let first = sent.replace(sent.get() + KEYS as usize) / KEYS as usize;
        let reads = (0..KEYS)
            .zip(clients.iter().cycle().skip(first))
            .map(|(id, client)| client.get(&format!("/p/{id}")));
        let responses = tokio::time::timeout(PATIENCE, all(reads)).await.expect("no request hangs");
        let before = rejected.get();
        for (id, response) in (0..).zip(responses) {
            match response.detail() {
                Some("tier-unavailable") if response.status == 503 => {
                    rejected.set(rejected.get() + 1)
                }
                _ => _ = response.assert_body(row(id, 2).to_string()),
            }
        }
        rejected.get() == before
    };
    let recover = async |fleet: &Fleet| {
        until("the fleet recovers", async || {
            let purge = fleet.envoys[0].admin("POST", "/purge?tag=unused");
            let failures = fleet.metric("hotcache_tier_failures").await;
            round().await
                && purge.await.status == 200
                && fleet.metric("hotcache_tier_failures").await == failures
        })
        .await
    };
    let memory = |fleet: &Fleet| {
        fleet
            .envoys
            .iter()
            .map(|envoy| envoy.rss())
            .chain([fleet.gateways[1].process.rss()])
            .collect::<Vec<_>>()
    };
    recover(&fleet).await;
    let before = memory(&fleet);

    tokio::join!(round(), async { fleet.gateways[0].process.kill() });
    recover(&fleet).await;

    let (shard, _) = fleet.redis.locate("*:state:*").await;
    tokio::join!(round(), async { fleet.redis.nodes[shard].process.kill() });
    recover(&fleet).await;

    let alive = || {
        fleet
            .redis
            .nodes
            .iter()
            .enumerate()
            .filter(|(index, _)| *index != shard)
            .map(|(_, node)| &node.process)
    };
    alive().for_each(|process| process.freeze());
    let so_far = rejected.get();
    until("requests are turned away", async || !round().await && rejected.get() > so_far + 1000)
        .await;
    alive().for_each(|process| process.thaw());
    recover(&fleet).await;

    let growth = memory(&fleet)
        .into_iter()
        .zip(before)
        .map(|(after, before)| after.saturating_sub(before))
        .max()
        .unwrap();
    println!(
        "{} requests, {} turned away, {} KiB of growth at most",
        sent.get(),
        rejected.get(),
        growth >> 10
    );
    assert!(growth < MAX_GROWTH);
    assert_eq!(origin.count(), 0);
}
