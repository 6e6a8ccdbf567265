use std::time::Duration;

use hotcache::local_reply::Habit;
use hotcache::message::Headers;
use hotcache::origin::carry_over::{dress, outfit};
use hotcache::origin::health::{Health, Origin};
use hotcache::origin::replay::{Trace, apply, names_sent, plain_get, scatter};
use hotcache::store::Meta;

use crate::{at_millis, headers, test};

fn get(authority: &str, path: &str, lines: &[&str]) -> Headers {
    let mut request =
        Headers::from_iter([(":method", "GET"), (":authority", authority), (":path", path)]);
    request.extend(headers(lines).iter());
    request
}

#[test]
fn what_envoy_did_to_a_fill_is_done_to_a_callout() {
    let before = get("app", "/a?q=1", &["accept: a/b", "x-stripped: 1", "x-request-id: 1"]);
    let lines =
        ["accept: a/b", "x-added: 1", "x-request-id: 2", "x-envoy-expected-rq-timeout-ms: 50"];
    let trace = Trace::between(&before, &get("inner", "/v1/a?q=1", &lines)).unwrap();
    assert_eq!(trace.removed, [b"x-stripped"]);
    assert_eq!(trace.timeout, Some(Duration::from_millis(50)));
    let callout = apply(get("app", "/a?q=2", &["x-added: forged"]), &trace.rewrite, &trace.set);
    assert_eq!(callout, get("inner", "/v1/a?q=2", &["x-added: 1"]));
}

#[test]
fn a_fill_that_left_as_another_method_cannot_be_replayed() {
    let mut after = get("app", "/", &[]);
    after.set(":method", "POST");
    assert_eq!(Trace::between(&get("app", "/", &[]), &after), None);
}

#[test]
fn a_callout_has_only_the_fields_that_its_fill_had_and_the_callers_bound() {
    let fill = get("app", "/", &["accept: a/b", "range: bytes=0-", "traceparent: 1"]);
    let meta = Meta { sent: names_sent(&fill, 7), ..Meta::default() };
    let kept = ["accept: c/d", "x-staleness-bound: 1s"];
    let dropped = ["authorization: 1", "range: bytes=1-", "traceparent: 2", "if-none-match: *"];
    let mut trigger = get("app", "/", &[kept.as_slice(), &dropped].concat());
    trigger.set(":method", "HEAD");
    assert_eq!(plain_get(&trigger, &meta, 7), get("app", "/", &kept));
}

#[test]
fn scattering_adds_nothing_but_blanks_to_the_authority() {
    let [a, b] = [1, 2].map(|spread| {
        let mut request = get("app", "/", &[]);
        scatter(&mut request, spread);
        request.get(":authority").unwrap().to_vec()
    });
    assert!(a != b && a.trim_ascii_end() == b"app" && b.trim_ascii_end() == b"app");
}

#[test]
fn a_callouts_answer_is_given_what_the_response_path_gave_the_fill() {
    let route = Habit { added: vec!["x-route".into()], ..Habit::default() };
    // What is stored, the answer, what it becomes, and whether that is certain.
    let cases: [(&[_], &[_], &[_], _); 8] = [
        (&["x: 1"], &["x: 2"], &["x: 2"], true),
        (&["x-route: 1"], &[], &["x-route: 1"], true),
        (&["access-control-allow-origin: a"], &[], &["access-control-allow-origin: a"], true),
        (&["vary: origin"], &["vary: accept"], &["vary: origin, accept"], true),
        (&["etag: 1", "x-version: 1"], &[], &[], true),
        (&["x: 1"], &[], &["x: 1"], false),
        (&[], &["x-internal: 1"], &[], false),
        (&[], &["cache-control: max-age=1"], &["cache-control: max-age=1"], false),
    ];
    for (stored, answer, expected, is_certain) in cases {
        let dressed =
            dress(&headers(stored), &headers(answer), false, Some(&route), Some(b"x-version"));
        let found = dressed.map(|dressed| (dressed.headers, dressed.unexplained.is_none()));
        assert_eq!(found, Some((headers(expected), is_certain)), "{stored:?} {answer:?}");
    }
}

#[test]
fn an_answer_with_other_bytes_or_a_cookie_needs_a_real_request() {
    for line in ["content-type: a/b", "content-encoding: gzip", "set-cookie: a=1"] {
        assert_eq!(dress(&headers(&[]), &headers(&[line]), false, None, None), None, "{line}");
    }
}

#[test]
fn an_outfit_ignores_order_and_what_envoy_adds_in_sending() {
    let filled = outfit(&headers(&["a: 1", "b: 2"]));
    assert_eq!(outfit(&headers(&["b: 2", "a: 1", "server: envoy", "x-envoy-a: 1"])), filled);
    assert_ne!(outfit(&headers(&["a: 2", "b: 1"])), filled);
}

const ORIGIN: Origin = Origin { rule: 0, cluster: b"a" };

fn after_failures(count: usize) -> Health {
    let mut health = Health::default();
    (0..count).for_each(|_| health.record(ORIGIN, true, at_millis(0)));
    health
}

#[test]
fn an_origin_is_unhealthy_from_eight_failures_until_a_success_or_a_silence() {
    assert!(!after_failures(7).is_unhealthy(ORIGIN, at_millis(0)));
    let mut health = after_failures(8);
    assert!(health.is_unhealthy(ORIGIN, at_millis(29_999)));
    assert!(!health.is_unhealthy(ORIGIN, at_millis(30_000)));
    for other in [Origin { rule: 1, ..ORIGIN }, Origin { cluster: b"b", ..ORIGIN }] {
        assert!(!health.is_unhealthy(other, at_millis(0)));
    }
    health.record(ORIGIN, false, at_millis(1));
    assert!(!health.is_unhealthy(ORIGIN, at_millis(1)));
}

#[test]
fn an_unhealthy_origin_is_probed_at_growing_intervals() {
    let mut health = after_failures(8);
    let probe = |&millis: &u64| {
        let is_allowed = health.allows_refresh(ORIGIN, at_millis(millis));
        is_allowed.then(|| health.note_refresh(ORIGIN, at_millis(millis))).is_some()
    };
    assert_eq!(Vec::from_iter((0..6000).filter(probe)), [250, 750, 1750, 3750, 5750]);
}
