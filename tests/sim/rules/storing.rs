//! RFC 9111 §3: which responses are kept, and which of their fields.

use crate::fake::{Fields, Proxy, get, noise, ok, request, response};
use crate::test;

const FRESH: &str = "cache-control: max-age=60";

/// `stored`, or the reason given for not storing, checked against what a second request finds.
fn fate(rule: &str, status: u16, lines: &[&str]) -> String {
    let mut proxy = Proxy::with_rule(rule);
    let outcome = proxy.fill("/", response(status, lines, "body")).outcome();
    let fate = outcome.rsplit([' ', '=']).next().unwrap();
    assert_eq!(proxy.get("/", &[]).is_hit(), fate == "stored", "{status} {lines:?}");
    fate.into()
}

#[test]
fn a_refusal_names_its_reason() {
    let cases: [(&[_], _); 12] = [
        (&[FRESH], "stored"),
        (&[], "no-freshness"),
        (&["cache-control: max-age=0"], "expired"),
        (&[FRESH, "cache-control: No-Store"], "no-store"),
        (&[FRESH, "cache-control: PRIVATE"], "private"),
        (&[FRESH, "cache-control: private=\"x-a\""], "private"),
        (&[FRESH, "set-cookie: a=1"], "set-cookie"),
        (&["cache-control: public, max-age=60", "set-cookie: a=1"], "set-cookie"),
        (&[FRESH, "vary: accept, *"], "vary"),
        (&[FRESH, "content-type: text/event-stream"], "streaming"),
        (&[FRESH, "trailer: digest"], "trailers"),
        (&[FRESH, &format!("cache-tag: {}", "t".repeat(1025))], "too-many-tags"),
    ];
    for (lines, expected) in cases {
        assert_eq!(fate("", 200, lines), expected, "{lines:?}");
    }
}

#[test]
fn a_slip_in_punctuation_does_not_hide_a_refusal_from_a_rule_that_grants_a_lifetime() {
    for (line, expected) in [
        ("cache-control: no-store no-cache", "no-store"),
        ("cache-control: private max-age=60", "private"),
        ("cache-control: max-age=60; private", "private"),
        ("cdn-cache-control: max-age=60; private", "private"),
        ("cdn-cache-control: max-age=60, private=(a b)", "private"),
    ] {
        assert_eq!(fate("audience: anonymous, override_ttl: 1m", 200, &[line]), expected, "{line}");
    }
}

#[test]
fn any_status_with_a_lifetime_is_stored_unless_it_is_about_one_request() {
    for status in [200, 203, 299, 301, 302, 307, 308, 400, 404, 410, 499, 500, 503, 599] {
        assert_eq!(fate("", status, &[FRESH]), "stored", "{status}");
    }
    for status in [206, 401, 403, 407, 408, 412, 416, 429] {
        assert_ne!(fate("", status, &[FRESH]), "stored", "{status}");
    }
}

#[test]
fn must_understand_lifts_no_store_for_a_known_status_only() {
    let lines = ["cache-control: max-age=60, no-store, must-understand"];
    assert_eq!(fate("", 200, &lines), "stored");
    assert_eq!(fate("", 299, &lines), "status");
}

#[test]
fn a_stripped_cookie_reaches_only_the_caller_who_fetched_it() {
    let rule = "strip_set_cookie: [\"_ga*\"]";
    let mut proxy = Proxy::with_rule(rule);
    assert_eq!(proxy.fill("/", ok(&[FRESH, "set-cookie: _gat=1"])).field("set-cookie"), "_gat=1");
    let hit = proxy.get("/", &[]);
    assert!(hit.is_hit() && !hit.headers.contains("set-cookie"));
    assert_eq!(fate(rule, 200, &[FRESH, "set-cookie: _gat=1", "set-cookie: id=1"]), "set-cookie");
}

#[test]
fn a_hit_has_the_responses_fields_but_not_the_connections() {
    let mut proxy = Proxy::with_rule("");
    let dropped = ["connection: X-Hop", "x-hop: 1", "keep-alive: 5", "proxy-authenticate: Basic"];
    proxy.fill("/", ok(&[&[FRESH, "link: <a>", "link: <b>"], dropped.as_slice()].concat()));
    let hit = proxy.get("/", &[]);
    assert!(hit.is_hit());
    assert_eq!(Vec::from_iter(hit.headers.all("link")), [b"<a>", b"<b>"]);
    for line in dropped {
        assert!(!hit.headers.contains(line.split(':').next().unwrap()), "{line}");
    }
}

#[test]
fn a_body_that_may_be_incomplete_is_not_stored() {
    for length in [Some("11"), Some("9"), None] {
        let mut proxy = Proxy::with_rule("");
        proxy.origin = ok(&[FRESH, "connection: close"]);
        proxy.origin.headers.remove("content-length");
        proxy.origin.headers.extend(length.map(|length| ("content-length", length)));
        proxy.get("/", &[]);
        assert!(!proxy.holds("/"), "{length:?}");
    }
}

#[test]
fn an_oversized_body_passes_through_whether_or_not_it_is_announced() {
    for (len, is_announced) in [(8192, true), (8192, false), (8193, true), (8193, false)] {
        let mut proxy = Proxy::new("max_object_size: 8KiB");
        proxy.origin = response(200, &[FRESH], noise(len));
        proxy.origin.headers.retain(|name, _| is_announced || name != b"content-length");
        assert_eq!(proxy.get("/", &[]).body, noise(len));
        assert_eq!(proxy.holds("/"), len == 8192);
    }
}

#[test]
fn head_is_answered_from_a_get_and_fills_nothing() {
    let mut proxy = Proxy::with_rule("");
    proxy.exchange(request("HEAD", "/", &[]), "");
    assert!(!proxy.holds("/"));
    proxy.get("/", &[]);
    let head = proxy.exchange(request("HEAD", "/", &[]), "");
    assert!(head.is_hit() && head.body.is_empty());
    assert_eq!(head.field("content-length"), "10");
}

#[test]
fn requests_that_are_not_plain_reads_pass_through() {
    let mut proxy = Proxy::with_rule("");
    proxy.get("/", &[]);
    for (request, body, expected) in [
        (request("OPTIONS", "/", &[]), "", "fwd=method"),
        (get("/", &[]), "body", "fwd=bypass; detail=request-body"),
        (get("/", &["upgrade: websocket"]), "", "fwd=bypass; detail=upgrade"),
        (get("/", &["accept: text/event-stream"]), "", "fwd=bypass; detail=streaming"),
        (get("/", &["x-http-method-override: PUT"]), "", "fwd=bypass; detail=override"),
        (get("/", &["x-original-url: /b"]), "", "fwd=bypass; detail=override"),
        (get("/", &["if-match: \"1\""]), "", "fwd=bypass; detail=precondition"),
        (get("/a/..%2Fb", &[]), "", "fwd=bypass; detail=unsafe-url"),
    ] {
        assert_eq!(proxy.exchange(request.clone(), body).outcome(), expected);
        assert_eq!(proxy.asked.last(), Some(&request));
    }
}
