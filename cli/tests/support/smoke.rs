//! What must hold of `envoy/envoy.yaml` in front of the example service, wherever they run.

use std::net::SocketAddr;

use hotcache_kit::{Request, all, until};

use crate::programs::{Run, hotcache};

pub async fn the_example_works(addr: SocketAddr, token: &str) {
    let get = |target| Request::to(addr, "GET", target);
    until("the service answers", async || {
        get("/prices/up").try_send().await.is_ok_and(|answer| answer.status == 200)
    })
    .await;

    let crowd = all((0..8).map(|_| get("/profiles/1"))).await;
    assert_eq!(crowd.iter().filter(|answer| !answer.is_hit() && !answer.is_collapsed()).count(), 1);
    get("/profiles/1").await.assert_hit().assert_body(&crowd[0].body);
    get("/profiles/1").bound("0").await.assert_forwarded();
    get("/elsewhere").await.assert_detail("no-rule");

    let command = async |args: &[&str]| {
        hotcache(args)
            .arg(addr.to_string())
            .args(["--timeout", "60s"])
            .env("HOTCACHE_TOKEN", token)
            .run()
            .await
    };
    command(&["purge", "--url", &format!("http://{}/profiles/1", hotcache_kit::HOST)])
        .await
        .exits(0);
    get("/profiles/1").await.assert_stored();
    command(&["status"]).await.exits(0).says("profiles");
}
