//! The admin API: who may call it, what it refuses, and what it reports.

use hotcache_kit::{ADMIN_TOKEN, Envoy, Reply, Request, Value, eventually, json, until};

use crate::support::*;

/// `rest`, with the admin API switched on.
pub fn with_admin(rest: &str) -> String {
    format!("admin: {{token: {ADMIN_TOKEN}}}\n{rest}")
}

/// The call that stores, or with GET explains, a target on the usual host.
pub fn entry(target: &str) -> String {
    let encoded: String = target.bytes().map(|byte| format!("%{byte:02X}")).collect();
    format!("/entry?url=http://app.test{encoded}")
}

/// Polls `GET /status` until it shows what is wanted.
pub async fn status_once(envoy: &Envoy, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    eventually(what, async || Some(envoy.admin("GET", "/status").await.json()).filter(&holds)).await
}

#[tokio::test]
async fn without_a_token_in_the_config_there_is_no_admin_api() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, "").await;
    envoy.get("/a").await.assert_stored();

    envoy.request("POST", "/_hotcache/purge?all=true").await.assert_body("v1");
    envoy.get("/a").header("x-hotcache-debug", "").await.assert_no_header("x-hotcache-key");
    envoy.get("/a").await.assert_hit();
    assert!(!envoy.try_push(&envoy.plugin().config("admin: {token: too-short}")).await);
    assert!(!envoy.log().contains("too-short"));
}

#[tokio::test]
async fn a_call_without_the_right_token_gets_401_and_goes_no_further() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, with_admin("")).await;
    envoy.get("/a").await.assert_stored();

    let purge = envoy.request("POST", "/_hotcache/purge?all=true");
    let offering = |token: &str| purge.clone().header("x-hotcache-token", token);
    let attempts = [
        purge.clone(),
        offering(""),
        offering(&ADMIN_TOKEN[1..]),
        offering(&format!("{ADMIN_TOKEN}x")),
        purge.clone().header("authorization", format!("Bearer {ADMIN_TOKEN}")),
        envoy.request("PUT", &format!("/_hotcache{}", entry("/a"))).body("forged"),
        envoy.get("/_hotcache/status"),
        envoy.get("/_hotcache"),
    ];
    let count = attempts.len() as u64;
    for attempt in attempts {
        let refusal = attempt.await.assert_status(401).json();
        assert!(refusal["error"].as_str().unwrap().contains("x-hotcache-token"), "{refusal}");
    }

    envoy.get("/a").await.assert_hit().assert_body("v1");
    assert_eq!(origin.count(), 1);
    assert_eq!(envoy.metric("hotcache_admin_denied").await, count);
}

#[tokio::test]
async fn the_token_never_reaches_the_origin_even_on_a_mistyped_path() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, with_admin("rules: [{match: {path_prefix: /c/}}]")).await;

    for (method, path) in [("POST", "/_hotcash/purge"), ("GET", "/_hotcache2"), ("GET", "/c/a")] {
        let request = envoy.request(method, path).header("x-hotcache-token", ADMIN_TOKEN);
        request.header("x-hotcache-debug", ADMIN_TOKEN).await.assert_body("v1");
        assert!(!format!("{:?}", origin.last()).contains(ADMIN_TOKEN), "{:?}", origin.last());
    }
}

#[tokio::test]
async fn the_api_answers_only_on_its_path_and_hosts_and_never_on_an_outbound_listener() {
    let origin = versions(FRESH).await;
    let config = "admin: {token_env: CACHE_TOKEN, path: /ops/cache, hosts: [admin.test]}";
    let variables = json!({"environment_variables": {"host_env_keys": ["CACHE_TOKEN"]}});
    let plugin = hotcache_kit::Plugin::new(config).with(json!({"vm_config": variables}));
    let outbound = hotcache_kit::Listener::new("outbound")
        .plugin(plugin.clone().name("outbound"))
        .with(json!({"traffic_direction": "OUTBOUND"}));
    let builder = Envoy::builder().origin(&origin).env("CACHE_TOKEN", ADMIN_TOKEN);
    let envoy = builder.plugin(plugin).listener(outbound).start().await;
    let status = |listener, host| {
        let request = Request::to(envoy.listener(listener), "GET", "/ops/cache/status");
        request.host(host).header("x-hotcache-token", ADMIN_TOKEN)
    };

    status("main", "admin.test").await.assert_status(200);
    status("main", "app.test").await.assert_status(404);
    status("outbound", "admin.test").await.assert_status(404);
    assert_eq!(origin.count(), 0);
    envoy.get("/ops/cache/status").await.assert_body("v1");
}

