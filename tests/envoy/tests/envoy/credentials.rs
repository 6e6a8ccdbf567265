//! Nobody gets someone else's response: credentials, audiences and cookies.

use hotcache_kit::config::{cluster, filter};
use hotcache_kit::{Envoy, Origin, Reply, json};

use crate::support::*;

const CREDENTIALS: [&str; 9] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "x-api-key",
    "x-user-id",
    "x-forwarded-user",
    "x-forwarded-client-cert",
    "x-jwt-payload",
    "x-auth-request-email",
];

/// Greets whoever the header names.
async fn greeter(header: &'static str, cache_control: &'static str) -> Origin {
    Origin::start(move |seen| {
        Reply::ok(seen.header(header).unwrap_or("nobody").to_owned()).cache_control(cache_control)
    })
    .await
}

#[tokio::test]
async fn a_credentialed_request_neither_reads_nor_writes_an_entry() {
    let origin = versions(FRESH).await;
    let config = "rules: [{credential_headers: [x-session], credential_query: [sig]}]";
    let keep_certificates = json!({"forward_client_cert_details": "ALWAYS_FORWARD_ONLY"});
    let envoy =
        Envoy::builder().origin(&origin).config(config).hcm(keep_certificates).start().await;

    for header in CREDENTIALS.into_iter().chain(["x-session"]) {
        let anonymous = envoy.get(&format!("/{header}"));
        let signed_in = |who| anonymous.clone().header(header, format!("id={who}"));
        signed_in("alice").await.assert_not_stored().assert_detail("credentialed");
        signed_in("bob").await.assert_body("v2");
        anonymous.clone().await.assert_stored().assert_body("v3");
        signed_in("alice").await.assert_body("v4");
        anonymous.await.assert_hit().assert_body("v3");
    }
    assert!(!is_cached(envoy.get("/signed?sig=secret")).await);
}

#[tokio::test]
async fn credentialed_requests_share_only_what_the_origin_marked_shared_and_gave_a_lifetime() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, "rules: [{audience: anonymous, default_ttl: 1h}]").await;

    for (n, (header, directives, shared)) in [
        ("authorization", "public, max-age=3600", true),
        ("authorization", "s-maxage=3600", true),
        ("authorization", "must-revalidate, max-age=3600", true),
        ("cookie", "public, max-age=3600", true),
        ("cookie", "must-revalidate, max-age=3600", false),
        ("authorization", "public", false),
        ("authorization", "public, max-age=0", false),
    ]
    .into_iter()
    .enumerate()
    {
        let request = envoy.get(&format!("/{n}")).asking_cache_control(directives);
        request.clone().header(header, "id=alice").await;
        assert_eq!(
            request.header(header, "id=bob").await.is_hit(),
            shared,
            "{header} with {directives}"
        );
    }
}

#[tokio::test]
async fn no_rule_extends_what_credentialed_requests_share() {
    let origin = versions("public, max-age=1").await;
    let rule = "rules: [{audience: anonymous, override_ttl: 1h, stale_while_revalidate: 1h}]";
    let envoy = Envoy::start(&origin, rule).await;
    let signed_in = |path| envoy.get(path).header("authorization", "alice");

    signed_in("/filled-signed-in").await;
    envoy.get("/filled-anonymously").await.assert_stored();
    expire().await;
    envoy.get("/filled-signed-in").await.assert_body("v2");
    signed_in("/filled-anonymously").await.assert_body("v2");
}

#[tokio::test]
async fn everyone_shares_whatever_the_credentials_but_never_a_private_response() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, "rules: [{audience: everyone, override_ttl: 1h}]").await;

    envoy.get("/a").header("authorization", "alice").await.assert_stored();
    envoy.get("/a").header("cookie", "id=bob").await.assert_hit().assert_body("v1");
    envoy
        .get("/b")
        .asking_cache_control("private")
        .await
        .assert_not_stored()
        .assert_detail("private");
    envoy.get("/b").await.assert_body("v2");
}

#[tokio::test]
async fn each_identity_has_its_own_entry_and_an_incomplete_one_has_none() {
    let origin = greeter("cookie", "private, max-age=3600").await;
    let rule = "rules: [{audience: user, identity: [{header: x-tenant}, {cookie: session}]}]";
    let envoy = Envoy::start(&origin, rule).await;
    let inbox =
        |tenant, cookie| envoy.get("/inbox").header("x-tenant", tenant).header("cookie", cookie);
    let users = [
        ("a", "session=1"),
        ("a", "session=2"),
        ("b", "session=1"),
        ("a1", "session=2"),
        ("a", "session=12"),
    ];

    for (tenant, cookie) in users {
        inbox(tenant, cookie).await.assert_stored().assert_body(cookie);
    }
    for (tenant, cookie) in users {
        inbox(tenant, cookie).await.assert_hit().assert_body(cookie);
    }
    assert!(!is_cached(envoy.get("/inbox").header("x-tenant", "a")).await);
    assert!(!is_cached(envoy.get("/inbox").header("cookie", "session=1")).await);
    // The origin might read either of two sessions.
    inbox("a", "session=1; session=2").await.assert_forwarded();
    inbox("a", "session=1").await.assert_body("session=1");
}

