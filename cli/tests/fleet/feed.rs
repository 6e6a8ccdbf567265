//! `hotcache feed`.

use std::io::Write;
use std::time::Duration;

use hotcache::tier::{MAX_WAIT, Selector};
use hotcache_fleet::Redis;
use hotcache_kit::{Origin, Reply, Value, json, until};

use crate::support::*;

#[tokio::test]
async fn a_change_stores_the_row_as_written_and_a_delete_leaves_a_tombstone() {
    let (redis, _gateway, caller) = single().await;
    let start = caller.position().await;
    let exact = r#"{"op":"c","after":{"id":1,"price":1.10},"source":{"lsn":7}}"#;
    let events =
        lines([exact.into(), upsert(2, 8).to_string(), delete(2, 9).to_string(), "null".into()]);
    assert!(feed(&redis, &["--version-header", "x-scn"], events).await.0);

    let stored = caller.served("/p/1").await.unwrap();
    assert_eq!(stored.body, r#"{"id":1,"price":1.10}"#);
    assert_eq!((stored.version, stored.headers.number("x-scn")), (Some(7), Some(7)));
    assert!(feed(&redis, &[], lines([upsert(2, 9)])).await.0);
    assert_eq!(caller.body("/p/2").await, None);
    let first = caller.watch(Some(start), MAX_WAIT).await.purges.unwrap().remove(0);
    assert!(
        matches!(first.selector, Selector::Url { url: announced, .. } if announced == url("/p/1"))
    );
}

#[tokio::test]
async fn a_truncation_removes_earlier_rows_and_not_later_ones() {
    let (redis, _gateway, caller) = single().await;
    let truncate = json!({"op": "t", "source": {"lsn": 2}});
    assert!(feed(&redis, &[], lines([upsert(1, 1), truncate, upsert(2, 3)])).await.0);
    assert_eq!(
        (caller.body("/p/1").await, caller.body("/p/2").await),
        (None, Some(row(2, 3).to_string()))
    );
}

#[tokio::test]
async fn a_bad_event_is_reported_and_kept_and_the_rest_go_on() {
    let (redis, _gateway, caller) = single().await;
    let rejects = file("");
    let events = lines([
        upsert(1, 1).to_string(),
        "{\x1b[2J".into(),
        "x".repeat(17 << 20),
        upsert(2, 2).to_string(),
    ]);
    let (succeeded, log) = feed(&redis, &["--rejects", rejects.to_str().unwrap()], events).await;

    assert!(
        !succeeded && log.contains("line 2: not JSON") && log.contains("line 3: longer than"),
        "{log}"
    );
    assert!(caller.served("/p/1").await.is_some() && caller.served("/p/2").await.is_some());
    let kept = std::fs::read_to_string(&rejects).unwrap();
    let first: Value = serde_json::from_str(kept.lines().next().unwrap()).unwrap();
    assert_eq!((&first["position"], &first["event"]), (&json!("line 2"), &json!("{\x1b[2J")));
}

#[tokio::test]
async fn a_checkpoint_skips_what_is_stored_and_only_that() {
    let (redis, _gateway, caller) = single().await;
    let dir = tempfile::tempdir().unwrap();
    let checkpoint = dir.path().join("checkpoint");
    let run = async |events: Vec<Value>| {
        feed(&redis, &["--checkpoint", checkpoint.to_str().unwrap()], lines(events)).await.1
    };
    let kcat = |partition, offset, id| json!({"topic": "t", "partition": partition, "offset": offset, "payload": upsert(id, 1).to_string()});

    assert_eq!(run(vec![upsert(1, 1), upsert(2, 1)]).await, "2 events, 0 bad\n");
    assert_eq!(run(vec![upsert(1, 1), upsert(2, 1), upsert(3, 1)]).await, "1 events, 0 bad\n");
    assert_eq!(run(vec![upsert(4, 1)]).await, "1 events, 0 bad\n");
    assert_eq!(run(vec![kcat(0, 7, 5)]).await, "1 events, 0 bad\n");
    assert_eq!(run(vec![kcat(0, 7, 5), kcat(1, 7, 6), kcat(0, 8, 7)]).await, "2 events, 0 bad\n");
    for id in 1..=7 {
        assert!(caller.served(&format!("/p/{id}")).await.is_some(), "{id}");
    }
}

#[tokio::test]
async fn a_stream_is_resumed_from_what_a_dead_feed_left_unacknowledged() {
    let (redis, _gateway, caller) = single().await;
    let node = &redis.nodes[0];
    node.run::<()>(("XADD", "cdc", "1-0", r#"{"id":1}"#, upsert(1, 1).to_string())).await;
    node.run::<()>(("XGROUP", "CREATE", "cdc", "hotcache-shop", 0)).await;
    node.run::<()>(("XREADGROUP", "GROUP", "hotcache-shop", "feed", "STREAMS", "cdc", ">")).await;
    node.run::<()>(("XADD", "cdc", "2-0", "key", "", "value", "junk")).await;
    node.run::<()>(("XADD", "cdc", "3-0", "key", "", "value", upsert(2, 1).to_string())).await;

    let mut feed = start("feed", &redis, &["--url", TEMPLATE, "--stream", "cdc"]);
    until("both rows are stored", async || caller.served("/p/2").await.is_some()).await;
    assert!(caller.served("/p/1").await.is_some());
    let pending = async || {
        node.run::<Vec<redis::Value>>(("XPENDING", "cdc", "hotcache-shop", "-", "+", 9)).await
    };
    until("all are acknowledged", async || pending().await.is_empty()).await;
    assert!(feed.log().contains("bad event at 2-0"));
    assert_eq!(node.run::<u64>(("XLEN", "cdc:rejected")).await, 1);
    feed.terminate();
    assert!(feed.exit().await.success());
}

#[tokio::test]
async fn a_feed_outlasts_a_frozen_redis_and_reports_its_lag() {
    let (redis, gateway, caller) = single().await;
    let mut feed = start("feed", &redis, &["--url", TEMPLATE]);
    let mut stdin = feed.stdin();
    writeln!(stdin, "{}", upsert(1, 1)).unwrap();
    until("it runs", async || caller.served("/p/1").await.is_some()).await;

    redis.nodes[0].process.freeze();
    let mut late = upsert(2, 1);
    late["source"]["ts_ms"] = 1_000.into();
    writeln!(stdin, "{late}").unwrap();
    drop(stdin);
    until("it retries", async || feed.log().contains("trying again")).await;
    redis.nodes[0].process.thaw();
    assert!(feed.exit().await.success());
    assert!(caller.served("/p/2").await.is_some());
    assert!(
        gateway.metric(r#"hotcache_gateway_feed_lag_seconds{tier_namespace="shop"}"#).await
            > Some(1e9)
    );
}

#[tokio::test]
async fn a_refetch_is_stored_under_the_origins_version_unless_that_lags() {
    let (redis, _gateway, caller) = single().await;
    let origin = Origin::start(|seen| match seen.path() {
        "/p/1" => Reply::ok("ahead").header("x-scn", "12"),
        "/p/2" => Reply::ok("lagging").header("x-scn", "9"),
        "/p/3" => Reply::ok("mine").header("x-scn", "10").header("set-cookie", "a=b"),
        _ => Reply::status(503),
    })
    .await;
    for id in 1..=4 {
        caller.push(&format!("/p/{id}"), 9).await;
    }
    let args = ["--origin", &format!("http://{}", origin.addr()), "--version-header", "x-scn"];
    let (succeeded, log) = feed(&redis, &args, lines((1..=4).map(|id| upsert(id, 10)))).await;

    assert!(succeeded && log.contains("has version 9, not yet 10"), "{log}");
    assert_eq!(origin.last().header("host"), Some("app.test"));
    assert_eq!(caller.served("/p/1").await.unwrap().version, Some(12));
    for id in 2..=4 {
        assert_eq!(caller.body(&format!("/p/{id}")).await, None);
    }
}

#[tokio::test]
async fn a_row_with_a_placeholder_for_an_unchanged_column_is_purged_and_not_stored() {
    let (redis, _gateway, caller) = single().await;
    let mut partial = upsert(1, 2);
    partial["after"]["biography"] = "__debezium_unavailable_value".into();
    assert!(feed(&redis, &[], lines([upsert(1, 1)])).await.0);
    assert!(feed(&redis, &[], lines([partial])).await.0);
    assert_eq!(caller.body("/p/1").await, None);
    assert_eq!(caller.ticket("/p/1").await.min_version, Some(2));
}

#[tokio::test]
async fn a_full_redis_does_not_keep_old_rows_in_service() {
    let (redis, _gateway, caller) = single().await;
    assert!(feed(&redis, &[], lines([upsert(1, 1), upsert(2, 1)])).await.0);
    redis.nodes[0].run::<()>(("CONFIG", "SET", "maxmemory", 1)).await;

    let (succeeded, log) = feed(&redis, &[], lines([upsert(1, 2), delete(2, 3)])).await;
    assert!(succeeded && log.contains("Redis is full"), "{log}");
    assert_eq!((caller.body("/p/1").await, caller.body("/p/2").await), (None, None));
}

#[tokio::test]
async fn a_table_that_no_url_names_is_mentioned_once() {
    let redis = Redis::single().await;
    let mut feed = start("feed", &redis, &["--url", &format!("public.people={TEMPLATE}")]);
    feed.stdin().write_all(lines([upsert(1, 1), upsert(2, 2)]).as_bytes()).unwrap();
    let (succeeded, log) = outcome(feed).await;
    assert!(succeeded && log.matches("table `people`").count() == 1, "{log}");
}

#[tokio::test]
async fn a_refetching_feed_leaves_its_tombstones_in_the_tier_alone() {
    let (redis, _gateway, caller) = single().await;
    let origin = Origin::start(|_| Reply::ok("").header("x-scn", "10")).await;
    let start = caller.position().await;
    let args = ["--origin", &format!("http://{}", origin.addr()), "--version-header", "x-scn"];
    assert!(feed(&redis, &args, lines([upsert(1, 10)])).await.0);

    let purges = caller.watch(Some(start), MAX_WAIT).await.purges.unwrap();
    let selectors: Vec<_> = purges.into_iter().map(|purge| purge.selector).collect();
    let remember = Duration::ZERO;
    assert_eq!(selectors, [Selector::Url { url: url("/p/1"), version: Some(10), remember }]);
}

#[tokio::test]
async fn a_stream_that_does_not_exist_is_mentioned() {
    let redis = Redis::single().await;
    let feed = start("feed", &redis, &["--url", TEMPLATE, "--stream", "typo"]);
    until("it says so", async || feed.log().contains("no stream typo")).await;
}
