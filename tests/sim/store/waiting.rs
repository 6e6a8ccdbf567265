//! Requests that wait for another worker's fetch.

use hotcache::engine::{StreamId, TICK};
use hotcache::store::LEASE;

use crate::fake::{Fields, Proxy, get, ok, response};
use crate::test;

/// Worker 0 fetches `/`, and these wait for it on worker 1.
fn waiters(proxy: &mut Proxy, count: usize) -> Vec<StreamId> {
    proxy.send(0, get("/", &[]), "");
    let waiters = (0..count).map(|_| proxy.send(1, get("/", &[]), "")).collect();
    assert_eq!(proxy.asked.len(), 1);
    waiters
}

fn outcomes(proxy: &mut Proxy, streams: Vec<StreamId>) -> Vec<String> {
    while proxy.let_origin_answer() {}
    streams.into_iter().map(|stream| proxy.answer(stream).unwrap().outcome()).collect()
}

const COLLAPSED: &str = "fwd=uri-miss; ttl=60; collapsed";

#[test]
fn one_fetch_answers_every_waiter() {
    let mut proxy = Proxy::new("");
    let waiters = waiters(&mut proxy, 100);
    assert_eq!(outcomes(&mut proxy, waiters), [COLLAPSED; 100]);
    assert_eq!(proxy.asked.len(), 1);
}

#[test]
fn one_waiter_takes_over_from_a_worker_that_dies_holding_the_lease() {
    let mut proxy = Proxy::new("");
    let waiters = waiters(&mut proxy, 3);
    proxy.kill(0);
    while proxy.clock.elapsed() < LEASE + 2 * TICK {
        proxy.tick();
    }
    assert_eq!(proxy.asked.len(), 2);
    assert_eq!(outcomes(&mut proxy, waiters), ["fwd=uri-miss; stored", COLLAPSED, COLLAPSED]);
}

#[test]
fn a_live_worker_keeps_its_lease_until_waiters_reach_their_deadline() {
    let mut proxy = Proxy::new("fetch_timeout: 10s");
    waiters(&mut proxy, 2);
    (0..9).for_each(|_| proxy.wait(1));
    assert_eq!(proxy.asked.len(), 1);
    proxy.wait(1);
    assert_eq!(proxy.asked.len(), 3);
}

#[test]
fn an_unshareable_response_sends_all_waiters_to_the_origin_together() {
    let mut proxy = Proxy::new("");
    proxy.origin = ok(&["cache-control: max-age=60", "set-cookie: session=1"]);
    waiters(&mut proxy, 5);
    proxy.let_origin_answer();
    assert_eq!(proxy.asked.len(), 6);
}

#[test]
fn a_failure_costs_the_origin_one_retry() {
    let mut proxy = Proxy::new("");
    proxy.origin = response(503, &[], "down");
    let waiters = waiters(&mut proxy, 5);
    let outcomes = outcomes(&mut proxy, waiters);
    assert_eq!(outcomes[1..], ["fwd=uri-miss; collapsed; detail=origin-error"; 4]);
    assert_eq!(proxy.asked.len(), 2);
}

#[test]
fn a_stream_of_purges_by_other_tags_does_not_end_coalescing() {
    let mut proxy = Proxy::with_rule("");
    for round in 0..20 {
        proxy.send(round % 2, get("/", &[]), "");
        proxy.send(0, crate::fake::admin("POST", "/purge?tag=other", &[]), "");
    }
    assert_eq!(proxy.asked.len(), 2);
}

#[test]
fn many_fetches_of_one_large_entry_do_not_use_up_the_memory_for_fills() {
    let mut proxy = Proxy::with_rule("refresh: inline");
    proxy.origin = response(200, &["cache-control: max-age=60"], vec![b'x'; 100_000]);
    proxy.get("/large", &[]);
    for _ in 0..100 {
        proxy.send(0, get("/large", &["cache-control: no-cache"]), "");
    }
    while proxy.let_origin_answer() {}
    assert!(proxy.holds("/large"));
    assert_eq!(
        proxy.fill("/", ok(&["cache-control: max-age=60"])).outcome(),
        "fwd=uri-miss; stored"
    );
}

#[test]
fn a_miss_is_projected_even_when_there_is_no_room_to_store_it() {
    let mut proxy =
        Proxy::new("memory: 1MiB\nrules: [{audience: everyone, projection: {query: fields}}]");
    let document = format!(r#"{{"id":1,"rest":"{}"}}"#, "x".repeat(900_000));
    proxy.origin =
        response(200, &["cache-control: max-age=60", "content-type: application/json"], document);
    let answer = proxy.get("/?fields=id", &[]);
    assert_eq!(answer.outcome(), "fwd=uri-miss; detail=no-memory");
    assert_eq!(answer.body, r#"{"id":1}"#);
}
