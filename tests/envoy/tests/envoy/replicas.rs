//! Listed hot keys spread over replica suffixes; cold keys stay put.

use std::collections::{BTreeMap, BTreeSet};

use hotcache_kit::config::{ORIGIN, cluster, merged, route};
use hotcache_kit::{Envoy, Origin, Reply, all, json};

use crate::support::*;

/// Nothing turns hot by its traffic here.
const CONFIG: &str = "
rules:
  - audience: everyone
    replicas: {count: 10, user_id: {header: x-user-id}, hot_paths: [/hot], hot_rate: 1000000/s}";

async fn echoing_the_shard() -> Origin {
    Origin::start(|seen| {
        Reply::ok(seen.header("x-hotcache-shard").unwrap().to_owned()).cache_control("no-store")
    })
    .await
}

#[tokio::test]
async fn users_spread_evenly_over_ten_suffixes_and_each_keeps_the_same_one() {
    let origin = echoing_the_shard().await;
    let envoy = Envoy::start(&origin, CONFIG).await;
    let workers = envoy.workers().await;

    let mut users_by_shard = BTreeMap::<String, usize>::new();
    for user in 0..1000 {
        let shards = all(workers
            .iter()
            .map(|worker| worker.get("/hot").header("x-user-id", user.to_string())))
        .await;
        assert_eq!(shards[0].text(), shards[1].text());
        *users_by_shard.entry(shards[0].text().into()).or_default() += 1;
    }

    let (digest, _) = users_by_shard.keys().next().unwrap().rsplit_once(':').unwrap();
    assert!(
        users_by_shard.keys().cloned().eq((0..10).map(|n| format!("{digest}:{n}"))),
        "{users_by_shard:?}"
    );
    assert!(users_by_shard.values().all(|users| (65..=135).contains(users)), "{users_by_shard:?}");
    assert_eq!(origin.last().target, "/hot");
}

#[tokio::test]
async fn a_cold_key_has_one_shard_whatever_the_client_sends_and_no_user_means_a_random_suffix() {
    let origin = echoing_the_shard().await;
    let envoy = Envoy::start(&origin, CONFIG).await;

    let cold = envoy.get("/cold").await;
    assert!(!cold.text().contains(':'));
    envoy
        .get("/cold")
        .header("x-user-id", "7")
        .header("x-hotcache-shard", "mine")
        .await
        .assert_body(&cold.body);
    envoy.request("POST", "/cold").header("x-hotcache-shard", "mine").await.assert_body(&cold.body);
    assert_ne!(envoy.get("/other").await.body, cold.body);

    let nameless = all((0..50).map(|_| envoy.get("/hot"))).await;
    assert!(nameless.iter().map(|response| response.text()).collect::<BTreeSet<_>>().len() > 3);
}

#[tokio::test]
async fn envoy_balances_on_the_shard_and_the_suffix_never_splits_the_entry() {
    let hosts = [
        versions(FRESH).await,
        versions(FRESH).await,
        versions(FRESH).await,
        versions(FRESH).await,
    ];
    let by_shard =
        json!({"route": {"hash_policy": [{"header": {"header_name": "x-hotcache-shard"}}]}});
    let envoy = Envoy::builder()
        .cluster(merged(
            cluster(ORIGIN, &hosts.each_ref().map(Origin::addr)),
            json!({"lb_policy": "MAGLEV"}),
        ))
        .routes([merged(route("/", ORIGIN), by_shard)])
        .config(CONFIG)
        .start()
        .await;
    let users = |path| {
        (0..60)
            .map(move |user| (path, user.to_string()))
            .map(|(path, user)| envoy.get(path).header("x-user-id", user))
    };
    let hosts_asked = |path| hosts.iter().filter(|host| host.count_for(path) > 0).count();

    all(users("/cold").chain(users("/hot")).map(|request| request.bound("0"))).await;
    assert_eq!(hosts_asked("/cold"), 1);
    assert!(hosts_asked("/hot") > 1);

    let stored = envoy.get("/hot").await;
    for response in all(users("/hot")).await {
        response.assert_hit().assert_body(&stored.body);
    }
}
