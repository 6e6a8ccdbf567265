//! A miss costs the origin one request.

use std::collections::BTreeSet;

use hotcache_kit::{Envoy, Gate, Origin, Reply, all, json};

use crate::support::*;

/// An origin that holds every answer until the gate opens.
async fn gated(gate: &Gate, script: impl Fn(usize) -> Reply + Send + 'static) -> Origin {
    let gate = gate.clone();
    counting(move |_, n| script(n).after(&gate)).await
}

#[tokio::test]
async fn two_thousand_concurrent_requests_for_a_cold_key_make_one_origin_request() {
    let gate = Gate::closed();
    let origin = gated(&gate, |n| version(n).cache_control(FRESH)).await;
    let streams = json!({"http2_protocol_options": {"max_concurrent_streams": 2000}});
    let envoy = Envoy::builder().origin(&origin).config(PATIENT).hcm(streams).start().await;

    let responses = crowd(&envoy, "/a", 2000).await;
    gate.open();
    let responses = responses.await;

    for response in &responses {
        response.assert_status(200).assert_body("v1");
    }
    assert_eq!(origin.count(), 1);
    let collapsed = responses.iter().filter(|response| response.is_collapsed()).count();
    assert!(collapsed > 1900, "{collapsed} were collapsed");
    assert_eq!(envoy.metric("hotcache_coalesced").await, collapsed as u64);
}

#[tokio::test]
async fn waiters_get_nobody_elses_cookie_or_private_body() {
    let gate = Gate::closed();
    let with_cookie =
        |n| version(n).cache_control("public, max-age=60").header("set-cookie", format!("v{n}"));
    let scripts: [fn(usize) -> Reply; 2] =
        [with_cookie, |n| version(n).cache_control("private, max-age=60")];

    for script in scripts {
        let origin = gated(&gate, script).await;
        let envoy = Envoy::start(&origin, PATIENT).await;
        gate.close();
        let responses = crowd(&envoy, "/a", 10).await;
        gate.open();
        let responses = responses.await;

        assert_eq!(
            responses.iter().map(|response| response.text()).collect::<BTreeSet<_>>().len(),
            10
        );
        assert!(
            responses
                .iter()
                .all(|r| r.header("set-cookie").is_none_or(|cookie| cookie == r.text()))
        );
    }
}

#[tokio::test]
async fn waiters_get_only_the_variant_and_the_audience_that_is_theirs() {
    let gate = Gate::closed();
    let origin = Origin::start({
        let gate = gate.clone();
        move |seen| {
            let caller = seen.header("authorization").or(seen.header("accept-language")).unwrap();
            Reply::ok(caller.to_owned())
                .cache_control(FRESH)
                .header("vary", "accept-language")
                .after(&gate)
        }
    })
    .await;
    let envoy = Envoy::start(&origin, PATIENT).await;
    let callers = ["en", "zh", "fr"].map(|language| ("accept-language", language));
    let callers = [callers.as_slice(), &[("authorization", "alice"), ("authorization", "bob")]]
        .concat()
        .repeat(4);

    let responses = all(callers.iter().map(|(name, value)| envoy.get("/a").header(name, value)));
    envoy.wait_for_requests(20).await;
    gate.open();
    for (response, (_, caller)) in responses.await.iter().zip(&callers) {
        response.assert_body(caller);
    }
    assert_eq!(
        origin.count(),
        3 + 8,
        "one for each language, and one for each credentialed request"
    );
}

#[tokio::test]
async fn when_the_leader_leaves_one_waiter_takes_over() {
    let never = Gate::closed();
    let origin =
        counting(
            move |_, n| {
                if n == 1 { version(n).after(&never) } else { version(n).cache_control(FRESH) }
            },
        )
        .await;
    let envoy = Envoy::start(&origin, PATIENT).await;
    let leader = envoy.get("/a").spawn();
    origin.wait_for(1).await;
    let waiters = crowd(&envoy, "/a", 20).await;

    leader.abort();
    for response in waiters.await {
        response.assert_body("v2");
    }
    envoy.get("/a").await.assert_hit();
    assert_eq!(origin.count(), 2);
}

#[tokio::test]
async fn waiters_that_leave_disturb_nobody() {
    let gate = Gate::closed();
    let origin = gated(&gate, |n| version(n).cache_control(FRESH)).await;
    let envoy = Envoy::start(&origin, PATIENT).await;
    let patient = crowd(&envoy, "/a", 10).await;
    let impatient: Vec<_> = (0..50).map(|_| envoy.get("/a").spawn()).collect();
    envoy.wait_for_requests(60).await;

    impatient.iter().for_each(|request| request.abort());
    envoy.wait_for_stat("http.main.downstream_cx_destroy_remote_active_rq", 50).await;
    gate.open();
    assert!(patient.await.iter().all(|response| response.body == "v1"));
    assert_eq!(origin.count(), 1);
}

