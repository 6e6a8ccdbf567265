//! Only a complete response is stored, and it comes back byte for byte.

use hotcache_kit::{Client, Envoy, Gate, Origin, Reply};

use crate::support::*;

#[tokio::test]
async fn bodies_from_empty_to_past_the_limit_come_back_the_same() {
    const LIMIT: usize = 256 << 10;
    fn body(kind: &str, length: usize) -> Vec<u8> {
        if kind == "text" {
            b"{\"fare\": 420}, ".iter().copied().cycle().take(length).collect()
        } else {
            noise(length)
        }
    }
    let origin = Origin::start(|seen| {
        let body =
            body(seen.query("kind").unwrap(), seen.query("length").unwrap().parse().unwrap());
        let reply = match seen.path() {
            "/chunked" => body
                .chunks(10_000)
                .fold(Reply::ok(""), |reply, chunk| reply.then_chunk(chunk.to_vec())),
            _ => Reply::ok(body),
        };
        reply.cache_control(FRESH).header("content-type", "application/x-test")
    })
    .await;
    let envoy = Envoy::start(&origin, "max_object_size: 256KiB").await;
    let workers = envoy.workers().await;
    let mut random = fastrand::Rng::with_seed(1);
    let lengths = [0, 1, 4096, 65_536, LIMIT, LIMIT + 1, 3 * LIMIT]
        .into_iter()
        .chain((0..8).map(|_| random.usize(..LIMIT)));

    for length in lengths {
        for (path, kind) in [("/sized", "noise"), ("/sized", "text"), ("/chunked", "noise")] {
            let target = format!("{path}?kind={kind}&length={length}");
            for (round, worker) in workers.iter().enumerate() {
                let response = worker.get(&target).await;
                response
                    .assert_body(body(kind, length))
                    .assert_header("content-type", "application/x-test");
                assert_eq!(
                    response.is_hit(),
                    round > 0 && length <= LIMIT,
                    "{target}: {response:?}"
                );
            }
        }
    }
}

#[tokio::test]
async fn five_chunked_megabytes_arrive_whole_whether_or_not_they_fit() {
    let body = noise(5_000_000);
    let reply =
        body.chunks(64 << 10).fold(Reply::ok(""), |reply, chunk| reply.then_chunk(chunk.to_vec()));
    let origin = Origin::start(move |_| reply.clone().cache_control(FRESH)).await;
    let envoy = Envoy::start(&origin, "").await;
    let clients = [Client::http1(envoy.addr()).await, Client::http2(envoy.addr()).await];

    for client in &clients {
        client.get("/a").await.assert_forwarded().assert_status(200).assert_body(&body);
    }
    envoy.push("max_object_size: 8MiB").await;
    envoy.get("/b").await.assert_body(&body);
    for client in &clients {
        client.get("/b").await.assert_hit().assert_body(&body);
    }
}

#[tokio::test]
async fn a_body_that_the_origin_cuts_short_is_not_stored() {
    let origin = counting(|seen, n| {
        let start = Reply::ok("first half, ").cache_control(FRESH);
        let start =
            if seen.path() == "/sized" { start.header("content-length", "23") } else { start };
        if n == 1 { start.then_abort() } else { start.then_chunk("second half") }
    })
    .await;
    let envoy = Envoy::start(&origin, PATIENT).await;

    for path in ["/chunked", "/sized"] {
        let cut = envoy.get(path).try_send().await;
        assert!(!cut.as_ref().is_ok_and(|response| response.status == 200), "{cut:?}");
        envoy.get(path).await.assert_forwarded().assert_body("first half, second half");
        envoy.get(path).await.assert_hit().assert_body("first half, second half");
    }
}

#[tokio::test]
async fn when_a_caller_leaves_in_mid_body_the_next_gets_all_of_it() {
    let gate = Gate::closed();
    let reply =
        Reply::ok("first half, ").cache_control(FRESH).then_wait(&gate).then_chunk("second half");
    let origin = Origin::start(move |_| reply.clone()).await;
    let envoy = Envoy::start(&origin, PATIENT).await;

    let mut leaver = envoy.get("/a").stream().await;
    assert_eq!(leaver.chunk().await.unwrap(), "first half, ");
    let waiter = envoy.get("/a").spawn();
    envoy.wait_for_requests(2).await;
    drop(leaver);
    origin.wait_for(2).await;
    gate.open();

    waiter.await.unwrap().assert_body("first half, second half");
    envoy.get("/a").await.assert_hit().assert_body("first half, second half");
}

#[tokio::test]
async fn an_entry_is_visible_before_its_last_byte_reaches_the_caller() {
    let origin = Origin::start(|seen| match seen.number % 2 {
        0 => Reply::ok(noise(20_000)).cache_control(FRESH),
        _ => Reply::ok("a").cache_control(FRESH).then_chunk("b"),
    })
    .await;
    let envoy = Envoy::start(&origin, "").await;
    let workers = envoy.workers().await;

    for path in (0..300).map(|n| format!("/{n}")) {
        workers[0].get(&path).await;
        workers[1].get(&path).await.assert_hit();
    }
}
