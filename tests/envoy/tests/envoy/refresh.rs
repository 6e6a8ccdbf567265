//! Nobody waits for a refresh.

use hotcache_kit::config::{ORIGIN, filter, merged, original_dst_cluster, route};
use hotcache_kit::{Envoy, Gate, Origin, Reply, Request, all, eventually, json, until};

use crate::support::*;

/// Answers each path's first request with a brief `v1`, and later ones once the gate is open.
async fn slow_to_refresh(gate: &Gate) -> Origin {
    let gate = gate.clone();
    counting(move |_, n| match n {
        1 => version(n).cache_control(BRIEF).header("x-debug", "internal"),
        _ => version(n).cache_control(FRESH).header("x-debug", "internal").after(&gate),
    })
    .await
}

/// Repeats a request that gets a stale copy until one goes through to the gated origin, checks
/// that others still get that copy meanwhile, and then lets the refresh end.
async fn expect_inline_refresh(request: Request, origin: &Origin, gate: &Gate) {
    let before = origin.count();
    let through = eventually("a real request goes through", async || {
        let attempt = request.clone().spawn();
        until("it is answered or forwarded", async || {
            attempt.is_finished() || origin.count() > before
        })
        .await;
        (origin.count() > before).then_some(attempt)
    })
    .await;
    assert!(!origin.last().is_callout());

    for response in all(vec![request.clone(); 10]).await {
        response.assert_hit().assert_body("v1");
    }
    gate.open();
    let refreshed = through.await.unwrap();
    assert_ne!(refreshed.assert_stored().text(), "v1");
    request.await.assert_hit().assert_body(&refreshed.body);
    assert_eq!(origin.count(), before + 1);
}

#[tokio::test]
async fn after_expiry_nobody_waits_and_one_refresh_follows_the_routes_rewrites() {
    let gate = Gate::closed();
    let origin = slow_to_refresh(&gate).await;
    let rewrite =
        json!({"route": {"prefix_rewrite": "/v2/", "host_rewrite_literal": "backend.test"}});
    let routes = [merged(route("/api/", ORIGIN), rewrite)];
    let envoy = Envoy::builder().origin(&origin).routes(routes).config(PATIENT).start().await;
    envoy.get("/api/a?x=1").await.assert_stored();
    expire().await;

    for response in crowd(&envoy, "/api/a?x=1", 200).await.await {
        response.assert_hit().assert_detail("stale-while-revalidate").assert_body("v1");
    }
    origin.wait_for(2).await;
    gate.open();
    until_hit(envoy.get("/api/a?x=1"), "v2").await;

    let refresh = origin.last();
    assert_eq!(
        (refresh.number, &*refresh.host, &*refresh.target),
        (2, "backend.test", "/v2/a?x=1")
    );
    assert!(refresh.is_callout());
    assert_eq!(envoy.metric("hotcache_refreshes").await, 1);
}

#[tokio::test]
async fn a_refresh_keeps_what_later_filters_and_the_route_added_and_removed() {
    let gate = Gate::closed();
    let origin = slow_to_refresh(&gate).await;
    let edits = json!({"response_headers_to_add": added_headers(&[("x-edge", "one")]), "response_headers_to_remove": ["x-debug"]});
    let envoy = (Envoy::builder().origin(&origin).config("").after(cors_filter()))
        .main(|main| main.virtual_host(cors_policy()).routes([merged(route("/", ORIGIN), edits)]))
        .start()
        .await;
    let request = envoy.get("/a").header("origin", "https://shop.test");
    request.clone().await.assert_stored();
    expire().await;

    request.clone().await.assert_hit().assert_body("v1");
    gate.open();
    until_hit(request, "v2")
        .await
        .assert_header("access-control-allow-origin", "https://shop.test")
        .assert_header("access-control-expose-headers", "x-fare")
        .assert_header("x-edge", "one")
        .assert_no_header("x-debug");
}

#[tokio::test]
async fn a_refresh_is_a_plain_get_without_the_triggers_range_conditions_or_envoy_headers() {
    let gate = Gate::closed();
    let origin = slow_to_refresh(&gate).await;
    let envoy = Envoy::start(&origin, "rules: [{audience: everyone}]").await;
    envoy
        .get("/a")
        .header("authorization", "alice")
        .header("accept-language", "en")
        .await
        .assert_stored();
    expire().await;

    let extras =
        [("range", "bytes=0-0"), ("if-none-match", "\"mine\""), ("x-envoy-max-retries", "9")];
    let trigger = envoy.request("HEAD", "/a").header("accept-language", "zh");
    extras
        .iter()
        .fold(trigger, |trigger, (name, value)| trigger.header(name, value))
        .await
        .assert_hit();
    origin.wait_for(2).await;

    let refresh = origin.last();
    assert_eq!((&*refresh.method, refresh.header("accept-language")), ("GET", Some("zh")));
    for absent in extras.map(|(name, _)| name).into_iter().chain(["authorization"]) {
        assert_eq!(refresh.header(absent), None, "{absent}");
    }
}

