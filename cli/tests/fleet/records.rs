//! What the tier stores, refuses and gives back.

use std::time::Duration;

use hotcache::tier::*;
use hotcache_kit::{Bytes, all, sleep_ms, until};

use crate::support::*;

#[tokio::test]
async fn a_fill_answers_its_own_variant_and_namespace_only() {
    let (_redis, _gateway, caller) = single().await;
    caller.fill(record("/a", &b"\xff\0"[..])).await;

    let found = caller.served("/a").await.unwrap();
    assert_eq!(found, Record { since: found.since, ..record("/a", &b"\xff\0"[..]) });
    assert_eq!(served(caller.lookup(Want { variant: [2; 16], ..want("/a") }).await), None);
    let mut staging = caller.clone();
    staging.namespace = "staging";
    assert_eq!(staging.body("/a").await, None);
    staging.purge(Selector::All).await;
    assert!(caller.served("/a").await.is_some());
}

#[tokio::test]
async fn age_counts_from_when_the_origin_was_asked() {
    let (_redis, _gateway, caller) = single().await;
    let asked = caller.ticket("/a").await;
    sleep_ms(300).await;
    caller.finish(asked, Record { initial_age: Duration::from_secs(60), ..record("/a", "") }).await;

    let bounded =
        caller.lookup(Want { max_age: Some(Duration::from_millis(60_250)), ..want("/a") }).await;
    assert!(bounded.held.as_ref().unwrap().age >= Duration::from_secs(60));
    ticket(bounded);
    assert!(caller.served("/a").await.is_some());
}

#[tokio::test]
async fn one_caller_gets_the_lease_and_the_rest_wait_for_its_fill() {
    let (_redis, _gateway, caller) = single().await;
    caller.fill(Record { fresh_for: Duration::ZERO, ..record("/a", "old") }).await;
    let ask = |wait| {
        let caller = caller.clone();
        async move { caller.lookup_all(None, wait, vec![leased("/a")]).await.remove(0) }
    };
    let (mut leaders, waiters): (Vec<_>, Vec<_>) = all((0..20).map(|_| ask(Duration::ZERO)))
        .await
        .into_iter()
        .partition(|answer| answer.next != Next::Wait);
    assert_eq!(leaders.len(), 1);
    assert!(waiters.iter().all(|answer| answer.held.as_ref().unwrap().record.body == "old"));

    let waiting = all((0..5).map(|_| ask(MAX_WAIT)));
    caller.finish(ticket(leaders.remove(0)), record("/a", "new")).await;
    assert!(waiting.await.into_iter().all(|answer| served(answer).unwrap().body == "new"));
}

#[tokio::test]
async fn a_lease_ends_when_released_or_abandoned() {
    let (_redis, _gateway, caller) = single().await;
    ticket(caller.lookup(leased_for("/a", Duration::from_millis(100))).await);
    let mut lease =
        ticket(caller.lookup_all(None, MAX_WAIT, vec![leased("/a")]).await.remove(0)).lease;

    for unshareable in [false, true] {
        caller.call(Request::Release { url: url("/a"), lease: lease.unwrap(), unshareable }).await;
        lease = ticket(caller.lookup(leased("/a")).await).lease;
    }
    assert_eq!(lease, None, "nobody waits for a response that cannot be shared");
}

#[tokio::test]
async fn a_retried_lookup_finds_its_own_lease() {
    let (_redis, _gateway, caller) = single().await;
    let want = leased("/a");
    let first = ticket(caller.lookup(want.clone()).await);
    assert_eq!(ticket(caller.lookup(want).await).lease, first.lease);
}

#[tokio::test]
async fn the_highest_version_wins_whoever_writes() {
    let (_redis, _gateway, caller) = single().await;
    let high = (1 << 60) + 1;
    caller.fill(Record { version: Some(9), ..record("/a", "v9") }).await;
    assert!(matches!(caller.push("/a", high).await, Reply::Committed(_)));
    assert_eq!(caller.push("/a", high - 1).await, Reply::Outdated);
    for version in [None, Some(10)] {
        caller.fill(Record { version, ..record("/a", "old") }).await;
    }
    assert_eq!(caller.body("/a").await.unwrap(), format!("v{high}"));
    assert_eq!(caller.ticket("/a").await.min_version, Some(high));
    assert_eq!(served(caller.lookup(Want { takes_pushed: false, ..want("/a") }).await), None);
}

#[tokio::test]
async fn a_tombstone_refuses_what_is_below_it_and_spares_what_is_not() {
    let (_redis, _gateway, caller) = single().await;
    caller.push("/a", 4).await;
    caller.purge(by_url("/a", Some(5))).await;
    assert_eq!((caller.push("/a", 4).await, caller.body("/a").await), (Reply::Outdated, None));
    caller.push("/a", 5).await;
    caller.purge(by_url("/a", Some(5))).await;
    assert_eq!(caller.body("/a").await.unwrap(), "v5");
}

