//! What a request may ask of the cache: RFC 9111 §5.2.1, and `x-staleness-bound`.

use crate::fake::{Fields, Proxy, ok};
use crate::test;

/// For a request that finds an entry with these directives, `age` seconds old.
fn outcome(rule: &str, directives: &str, age: u64, line: &str) -> String {
    let mut proxy = Proxy::with_rule(rule);
    proxy.fill("/", ok(&[&format!("cache-control: {directives}")]));
    proxy.wait(age);
    proxy.get("/", &[line]).outcome()
}

#[test]
fn a_request_can_decline_a_fresh_entry() {
    let (hit, declined) = ("hit; ttl=30", "fwd=request; stored");
    for (line, expected) in [
        ("cache-control: max-age=31", hit),
        ("cache-control: max-age=29", declined),
        ("cache-control: max-age=0", declined),
        ("cache-control: min-fresh=29", hit),
        ("cache-control: min-fresh=31", declined),
        ("cache-control: No-Cache", declined),
        ("cache-control: no-store", hit),
        ("cache-control: only-if-cached", hit),
        ("cache-control: only-if-cached, max-age=1", "detail=only-if-cached"),
        ("pragma: no-cache", hit),
        ("x-staleness-bound: 30001ms", hit),
        ("x-staleness-bound: 29999ms", declined),
        ("x-staleness-bound: 0", declined),
    ] {
        assert_eq!(outcome("", "max-age=60", 30, line), expected, "{line}");
    }
}

#[test]
fn a_request_can_accept_a_stale_entry_unless_the_origin_forbade_it() {
    let (accepted, fetched) = ("hit; ttl=-11; detail=stale-accepted", "fwd=stale; stored");
    for (directives, line, expected) in [
        ("max-age=60", "cache-control: max-stale", accepted),
        ("max-age=60", "cache-control: max-stale=10", accepted),
        ("max-age=60", "cache-control: max-stale=9", fetched),
        ("max-age=60", "cache-control: max-stale, max-age=69", fetched),
        ("max-age=60", "cache-control: max-age=100", fetched),
        ("max-age=60", "x-staleness-bound: 71s", accepted),
        ("max-age=60", "x-staleness-bound: 69s", fetched),
        ("max-age=60, must-revalidate", "cache-control: max-stale", fetched),
        ("max-age=60, proxy-revalidate", "x-staleness-bound: 1h", fetched),
        ("s-maxage=60", "x-staleness-bound: 1h", fetched),
        ("max-age=60, stale-while-revalidate=60", "x-staleness-bound: 69s", fetched),
    ] {
        assert_eq!(outcome("", directives, 70, line), expected, "{directives} for {line}");
    }
}

#[test]
fn a_bound_counts_the_age_that_the_origin_sent() {
    let mut proxy = Proxy::with_rule("");
    proxy.fill("/", ok(&["cache-control: max-age=60", "age: 10"]));
    assert!(proxy.get("/", &["x-staleness-bound: 11s"]).is_hit());
    assert!(!proxy.get("/", &["x-staleness-bound: 9s"]).is_hit());
}

#[test]
fn min_staleness_bound_raises_every_way_to_ask_for_less_and_says_so() {
    for line in [
        "x-staleness-bound: 0",
        "cache-control: no-cache",
        "cache-control: max-age=0",
        "cache-control: min-fresh=100",
    ] {
        let at = |age| outcome("min_staleness_bound: 10s", "max-age=60", age, line);
        assert_eq!(at(9), "hit; ttl=51; bound-raised", "{line}");
        assert_eq!(at(10), "fwd=request; stored; bound-raised", "{line}");
    }
}

#[test]
fn a_malformed_bound_gets_a_400_that_says_why() {
    let mut proxy = Proxy::with_rule("");
    for (bound, reason) in [
        ("500", "the unit is missing"),
        ("-1s", "not a duration"),
        ("soon", "not a duration"),
        (&"1s".repeat(33), "longer than 64 bytes"),
    ] {
        let answer = proxy.get("/", &[&format!("x-staleness-bound: {bound}")]);
        assert_eq!(answer.status, 400);
        assert!(String::from_utf8_lossy(&answer.body).contains(reason), "{answer:?}");
    }
    assert_eq!(proxy.asked, []);
}

#[test]
fn no_store_keeps_a_response_out_and_only_if_cached_spares_the_origin() {
    let mut proxy = Proxy::with_rule("");
    let unstored = proxy.get("/", &["cache-control: no-store"]);
    assert_eq!(unstored.outcome(), "fwd=uri-miss; detail=request-no-store");
    assert_eq!(proxy.get("/", &["cache-control: only-if-cached"]).status, 504);
    assert_eq!(proxy.asked.len(), 1);
}

#[test]
fn a_bound_near_the_largest_duration_is_refused() {
    let answer =
        Proxy::with_rule("").get("/", &["x-staleness-bound: 18446744073709551615s 1000ms"]);
    assert_eq!(answer.status, 400);
}

#[test]
fn a_space_before_its_argument_does_not_make_max_stale_unlimited() {
    let mut proxy = Proxy::with_rule("");
    proxy.get("/", &[]);
    proxy.wait(100);
    assert!(!proxy.get("/", &["cache-control: max-stale =10"]).is_hit());
}
