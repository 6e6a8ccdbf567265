//! Purges, pushes and invalidations, from one Envoy to all.

use std::sync::atomic::Ordering::SeqCst;

use hotcache_fleet::{Fleet, Redis};
use hotcache_kit::{Gate, Origin, Reply, json, until};

use crate::support::*;

#[tokio::test]
async fn every_kind_of_purge_reaches_every_envoy_and_one_that_starts_later() {
    let (origin, version) = versioned(FRESH).await;
    let rule = json!({"key": {"ignore_query": ["utm"]}});
    let fleet = fleet_on(Redis::cluster().await, 3, &origin, json!({}), rule.clone()).await;
    let selectors = [
        json!({"url": "https://app.test/a/1?utm=x"}),
        json!({"prefix": "http://app.test/a/"}),
        json!({"tag": "tag"}),
        json!({"all": true}),
    ];
    fleet.envoys[0].get("/a/unread").await.assert_body("v1");
    for envoy in &fleet.envoys {
        envoy.get("/a/1").await.assert_body("v1");
    }
    for (selector, number) in selectors.into_iter().zip(2..) {
        let (body, before) = (format!("v{number}"), origin.count_for("/a/1"));
        version.store(number, SeqCst);
        fleet.envoys[0].purge(selector).await.assert_status(200);
        fleet.envoys[0].get("/a/1").await.assert_stored().assert_body(&body);
        for envoy in &fleet.envoys {
            until_body(envoy, "/a/1", &body).await;
        }
        assert_eq!(origin.count_for("/a/1"), before + 1);
    }
    let newcomer = fleet.builder(&Fleet::config(json!({}), rule)).origin(&origin).start().await;
    newcomer.get("/a/unread").await.assert_body("v5");
}

#[tokio::test]
async fn a_fetch_that_another_envoys_purge_overtakes_is_kept_nowhere() {
    let gate = Gate::closed();
    let reply = Reply::ok("old").max_age(3600).after(&gate);
    let origin = Origin::start(move |_| reply.clone()).await;
    let fleet = fleet(2, &origin, json!({}), json!({})).await;
    let [a, b] = &fleet.envoys[..] else { panic!() };

    let slow = a.get("/a").spawn();
    origin.wait_for(1).await;
    origin.answer(|_| Reply::ok("new").max_age(3600));
    b.purge(json!({"url": "http://app.test/a"})).await.assert_status(200);
    gate.open();
    slow.await.unwrap().assert_body("old");
    b.get("/a").await.assert_body("new");
    until_body(a, "/a", "new").await;
}

#[tokio::test]
async fn a_soft_purge_makes_the_tiers_record_stale() {
    let (origin, version) = versioned("max-age=3600, stale-if-error=3600").await;
    let fleet = fleet(2, &origin, json!({}), json!({})).await;
    fleet.envoys[0].get("/a").await.assert_stored();
    written(&fleet, 1).await;
    fleet.envoys[1].purge(json!({"tag": "tag", "soft": true})).await.assert_status(200);

    origin.stop().await;
    fleet.envoys[1].get("/a").await.assert_body("v1").assert_detail("stale-if-error");
    version.store(2, SeqCst);
    origin.restart().await;
    until_body(&fleet.envoys[1], "/a", "v2").await;
}

#[tokio::test]
async fn a_push_reaches_every_envoy_and_loses_to_a_higher_version_held_elsewhere() {
    let (origin, _) = versioned(FRESH).await;
    let fleet =
        fleet(2, &origin, json!({}), json!({"version_header": "x-scn", "default_ttl": "1h"})).await;
    let [a, b] = &fleet.envoys[..] else { panic!() };
    let push = |envoy: &hotcache_kit::Envoy, path: &str, version: u64| {
        let request = envoy.admin("PUT", &format!("/entry?url=http://app.test{path}"));
        request.header("x-scn", version.to_string()).body(format!("v{version}"))
    };
    b.get("/a").await.assert_body("v1");
    push(a, "/a", 5).await.assert_status(200);
    a.get("/a").await.assert_hit().assert_body("v5");
    until_body(b, "/a", "v5").await.assert_hit();

    push(a, "/b", 5).await.assert_status(200);
    push(b, "/b", 4).await.assert_status(409);
    b.get("/b").await.assert_hit().assert_body("v5");
    assert_eq!((origin.count_for("/a"), origin.count_for("/b")), (1, 0));
}