#[tokio::test]
async fn a_refresh_carries_headers_that_the_route_adds_for_all_and_none_added_for_one_caller() {
    let gate = Gate::closed();
    let origin = slow_to_refresh(&gate).await;
    let added = added_headers(&[("x-partner", "shop"), ("x-on-behalf-of", "%REQ(x-name)%")]);
    let routes = [merged(route("/", ORIGIN), json!({"request_headers_to_add": added}))];
    let envoy = Envoy::builder().origin(&origin).routes(routes).config("").start().await;
    envoy.get("/a").header("x-name", "alice").await.assert_stored();
    envoy.get("/b").header("x-name", "bob").await.assert_stored();
    expire().await;

    gate.open();
    until_hit(envoy.get("/a").header("x-name", "carol"), "v2").await;
    let refresh = origin.last();
    assert_eq!(refresh.header("x-partner"), Some("shop"));
    assert!(matches!(refresh.header("x-on-behalf-of"), None | Some("carol")), "{refresh:?}");
}

#[tokio::test]
async fn refresh_is_inline_on_an_original_dst_cluster() {
    let gate = Gate::closed();
    let origin = slow_to_refresh(&gate).await;
    let envoy = (Envoy::builder().cluster(original_dst_cluster(ORIGIN)).config(PATIENT))
        .main(|main| main.original_destination(origin.addr()))
        .start()
        .await;
    envoy.get("/a").await.assert_stored();
    expire().await;
    expect_inline_refresh(envoy.get("/a"), &origin, &gate).await;
}

#[tokio::test]
async fn refresh_is_inline_on_request_and_for_a_users_own_entry() {
    let gate = Gate::closed();
    let origin = slow_to_refresh(&gate).await;
    let rules = "rules: [{match: {path: /inline}, refresh: inline}, {audience: user, identity: [{header: x-name}]}]";
    let envoy = Envoy::start(&origin, format!("{PATIENT}\n{rules}")).await;
    let requests = [envoy.get("/inline"), envoy.get("/inbox").header("x-name", "alice")];
    all(requests.clone()).await;
    expire().await;

    for request in requests {
        gate.close();
        expect_inline_refresh(request, &origin, &gate).await;
    }
}

#[tokio::test]
async fn a_callout_that_is_refused_or_changes_form_gives_way_to_an_inline_refresh() {
    let origin = counting(|seen, n| match (seen.path(), seen.is_callout()) {
        ("/401", true) => Reply::status(401),
        ("/403", true) => Reply::status(403),
        ("/type", true) => {
            Reply::ok("<login>").cache_control(FRESH).header("content-type", "text/html")
        }
        (_, true) => {
            Reply::ok(gzip(b"other")).cache_control(FRESH).header("content-encoding", "gzip")
        }
        _ if n == 1 => Reply::ok("old").cache_control(BRIEF),
        _ => Reply::ok("new").cache_control(FRESH),
    })
    .await;

    // One refusal may switch a whole route to inline, so each case has a route of its own.
    let paths = ["/401", "/403", "/type", "/encoding"];
    let routes = paths.map(|path| merged(route(path, ORIGIN), json!({"name": path})));
    let envoy = Envoy::builder().origin(&origin).routes(routes).config("").start().await;
    all(paths.map(|path| envoy.get(path))).await;
    expire().await;

    for path in paths {
        until("the entry is refreshed", async || {
            let response = envoy.get(path).await;
            assert!(response.body == "old" || response.body == "new", "{response:?}");
            response.body == "new"
        })
        .await;
        assert!(origin.requests_for(path)[1].is_callout());
    }
}

#[tokio::test]
async fn a_response_that_depends_on_a_later_filters_request_header_stays_right() {
    let origin = counting(|seen, n| {
        let body = format!("{} {}", seen.header("x-region").unwrap_or("nowhere"), n.min(2));
        Reply::ok(body).cache_control(if n == 1 { BRIEF } else { FRESH })
    })
    .await;
    let mutation = json!({"mutations": {"request_mutations": [{"append": {"header": {"key": "x-region", "value": "eu"}}}]}});
    let later = filter("header_mutation", "v3.HeaderMutation", mutation);
    let envoy = Envoy::builder().origin(&origin).config("").after(later).start().await;
    envoy.get("/a").await.assert_body("eu 1");
    expire().await;
    until_hit(envoy.get("/a"), "eu 2").await;
}