#[tokio::test]
async fn users_behind_jwt_authn_never_see_each_others_response() {
    let origin = greeter("x-subject", FRESH).await;
    let rules =
        "rules: [{match: {path: /inbox}, audience: user, identity: [{jwt_claim: sub}]}, {}]";
    let envoy =
        Envoy::builder().origin(&origin).before(jwt_filter(json!({}))).config(rules).start().await;
    let workers = envoy.workers().await;

    for (round, worker) in workers.iter().enumerate() {
        for user in ["alice", "bob"] {
            let get = |path| worker.get(path).header("authorization", bearer(user));
            get("/me").await.assert_not_stored().assert_body(user);
            assert_eq!(get("/inbox").await.assert_body(user).is_hit(), round > 0);
        }
        worker.get("/me").await.assert_body("nobody");
        worker.get("/inbox").await.assert_not_stored().assert_body("nobody");
    }
    assert!(origin.requests().iter().all(|seen| seen.header("authorization").is_none()));
}

#[tokio::test]
async fn metadata_from_ext_authz_counts_as_a_credential() {
    let origin = greeter("x-subject", FRESH).await;
    let authorizer = Origin::start(|seen| {
        Reply::ok("").header("x-subject", seen.header("authorization").unwrap())
    })
    .await;
    let subject = json!({"patterns": [{"exact": "x-subject"}]});
    let service = json!({
        "server_uri": {"uri": "http://authorizer", "cluster": "authorizer", "timeout": "60s"},
        "authorization_response": {"allowed_upstream_headers": subject, "dynamic_metadata_from_headers": subject},
    });
    let strip = json!({"mutations": {"request_mutations": [{"remove": "authorization"}]}});
    let envoy =
        (Envoy::builder().origin(&origin).cluster(cluster("authorizer", &[authorizer.addr()])))
            .before(filter("ext_authz", "v3.ExtAuthz", json!({"http_service": service})))
            .before(filter("header_mutation", "v3.HeaderMutation", strip))
            .config("")
            .start()
            .await;

    for user in ["alice", "bob"] {
        envoy
            .get("/me")
            .header("authorization", user)
            .await
            .assert_detail("credentialed")
            .assert_body(user);
    }
}

#[tokio::test]
async fn a_response_that_sets_a_cookie_is_never_stored() {
    let origin = counting(|_, n| {
        version(n).cache_control("public, max-age=60").header("set-cookie", format!("id={n}"))
    })
    .await;
    let rules = "rules: [{match: {path: /open}, audience: everyone, override_ttl: 1h}, {}]";
    let envoy =
        Envoy::builder().origin(&origin).before(jwt_filter(json!({}))).config(rules).start().await;

    for path in ["/open", "/default"] {
        envoy
            .get(path)
            .await
            .assert_not_stored()
            .assert_detail("set-cookie")
            .assert_header("set-cookie", "id=1");
        envoy
            .get(path)
            .header("authorization", bearer("alice"))
            .await
            .assert_header("set-cookie", "id=2");
        envoy
            .get(path)
            .header("authorization", bearer("bob"))
            .await
            .assert_header("set-cookie", "id=3");
        envoy.get(path).await.assert_header("set-cookie", "id=4");
    }
}

#[tokio::test]
async fn a_stripped_cookie_reaches_only_the_caller_it_was_set_for() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, "rules: [{strip_set_cookie: [affinity]}]").await;
    let setting =
        |path| envoy.get(path).asking_cache_control(FRESH).asking("set-cookie", "affinity=a");

    setting("/a").await.assert_stored().assert_header("set-cookie", "affinity=a");
    envoy.get("/a").await.assert_hit().assert_no_header("set-cookie");
    assert!(!is_cached(setting("/b").asking("set-cookie", "session=s")).await);
}

#[tokio::test]
async fn ignored_cookies_never_reach_a_fill_and_keyed_ones_split_the_entry() {
    let origin = greeter("cookie", FRESH).await;
    let envoy =
        Envoy::start(&origin, "rules: [{ignore_cookies: ['_ga*'], key: {cookies: [currency]}}]")
            .await;
    let with = |cookies| envoy.get("/a").header("cookie", cookies);

    with("_ga=1; _gat=2").await.assert_stored().assert_body("nobody");
    with("_ga=3").await.assert_hit().assert_body("nobody");
    with("_ga=1; currency=EUR").await.assert_stored().assert_body("currency=EUR");
    with("currency=CNY").await.assert_stored().assert_body("currency=CNY");
    with("currency=EUR; _ga=9").await.assert_hit().assert_body("currency=EUR");
    with("currency=EUR; session=s").await.assert_not_stored().assert_detail("credentialed");
}
