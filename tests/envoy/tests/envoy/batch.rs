//! A multi-get is answered from the entries of single requests.

use hotcache_kit::config::{ORIGIN, cluster, merged, original_dst_cluster, route};
use hotcache_kit::{
    ADMIN_TOKEN, Envoy, Gate, Origin, Reply, Response, Seen, Value, all, json, sleep_ms,
};

use crate::support::*;

/// `settings` add to the rule's `batch`.
fn config(settings: Value) -> Value {
    let batch = json!({"path": "/users", "query": "ids", "item": "/users/{id}"});
    let rule = json!({
        "match": {"path_prefix": "/users"},
        "audience": "everyone",
        "version_header": "x-version",
        "projection": {"query": "fields"},
        "batch": merged(batch, settings),
    });
    let personal = json!({"match": {"path": "/users/me"}, "mode": "bypass"});
    json!({"fetch_timeout": "2m", "admin": {"token": ADMIN_TOKEN}, "rules": [personal, rule]})
}

fn user(seen: &Seen, n: usize) -> Reply {
    match seen.path().rsplit('/').next().unwrap() {
        "users" => Reply::ok("the origin's own batch"),
        "gone" => Reply::status(404),
        "down" => Reply::status(503).body("down"),
        "sly" => Reply::ok(r#"1,"1":"forged""#).header("content-type", "application/json"),
        "cut" => Reply::ok("{").then_abort(),
        _ => Reply::json(&json!({"path": seen.path(), "n": n})).cache_control(FRESH),
    }
}

/// A proxy that has seen a request for an item go by.
async fn taught(origin: &Origin, settings: Value) -> Envoy {
    let envoy = Envoy::start(origin, config(settings)).await;
    envoy.get("/users/0").await.assert_stored();
    envoy
}

fn ids(ids: impl Iterator<Item = usize>) -> String {
    format!("/users?ids={}", ids.map(|id| id.to_string()).collect::<Vec<_>>().join(","))
}

#[track_caller]
fn assert_paths(response: &Response, paths: &[(&str, &str)]) {
    let results: Value =
        paths.iter().map(|(id, path)| (*id, json!({"path": path, "n": 1}))).collect();
    assert_eq!(response.assert_status(200).json(), json!({"results": results, "errors": {}}));
}

#[tokio::test]
async fn items_share_the_entries_of_single_requests_both_ways() {
    let origin = counting(user).await;
    let envoy = taught(&origin, json!({})).await;
    let paths = [("0", "/users/0"), ("1", "/users/1"), ("a:b", "/users/a:b")];

    assert_paths(envoy.get("/users?ids=0,1,a%3Ab,1").await.assert_stored(), &paths);
    for worker in envoy.workers().await {
        assert_paths(worker.get("/users?ids=a:b,1,0").await.assert_hit(), &paths);
        worker.get("/users/a:b").await.assert_hit();
    }
    assert_eq!(origin.count(), 3);
}

#[tokio::test]
async fn a_failing_id_fails_alone() {
    let origin = counting(user).await;
    let envoy = taught(&origin, json!({})).await;

    let statuses = [("gone", 404), ("down", 503), ("sly", 502), ("cut", 502), ("me", 403)];
    let errors: Value =
        statuses.iter().map(|(id, status)| (*id, json!({"status": status}))).collect();
    let mut answer = envoy.get("/users?ids=1,gone,down,sly,cut,me&fields=n").await.json();
    // A reset that overtakes the headers is Envoy's 503.
    if answer["errors"]["cut"]["status"] == 503 {
        answer["errors"]["cut"]["status"] = 502.into();
    }
    assert_eq!(answer, json!({"results": {"1": {"n": 1}}, "errors": errors}));
    assert_eq!(origin.count_for("/users/me"), 0);
}

#[tokio::test]
async fn batches_and_single_requests_on_all_workers_fetch_each_item_once() {
    let gate = Gate::closed();
    let origin = counting(user).await;
    let envoy = taught(&origin, json!({})).await;
    let slow = gate.clone();
    origin.answer(move |seen| user(seen, 1).after(&slow));

    let singles = crowd(&envoy, "/users/3", 4).await;
    let (low, high) =
        (crowd(&envoy, &ids(1..=40), 4).await, crowd(&envoy, &ids((21..=60).rev()), 4).await);
    gate.open();
    for response in low.await.iter().chain(&high.await) {
        assert_eq!(response.json()["results"].as_object().unwrap().len(), 40);
    }
    assert!(singles.await.iter().all(|response| response.status == 200));
    assert_eq!(origin.count(), 1 + 60);
}

#[tokio::test]
async fn a_batch_fetches_a_bounded_number_of_items_at_a_time() {
    let gate = Gate::closed();
    let origin = counting(user).await;
    let envoy = taught(&origin, json!({"concurrency": 5})).await;
    let slow = gate.clone();
    origin.answer(move |seen| user(seen, 1).after(&slow));

    let batch = envoy.get(&ids(1..=1000)).spawn();
    origin.wait_for(1 + 5).await;
    sleep_ms(300).await;
    assert_eq!(origin.count(), 1 + 5);
    gate.open();
    assert_eq!(batch.await.unwrap().json()["results"].as_object().unwrap().len(), 1000);
}

#[tokio::test]
async fn a_caller_that_leaves_holds_nobody_up() {
    let gate = Gate::closed();
    let origin = counting(user).await;
    let envoy = taught(&origin, json!({"concurrency": 1})).await;
    let slow = gate.clone();
    origin.answer(move |seen| {
        if seen.path() == "/users/1" { user(seen, 1).after(&slow) } else { user(seen, 1) }
    });

    let batch = envoy.get("/users?ids=1,2").spawn();
    origin.wait_for(2).await;
    batch.abort();
    envoy.get("/users/2").await.assert_stored();
    gate.open();
    envoy.get("/users/1").await.assert_status(200);
    assert_eq!(origin.count(), 3);
}

#[tokio::test]
async fn purges_bounds_and_versions_apply_to_each_item() {
    let origin = counting(|seen, n| user(seen, n).header("x-version", n.to_string())).await;
    let envoy = taught(&origin, json!({})).await;
    let batch = envoy.get("/users?ids=1,2&fields=n");
    let counts =
        |response: Response| ["1", "2"].map(|id| response.json()["results"][id]["n"].clone());
    let url = format!("http://{}/users/2", origin.last().host);

    assert_eq!(counts(batch.clone().await), [1, 1]);
    envoy.purge(json!({"url": url})).await.assert_status(200);
    assert_eq!(counts(batch.clone().await), [1, 2]);
    assert_eq!(counts(batch.clone().bound("0").await), [2, 3]);
    envoy.purge(json!({"url": url, "version": "5"})).await.assert_status(200);
    for expected in [[2, 4], [2, 5], [2, 5]] {
        assert_eq!(counts(batch.clone().await), expected);
    }
}

#[tokio::test]
async fn stale_items_answer_at_once_and_are_refreshed() {
    let origin =
        counting(|_, n| Reply::json(&json!(n)).cache_control(if n == 1 { BRIEF } else { FRESH }))
            .await;
    let envoy = taught(&origin, json!({})).await;
    let batch = envoy.get("/users?ids=1,2");
    batch.clone().await.assert_stored();
    expire().await;

    batch.clone().await.assert_hit().assert_body(r#"{"results":{"1":1,"2":1},"errors":{}}"#);
    until_hit(batch, r#"{"results":{"1":2,"2":2},"errors":{}}"#).await;
}

#[tokio::test]
async fn ids_that_could_leave_the_template_or_pass_a_limit_get_a_400() {
    let origin = counting(user).await;
    let envoy = taught(&origin, json!({"id_pattern": ".+"})).await;

    for id in ["..", "%2E%2E", "../admin", "a%2Fb", "%252e", "a%3Fb", "a%0D%0Ab", "a%5Cb", "..;"] {
        envoy.get(&format!("/users?ids=1,{id}")).await.assert_status(400);
    }
    for (target, limit) in [
        (ids(1_000_000_000..1_000_001_001), "1000 ids"),
        (format!("/users?ids={}", "x".repeat(257)), "256 bytes"),
    ] {
        assert!(envoy.get(&target).await.assert_status(400).text().contains(limit));
    }
    assert_eq!(origin.count(), 1);
    assert_paths(&envoy.get("/users?ids=a%22%20b").await, &[("a\" b", "/users/a%22%20b")]);
}

#[tokio::test]
async fn a_first_batch_learns_the_items_route_and_rewrite_from_one_real_request() {
    let (origin, other) = (counting(user).await, counting(user).await);
    let rewrite = json!({"name": "items", "route": {"prefix_rewrite": "/v2/people/", "host_rewrite_literal": "backend.test"}});
    let routes = [merged(route("/users/", "people"), rewrite), route("/", ORIGIN)];
    let builder = Envoy::builder().origin(&other).cluster(cluster("people", &[origin.addr()]));
    let envoy = builder.routes(routes).config(config(json!({}))).start().await;

    let first = envoy.get("/users?ids=gone,0").await;
    first.assert_status(307).assert_header("location", "?ids=gone,0");
    assert_paths(
        &envoy.get("/users?ids=1,2").await,
        &[("1", "/v2/people/1"), ("2", "/v2/people/2")],
    );
    envoy.get("/users/3").await.assert_stored();
    envoy.get("/users?ids=1,2,3").await.assert_hit();
    assert!(origin.requests().iter().all(|seen| seen.host == "backend.test"));
    // The other cluster was tried, and its answers thrown away.
    assert_eq!((origin.count(), other.count()), (4, 2));
}

#[tokio::test]
async fn a_first_batch_on_a_route_that_changes_nothing_is_answered_at_once() {
    let origin = counting(user).await;
    let envoy = Envoy::start(&origin, config(json!({}))).await;

    let first = envoy.get("/users?ids=gone,1,2,3").await;
    let results = &first.assert_status(200).json()["results"];
    assert_eq!(results["3"]["path"], "/users/3");
    assert_eq!(first.json()["errors"], json!({"gone": {"status": 404}}));
    envoy.get("/users?ids=1,2,3").await.assert_hit();
    envoy.get("/users/2").await.assert_hit();
    // One item went both ways.
    assert_eq!(origin.count(), 5);
}

#[tokio::test]
async fn a_first_batch_behind_a_rewrite_never_gets_what_is_at_the_unrewritten_path() {
    let origin = counting(user).await;
    let routes = [merged(route("/", ORIGIN), json!({"route": {"prefix_rewrite": "/v2/"}}))];
    let envoy =
        Envoy::builder().origin(&origin).routes(routes).config(config(json!({}))).start().await;

    envoy.get("/users?ids=1,2").await.assert_status(307);
    assert_paths(&envoy.get("/users?ids=1,2").await, &[("1", "/v2/users/1"), ("2", "/v2/users/2")]);
}

#[tokio::test]
async fn a_stated_upstream_spares_the_first_batch_its_redirect() {
    let origin = counting(user).await;
    let routes = [merged(route("/", ORIGIN), json!({"route": {"prefix_rewrite": "/v2/"}}))];
    let config = config(json!({"upstream": {"path": "/v2/users/{id}"}}));
    let envoy = Envoy::builder().origin(&origin).routes(routes).config(config).start().await;

    assert_paths(&envoy.get("/users?ids=1,2").await, &[("1", "/v2/users/1"), ("2", "/v2/users/2")]);
    for response in all([envoy.get("/users/1"), envoy.get("/users/2")]).await {
        response.assert_hit();
    }
}

#[tokio::test]
async fn a_cluster_that_takes_no_callouts_gets_real_requests() {
    let origin = counting(user).await;
    let envoy = (Envoy::builder().cluster(original_dst_cluster(ORIGIN)))
        .cluster(cluster("direct", &[origin.addr()]))
        .main(|main| main.original_destination(origin.addr()))
        .config(config(json!({})))
        .start()
        .await;

    assert_paths(&envoy.get("/users?ids=1").await, &[("1", "/users/1")]);
    let partial = envoy.get("/users?ids=1,2,3").await.json();
    assert_eq!(partial["errors"], json!({"3": {"status": 503, "detail": "no-callout"}}));
    envoy.get("/users/2").await.assert_hit();

    envoy.push(config(json!({"origin_batches": true}))).await;
    envoy.get("/users?ids=1,3,4&fields=n").await.assert_body("the origin's own batch");
    assert_eq!(origin.last().target, "/users?ids=1,3,4&fields=n");

    envoy.push(config(json!({"upstream": {"cluster": "direct"}}))).await;
    assert_paths(&envoy.get("/users?ids=3,4").await, &[("3", "/users/3"), ("4", "/users/4")]);
}

#[tokio::test]
async fn a_batch_keeps_to_what_the_route_and_later_filters_do_to_headers() {
    let origin = counting(|seen, n| user(seen, n).header("x-debug", "internal")).await;
    let edits = json!({"request_headers_to_remove": ["x-admin"], "response_headers_to_remove": ["x-debug"]});
    let envoy = (Envoy::builder().origin(&origin).config(config(json!({}))).after(cors_filter()))
        .main(|main| main.virtual_host(cors_policy()).routes([merged(route("/", ORIGIN), edits)]))
        .start()
        .await;
    let get = |target| envoy.get(target).header("origin", "https://shop.test");
    get("/users/0").await.assert_stored();

    for _ in 0..2 {
        let response = get("/users?ids=1,2").header("x-admin", "yes").await;
        response
            .assert_status(200)
            .assert_header("access-control-allow-origin", "https://shop.test");
    }
    get("/users/1").await.assert_no_header("x-debug");
    get("/users/1").await.assert_hit().assert_no_header("x-debug");
    assert!(origin.requests().iter().all(|seen| seen.header("x-admin").is_none()));
}

#[tokio::test]
async fn an_answer_that_varies_on_a_header_not_sent_is_given_to_nobody() {
    let origin = Origin::start(|seen| {
        Reply::json(&json!(seen.header("x-unit"))).header("vary", "x-unit").cache_control(FRESH)
    })
    .await;
    let envoy = taught(&origin, json!({})).await;
    let batch = envoy.get("/users?ids=1,2").header("x-unit", "km");

    batch.clone().await.assert_status(307);
    assert_eq!(batch.await.json()["results"], json!({"1": "km", "2": "km"}));
}

#[tokio::test]
async fn a_caller_cannot_hide_that_the_route_sets_a_header_by_sending_the_same_value() {
    let origin =
        Origin::start(|seen| Reply::json(&json!(seen.header("x-role"))).cache_control(FRESH)).await;
    let role = json!({"key": "x-role", "value": "guest"});
    let edits = json!({"request_headers_to_add": [{"header": role, "append_action": "OVERWRITE_IF_EXISTS_OR_ADD"}]});
    let routes = [merged(route("/", ORIGIN), edits)];
    let envoy =
        Envoy::builder().origin(&origin).routes(routes).config(config(json!({}))).start().await;
    let workers = envoy.workers().await;
    for (id, worker) in workers.iter().enumerate() {
        worker.get(&format!("/users/{id}")).host("known.test").await.assert_stored();
    }

    for host in ["known.test", "made-up.test"] {
        let get = |target| workers[0].get(target).host(host);
        get("/users/hiding").header("x-role", "guest").await.assert_stored();
        get("/users?ids=a,b").header("x-role", "admin").await.assert_status(200);
    }
    let honest = workers[1].get("/users?ids=c,d").host("known.test").await;
    assert_eq!(honest.json()["results"], json!({"c": "guest", "d": "guest"}));
    assert!(origin.requests().iter().all(|seen| seen.header("x-role") == Some("guest")));
}

#[tokio::test]
async fn a_header_that_the_route_adds_if_absent_never_replaces_a_callers_own() {
    let origin = Origin::start(|seen| {
        Reply::json(&json!(seen.header("x-unit"))).header("vary", "x-unit").cache_control(FRESH)
    })
    .await;
    let unit = json!({"key": "x-unit", "value": "mi"});
    let edits =
        json!({"request_headers_to_add": [{"header": unit, "append_action": "ADD_IF_ABSENT"}]});
    let routes = [merged(route("/", ORIGIN), edits)];
    let envoy =
        Envoy::builder().origin(&origin).routes(routes).config(config(json!({}))).start().await;
    let workers = envoy.workers().await;
    workers[0].get("/users/own").header("x-unit", "km").await.assert_stored();
    for (id, worker) in workers.iter().enumerate() {
        worker.get(&format!("/users/{id}")).await.assert_stored();
    }

    workers[1].get("/users?ids=a,b").header("x-unit", "km").await;
    for item in ["/users/a", "/users/b"] {
        workers[1].get(item).header("x-unit", "km").await.assert_body(r#""km""#);
    }
}

#[tokio::test]
async fn the_items_of_a_long_batch_do_not_each_hold_its_list_of_ids() {
    let origin = counting(user).await;
    let envoy = taught(&origin, json!({})).await;
    let ids: Vec<_> = (0..1000).map(|id| format!("{id:056}")).collect();

    let before = envoy.rss();
    let answer = envoy.get(&format!("/users?ids={}", ids.join(","))).await.json();
    assert_eq!(answer["results"].as_object().unwrap().len(), 1000);
    // A thousand copies of the list would be 54 MiB.
    let growth = envoy.rss().saturating_sub(before);
    assert!(growth < 32 << 20, "grew by {} MiB", growth >> 20);
}