#[tokio::test]
async fn a_malformed_or_oversized_call_is_told_what_is_wrong_and_changes_nothing() {
    let origin = versions(FRESH).await;
    let envoy = Envoy::start(&origin, with_admin("max_object_size: 1KiB")).await;
    envoy.get("/a").await.assert_stored();

    let purge = |body: &str| envoy.admin("POST", "/purge").body(body.to_owned());
    let query = |query: &str| envoy.admin("POST", &format!("/purge?{query}"));
    let push = || envoy.admin("PUT", &entry("/a")).header("cache-control", FRESH);
    for (call, status, problem) in [
        (purge(""), 400, "JSON object"),
        (purge("[true]"), 400, "JSON object"),
        (purge("{}"), 400, "exactly one"),
        (purge(r#"{"all": false}"#), 400, "exactly one"),
        (purge(r#"{"all": true, "tag": "a"}"#), 400, "exactly one"),
        (purge(r#"{"all": true"#), 400, "EOF"),
        (purge(r#"{"all": true} {}"#), 400, "trailing"),
        (purge(r#"{"all": true, "sofft": true}"#), 400, "sofft"),
        (purge(r#"{"all": "yes"}"#), 400, "all"),
        (purge(r#"{"url": "/a"}"#), 400, "url: must be absolute"),
        (purge(r#"{"prefix": ""}"#), 400, "prefix: must be absolute"),
        (purge(r#"{"tag": ""}"#), 400, "tag"),
        (purge(r#"{"url": "http://app.test/a", "version": 7}"#), 400, "version"),
        (purge(r#"{"url": "http://app.test/a", "version": "-1"}"#), 400, "version"),
        (purge(r#"{"all": true, "version": "7"}"#), 400, "only with url"),
        (purge(&format!(r#"{{"all": true{}}}"#, " ".repeat(70_000))), 413, "larger than"),
        (query("all=1"), 400, "true or false"),
        (query("tag=a&tag=b"), 400, "twice"),
        (query("url=http://app.test/a?b=1&c=2"), 400, "percent-encoded"),
        (query("soft=true").json(&json!({"all": true})), 400, "not both"),
        (query("all=true").json(&json!({"soft": true})), 400, "not both"),
        (envoy.admin("GET", "/purge?all=true"), 405, "POST"),
        (envoy.admin("DELETE", &entry("/a")), 405, "GET or PUT"),
        (envoy.admin("POST", "/flush"), 404, "/purge"),
        (envoy.admin("PUT", "/entry").body("x"), 400, "url"),
        (push().body(noise(1025)), 413, "1024 bytes"),
    ] {
        let response = call.await;
        let refusal = response.assert_status(status).json();
        assert!(refusal["error"].as_str().unwrap().contains(problem), "{problem}: {refusal}");
        assert!(refusal["instance"].as_str().unwrap().starts_with("test/"), "{refusal}");
    }

    envoy.get("/a").await.assert_hit().assert_body("v1");
    assert_eq!(origin.requests().iter().filter(|seen| seen.method != "OPTIONS").count(), 1);
}

#[tokio::test]
async fn an_entry_is_explained_without_its_body() {
    let origin = counting(|_, _| {
        let reply = Reply::ok("the body").cache_control(FRESH).header("vary", "Accept-Language");
        reply.header("x-scn", "18446744073709551615").header("cache-tag", "fares")
    })
    .await;
    let rules = "rules: [{name: prices, match: {path_prefix: /p}, version_header: x-scn}]";
    let envoy = Envoy::start(&origin, with_admin(rules)).await;
    for language in ["en", "zh"] {
        envoy.get("/p?a=1&b=2").header("accept-language", language).await.assert_stored();
    }

    let response = envoy.admin("GET", &entry("/p?a=1&b=2")).await;
    assert!(!response.text().contains("the body"));
    let explained = response.json();
    assert_eq!(explained["rule"], "prices");
    let variants = explained["variants"].as_array().unwrap();
    assert_eq!(variants.len(), 2);
    for variant in variants {
        let expected = json!({
            "status": 200, "age_ms": variant["age_ms"].as_u64().unwrap(), "lifetime_ms": 3_600_000,
            "fresh": true, "version": "18446744073709551615", "size": 8,
            "vary": ["accept-language"], "tags": ["fares"], "pushed": false,
        });
        assert_eq!(*variant, expected);
    }
    let unruled = envoy.admin("GET", &entry("/other")).await.json();
    assert_eq!((&unruled["rule"], &unruled["variants"]), (&Value::Null, &json!([])));
}

#[tokio::test]
async fn the_debug_header_shows_the_rule_and_key_to_its_sender_alone() {
    let origin = versions(FRESH).await;
    let rules = "rules: [{name: shop, key: {headers: [x-tenant], ignore_query: [utm]}}]";
    let envoy = Envoy::start(&origin, with_admin(rules)).await;
    let request = envoy.get("/a?utm=1&page=2").header("x-tenant", "acme");

    for _miss_then_hit in 0..2 {
        let response = request.clone().header("x-hotcache-debug", ADMIN_TOKEN).await;
        let key = response.assert_header("x-hotcache-rule", "shop").header("x-hotcache-key");
        let key = key.unwrap();
        assert!(key.contains(r#"url="app.test/a?page=2""#) && key.contains("x-tenant"), "{key}");
    }
    for other in [request.clone(), request.header("x-hotcache-debug", "a guess")] {
        let response = other.await;
        response
            .assert_hit()
            .assert_no_header("x-hotcache-rule")
            .assert_no_header("x-hotcache-key");
    }
}

#[tokio::test]
async fn status_names_the_hottest_largest_and_slowest_keys_but_no_secret() {
    let origin = counting(|seen, _| match seen.path() {
        "/large" => Reply::ok(noise(50_000)).cache_control(FRESH),
        "/slow" => Reply::ok("slow").cache_control(FRESH).delay_ms(2000),
        _ => Reply::ok("small").cache_control(FRESH),
    })
    .await;
    let rules = "rules: [{name: hot, match: {path: /hot}, memory: 1MiB}, {name: rest}]";
    let envoy = Envoy::start(&origin, with_admin(rules)).await;
    let workers = envoy.workers().await;
    workers[0].get("/large?token=hunter2").await.assert_stored();
    workers[1].get("/slow").await.assert_stored();
    for worker in workers.iter().cycle().take(200) {
        worker.get("/hot").await.assert_status(200);
    }

    let status = status_once(&envoy, "every hit is counted", |status| status["hits"] == 199).await;
    assert_eq!(status["hottest"][0]["url"], "app.test/hot");
    let large = json!({"url": "app.test/large?token=***", "rule": "rest", "bytes": 50_000});
    assert_eq!(status["largest"][0], large);
    assert_eq!(status["slowest"][0]["url"], "app.test/slow");
    assert!(status["slowest"][0]["origin_ms"].as_u64().unwrap() >= 2000);
    assert_eq!(status["entries"], 3);
    assert_eq!(status["memory"]["limit"], 64 << 20);
    assert!(status["memory"]["used"].as_u64().unwrap() > 50_000);
    let hot = &status["rules"][0];
    assert_eq!((&hot["hit_ratio"], &hot["memory"]["limit"]), (&json!(0.995), &json!(1 << 20)));
    assert!(!status.to_string().contains("hunter2") && !envoy.log().contains(ADMIN_TOKEN));

    assert_eq!(envoy.metric("hotcache_rule_hits.rule.hot").await, 199);
    assert_eq!(envoy.metric("hotcache_rule_misses.rule.rest").await, 2);
    until("the bytes are gauged", async || envoy.metric("hotcache_bytes").await > 50_000).await;
    let series = Request::to(envoy.admin_addr(), "GET", "/stats/prometheus?filter=hotcache").await;
    for histogram in ["hotcache_origin_latency_ms_bucket", "hotcache_served_age_ms_bucket"] {
        assert!(series.text().contains(histogram), "{histogram}");
    }
}

#[tokio::test]
async fn the_number_of_series_stops_growing_with_the_number_of_rules() {
    let origin = versions(FRESH).await;
    let series = async |count: usize| {
        let rules: Vec<_> =
            (0..count).map(|n| json!({"match": {"path": format!("/{n}")}})).collect();
        let envoy = Envoy::start(&origin, json!({"rules": rules})).await;
        let client = &envoy.workers().await[0];
        for n in 0..count {
            client.get(&format!("/{n}")).await.assert_stored();
        }
        envoy.stats("hotcache_rule_misses").await
    };

    let (some, many) = (series(100).await, series(300).await);
    assert!(some.keys().eq(many.keys()));
    assert_eq!(many.values().sum::<u64>(), 300);
}