#[tokio::test]
async fn every_purge_removes_records_and_refuses_fetches_under_way() {
    let (_redis, _gateway, caller) = single().await;
    caller.fill(Record { tags: Vec::new(), ..record("/other", "") }).await;
    for selector in [
        by_url("/a/1", None),
        Selector::Prefix(url("/a/")),
        Selector::Tag("tag".into()),
        Selector::All,
    ] {
        caller.fill(record("/a/1", "old")).await;
        let under_way = caller.ticket("/a/1").await;
        caller.purge(selector.clone()).await;
        assert_eq!(caller.lookup(want("/a/1")).await.held, None, "{selector:?}");
        caller.finish(under_way, record("/a/1", "old")).await;
        assert_eq!(caller.lookup(want("/a/1")).await.held, None, "{selector:?}");

        caller.fill(record("/a/1", "new")).await;
        assert_eq!(caller.body("/a/1").await.unwrap(), "new");
        assert_eq!(caller.served("/other").await.is_none(), selector == Selector::All);
    }
}

#[tokio::test]
async fn a_soft_purge_keeps_the_record_as_stale() {
    let (_redis, _gateway, caller) = single().await;
    for selector in [by_url("/a", None), Selector::Tag("tag".into())] {
        caller.fill(record("/a", "old")).await;
        assert!(caller.served("/a").await.is_some());
        caller.try_purge(selector, true).await.unwrap();
        let answer = caller.lookup(want("/a")).await;
        assert!(answer.held.as_ref().unwrap().soft_purged);
        ticket(answer);
    }
}

#[tokio::test]
async fn a_damaged_value_or_another_keys_is_a_counted_miss() {
    let (redis, gateway, caller) = single().await;
    caller.push("/a", 1).await;
    let (_, key) = redis.locate("*:entry:*").await;
    let foreign = Record { variant: None, ..record("/b", "b") }.seal(caller.namespace);
    for value in [b"junk".to_vec(), foreign] {
        redis.nodes[0].run::<()>(("HSET", &key, "r:", value)).await;
        let answer = caller.lookup(want("/a")).await;
        assert!(answer.corrupt && answer.held.is_none());
    }
    assert_eq!(gateway.metric("hotcache_gateway_corrupt_records_total").await, Some(2.0));
    caller.fill(Record { version: Some(1), ..record("/a", "mended") }).await;
    assert_eq!(caller.body("/a").await.unwrap(), "mended");
}

#[tokio::test]
async fn a_large_value_is_split_and_its_parts_go_with_it() {
    let (redis, _gateway, caller) = single().await;
    let node = &redis.nodes[0];
    for fill in [1, 2] {
        let body = Bytes::from(vec![fill; 5 << 19]);
        caller.fill(record("/a", body.clone())).await;
        assert!(caller.served("/a").await.unwrap().body == body);
        assert_eq!(node.keys("*:part:*").await.len(), 3);
    }
    node.run::<()>(("DEL", &node.keys("*:part:*").await[0])).await;
    assert_eq!(caller.body("/a").await, None);
    caller.purge(by_url("/a", None)).await;
    assert!(node.keys("*:part:*").await.is_empty());
}

#[tokio::test]
async fn everything_in_redis_expires() {
    let (redis, _gateway, caller) = single().await;
    let node = &redis.nodes[0];
    caller.fill(Record { keep_for: Duration::MAX, ..record("/large", vec![0; 2 << 20]) }).await;
    caller.lookup(leased("/leased")).await;
    caller.purge(by_url("/purged", Some(3))).await;
    caller.purge(Selector::Tag("other".into())).await;
    caller.lookup(Want { copy: Some(HotCopy { index: 1, count: 2 }), ..want("/large") }).await;
    until("the copy is made", async || !node.keys("*:copy:*").await.is_empty()).await;

    for key in node.keys("*").await {
        assert!((1..=9 * 86_400).contains(&node.run::<i64>(("TTL", &key)).await), "{key}");
    }
}

#[tokio::test]
async fn a_url_keeps_a_bounded_number_of_variants_and_names_its_vary() {
    let (redis, _gateway, caller) = single().await;
    let vary = Bytes::from("accept");
    for variant in 0..50 {
        let ticket = ticket(
            caller.lookup(Want { variant: [variant; 16], vary: vary.clone(), ..want("/a") }).await,
        );
        let record = Record { variant: Some([variant; 16]), ..record("/a", "") };
        caller.call(Request::Fill(record.into(), Fill { ticket, vary: vary.clone() })).await;
    }
    let fields: Vec<String> =
        redis.nodes[0].run(("HKEYS", redis.locate("*:entry:*").await.1)).await;
    assert_eq!(fields.iter().filter(|field| field.starts_with("r:")).count(), 32);
    assert_eq!(caller.lookup(want("/a")).await.next, Next::Vary(vary));
}

#[tokio::test]
async fn a_hard_purge_removes_what_a_soft_one_of_the_same_version_kept() {
    let (_redis, _gateway, caller) = single().await;
    for (path, soft, hard) in [("/same", 5, 5), ("/lower", 6, 5)] {
        caller.push(path, 4).await;
        caller.try_purge(by_url(path, Some(soft)), true).await.unwrap();
        caller.purge(by_url(path, Some(hard))).await;
        assert_eq!(caller.lookup(want(path)).await.held, None, "{path}");
        assert_eq!(caller.ticket(path).await.min_version, Some(soft));
    }
}
