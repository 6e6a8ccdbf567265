//! What only a Cluster shows: hot keys, failover, and writers racing across shards.

use std::time::Duration;

use hotcache::tier::*;
use hotcache_fleet::{Gateway, Redis};
use hotcache_kit::{eventually, until};

use crate::support::*;

fn hot(path: &str, index: u16) -> Want {
    Want { copy: Some(HotCopy { index, count: 10 }), ..want(path) }
}

async fn wait_for_copies(redis: &Redis, caller: &Caller, path: &str) {
    until("every copy is made", async || {
        caller
            .lookup_all(None, Duration::ZERO, (0..10).map(|index| hot(path, index)).collect())
            .await;
        let mut made = 0;
        for node in redis.primaries() {
            for key in node.keys("*:copy:*").await {
                made += node.run::<u8>(("HEXISTS", key, "copy_until")).await;
            }
        }
        made == 9
    })
    .await;
}

/// The scripts that each primary has run.
async fn load(redis: &Redis) -> Vec<f64> {
    let mut calls = Vec::new();
    for node in redis.primaries() {
        let stats: String = node.run(("INFO", "commandstats")).await;
        let count =
            stats.split_once("cmdstat_evalsha:calls=").and_then(|(_, rest)| rest.split_once(','));
        calls.push(count.map_or(0.0, |(count, _)| count.parse().unwrap()));
    }
    calls
}

#[tokio::test]
async fn a_key_with_30_percent_of_the_reads_overloads_no_shard() {
    let (redis, _gateway, caller) = behind_gateway(Redis::cluster().await).await;
    assert!(feed(&redis, &[], lines((0..1000).map(|id| upsert(id, 1)))).await.0);
    wait_for_copies(&redis, &caller, "/p/0").await;

    let mut random = fastrand::Rng::with_seed(7);
    let mut busiest = async |copies: u16| {
        let before = load(&redis).await;
        for _ in 0..20 {
            let mut pick = || match random.u8(..10) {
                ..3 => hot("/p/0", random.u16(..copies)),
                _ => want(&format!("/p/{}", random.u32(1..1000))),
            };
            let answers =
                caller.lookup_all(None, Duration::ZERO, (0..500).map(|_| pick()).collect()).await;
            assert!(answers.iter().all(|answer| answer.next == Next::Serve));
        }
        let calls: Vec<_> =
            load(&redis).await.iter().zip(before).map(|(after, before)| after - before).collect();
        calls.iter().copied().fold(0.0, f64::max) * 3.0 / calls.iter().sum::<f64>()
    };
    let (spread, unspread) = (busiest(10).await, busiest(1).await);
    println!("busiest shard over the mean: {spread:.2} with copies, {unspread:.2} without");
    assert!(spread <= 1.25 && unspread > 1.4, "{spread} and {unspread}");
}

#[tokio::test]
async fn a_write_or_purge_covers_copies_that_the_writer_knows_nothing_of() {
    let (redis, _gateway, caller) = behind_gateway(Redis::cluster().await).await;
    let versions = async || {
        let answers = caller.lookup_all(
            None,
            Duration::ZERO,
            (0..10).map(|index| hot("/p/1", index)).collect(),
        );
        answers.await.into_iter().map(|answer| served(answer)?.version).collect::<Vec<_>>()
    };
    caller.push("/p/1", 1).await;
    wait_for_copies(&redis, &caller, "/p/1").await;
    assert!(feed(&redis, &[], lines([upsert(1, 2)])).await.0);
    assert_eq!(versions().await, [Some(2); 10]);

    for (version, selector) in [(3, by_url("/p/1", None)), (4, Selector::Tag("tag".into()))] {
        caller.push("/p/1", version).await;
        wait_for_copies(&redis, &caller, "/p/1").await;
        caller.purge(selector).await;
        assert_eq!(versions().await, [None; 10]);
    }
}