#[tokio::test]
async fn a_fed_delete_refuses_a_lagging_origin_even_on_a_new_envoy() {
    let (origin, version) = versioned(FRESH).await;
    let mut fleet = Fleet::new(HOTCACHE, Redis::single().await).await;
    assert!(feed(&fleet.redis, &[], lines([delete(1, 5)])).await.0);
    fleet.grow(1, &origin, &Fleet::config(json!({}), json!({"version_header": "x-scn"}))).await;

    fleet.envoys[0].get("/p/1").await.assert_not_stored().assert_detail("outdated");
    version.store(6, SeqCst);
    fleet.envoys[0].get("/p/1").await.assert_stored();
}

#[tokio::test]
async fn a_caller_reads_its_own_write_and_the_other_envoys_follow() {
    let (origin, version) = versioned(FRESH).await;
    let fleet = fleet(2, &origin, json!({}), json!({})).await;
    let [a, b] = &fleet.envoys[..] else { panic!() };
    for number in 1..=20 {
        version.store(number, SeqCst);
        a.request("PUT", "/a").await.assert_status(200);
        a.get("/a").await.assert_body(format!("v{number}"));
        until_body(b, "/a", &format!("v{number}")).await;
    }

    origin.answer(|seen| match seen.path() {
        "/write" => Reply::ok("").header("cache-group-invalidation", "\"tag\""),
        _ => Reply::ok("regrouped").max_age(3600),
    });
    a.request("POST", "/write").await.assert_status(200);
    a.get("/a").await.assert_body("regrouped");
    until_body(b, "/a", "regrouped").await;
}

#[tokio::test]
async fn a_purge_that_no_replica_has_is_not_acknowledged() {
    let (origin, _) = versioned(FRESH).await;
    let fleet = fleet_on(Redis::with_replica().await, 1, &origin, json!({}), json!({})).await;
    fleet.redis.nodes[1].process.freeze();
    let refused = fleet.envoys[0].purge(json!({"all": true})).await;
    assert!(refused.assert_status(503).text().contains("replica"), "{}", refused.text());
}

#[tokio::test]
async fn an_envoy_drops_its_entries_after_a_gap_in_the_stream() {
    let (origin, version) = versioned(FRESH).await;
    let fleet = fleet(1, &origin, json!({}), json!({})).await;
    fleet.envoys[0].get("/a").await.assert_stored();
    written(&fleet, 1).await;
    version.store(2, SeqCst);
    fleet.redis.nodes[0].run::<()>("FLUSHALL").await;

    until_body(&fleet.envoys[0], "/a", "v2").await;
    assert_eq!(fleet.metric("hotcache_tier_stream_gaps").await, 1);
}

#[tokio::test]
async fn the_stream_is_followed_across_a_config_push() {
    let (origin, version) = versioned(FRESH).await;
    let fleet = fleet(2, &origin, json!({}), json!({})).await;
    fleet.envoys[0].get("/a").await.assert_stored();
    fleet.envoys[0].push(Fleet::config(json!({}), json!({"max_ttl": "30m"}))).await;
    fleet.envoys[0].get("/a").await.assert_hit();

    version.store(2, SeqCst);
    fleet.envoys[1].purge(json!({"all": true})).await.assert_status(200);
    until("the purge arrives", async || fleet.envoys[0].get("/a").await.body == "v2").await;
    assert_eq!(fleet.metric("hotcache_tier_stream_gaps").await, 0);
}

#[tokio::test]
async fn more_deletes_than_a_proxy_can_remember_do_not_send_other_rows_to_the_origin() {
    let (origin, _) = versioned(FRESH).await;
    let mut fleet = Fleet::new(HOTCACHE, Redis::single().await).await;
    let mut config =
        Fleet::config(json!({}), json!({"version_header": "x-scn", "default_ttl": "1h"}));
    config["memory"] = "1MiB".into();
    fleet.grow(1, &origin, &config).await;
    fleet.envoys[0].get("/p/1").await.assert_stored();
    let deletes = (2..12_000).map(|id| delete(id, 100 + id));
    assert!(feed(&fleet.redis, &[], lines(deletes.chain([upsert(0, 1)]))).await.0);
    // The stream is in order, so this row arrives after every delete.
    assert!(feed(&fleet.redis, &[], lines([upsert(1, 20_000)])).await.0);
    until_body(&fleet.envoys[0], "/p/1", &row(1, 20_000).to_string()).await;

    fleet.envoys[0].get("/other").await.assert_detail("outdated");
    fleet.envoys[0].get("/p/0").await.assert_hit().assert_body(row(0, 1).to_string());
}
