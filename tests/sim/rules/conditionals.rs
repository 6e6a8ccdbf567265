//! RFC 9111 §4.3.2: a caller's conditions, answered by the cache.

use crate::fake::{Fields, Proxy, ok, response};
use crate::test;

const STORED: [&str; 3] =
    ["cache-control: max-age=60", "etag: \"a,b\"", "last-modified: Fri, 01 Jan 2027 10:00:00 GMT"];

#[test]
fn a_caller_that_is_current_gets_a_304() {
    const SINCE_THEN: &str = "if-modified-since: Fri, 01 Jan 2027 10:00:00 GMT";
    let mut proxy = Proxy::with_rule("");
    proxy.fill("/", ok(&STORED));
    let cases: [(&[_], _); 12] = [
        (&["if-none-match: \"a,b\""], 304),
        (&["if-none-match: W/\"a,b\""], 304),
        (&["if-none-match: \"x\", \"a,b\""], 304),
        (&["if-none-match: \"x\"", "if-none-match: \"a,b\""], 304),
        (&["if-none-match: *"], 304),
        (&["if-none-match: \"a\""], 200),
        (&[SINCE_THEN], 304),
        (&["if-modified-since: Friday, 01-Jan-27 11:00:00 GMT"], 304),
        (&["if-modified-since: Fri, 01 Jan 2027 09:59:59 GMT"], 200),
        (&["if-modified-since: yesterday"], 200),
        (&["if-none-match: \"x\"", SINCE_THEN], 200),
        (&["if-none-match: \"a,b\"", "range: bytes=0-1"], 304),
    ];
    for (lines, status) in cases {
        let answer = proxy.get("/", lines);
        assert_eq!((answer.status, answer.body.is_empty()), (status, status == 304), "{lines:?}");
    }
    assert_eq!(proxy.asked.len(), 1);
}

#[test]
fn a_304_has_the_caching_fields_and_nothing_about_a_body() {
    let mut proxy = Proxy::with_rule("");
    proxy.fill("/", ok(&STORED));
    let answer = proxy.get("/", &["if-none-match: *"]);
    assert!(["etag", "cache-control", "date"].iter().all(|name| answer.headers.contains(name)));
    assert!(!["content-type", "content-length"].iter().any(|name| answer.headers.contains(name)));
}

#[test]
fn a_cold_conditional_request_fills_the_cache_and_still_gets_its_304() {
    let mut proxy = Proxy::with_rule("");
    proxy.origin = ok(&STORED);
    let answer = proxy.get("/", &["if-none-match: \"a,b\""]);
    assert_eq!((answer.status, answer.body.len()), (304, 0));
    assert!(!proxy.asked[0].contains("if-none-match"));
    let hit = proxy.get("/", &[]);
    assert!(hit.is_hit() && hit.body == "0123456789");
}

#[test]
fn conditions_do_not_apply_to_a_stored_error() {
    let mut proxy = Proxy::with_rule("");
    proxy.fill("/", response(404, &STORED, "none"));
    let answer = proxy.get("/", &["if-none-match: *"]);
    assert!(answer.is_hit() && answer.status == 404);
}