#[tokio::test]
async fn a_frozen_primary_is_read_from_its_replica_and_then_replaced() {
    let (redis, _gateway, mut caller) = behind_gateway(Redis::cluster().await).await;
    caller.push("/a", 1).await;
    let (shard, _) = redis.locate("*:entry:*").await;
    caller.push("/b", 1).await;
    let position = caller.purge(by_url("/b", None)).await;
    caller.lookup_all(Some(position), Duration::ZERO, Vec::new()).await;
    redis.nodes[shard].process.freeze();

    caller.timeout = Duration::from_millis(400);
    until("a replica answers", async || {
        let answers =
            caller.lookup_all(Some(position), Duration::ZERO, vec![want("/a"), want("/b")]).await;
        assert_eq!(answers[1].held, None);
        answers[0].next == Next::Serve
    })
    .await;
    eventually("writes work again", async || {
        caller.try_purge(by_url("/a", None), false).await.ok()
    })
    .await;
    redis.nodes[shard].process.thaw();
    caller.timeout = HOUR;
    assert_eq!((caller.body("/a").await, caller.body("/b").await), (None, None));
}

#[tokio::test]
async fn racing_fills_feeds_and_bootstraps_leave_every_key_at_its_highest_version() {
    const KEYS: u64 = 200;
    let (redis, _gateway, caller) = behind_gateway(Redis::cluster().await).await;
    let is_deleted = |id| id % 5 == 0;
    let history =
        |id| (1..=4).map(move |n| upsert(id, 10 * n)).chain(is_deleted(id).then(|| delete(id, 50)));
    let shuffled = |seed| {
        let mut events: Vec<_> = (0..KEYS).chain(0..KEYS).flat_map(history).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut events);
        lines(events)
    };
    let snapshot = file(&lines((0..KEYS).map(|id| row(id, 10 + id % 4 * 10))));
    let args = [
        "--snapshot",
        snapshot.to_str().unwrap(),
        "--url",
        TEMPLATE,
        "--version-column",
        "version",
    ];
    let bootstrap = async || outcome(start("bootstrap", &redis, &args)).await;
    let fills = async |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..KEYS {
            let (id, version) = (random.u64(..KEYS), 10 * random.u64(1..=4));
            let stale = record(&format!("/p/{id}"), row(id, version).to_string());
            caller.fill(Record { version: Some(version), ..stale }).await;
        }
    };

    let (a, b, c, ..) = tokio::join!(
        feed(&redis, &[], shuffled(1)),
        feed(&redis, &[], shuffled(2)),
        bootstrap(),
        fills(3),
        fills(4)
    );
    // And once more with the feeds done, so that the old versions come last.
    let (d, ()) = tokio::join!(bootstrap(), fills(5));
    assert!(a.0 && b.0 && c.0 && d.0, "{a:?} {b:?} {c:?} {d:?}");
    for id in 0..KEYS {
        let expected = (!is_deleted(id)).then(|| row(id, 40).to_string());
        assert_eq!(caller.body(&format!("/p/{id}")).await, expected);
    }
}

#[tokio::test]
async fn a_purge_retried_on_another_gateway_still_waits_for_the_replica() {
    let (redis, _gateway, caller) = behind_gateway(Redis::cluster().await).await;
    let other = Gateway::start(HOTCACHE, &redis.urls()).await;
    caller.push("/a", 1).await;
    let (shard, _) = redis.locate("*:entry:*").await;
    assert_ne!(shard, redis.locate("*:state:*").await.0, "the stream's replica must keep up");
    // It stays in the cluster, but applies nothing.
    let replica = &redis.nodes[redis.primaries().len() + shard];
    replica.run::<()>(("CLIENT", "PAUSE", 600_000, "WRITE")).await;

    for caller in [caller, Caller::of(&other).await] {
        let refusal = caller.try_purge(by_url("/a", Some(2)), false).await.unwrap_err();
        assert!(refusal.contains("replica"), "{refusal}");
    }
}
