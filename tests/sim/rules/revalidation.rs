//! RFC 9111 §4.3: asking the origin whether an entry is still good, and merging its 304.

use crate::fake::{Fields, Proxy, ok, response};
use crate::test;

const MODIFIED: &str = "Fri, 01 Jan 2027 10:00:00 GMT";

/// Runs `check` on an entry that has just expired, for each way in which the origin can be asked.
fn on_each_path(not_modified: &[&str], check: impl Fn(Proxy)) {
    let in_background = "audience: anonymous, stale_while_revalidate: 1h";
    // A worker sends conditions through the router once its own replies have come out unaltered.
    for (rule, earlier_hits) in [("", 0), ("", 2), (in_background, 0)] {
        let mut proxy = Proxy::with_rule(rule);
        let modified = format!("last-modified: {MODIFIED}");
        let lines = ["cache-control: max-age=10", "etag: \"1\"", &modified, "x-a: old", "x-b: old"];
        proxy.fill("/", ok(&lines));
        (0..earlier_hits).for_each(|_| assert!(proxy.holds("/")));
        proxy.wait(10);
        proxy.origin = response(304, not_modified, "");
        let answer = proxy.get("/", &["if-none-match: \"callers\""]);
        assert_eq!((answer.status, &*answer.body), (200, &b"0123456789"[..]));
        check(proxy);
    }
}

#[test]
fn the_origin_is_sent_the_stored_validators_in_place_of_the_callers() {
    on_each_path(&[], |proxy| {
        assert_eq!(proxy.asked.len(), 2);
        assert_eq!(proxy.asked[1].field("if-none-match"), "\"1\"");
        assert_eq!(proxy.asked[1].field("if-modified-since"), MODIFIED);
    });
}

#[test]
fn a_304_renews_the_lifetime_and_updates_the_fields_that_it_has() {
    on_each_path(&["cache-control: max-age=100", "x-a: new"], |mut proxy| {
        let hit = proxy.get("/", &[]);
        assert_eq!(hit.outcome(), "hit; ttl=100");
        assert_eq!([hit.field("x-a"), hit.field("x-b"), hit.field("age")], ["new", "old", "0"]);
    });
}

#[test]
fn a_304_that_closes_its_connection_renews_the_entry_like_any_other() {
    on_each_path(&["connection: close, X-A", "x-a: for this hop"], |mut proxy| {
        let hit = proxy.get("/", &[]);
        assert_eq!([hit.outcome(), hit.field("x-a")], ["hit; ttl=10", "old"]);
    });
}

#[test]
fn a_304_never_changes_what_describes_the_stored_bytes() {
    let lines =
        ["content-length: 3", "content-encoding: gzip", "content-type: a/b", "etag: W/\"1\""];
    on_each_path(&lines, |mut proxy| {
        let hit = proxy.get("/", &[]);
        assert_eq!(hit.outcome(), "hit; ttl=10");
        let fields = ["content-length", "content-encoding", "content-type", "etag"];
        assert_eq!(fields.map(|name| hit.field(name)), ["10", "", "text/plain", "\"1\""]);
    });
}

#[test]
fn a_304_that_is_about_another_response_or_forbids_storing_ends_the_entry() {
    for line in ["etag: \"2\"", "cache-control: no-store", "cache-control: private"] {
        let mut proxy = Proxy::with_rule("refresh: inline");
        proxy.fill("/", ok(&["cache-control: max-age=10", "etag: \"1\""]));
        assert!(proxy.holds("/") && proxy.holds("/"));
        proxy.wait(10);
        assert_eq!(proxy.fill("/", response(304, &[line], "")).status, 200);
        assert_eq!(proxy.status().entries, 0, "{line}");
    }
}

#[test]
fn a_cookie_on_a_304_goes_to_its_own_caller_alone() {
    let mut proxy = Proxy::with_rule("");
    proxy.fill("/", ok(&["cache-control: max-age=10", "etag: \"1\""]));
    assert!(proxy.holds("/") && proxy.holds("/"));
    proxy.wait(10);
    assert_eq!(proxy.fill("/", response(304, &["set-cookie: a=1"], "")).field("set-cookie"), "a=1");
    assert!(!proxy.holds("/"));
}

#[test]
fn a_no_cache_response_is_revalidated_for_each_use() {
    let mut proxy = Proxy::with_rule("");
    proxy.fill("/", ok(&["cache-control: no-cache", "etag: \"1\""]));
    for _ in 0..3 {
        let answer = proxy.fill("/", response(304, &[], ""));
        assert_eq!(answer.outcome(), "fwd=stale; fwd-status=304; stored");
        assert_eq!(answer.body, "0123456789");
    }
    assert_eq!(proxy.asked.len(), 4);
}
