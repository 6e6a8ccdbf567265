//! Staleness is bounded by the caller.

use hotcache_kit::{Envoy, Gate, Reply, sleep_ms};

use crate::support::*;

#[tokio::test]
async fn a_bound_gets_data_at_most_that_old() {
    let origin = versions("max-age=3600, stale-while-revalidate=3600").await;
    let envoy = Envoy::start(&origin, "").await;
    envoy.get("/a").await.assert_stored();
    sleep_ms(300).await;

    envoy.get("/a").bound("10m").await.assert_hit().assert_body("v1");
    envoy.get("/a").bound("200ms").await.assert_stored().assert_body("v2");
    envoy.get("/a").await.assert_hit().assert_body("v2");
    envoy.get("/a").bound("0").await.assert_forwarded().assert_body("v3");
}

#[tokio::test]
async fn age_counts_from_when_the_origin_was_asked_plus_the_age_it_sent() {
    let origin = counting(|seen, n| match seen.path() {
        "/slow" => version(n).cache_control(FRESH).delay_ms(600),
        _ => version(n).cache_control(FRESH).header("age", "1000"),
    })
    .await;
    let envoy = Envoy::start(&origin, "").await;

    envoy.get("/slow").await.assert_stored();
    envoy.get("/slow").bound("500ms").await.assert_body("v2");
    envoy.get("/aged").await.assert_stored();
    assert!(envoy.get("/aged").bound("20m").await.assert_hit().age() >= Some(1000));
    envoy.get("/aged").bound("10m").await.assert_body("v2");
}

#[tokio::test]
async fn a_bounded_request_does_not_take_an_older_fill_that_is_still_in_flight() {
    let gate = Gate::closed();
    let origin = counting({
        let gate = gate.clone();
        move |_, n| version(n).cache_control(FRESH).after(&gate)
    })
    .await;
    let envoy = Envoy::start(&origin, PATIENT).await;

    let leader = envoy.get("/a").spawn();
    origin.wait_for(1).await;
    sleep_ms(300).await;
    let bounded = ["0", "200ms"].map(|bound| envoy.get("/a").bound(bound).spawn());
    envoy.wait_for_requests(3).await;
    gate.open();

    leader.await.unwrap().assert_body("v1");
    for response in bounded {
        assert_ne!(response.await.unwrap().assert_status(200).text(), "v1");
    }
}

#[tokio::test]
async fn a_bound_beyond_the_lifetime_accepts_a_stale_copy_unless_the_origin_forbids_it() {
    let origin = counting(|seen, n| match (seen.path(), n) {
        ("/strict", 1) => version(n).cache_control("max-age=1, must-revalidate"),
        (_, 1) => version(n).max_age(1),
        _ => version(n).cache_control(FRESH),
    })
    .await;
    let envoy = Envoy::start(&origin, "rules: [{stale_if_error: 1h}]").await;
    envoy.get("/a").await;
    envoy.get("/strict").await;
    expire().await;

    envoy
        .get("/a")
        .bound("1h")
        .await
        .assert_hit()
        .assert_detail("stale-accepted")
        .assert_body("v1");
    origin.wait_for(3).await;
    until_hit(envoy.get("/a"), "v2").await;
    envoy.get("/strict").bound("1h").await.assert_forwarded().assert_body("v2");
}

#[tokio::test]
async fn a_malformed_bound_gets_a_400_that_says_why() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, "").await;

    for bound in
        [b"500".as_slice(), b"soon", b"-1s", b"1s, 2s", b"\xff", b"99999999999999999999999h"]
    {
        let response = envoy.get("/a").header("x-staleness-bound", bound).await;
        assert!(response.assert_status(400).text().contains("x-staleness-bound"), "{response:?}");
    }
    assert_eq!(origin.count(), 0);
}

#[tokio::test]
async fn min_staleness_bound_raises_smaller_bounds_and_says_so() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, "rules: [{min_staleness_bound: 10m}]").await;
    envoy.get("/a").await.assert_stored();

    assert_eq!(envoy.get("/a").bound("1h").await.assert_hit().detail(), None);
    for eager in [envoy.get("/a").bound("0"), envoy.get("/a").header("cache-control", "no-cache")] {
        let response = eager.await;
        assert!(response.assert_hit().cache_status().contains("bound"), "{response:?}");
    }
}

#[tokio::test]
async fn request_directives_work_as_rfc_9111_says() {
    let origin = counting(|_, n| version(n).cache_control(FRESH).header("age", "1000")).await;
    let envoy = Envoy::start(&origin, "").await;
    let with = |path, directives| envoy.get(path).header("cache-control", directives);

    with("/a", "only-if-cached").await.assert_status(504);
    with("/a", "no-store").await.assert_not_stored().assert_body("v1");
    envoy.get("/a").await.assert_stored().assert_body("v2");
    for satisfied in ["only-if-cached", "max-age=2000", "min-fresh=1000"] {
        with("/a", satisfied).await.assert_hit().assert_body("v2");
    }
    with("/a", "max-age=500").await.assert_body("v3");
    with("/a", "min-fresh=3000").await.assert_body("v4");
    with("/a", "No-Cache").await.assert_fwd("request").assert_body("v5");

    origin.answer(|_| Reply::ok("brief").max_age(1).header("etag", "\"1\""));
    envoy.get("/b").await;
    origin.answer(|_| Reply::ok("new").cache_control(FRESH));
    expire().await;
    with("/b", "max-stale=3600").await.assert_hit().assert_body("brief");
}

#[tokio::test]
async fn the_origins_strictness_overrides_a_rules_staleness_but_not_its_own() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, "rules: [{stale_while_revalidate: 1h}]").await;
    let cases = [
        ("max-age=1", true),
        ("max-age=1, must-revalidate", false),
        ("max-age=1, proxy-revalidate", false),
        ("max-age=1, no-cache", false),
        ("s-maxage=1", false),
        ("s-maxage=1, stale-while-revalidate=3600", true),
    ];

    for (n, (directives, _)) in cases.iter().enumerate() {
        envoy.get(&format!("/{n}")).asking_cache_control(directives).await;
    }
    expire().await;
    for (n, (directives, served_stale)) in cases.into_iter().enumerate() {
        assert_eq!(envoy.get(&format!("/{n}")).await.body == "v1", served_stale, "{directives}");
    }
}
