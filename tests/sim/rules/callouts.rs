//! When a refresh may be a callout, and when only a real request will do.

use crate::fake::{Fields, Proxy, get};
use crate::test;

const RULES: &str = "rules: [{stale_while_revalidate: 24h, key: {headers: [baggage]}}]";

/// Expires the entry, asks for it with `lines`, and tells whether the caller had to wait.
fn refreshes_inline(proxy: &mut Proxy, lines: &[&str]) -> bool {
    proxy.wait(61);
    let stream = proxy.send(0, get("/", lines), "");
    assert!(proxy.let_origin_answer());
    !proxy.answer(stream).unwrap().is_hit()
}

#[test]
fn a_route_is_checked_by_one_real_request_after_a_config_push_and_after_an_hour() {
    let mut proxy = Proxy::new(RULES);
    proxy.get("/", &[]);
    assert!(!refreshes_inline(&mut proxy, &[]));

    proxy.push_config(RULES);
    assert!(refreshes_inline(&mut proxy, &[]));
    assert!(!refreshes_inline(&mut proxy, &[]));

    proxy.wait(3600);
    assert!(refreshes_inline(&mut proxy, &[]));
    assert!(!refreshes_inline(&mut proxy, &[]));
}

#[test]
fn a_key_that_holds_a_header_that_callouts_leave_out_is_refreshed_inline() {
    let mut proxy = Proxy::new(RULES);
    proxy.get("/", &["baggage: tenant=a"]);
    assert!(refreshes_inline(&mut proxy, &["baggage: tenant=a"]));
}
