//! The purge stream, as a proxy follows it.

use std::time::Duration;

use hotcache::tier::*;
use hotcache_fleet::Gateway;
use hotcache_kit::eventually;

use crate::support::*;

#[tokio::test]
async fn a_purge_through_one_gateway_wakes_a_watcher_on_another() {
    let (redis, _gateway, caller) = single().await;
    let other = Gateway::start(HOTCACHE, &redis.urls()).await;
    let watcher = Caller::of(&other).await;
    let start = watcher.position().await;
    assert_eq!(watcher.watch(Some(start), Duration::ZERO).await.purges, Some(Vec::new()));

    let (changes, position) =
        tokio::join!(watcher.watch(Some(start), MAX_WAIT), caller.purge(Selector::All));
    assert_eq!(changes.position, position);
    assert_eq!(changes.purges, Some(vec![Purge { selector: Selector::All, soft: false }]));
}

#[tokio::test]
async fn a_new_gateway_knows_earlier_purges_and_can_replay_them() {
    let (redis, _gateway, caller) = single().await;
    caller.fill(record("/a", "old")).await;
    let start = caller.position().await;
    caller.purge(Selector::Tag("tag".into())).await;
    caller.push("/b", 1).await;

    let (_redis, _newcomer, caller) = behind_gateway(redis).await;
    assert_eq!(caller.body("/a").await, None);
    assert_eq!(caller.watch(Some(start), MAX_WAIT).await.purges.unwrap().len(), 2);
}

#[tokio::test]
async fn a_trimmed_stream_is_a_gap() {
    let (redis, _gateway, caller) = single().await;
    let start = caller.position().await;
    caller.purge(by_url("/a", None)).await;
    let end = caller.purge(by_url("/b", None)).await;
    redis.nodes[0].run::<()>(("XTRIM", redis.locate("*:purges:*").await.1, "MAXLEN", 1)).await;

    let (_redis, _newcomer, caller) = behind_gateway(redis).await;
    let changes = caller.watch(Some(start), MAX_WAIT).await;
    assert_eq!((changes.position, changes.purges), (end, None));
}

#[tokio::test]
async fn losing_the_stream_is_a_gap_and_voids_every_record() {
    let (redis, _gateway, caller) = single().await;
    caller.fill(record("/a", "old")).await;
    let position = caller.purge(Selector::Tag("tag".into())).await;
    redis.nodes[0].run::<()>(("DEL", redis.nodes[0].keys("*{shop}").await)).await;

    let gap = async || caller.watch(Some(position), MAX_WAIT).await.purges.is_none().then_some(());
    eventually("the gap is seen", gap).await;
    assert_eq!(caller.body("/a").await, None);
}

#[tokio::test]
async fn more_tag_purges_than_the_tier_remembers_cost_hits_and_not_the_guarantee() {
    let (redis, _gateway, caller) = single().await;
    caller.fill(record("/a", "old")).await;
    caller.purge(Selector::Tag("tag".into())).await;
    for batch in 0..51 {
        let purge =
            |n| Purge { selector: Selector::Tag(format!("{batch}-{n}").into()), soft: false };
        caller.call(Request::Purge((0..1000).map(purge).collect())).await;
    }
    assert_eq!(
        redis.nodes[0].run::<u64>(("ZCARD", redis.locate("*:marks:*").await.1)).await,
        50_000
    );

    let (_redis, _newcomer, caller) = behind_gateway(redis).await;
    assert_eq!(caller.body("/a").await, None);
    caller.fill(record("/a", "new")).await;
    assert_eq!(caller.body("/a").await.unwrap(), "new");
}
