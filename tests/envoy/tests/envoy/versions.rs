//! With `version_header`, the highest version wins, whoever writes.

use hotcache_kit::{ADMIN_TOKEN, Envoy, Gate, Origin, Reply, Request, until};

use crate::admin::{entry, with_admin};
use crate::support::*;

const RULES: &str = "rules: [{version_header: x-scn}]";

fn at(scn: usize, cache_control: &str) -> Reply {
    version(scn).cache_control(cache_control).header("x-scn", scn.to_string())
}

fn push(envoy: &Envoy, path: &str, scn: usize) -> Request {
    let request = envoy.admin("PUT", &entry(path)).header("cache-control", FRESH);
    request.header("x-scn", scn.to_string()).body(format!("pushed {scn}"))
}

fn tombstone(path: &str, scn: usize) -> String {
    format!("/purge?url=http://app.test{path}&version={scn}")
}

#[tokio::test]
async fn the_highest_version_wins_among_fills_and_pushes() {
    let origin = Origin::start(|_| at(5, FRESH)).await;
    let envoy = Envoy::start(&origin, with_admin(RULES)).await;
    envoy.get("/a").await.assert_stored();

    push(&envoy, "/a", 4).await.assert_status(409);
    let unversioned = envoy.admin("PUT", &entry("/a")).header("cache-control", FRESH).body("x");
    unversioned.await.assert_status(409);
    envoy.get("/a").await.assert_hit().assert_body("v5");

    push(&envoy, "/a", 10).await.assert_status(200);
    envoy.get("/a").bound("0").await.assert_not_stored().assert_detail("outdated");
    origin.answer(|_| Reply::ok("unversioned").cache_control(FRESH));
    envoy.get("/a").bound("0").await.assert_not_stored().assert_detail("outdated");
    envoy.get("/a").await.assert_hit().assert_body("pushed 10");

    origin.answer(|_| at(11, FRESH));
    envoy.get("/a").bound("0").await.assert_stored();
    for worker in envoy.workers().await {
        worker.get("/a").await.assert_hit().assert_body("v11");
    }
}

#[tokio::test]
async fn a_fill_that_a_push_overtakes_does_not_replace_it() {
    let gate = Gate::closed();
    let slow = at(5, FRESH).then_wait(&gate).then_chunk("!");
    let origin = Origin::start(move |_| slow.clone()).await;
    let envoy = Envoy::start(&origin, with_admin(RULES)).await;
    let fill = envoy.get("/a").stream().await;

    push(&envoy, "/a", 6).await.assert_status(200);
    gate.open();
    fill.finish().await.assert_body("v5!");
    envoy.get("/a").await.assert_hit().assert_body("pushed 6");
}

#[tokio::test]
async fn a_refresh_from_a_lagging_replica_is_refused_and_an_equal_version_renews_the_lifetime() {
    let origin = Origin::start(|_| at(5, BRIEF)).await;
    let envoy = Envoy::start(&origin, with_admin(RULES)).await;
    envoy.get("/a").await.assert_stored();

    origin.answer(|_| at(4, FRESH));
    expire().await;
    until("a refresh is refused", async || {
        envoy.get("/a").await.assert_body("v5");
        envoy.metric("hotcache_outdated").await > 0
    })
    .await;
    envoy.get("/a").await.assert_body("v5").assert_detail("stale-while-revalidate");

    origin.answer(|_| at(5, FRESH));
    until("the entry is fresh again", async || {
        envoy.get("/a").await.assert_body("v5").detail().is_none()
    })
    .await;
    push(&envoy, "/a", 5).await.assert_status(200);
}

#[tokio::test]
async fn a_tombstone_refuses_what_a_lagging_replica_returns() {
    let origin = Origin::start(|_| at(5, FRESH)).await;
    let rules = "rules: [{version_header: x-scn, key: {headers: [x-tenant]}}]";
    let envoy = Envoy::start(&origin, with_admin(rules)).await;
    let requests = [envoy.get("/a"), envoy.get("/a").header("x-tenant", "acme")];
    for request in requests.clone() {
        request.await.assert_stored();
    }

    envoy.admin("POST", &tombstone("/a", 7)).await.assert_status(200);
    assert_eq!(envoy.admin("GET", &entry("/a")).await.json()["min_version"], "7");
    push(&envoy, "/a", 6).await.assert_status(409);
    for request in requests.clone() {
        request.await.assert_not_stored().assert_detail("outdated");
    }
    origin.answer(|_| at(7, FRESH));
    for request in requests {
        assert!(is_cached(request).await);
    }
}

#[tokio::test]
async fn late_news_of_an_older_change_leaves_a_newer_entry() {
    let origin = Origin::start(|_| at(9, FRESH)).await;
    let envoy = Envoy::start(&origin, with_admin(RULES)).await;
    envoy.get("/a").await.assert_stored();

    envoy.admin("POST", &tombstone("/a", 8)).await.assert_status(200);
    envoy.get("/a").await.assert_hit();
}

#[tokio::test]
async fn a_tombstone_lasts_for_version_memory() {
    let origin = Origin::start(|_| at(5, FRESH)).await;
    let envoy = Envoy::start(&origin, with_admin(&format!("version_memory: 1s\n{RULES}"))).await;

    envoy.admin("POST", &tombstone("/a", 7)).await.assert_status(200);
    expire().await;
    assert!(is_cached(envoy.get("/a")).await);
}

#[tokio::test]
async fn the_version_of_a_purged_or_evicted_entry_is_remembered() {
    let origin = Origin::start(|_| Reply::ok(noise(100_000)).cache_control(FRESH)).await;
    let config = format!("memory: 4MiB\nversion_memory: 1h\n{RULES}");
    let envoy = Envoy::start(&origin, with_admin(&config)).await;

    push(&envoy, "/purged", 9).await.assert_status(200);
    envoy.admin("POST", "/purge?all=true").await.assert_status(200);
    push(&envoy, "/purged", 8).await.assert_status(409);

    push(&envoy, "/evicted", 9).body(noise(300_000)).await.assert_status(200);
    for n in 0..200 {
        envoy.get(&format!("/filler/{n}")).await.assert_status(200);
    }
    envoy.get("/evicted").header("cache-control", "only-if-cached").await.assert_status(504);
    push(&envoy, "/evicted", 8).await.assert_status(409);
}

#[tokio::test]
async fn when_tombstones_overflow_their_table_hits_are_lost_but_no_old_version_is_stored() {
    const TOMBSTONES: usize = 8000;
    let origin =
        Origin::start(|seen| at(seen.header("x-want").unwrap().parse().unwrap(), FRESH)).await;
    let config = format!("memory: 4MiB\nversion_memory: 1h\n{RULES}");
    let envoy = Envoy::start(&origin, with_admin(&config)).await;
    let workers = envoy.workers().await;
    let get = |path: &str, scn: usize| workers[1].get(path).header("x-want", scn.to_string());

    for n in 0..TOMBSTONES {
        let call = format!("/_hotcache{}", tombstone(&format!("/{n}"), 10 + n));
        let purge = workers[0].request("POST", &call).header("x-hotcache-token", ADMIN_TOKEN);
        purge.await.assert_status(200);
    }

    for n in (0..TOMBSTONES).step_by(17) {
        get(&format!("/{n}"), 9 + n).await.assert_not_stored().assert_detail("outdated");
    }
    get("/never-purged", 1).await.assert_detail("outdated");
    assert!(is_cached(get("/0", 10 + TOMBSTONES)).await);
}
