//! Envoys that share a tier: what one fetches the others get, and under the same promises.

use std::sync::atomic::Ordering::SeqCst;

use hotcache_fleet::{Fleet, Redis};
use hotcache_kit::{Gate, Origin, Reply, all, json, sleep_ms, until};

use crate::support::*;

async fn two_wait_for_the_third(fleet: &Fleet) {
    let waits =
        async || fleet.gateways[0].metric(r#"hotcache_gateway_keys_total{result="wait"}"#).await;
    until("two Envoys wait for the third", async || waits().await >= Some(2.0)).await;
}

#[tokio::test]
async fn a_cold_key_asked_of_three_envoys_costs_one_request_and_a_restart_none() {
    let gate = Gate::closed();
    let reply = Reply::ok("once").max_age(3600).after(&gate);
    let origin = Origin::start(move |_| reply.clone()).await;
    let mut fleet = fleet_on(Redis::cluster().await, 3, &origin, json!({}), json!({})).await;

    let responses = all(fleet.envoys.iter().cycle().take(30).map(|envoy| envoy.get("/a")));
    two_wait_for_the_third(&fleet).await;
    gate.open();
    assert!(responses.await.iter().all(|response| response.body == "once"));
    assert_eq!(origin.count(), 1);

    fleet.envoys.clear();
    let restarted =
        fleet.builder(&Fleet::config(json!({}), json!({}))).origin(&origin).start().await;
    restarted.get("/a").await.assert_hit().assert_detail("tier").assert_body("once");
    for worker in restarted.workers().await {
        assert_eq!(worker.get("/a").await.assert_hit().detail(), None);
    }
    assert_eq!(origin.count(), 1);
}

#[tokio::test]
async fn bodies_from_empty_to_past_the_limit_come_through_the_tier_unchanged() {
    fn noise(length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
        bytes
    }
    const LIMIT: usize = 3 << 20;
    let origin = Origin::start(|seen| {
        let reply = Reply::ok(noise(seen.path()[1..].parse().unwrap())).max_age(3600);
        reply.header("content-type", "image/png").header("x-raw", b"\xff\xfe")
    })
    .await;
    let mut fleet = Fleet::new(HOTCACHE, Redis::single().await).await;
    let mut config = Fleet::config(json!({}), json!({}));
    config["max_object_size"] = "3MiB".into();
    fleet.grow(2, &origin, &config).await;

    for length in [0, 1, 1000, 1 << 20, (1 << 20) + 1, LIMIT, LIMIT + 1] {
        for (index, envoy) in fleet.envoys.iter().chain(&fleet.envoys).enumerate() {
            let response = envoy.get(&format!("/{length}")).await;
            assert!(response.body == noise(length), "{length} bytes");
            response.assert_header("content-type", "image/png").assert_header("x-raw", b"\xff\xfe");
            assert_eq!(response.is_hit(), index > 0 && length <= LIMIT, "{length} bytes");
        }
    }
}

#[tokio::test]
async fn age_and_staleness_bounds_hold_across_the_tier() {
    let origin = Origin::start(|_| Reply::ok("").max_age(3600).header("age", "100")).await;
    let fleet = fleet(3, &origin, json!({}), json!({})).await;
    fleet.envoys[0].get("/a").await.assert_stored();
    written(&fleet, 1).await;
    sleep_ms(1100).await;

    assert!(fleet.envoys[1].get("/a").bound("1h").await.assert_hit().age() >= Some(101));
    assert!(fleet.envoys[1].get("/a").await.assert_hit().age() >= Some(101));
    fleet.envoys[2].get("/a").bound("101s").await.assert_forwarded();
    fleet.envoys[1].get("/a").bound("0").await.assert_forwarded();
    assert_eq!(origin.count(), 3);
}

#[tokio::test]
async fn an_expiring_key_is_fetched_once_for_the_fleet_while_all_serve_it_stale() {
    let (origin, _) = versioned("max-age=2, stale-while-revalidate=3600").await;
    let fleet = fleet(3, &origin, json!({}), json!({})).await;
    for envoy in &fleet.envoys {
        envoy.get("/a").await.assert_body("v1");
    }
    sleep_ms(2100).await;
    let gate = Gate::closed();
    let reply = Reply::ok("v2").max_age(3600).after(&gate);
    origin.answer(move |_| reply.clone());
    let before = origin.count();

    // The Envoy that filled it knows how to refresh it in the background.
    fleet.envoys[0].get("/a").await.assert_body("v1");
    origin.wait_for(before + 1).await;
    for envoy in fleet.envoys.iter().cycle().take(9) {
        envoy.get("/a").await.assert_body("v1").assert_detail("stale-while-revalidate");
    }
    gate.open();
    for envoy in &fleet.envoys {
        until_body(envoy, "/a", "v2").await;
    }
    assert_eq!(origin.count(), before + 1);
}

#[tokio::test]
async fn a_stale_record_stands_in_for_a_failing_origin_but_not_for_a_deleted_resource() {
    let (origin, _) = versioned("max-age=1, stale-if-error=3600").await;
    let fleet = fleet(3, &origin, json!({}), json!({})).await;
    fleet.envoys[0].get("/a").await.assert_stored();
    written(&fleet, 1).await;
    sleep_ms(1100).await;

    origin.answer(|_| Reply::status(503).body("down"));
    fleet.envoys[1].get("/a").await.assert_body("v1").assert_detail("stale-if-error");
    origin.answer(|_| Reply::status(404));
    fleet.envoys[1].get("/a").await.assert_status(404);
    origin.answer(|_| Reply::status(503).body("down"));
    fleet.envoys[2].get("/a").await.assert_status(503);
}

#[tokio::test]
async fn variants_stay_apart_on_an_envoy_that_has_never_seen_the_vary() {
    let origin = Origin::start(|seen| {
        let [language, tenant] =
            ["accept-language", "x-tenant"].map(|name| seen.header(name).unwrap());
        let reply = Reply::ok(format!("{language} {tenant}"))
            .max_age(3600)
            .header("vary", "accept-language");
        if seen.header("accept-encoding").is_some() {
            reply.header("content-encoding", "br")
        } else {
            reply
        }
    })
    .await;
    let fleet = fleet(2, &origin, json!({}), json!({"key": {"headers": ["x-tenant"]}})).await;
    let get = |envoy: usize, language, tenant| {
        fleet.envoys[envoy].get("/a").header("accept-language", language).header("x-tenant", tenant)
    };
    for (language, tenant) in [("de", "a"), ("fr", "a"), ("de", "b")] {
        get(0, language, tenant).await.assert_stored();
    }
    written(&fleet, 3).await;
    for (language, tenant) in [("fr", "a"), ("de", "b"), ("de", "a")] {
        get(1, language, tenant).await.assert_hit().assert_body(format!("{language} {tenant}"));
    }

    get(0, "it", "a").header("accept-encoding", "br").await.assert_stored();
    written(&fleet, 4).await;
    get(1, "it", "a").await.assert_forwarded().assert_no_header("content-encoding");
}

#[tokio::test]
async fn credentials_neither_read_nor_write_the_tier_unless_the_origin_says_public() {
    let origin = Origin::start(|seen| {
        let reply = Reply::ok(seen.header("authorization").unwrap_or("nobody").to_owned());
        reply.cache_control(if seen.path() == "/public" { "public, max-age=600" } else { FRESH })
    })
    .await;
    let fleet =
        fleet(2, &origin, json!({}), json!({"audience": "anonymous", "override_ttl": "24h"})).await;
    let [a, b] = &fleet.envoys[..] else { panic!() };

    a.get("/own").header("authorization", "ann").await.assert_not_stored();
    b.get("/own").await.assert_forwarded().assert_body("nobody");
    a.get("/public").header("authorization", "ann").await.assert_stored();
    written(&fleet, 2).await;
    a.get("/own").header("authorization", "bob").await.assert_forwarded().assert_body("bob");
    let shared = b.get("/public").await;
    assert!(shared.assert_hit().cache_param("ttl").unwrap().parse::<u64>().unwrap() <= 600);
}

#[tokio::test]
async fn envoys_do_not_take_turns_at_a_response_that_cannot_be_shared() {
    let (first, rest) = (Gate::closed(), Gate::closed());
    let mut gates = [first.clone()].into_iter().chain(std::iter::repeat(rest.clone()));
    let origin = Origin::start(move |_| {
        Reply::ok("").header("set-cookie", "a=b").max_age(60).after(&gates.next().unwrap())
    })
    .await;
    let fleet = fleet(3, &origin, json!({}), json!({})).await;

    let responses = all(fleet.envoys.iter().map(|envoy| envoy.get("/a")));
    origin.wait_for(1).await;
    first.open();
    origin.wait_for(3).await;
    rest.open();
    assert!(responses.await.iter().all(|response| response.detail() == Some("set-cookie")));
}

#[tokio::test]
async fn local_ttl_finds_what_another_envoy_fetched_since() {
    let (origin, version) = versioned(FRESH).await;
    let fleet = fleet(2, &origin, json!({}), json!({"local_ttl": "200ms"})).await;
    fleet.envoys[0].get("/a").await.assert_body("v1");
    version.store(2, SeqCst);
    fleet.envoys[1].get("/a").bound("0").await.assert_body("v2");
    written(&fleet, 2).await;
    sleep_ms(250).await;

    fleet.envoys[0].get("/a").await.assert_hit().assert_body("v2");
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn a_damaged_record_is_a_counted_miss() {
    let (origin, _) = versioned(FRESH).await;
    let fleet = fleet(1, &origin, json!({}), json!({})).await;
    assert!(feed(&fleet.redis, &[], lines([upsert(1, 1)])).await.0);
    fleet.redis.nodes[0]
        .run::<()>(("HSET", fleet.redis.locate("*:entry:*").await.1, "r:", "junk"))
        .await;

    fleet.envoys[0].get("/p/1").await.assert_forwarded().assert_body("v1");
    assert_eq!(fleet.metric("hotcache_tier_corrupt").await, 1);
}

#[tokio::test]
async fn a_listed_hot_key_is_read_from_the_copy_that_the_user_id_picks() {
    let (origin, _) = versioned(FRESH).await;
    let replicas = json!({"count": 10, "user_id": {"header": "x-user-id"}, "hot_paths": ["/hot"]});
    let fleet =
        fleet(1, &origin, json!({}), json!({"local_ttl": "0s", "replicas": replicas})).await;
    for user in 0..100 {
        for path in ["/hot", "/cold"].into_iter().take(if user < 3 { 2 } else { 1 }) {
            fleet.envoys[0].get(path).header("x-user-id", user.to_string()).await.assert_body("v1");
        }
    }
    until("nine copies are made", async || fleet.redis.nodes[0].keys("*:copy:*").await.len() == 9)
        .await;
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn after_a_bootstrap_99_percent_of_reads_hit_under_1_percent_writes() {
    const KEYS: u64 = 500;
    const READS: usize = 3000;
    let origin = Origin::start(|_| Reply::ok("from the origin")).await;
    let rule = json!({"default_ttl": "1h", "version_header": "x-scn"});
    let fleet = fleet_on(Redis::cluster().await, 3, &origin, json!({}), rule).await;
    let rows = file(&lines((0..KEYS).map(|id| row(id, 1))));
    let args =
        ["--snapshot", rows.to_str().unwrap(), "--url", TEMPLATE, "--version-column", "version"];
    assert!(outcome(start("bootstrap", &fleet.redis, &args)).await.0);

    let mut feed = start("feed", &fleet.redis, &["--url", TEMPLATE]);
    let mut events = feed.stdin();
    let mut clients = Vec::new();
    for envoy in &fleet.envoys {
        clients.extend(envoy.workers_http2().await);
    }
    let (mut random, mut hits, mut last) = (fastrand::Rng::with_seed(1), 0, (0, 0));
    for round in 0..READS / 100 {
        last = (random.u64(..KEYS), round as u64 + 2);
        std::io::Write::write_all(&mut events, lines([upsert(last.0, last.1)]).as_bytes()).unwrap();
        let reads = clients
            .iter()
            .cycle()
            .take(100)
            .map(|client| client.get(&format!("/p/{}", random.u64(..KEYS))));
        hits += all(reads)
            .await
            .iter()
            .filter(|response| response.is_hit() || response.is_collapsed())
            .count();
    }
    println!("{hits} hits in {READS} reads, {} origin requests", origin.count());
    assert!(hits * 100 >= READS * 99 && origin.count() * 100 <= READS);
    for envoy in &fleet.envoys {
        until_body(envoy, &format!("/p/{}", last.0), &row(last.0, last.1).to_string()).await;
    }
}

#[tokio::test]
async fn a_fed_row_past_the_rules_lifetime_is_fetched_once_for_the_fleet() {
    let gate = Gate::closed();
    let reply = Reply::ok("v2").max_age(3600).header("x-scn", "2").after(&gate);
    let origin = Origin::start(move |_| reply.clone()).await;
    let fleet =
        fleet(3, &origin, json!({}), json!({"default_ttl": "1s", "version_header": "x-scn"})).await;
    assert!(feed(&fleet.redis, &[], lines([upsert(1, 1)])).await.0);
    sleep_ms(1100).await;

    let responses = all(fleet.envoys.iter().map(|envoy| envoy.get("/p/1")));
    two_wait_for_the_third(&fleet).await;
    gate.open();
    assert!(responses.await.iter().all(|response| response.body == "v2"));
    assert_eq!(origin.count(), 1);
}
