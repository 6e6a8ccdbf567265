//! RFC 9111 §4.1.

use crate::fake::{Fields, Proxy, ok, response};
use crate::test;

const FRESH: &str = "cache-control: max-age=60";

fn is_shared(response_lines: &[&str], first: &[&str], second: &[&str]) -> bool {
    let mut proxy = Proxy::with_rule("");
    proxy.origin = ok(&[&[FRESH], response_lines].concat());
    proxy.get("/", first);
    proxy.get("/", second).is_hit()
}

#[test]
fn requests_share_a_response_if_every_named_field_means_the_same() {
    let cases: [(&[_], &[_], _); 11] = [
        (&[], &[], true),
        (&["a: 1", "b: 2"], &["b: 2", "a: 1"], true),
        (&["a: 1", "c: 1"], &["a: 1", "c: 2"], true),
        (&["a: 1, 2"], &["a: 1", "a: 2"], true),
        (&["a: 1,2"], &["a: 1 ,  2"], true),
        (&["a: 1", "b: 1"], &["a: 1", "b: 2"], false),
        (&["a: 1"], &["b: 1"], false),
        (&["a: 1"], &[], false),
        (&[], &["a: "], false),
        (&["a: x"], &["a: X"], false),
        (&["a: \"1, 2\""], &["a: \"1,2\""], false),
    ];
    for (first, second, expected) in cases {
        assert_eq!(
            is_shared(&["vary: A", "vary: b"], first, second),
            expected,
            "{first:?} {second:?}"
        );
    }
}

#[test]
fn languages_are_compared_without_case_or_spaces() {
    let shares =
        |second| is_shared(&["vary: accept-language"], &["accept-language: en-GB, de"], &[second]);
    assert!(shares("accept-language: EN-gb,de"));
    assert!(!shares("accept-language: de, en-GB"));
}

#[test]
fn a_response_answers_whoever_accepts_its_coding() {
    const VARY: &str = "vary: accept-encoding";
    let cases: [(&[_], _, _, _); 14] = [
        (&[VARY, "content-encoding: gzip"], "gzip, deflate, br, zstd", "GZIP", true),
        (&[VARY, "content-encoding: gzip"], "gzip", "*", true),
        (&[VARY, "content-encoding: gzip"], "gzip", "gzip;q=0.5", true),
        (&[VARY, "content-encoding: gzip"], "gzip", "*, gzip;q=0.0", false),
        (&[VARY, "content-encoding: br"], "gzip, br", "gzip", false),
        (&["content-encoding: gzip"], "gzip", "identity", false),
        (&[VARY], "gzip", "identity", true),
        (&[VARY], "identity", "gzip", false),
        (&[], "identity", "gzip", true),
        (&[VARY, "content-encoding: new"], "new", "new", true),
        (&[VARY, "content-encoding: new"], "new", "gzip", false),
        (&["content-encoding: new"], "new", "gzip", false),
        (&["content-encoding: gzip"], "gzip;q=0", "identity", false),
        (&["content-encoding: gzip"], "identity", "identity", true),
    ];
    for (lines, first, second, expected) in cases {
        let [first, second] = [first, second].map(|codings| format!("accept-encoding: {codings}"));
        assert_eq!(is_shared(lines, &[&first], &[&second]), expected, "{lines:?} {first} {second}");
    }
}

#[test]
fn variants_are_held_side_by_side_up_to_a_bound() {
    let mut proxy = Proxy::with_rule("");
    for variant in 0..100 {
        proxy.origin = response(200, &[FRESH, "vary: a"], variant.to_string());
        let outcome = proxy.get("/", &[&format!("a: {variant}")]).outcome();
        assert_eq!(outcome.contains("vary-miss"), variant > 0);
        if variant == 31 {
            assert!(
                (0..32)
                    .all(|held| proxy.get("/", &[&format!("a: {held}")]).body == held.to_string())
            );
        }
    }
    assert_eq!(proxy.status().entries, 32);
}

#[test]
fn a_response_that_stops_varying_replaces_every_variant() {
    let mut proxy = Proxy::with_rule("");
    proxy.origin = ok(&[FRESH, "vary: a"]);
    proxy.get("/", &["a: 1"]);
    proxy.fill("/", response(200, &[FRESH], "for all"));
    assert_eq!(proxy.get("/", &["a: 1"]).body, "for all");
}

#[test]
fn an_origin_that_always_compresses_is_asked_once_for_each_kind_of_caller() {
    let mut proxy = Proxy::with_rule("");
    proxy.origin = ok(&[FRESH, "content-encoding: gzip"]);
    for _ in 0..3 {
        proxy.get("/", &["accept-encoding: gzip"]);
        proxy.get("/", &[]);
    }
    assert_eq!(proxy.asked.len(), 2);
}