#[tokio::test]
async fn waiters_do_not_outwait_their_deadline() {
    let never = Gate::closed();
    let origin = counting(move |_, n| {
        if n == 1 { version(n).after(&never) } else { Reply::ok("late").cache_control(FRESH) }
    })
    .await;
    let envoy = Envoy::start(&origin, "fetch_timeout: 1s").await;
    let leader = envoy.get("/a").spawn();
    origin.wait_for(1).await;

    for response in crowd(&envoy, "/a", 10).await.await {
        response.assert_body("late");
    }
    assert!(!leader.is_finished());
}

#[tokio::test]
async fn waiters_outlive_a_config_push() {
    let gate = Gate::closed();
    let origin = gated(&gate, |n| version(n).cache_control(FRESH)).await;
    let envoy = Envoy::start(&origin, PATIENT).await;

    let before = crowd(&envoy, "/a", 10).await;
    envoy.push(PATIENT).await;
    let after = crowd(&envoy, "/a", 10).await;
    gate.open();
    assert!(before.await.iter().chain(&after.await).all(|response| response.body == "v1"));
    assert_eq!(origin.count(), 1);
}

#[tokio::test]
async fn an_unshareable_response_frees_all_waiters_together_and_later_ones_do_not_wait() {
    let (first, rest) = (Gate::closed(), Gate::closed());
    let origin = counting({
        let (first, rest) = (first.clone(), rest.clone());
        move |_, n| version(n).cache_control("no-store").after(if n == 1 { &first } else { &rest })
    })
    .await;
    let envoy = Envoy::start(&origin, PATIENT).await;

    let cold = crowd(&envoy, "/a", 20).await;
    origin.wait_for(1).await;
    assert_eq!(origin.count(), 1);
    first.open();
    // None of these is answered, so none can have waited for another.
    origin.wait_for(20).await;
    rest.open();
    cold.await;

    rest.close();
    let marked = crowd(&envoy, "/a", 20).await;
    origin.wait_for(40).await;
    rest.open();
    assert!(marked.await.iter().all(|response| response.detail() == Some("no-store")));
}

/// Whether a crowd for `/a`, which must not be held fresh, costs the origin one request.
async fn crowd_is_coalesced(envoy: &Envoy, origin: &Origin) -> bool {
    let (gate, before) = (Gate::closed(), origin.count());
    origin.answer({
        let gate = gate.clone();
        move |_| Reply::ok("shared").cache_control(FRESH).after(&gate)
    });
    let responses = crowd(envoy, "/a", 10).await;
    gate.open();
    responses.await;
    origin.count() == before + 1
}

#[tokio::test]
async fn a_storable_response_clears_the_mark() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, PATIENT).await;
    envoy.get("/a").asking_cache_control("no-store").await;
    envoy.get("/a").asking_cache_control("max-age=1").await;
    expire().await;
    assert!(crowd_is_coalesced(&envoy, &origin).await);
}

#[tokio::test]
async fn neither_a_credentialed_request_nor_an_error_sets_the_mark() {
    let origin = obedient().await;
    let envoy = Envoy::start(&origin, PATIENT).await;
    envoy.get("/a").header("authorization", "alice").asking_cache_control("private").await;
    envoy.get("/a").header("cache-control", "no-store").asking_cache_control(FRESH).await;
    envoy.get("/a").header("x-status", "500").asking_cache_control("no-store").await;
    assert!(crowd_is_coalesced(&envoy, &origin).await);
}

#[tokio::test]
async fn after_an_error_one_waiter_retries_and_the_rest_get_its_outcome() {
    let gate = Gate::closed();
    let origin = Origin::start({
        let gate = gate.clone();
        move |seen| match seen.number {
            4 => Reply::ok("recovered").cache_control(FRESH),
            _ => {
                Reply::status(502).body("for one caller").header("set-cookie", "id=1").after(&gate)
            }
        }
    })
    .await;
    let envoy = Envoy::start(&origin, PATIENT).await;

    let responses = crowd(&envoy, "/down", 50).await;
    gate.open();
    let responses = responses.await;
    assert!(responses.iter().all(|response| response.status == 502), "{responses:?}");
    assert_eq!(
        responses.iter().filter(|response| response.header("set-cookie").is_some()).count(),
        2
    );
    assert_eq!(origin.count(), 2);

    gate.close();
    let responses = crowd(&envoy, "/flaky", 50).await;
    gate.open();
    assert_eq!(responses.await.iter().filter(|response| response.body == "recovered").count(), 49);
    assert_eq!(origin.count(), 4);
}

#[tokio::test]
async fn after_an_error_waiters_get_the_stale_copy_where_that_is_allowed() {
    let gate = Gate::closed();
    let origin = versions("max-age=1, stale-if-error=3600").await;
    let envoy = Envoy::start(&origin, PATIENT).await;
    envoy.get("/a").await;
    expire().await;
    origin.answer({
        let gate = gate.clone();
        move |_| Reply::status(503).after(&gate)
    });

    let responses = crowd(&envoy, "/a", 50).await;
    gate.open();
    for response in responses.await {
        response.assert_status(200).assert_body("v1");
    }
    assert_eq!(origin.count(), 2);
}
