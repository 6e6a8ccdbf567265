//! RFC 5861, and a rule's `stale_while_revalidate` and `stale_if_error`.

use hotcache::message::Response;

use crate::fake::{Fields, Proxy, get, ok, response};
use crate::test;

const LENIENT: &str = "audience: everyone, stale_while_revalidate: 20s, stale_if_error: 40s";

/// Holds an entry whose lifetime ended `overdue` seconds ago.
fn expired(rule: &str, directives: &str, overdue: u64, origin: Response) -> Proxy {
    let mut proxy = Proxy::with_rule(rule);
    proxy.fill("/", ok(&[&format!("cache-control: max-age=60, {directives}")]));
    proxy.wait(60 + overdue);
    proxy.origin = origin;
    proxy
}

fn newer() -> Response {
    response(200, &["cache-control: max-age=60"], "newer")
}

#[test]
fn stale_answers_go_out_at_once_while_one_refresh_runs() {
    let mut proxy = expired(LENIENT, "", 5, newer());
    for worker in [0, 1, 0, 1] {
        let stream = proxy.send(worker, get("/", &[]), "");
        let outcome = proxy.answer(stream).unwrap().outcome();
        assert_eq!(outcome, "hit; ttl=-6; detail=stale-while-revalidate");
    }
    assert_eq!(proxy.asked.len(), 2);
    proxy.let_origin_answer();
    assert_eq!(proxy.get("/", &[]).body, "newer");
}

#[test]
fn under_refresh_inline_one_request_goes_through_and_the_rest_get_stale() {
    let mut proxy = expired(&format!("{LENIENT}, refresh: inline"), "", 5, newer());
    let [first, second] = [0, 1].map(|worker| proxy.send(worker, get("/", &[]), ""));
    assert!(proxy.answer(second).unwrap().is_hit());
    proxy.let_origin_answer();
    assert_eq!(proxy.answer(first).unwrap().body, "newer");
}

#[test]
fn each_window_is_the_origins_if_it_states_one_and_else_the_rules() {
    for (rule, directives, overdue, expected) in [
        ("", "", 0, (false, false)),
        (LENIENT, "", 19, (true, true)),
        (LENIENT, "", 20, (false, true)),
        (LENIENT, "", 39, (false, true)),
        (LENIENT, "", 40, (false, false)),
        ("", "stale-while-revalidate=5", 4, (true, true)),
        ("", "stale-if-error=5", 4, (false, true)),
        (LENIENT, "stale-while-revalidate=5, stale-if-error=5", 5, (false, false)),
        (LENIENT, "must-revalidate", 0, (false, false)),
        (LENIENT, "proxy-revalidate", 0, (false, false)),
        (LENIENT, "s-maxage=60", 0, (false, false)),
        (LENIENT, "s-maxage=60, stale-while-revalidate=5", 4, (true, true)),
    ] {
        let is_stale = |origin| {
            let answer = expired(rule, directives, overdue, origin).get("/", &[]);
            answer.body == "0123456789"
        };
        let found = (is_stale(newer()), is_stale(response(503, &[], "down")));
        assert_eq!(found, expected, "{directives} under {{{rule}}}, {overdue}s overdue");
    }
}

#[test]
fn a_failure_keeps_the_entry_and_any_other_answer_ends_it() {
    for body in ["error", ""] {
        for status in [500, 502, 503, 504, 408, 429] {
            let answer = expired(LENIENT, "", 30, response(status, &[], body)).get("/", &[]);
            assert_eq!((answer.status, &*answer.body), (200, &b"0123456789"[..]), "{status}");
            let expected =
                format!("fwd=stale; fwd-status={status}; ttl=-31; detail=stale-if-error");
            assert_eq!(answer.outcome(), expected);
        }
    }
    for status in [301, 400, 403, 404, 410] {
        let mut proxy = expired(LENIENT, "", 30, response(status, &[], "gone"));
        assert_eq!(proxy.get("/", &[]).status, status);
        assert_eq!(proxy.fill("/", response(503, &[], "down")).status, 503, "{status}");
    }
}

#[test]
fn a_cacheable_error_does_not_replace_what_can_still_be_used() {
    let error = response(503, &["cache-control: max-age=60"], "down");
    let mut proxy = expired(LENIENT, "", 30, error);
    assert_eq!(proxy.get("/", &["x-staleness-bound: 1s"]).status, 503);
    assert_eq!(proxy.get("/", &[]).status, 200);
}

#[test]
fn a_request_can_bring_its_own_stale_if_error() {
    let mut proxy = expired("", "", 5, response(503, &[], "down"));
    assert_eq!(proxy.get("/", &["cache-control: stale-if-error=5"]).status, 503);
    assert_eq!(proxy.get("/", &["cache-control: stale-if-error=6"]).status, 200);
}

#[test]
fn retry_after_pauses_refreshes() {
    let mut proxy = expired(LENIENT, "", 0, response(503, &["retry-after: 10"], "down"));
    for (seconds, asked) in [(0, 2), (9, 2), (1, 3)] {
        proxy.wait(seconds);
        assert_eq!((proxy.get("/", &[]).status, proxy.asked.len()), (200, asked));
    }
}
