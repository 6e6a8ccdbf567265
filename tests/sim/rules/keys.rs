//! What, besides its URL, keeps one request's response from another.

use crate::fake::{Fields, Proxy};
use crate::test;

fn is_shared(yaml: &str, first: &[&str], second: &[&str]) -> bool {
    let mut proxy = Proxy::new(yaml);
    proxy.get("/", first);
    proxy.get("/", second).is_hit()
}

#[test]
fn rules_that_match_on_different_headers_share_nothing() {
    let yaml = "rules:
- {audience: everyone, match: {headers: {x-plan: staff}}}
- {audience: everyone, match: {headers: {x-plan: pro*}}}
- {audience: everyone}";
    assert!(!is_shared(yaml, &["x-plan: staff"], &[]));
    assert!(!is_shared(yaml, &["x-plan: staff"], &["x-plan: pro"]));
    assert!(is_shared(yaml, &["x-plan: pro-1"], &["x-plan: pro-2"]));
}

#[test]
fn forwarded_is_keyed_by_all_but_its_addresses() {
    for (first, second, expected) in [
        ("for=192.0.2.1", r#"For="[2001:db8::1]:80", for=_a;by=_b"#, true),
        ("for=192.0.2.1;host=a;proto=https", "for=192.0.2.2; host=a; proto=https", true),
        ("for=192.0.2.1;host=a", "for=192.0.2.1", false),
        ("for=192.0.2.1;host=a", "for=192.0.2.1;host=b", false),
        ("proto=http", "proto=https", false),
        ("for=host=a", "for=192.0.2.1", false),
    ] {
        let [first, second] = [first, second].map(|value| format!("forwarded: {value}"));
        assert_eq!(is_shared("", &[&first], &[&second]), expected, "{first} {second}");
    }
}

#[test]
fn a_header_that_changes_the_scheme_an_origin_sees_is_keyed() {
    for line in ["x-forwarded-proto: https", "x-forwarded-scheme: https", "x-forwarded-ssl: on"] {
        assert!(!is_shared("", &[line], &[]), "{line}");
    }
}
