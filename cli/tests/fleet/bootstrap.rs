//! `hotcache bootstrap`.

use std::time::{Duration, Instant, SystemTime};

use hotcache::tier::Selector;
use hotcache_fleet::{Fleet, Process, Redis};
use hotcache_kit::{Gate, Origin, Port, Reply, json, until};

use crate::support::*;

fn from_origin(
    redis: &Redis,
    origin: &Origin,
    list: &tempfile::TempPath,
    args: &[&str],
) -> Process {
    let usual =
        ["--urls", list.to_str().unwrap(), "--origin", &format!("http://{}", origin.addr())];
    start("bootstrap", redis, &[&usual, args].concat())
}

fn from_snapshot(redis: &Redis, rows: &tempfile::TempPath, args: &[&str]) -> Process {
    let usual =
        ["--snapshot", rows.to_str().unwrap(), "--url", TEMPLATE, "--snapshot-version", "5"];
    start("bootstrap", redis, &[&usual, args].concat())
}

#[tokio::test]
async fn a_url_list_stores_only_what_is_fit_for_every_caller() {
    let (redis, gateway, caller) = single().await;
    let origin = Origin::start(|seen| match seen.path() {
        "/private" => Reply::ok("").cache_control("private"),
        "/varies" => Reply::ok("").header("vary", "cookie"),
        "/down" => Reply::status(503),
        path => Reply::ok(path.to_owned()).header("surrogate-key", "all"),
    })
    .await;
    let urls =
        ["a", "b", "c", "private", "varies", "down"].map(|path| format!("https://app.test/{path}"));
    let list = file(&format!("# comment\n\n{}not-a-url", lines(urls)));
    let (succeeded, log) = outcome(from_origin(&redis, &origin, &list, &[])).await;

    assert!(
        !succeeded && log.contains("3 stored, 0 already newer, 2 not cacheable, 2 failed"),
        "{log}"
    );
    assert!(
        log.contains("line 8: the origin answered 503")
            && log.contains("line 9: the URL must be absolute")
    );
    assert_eq!((caller.body("/a").await, caller.body("/private").await), (Some("/a".into()), None));
    assert!(
        gateway
            .metric(r#"hotcache_gateway_bootstrap_age_seconds{tier_namespace="shop"}"#)
            .await
            .is_some()
    );
    caller.purge(Selector::Tag("all".into())).await;
    assert_eq!(caller.body("/a").await, None);
}

#[tokio::test]
async fn a_purge_overtakes_a_fetch_that_has_no_version() {
    let (redis, _gateway, caller) = single().await;
    let gate = Gate::closed();
    let reply = Reply::ok("old").after(&gate);
    let origin = Origin::start(move |_| reply.clone()).await;
    let list = file("http://app.test/a\nhttp://app.test/b/1");
    let bootstrap = from_origin(&redis, &origin, &list, &["--timeout", "1m"]);
    origin.wait_for(2).await;
    caller.purge(by_url("/a", None)).await;
    caller.purge(Selector::Prefix(url("/b/"))).await;
    gate.open();

    assert!(outcome(bootstrap).await.0);
    assert_eq!((caller.body("/a").await, caller.body("/b/1").await), (None, None));
}

#[tokio::test]
async fn a_snapshot_overwrites_nothing_newer_and_announces_only_what_it_replaces() {
    let (redis, _gateway, caller) = single().await;
    assert!(
        feed(&redis, &[], lines([upsert(1, 6), delete(2, 5), upsert(3, 4), upsert(4, 5)])).await.0
    );
    let before = caller.position().await;
    let rows = file(&lines((1..=5).map(|id| row(id, 5))));
    let (succeeded, log) = outcome(from_snapshot(&redis, &rows, &[])).await;

    assert!(succeeded && log.starts_with("3 stored, 2 already newer"), "{log}");
    for (id, version) in [(1, Some(6)), (2, None), (3, Some(5)), (5, Some(5))] {
        assert_eq!(
            caller.served(&format!("/p/{id}")).await.and_then(|record| record.version),
            version
        );
    }
    assert_eq!(caller.watch(Some(before), Duration::ZERO).await.purges.unwrap().len(), 1);
}

#[tokio::test]
async fn it_keeps_to_its_rate() {
    let redis = Redis::single().await;
    let (rows, started) = (file(&lines((0..21).map(|id| row(id, 5)))), Instant::now());
    assert!(outcome(from_snapshot(&redis, &rows, &["--rate", "20/s"])).await.0);
    assert!(started.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn on_a_period_it_reads_the_file_again_until_stopped() {
    let (redis, _gateway, caller) = single().await;
    let rows = file(&lines([row(1, 5)]));
    let mut bootstrap = from_snapshot(&redis, &rows, &["--every", "200ms"]);
    until("the first pass ends", async || caller.served("/p/1").await.is_some()).await;
    std::fs::write(&rows, lines([row(2, 5)])).unwrap();
    until("a later pass ends", async || caller.served("/p/2").await.is_some()).await;
    bootstrap.terminate();
    assert!(bootstrap.exit().await.success());
}

#[tokio::test]
async fn it_refuses_a_period_or_a_snapshot_that_outlasts_the_ttl() {
    let redis = Redis::single().await;
    let rows = file(&lines([row(1, 5)]));
    let (succeeded, log) =
        outcome(from_snapshot(&redis, &rows, &["--every", "2h", "--ttl", "1h"])).await;
    assert!(!succeeded && log.contains("shorter than --ttl"), "{log}");

    std::fs::File::open(&rows).unwrap().set_modified(SystemTime::now() - 2 * HOUR).unwrap();
    let (succeeded, log) = outcome(from_snapshot(&redis, &rows, &["--ttl", "1h"])).await;
    assert!(!succeeded && log.contains("older than --ttl"), "{log}");
}

#[tokio::test]
async fn a_byte_order_mark_and_crlf_change_nothing() {
    let (redis, _gateway, caller) = single().await;
    let rows = file(&format!("\u{feff}{}\r\n{}\r\n", row(1, 5), row(2, 5)));
    let (succeeded, log) = outcome(from_snapshot(&redis, &rows, &[])).await;
    assert!(succeeded, "{log}");
    assert_eq!(caller.body("/p/1").await, Some(row(1, 5).to_string()));
}

#[tokio::test]
async fn a_pass_that_stores_nothing_fails_and_leaves_the_alert_on() {
    let (redis, gateway, caller) = single().await;
    caller.position().await;
    let origin = Origin::start(|_| Reply::status(401)).await;
    for list in ["", "http://app.test/a"].map(file) {
        let (succeeded, log) = outcome(from_origin(&redis, &origin, &list, &[])).await;
        assert!(!succeeded && log.contains("nothing was stored"), "{log}");
    }
    let age = r#"hotcache_gateway_bootstrap_age_seconds{tier_namespace="shop"}"#;
    assert_eq!(gateway.metric(age).await, None);
}

#[tokio::test]
async fn a_purge_during_a_pass_spares_what_is_fetched_after_it() {
    let (redis, _gateway, caller) = single().await;
    let gate = Gate::closed();
    let reply = Reply::ok("").after(&gate);
    let origin = Origin::start(move |_| reply.clone()).await;
    let list = file("http://app.test/before\nhttp://app.test/after");
    let bootstrap = from_origin(&redis, &origin, &list, &["--timeout", "1m", "--concurrency", "1"]);
    origin.wait_for(1).await;
    caller.purge(Selector::All).await;
    gate.open();

    assert!(outcome(bootstrap).await.0);
    assert_eq!(
        (caller.body("/before").await, caller.body("/after").await),
        (None, Some("".into()))
    );
}

#[tokio::test]
async fn a_replacement_is_announced_even_if_it_took_two_tries() {
    let (redis, _gateway, caller) = behind_gateway(Redis::with_replica().await).await;
    caller.push("/p/1", 4).await;
    let before = caller.position().await;
    redis.nodes[1].process.freeze();
    let rows = file(&lines([row(1, 5)]));
    let bootstrap = from_snapshot(&redis, &rows, &[]);
    until("it retries", async || bootstrap.log().contains("trying again")).await;
    redis.nodes[1].process.thaw();

    assert!(outcome(bootstrap).await.0);
    assert!(caller.position().await > before);
}

#[tokio::test]
async fn what_a_credential_fetched_answers_anonymous_callers_only_if_public_or_for_everyone() {
    let origin = Origin::start(|seen| match (seen.header("x-service-key"), seen.path()) {
        (None, _) => Reply::status(401),
        (_, "/public") => Reply::ok("").cache_control("public, max-age=3600"),
        _ => Reply::ok("").max_age(3600),
    })
    .await;
    let mut fleet = fleet(1, &origin, json!({}), json!({"audience": "anonymous"})).await;
    fleet.grow(1, &origin, &Fleet::config(json!({}), json!({}))).await;
    let list = file("http://app.test/guarded\nhttp://app.test/public");
    let credential = ["--header", "x-service-key: secret"];
    assert!(outcome(from_origin(&fleet.redis, &origin, &list, &credential)).await.0);

    let [anonymous, everyone] = &fleet.envoys[..] else { panic!() };
    everyone.get("/guarded").await.assert_hit();
    anonymous.get("/public").await.assert_hit();
    anonymous.get("/guarded").await.assert_status(401);
}

#[tokio::test]
async fn utf_16_and_a_password_in_the_origin_are_refused_by_name() {
    let (redis, rows) = (Redis::single().await, file(""));
    std::fs::write(&rows, b"\xff\xfe{\0}\0").unwrap();
    let (succeeded, log) = outcome(from_snapshot(&redis, &rows, &[])).await;
    assert!(!succeeded && log.contains("UTF-16"), "{log}");

    let origin = format!("http://ann:sesame@{}", Port::reserve().addr());
    let args = ["--urls", rows.to_str().unwrap(), "--origin", &origin];
    let (succeeded, log) = outcome(start("bootstrap", &redis, &args)).await;
    assert!(!succeeded && log.contains("--header") && !log.contains("sesame"), "{log}");
}