#[tokio::test]
async fn a_failed_refresh_keeps_the_entry_and_any_other_answer_removes_it() {
    let origin = counting(|seen, n| match (n, &seen.path()[1..]) {
        (1, _) => version(n).cache_control(BRIEF),
        (_, "no-store") => version(n).cache_control("no-store"),
        (_, "cookie") => version(n).cache_control(FRESH).header("set-cookie", "id=1"),
        (_, "long-502") => Reply::status(502).body(noise(2_000_000)),
        (_, "reset") => Reply::reset(),
        (_, "cut") => version(n).cache_control(FRESH).then_abort(),
        (_, "fresh-503") => Reply::status(503).cache_control(FRESH),
        (_, status) => Reply::status(status.parse().unwrap()),
    })
    .await;
    let (removed, kept) = (
        ["/404", "/no-store", "/cookie"],
        ["/500", "/408", "/429", "/long-502", "/reset", "/cut", "/fresh-503"],
    );
    // A rule each, so that these failures do not add up to an unhealthy origin.
    let rules: Vec<_> =
        removed.iter().chain(&kept).map(|path| json!({"match": {"path": path}})).collect();
    let envoy = Envoy::start(&origin, json!({"rules": rules})).await;
    all(removed.iter().chain(&kept).map(|path| envoy.get(path))).await;
    expire().await;

    for path in removed {
        until(&format!("{path} is removed"), async || !envoy.get(path).await.is_hit()).await;
    }
    for path in kept {
        // A second refresh shows that the first has been dealt with.
        until(&format!("{path} is refreshed twice"), async || {
            envoy.get(path).await.assert_status(200).assert_body("v1");
            origin.count_for(path) >= 3
        })
        .await;
    }
}

#[tokio::test]
async fn retry_after_holds_off_the_next_refresh() {
    let origin = counting(|_, n| match n {
        1 => version(n).cache_control(BRIEF),
        _ => Reply::status(429).header("retry-after", "600"),
    })
    .await;
    let envoy = Envoy::start(&origin, "").await;
    envoy.get("/a").await.assert_stored();
    expire().await;

    envoy.get("/a").await.assert_hit();
    origin.wait_for(2).await;
    for _ in 0..3 {
        expire().await;
        for response in crowd(&envoy, "/a", 10).await.await {
            response.assert_hit().assert_body("v1");
        }
    }
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn a_refresh_that_hangs_or_is_cancelled_by_a_config_push_is_tried_again() {
    let never = Gate::closed();
    let origin = counting(move |seen, n| match (n, seen.is_callout()) {
        (1, _) => version(n).cache_control(BRIEF),
        (_, true) => version(n).after(&never),
        (_, false) => Reply::ok("new").cache_control(FRESH),
    })
    .await;
    let envoy = Envoy::start(&origin, "fetch_timeout: 2s").await;
    envoy.get("/a").await;
    expire().await;

    envoy.get("/a").await.assert_hit().assert_body("v1");
    until("the refresh that hung is tried again", async || {
        envoy.get("/a").await.assert_hit().assert_body("v1");
        origin.count() >= 3
    })
    .await;
    // The push may have changed the route, so the next refresh is a real request.
    envoy.push("fetch_timeout: 2s").await;
    until_hit(envoy.get("/a"), "new").await;
}

#[tokio::test]
async fn a_caller_cannot_get_a_header_that_the_route_overwrites_into_a_refresh() {
    let origin = Origin::start(|seen| {
        Reply::ok(seen.header("x-tenant").unwrap().to_owned()).cache_control(BRIEF)
    })
    .await;
    let overwrite = json!({"request_headers_to_add": [{
        "header": {"key": "x-tenant", "value": "public"},
        "append_action": "OVERWRITE_IF_EXISTS_OR_ADD",
    }]});
    let routes = [merged(route("/", ORIGIN), overwrite)];
    let envoy = Envoy::builder().origin(&origin).routes(routes).config("").start().await;
    for (index, worker) in envoy.workers_http2().await.iter().enumerate() {
        worker.get(&format!("/ordinary/{index}")).await.assert_stored();
    }
    envoy.get("/a").header("x-tenant", "public").await.assert_stored();
    expire().await;

    envoy.get("/a").header("x-tenant", "acme").await.assert_body("public");
    until("the entry is refreshed", async || origin.count_for("/a") == 2).await;
    assert_eq!(origin.last().header("x-tenant"), Some("public"));
}
