//! Nobody gets someone else's response.

use crate::fake::{Fields, Proxy, ok};
use crate::test;

const AUTHORIZATION: &str = "authorization: Bearer 1";

/// Whether a caller with `credential` gets an anonymous caller's response, and the reverse.
fn is_shared(rule: &str, directives: &str, credential: &str) -> [bool; 2] {
    let orders: [[&[&str]; 2]; 2] = [[&[], &[credential]], [&[credential], &[]]];
    orders.map(|[first, second]| {
        let mut proxy = Proxy::with_rule(rule);
        proxy.origin = ok(&[&format!("cache-control: {directives}")]);
        proxy.get("/", first);
        proxy.get("/", second).is_hit()
    })
}

#[test]
fn a_credentialed_request_neither_reads_nor_writes() {
    for credential in [
        AUTHORIZATION,
        "proxy-authorization: Basic 1",
        "cookie: session=1",
        "x-api-key: 1",
        "x-user-id: 1",
        "x-forwarded-user: 1",
        "x-forwarded-client-cert: 1",
        "x-jwt-payload: 1",
        "x-auth-request-email: 1",
        "x-own-secret: 1",
    ] {
        let shared = is_shared("credential_headers: [x-own-secret]", "max-age=60", credential);
        assert_eq!(shared, [false; 2], "{credential}");
    }
}

#[test]
fn the_origin_can_share_a_response_that_it_gives_a_lifetime() {
    for (directives, credential, expected) in [
        ("public, max-age=60", AUTHORIZATION, true),
        ("public, max-age=60", "cookie: session=1", true),
        ("s-maxage=60", "cookie: session=1", true),
        ("must-revalidate, max-age=60", AUTHORIZATION, true),
        ("must-revalidate, max-age=60", "cookie: session=1", false),
        ("public", AUTHORIZATION, false),
        ("public, max-age=0", AUTHORIZATION, false),
    ] {
        let shared = is_shared("audience: anonymous, override_ttl: 1h", directives, credential);
        assert_eq!(shared, [expected; 2], "{directives} with {credential}");
    }
}

#[test]
fn no_rule_extends_what_crossed_a_credential() {
    let rule = "audience: anonymous, override_ttl: 1h, stale_while_revalidate: 1h";
    let mut proxy = Proxy::with_rule(rule);
    proxy.origin = ok(&["cache-control: public, max-age=10"]);
    proxy.get("/", &[AUTHORIZATION]);
    proxy.wait(10);
    assert!(!proxy.holds("/"));
}

#[test]
fn audience_everyone_shares_across_credentials() {
    assert_eq!(is_shared("audience: everyone", "max-age=60", AUTHORIZATION), [true; 2]);
}

#[test]
fn an_ignored_cookie_is_no_credential_and_never_reaches_the_origin() {
    let mut proxy = Proxy::with_rule("ignore_cookies: [\"_ga*\"]");
    proxy.get("/", &["cookie: _gat=1"]);
    assert!(!proxy.asked[0].contains("cookie"));
    assert!(proxy.get("/", &["cookie: _ga=2"]).is_hit());
    assert!(!proxy.get("/", &["cookie: _ga=2; session=1"]).is_hit());
}

#[test]
fn audience_user_keeps_a_private_response_for_its_user_alone() {
    let mut proxy = Proxy::with_rule("audience: user, identity: [{header: x-user}]");
    proxy.origin = ok(&["cache-control: private, max-age=60"]);
    proxy.get("/", &["x-user: ann"]);
    assert!(proxy.get("/", &["x-user: ann"]).is_hit());
    assert!(!proxy.get("/", &["x-user: bob"]).is_hit());
    assert_eq!(proxy.get("/", &[]).outcome(), "fwd=bypass; detail=no-identity");
}
