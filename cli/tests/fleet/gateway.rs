//! The gateway as a service: its token, its limits, and the Redis it will accept.

use std::process::Command;
use std::time::Duration;

use hotcache::admin::api::TOKEN_HEADER;
use hotcache::tier::*;
use hotcache_fleet::{Gateway, Node, Process, Redis, TIER_TOKEN};
use hotcache_kit::{Port, until};

use crate::support::*;

fn gateway_command(redis: &str) -> Command {
    let mut command = Command::new(HOTCACHE);
    command
        .args(["tier", "--listen", "127.0.0.1:0", "--redis", redis])
        .env("HOTCACHE_TIER_TOKEN", TIER_TOKEN);
    command
}

async fn refusal(command: &mut Command) -> String {
    let (succeeded, log) = outcome(Process::spawn(command)).await;
    assert!(!succeeded, "{log}");
    log
}

#[tokio::test]
async fn it_does_not_start_without_a_long_token() {
    let redis = Redis::single().await;
    let command = || gateway_command(&redis.urls());
    assert!(
        refusal(command().env_remove("HOTCACHE_TIER_TOKEN"))
            .await
            .contains("set HOTCACHE_TIER_TOKEN")
    );
    assert!(refusal(command().env("HOTCACHE_TIER_TOKEN", "short")).await.contains("at least 16"));
}

#[tokio::test]
async fn a_call_needs_the_token_and_a_valid_body() {
    let (_redis, gateway, caller) = single().await;
    let post = || hotcache_kit::Request::to(gateway.addr(), "POST", CALL_PATH);
    post().await.assert_status(401);
    post().header(TOKEN_HEADER, "not-the-token-of-the-tier").await.assert_status(401);
    post().header(TOKEN_HEADER, TIER_TOKEN).body("junk").await.assert_status(400);

    let mut stray = caller.clone();
    stray.namespace = "a}:{b";
    assert!(stray.try_purge(Selector::All, false).await.unwrap_err().contains("namespace"));
    let split = Record { headers: [("a", "b\r\nc: d")].into_iter().collect(), ..record("/a", "") };
    assert!(caller.try_call(Request::Push(split.into())).await.unwrap_err().contains("headers"));
    assert_eq!(
        gateway.metric(r#"hotcache_gateway_refused_total{reason="token"}"#).await,
        Some(2.0)
    );
}

#[tokio::test]
async fn a_redis_that_evicts_is_refused_at_the_start_and_later() {
    let (redis, gateway, caller) = single().await;
    gateway.get("/readyz").await.assert_status(200);
    redis.nodes[0].run::<()>(("CONFIG", "SET", "maxmemory-policy", "volatile-lru")).await;

    assert!(refusal(&mut gateway_command(&redis.urls())).await.contains("noeviction"));
    until("the gateway notices", async || gateway.get("/readyz").await.status == 503).await;
    assert!(caller.try_purge(Selector::All, false).await.unwrap_err().contains("noeviction"));
    gateway.get("/healthz").await.assert_status(200);
}

#[tokio::test]
async fn a_password_is_used_and_never_printed() {
    let node = Node::start(&["--requirepass", "open-sesame"]).await;
    let with = |password| node.url().replace("//", &format!("//:{password}@"));
    for url in [with("wrong-sesame"), with("open-sesame").replace("redis:", "reds:")] {
        assert!(!refusal(&mut gateway_command(&url)).await.contains("sesame"));
    }
    let mut spaced = gateway_command(&with("wrong-sesame"));
    assert!(!refusal(spaced.arg(with("wrong-sesame"))).await.contains("sesame"));
    let gateway = Gateway::start(HOTCACHE, &with("open-sesame")).await;
    let caller = Caller::of(&gateway).await;
    caller.fill(record("/a", "kept")).await;
    assert_eq!(caller.body("/a").await.unwrap(), "kept");
}

#[tokio::test]
async fn redis_can_be_reached_over_tls() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (certificate, key) =
        (file(&identity.cert.pem()), file(&identity.signing_key.serialize_pem()));
    let port = Port::reserve();
    let _node = Node::start(&[
        "--tls-port",
        &port.number().to_string(),
        "--tls-auth-clients",
        "no",
        "--tls-cert-file",
        certificate.to_str().unwrap(),
        "--tls-key-file",
        key.to_str().unwrap(),
    ])
    .await;
    let command = || gateway_command(&format!("rediss://{}", port.addr()));

    assert!(refusal(&mut command()).await.contains("certificate"));
    let trusting = Process::spawn(command().env("SSL_CERT_FILE", &certificate));
    until("the gateway starts", async || trusting.log().contains("listening")).await;
}

#[tokio::test]
async fn sigterm_lets_calls_in_progress_finish() {
    let (redis, mut gateway, caller) = single().await;
    ticket(caller.lookup(leased("/a")).await);
    let waiter = caller.clone();
    let waiting =
        tokio::spawn(async move { waiter.lookup_all(None, MAX_WAIT, vec![leased("/a")]).await });
    // Calls on one connection arrive in order.
    tokio::task::yield_now().await;
    caller.position().await;

    gateway.process.terminate();
    until("it drains", async || gateway.process.log().contains("draining")).await;
    let (_redis, _other, caller) = behind_gateway(redis).await;
    caller.fill(record("/a", "late")).await;
    assert_eq!(served(waiting.await.unwrap().remove(0)).unwrap().body, "late");
    assert!(gateway.process.exit().await.success());
}

#[tokio::test]
async fn a_full_redis_still_takes_purges_and_answers_misses() {
    let (redis, _gateway, caller) = single().await;
    caller.fill(record("/a", "old")).await;
    caller.fill(record("/b", "old")).await;
    redis.nodes[0].run::<()>(("CONFIG", "SET", "maxmemory", 1)).await;

    caller.purge(by_url("/a", None)).await;
    assert_eq!((caller.body("/a").await, caller.body("/b").await), (None, Some("old".into())));
    caller.purge(Selector::All).await;
    let ticket = ticket(caller.lookup(leased("/b")).await);
    let fill = Request::Fill(record("/b", "new").into(), Fill { ticket, vary: Default::default() });
    assert!(caller.try_call(fill).await.is_err());
}

#[tokio::test]
async fn a_purge_fails_unless_the_replica_has_it() {
    let (redis, _gateway, caller) = behind_gateway(Redis::with_replica().await).await;
    caller.purge(by_url("/a", None)).await;
    redis.nodes[1].process.freeze();
    for selector in [by_url("/a", None), Selector::All] {
        assert!(caller.try_purge(selector, false).await.unwrap_err().contains("replica"));
    }
    redis.nodes[1].process.thaw();
    until("purges work again", async || caller.try_purge(Selector::All, false).await.is_ok()).await;
}

#[tokio::test]
async fn a_replica_answers_for_a_dead_primary_but_grants_no_miss() {
    let (mut redis, gateway, caller) = behind_gateway(Redis::with_replica().await).await;
    let Reply::Committed(position) = caller.push("/a", 1).await else { panic!() };
    assert_eq!(caller.body("/a").await.unwrap(), "v1");
    redis.nodes[0].process.kill();

    let answers =
        caller.lookup_all(Some(position), Duration::ZERO, vec![want("/a"), leased("/b")]).await;
    assert_eq!([&answers[0].next, &answers[1].next], [&Next::Serve, &Next::Failed]);
    // The alert on the tier's health goes by this.
    let errors = r#"hotcache_gateway_calls_total{call="lookup",result="error"}"#;
    assert_eq!(gateway.metric(errors).await, Some(1.0));
}
