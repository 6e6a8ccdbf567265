//! Envoy set up as Istio sets up a sidecar: two plugins in one VM with an empty `vm_id`, configs as JSON, and an
//! ORIGINAL_DST cluster on the inbound side.

use hotcache_kit::config::{cluster, original_dst_cluster, route};
use hotcache_kit::{
    ADMIN_TOKEN, Envoy, Listener, Origin, Plugin, Reply, Request, Value, json, sleep_ms, until,
};

const INBOUND: &str = "inbound|8080||";
const OUTBOUND: &str = "outbound|8080||profiles.shop.svc.cluster.local";
const MIB: u64 = 1 << 20;

fn plugin(name: &str, config: Value) -> Plugin {
    let variables = json!({"host_env_keys": ["HOTCACHE_TOKEN"]});
    Plugin::new(config).name(name).vm_id("").with(
        json!({"failure_policy": "FAIL_OPEN", "vm_config": {"environment_variables": variables}}),
    )
}

/// The main listener is inbound, with 2 MiB; `outbound` has 1 MiB.
async fn sidecar(application: &Origin, remote: &Origin) -> Envoy {
    let rules = json!([{"name": "all", "audience": "everyone", "stale_while_revalidate": "1h"}]);
    let config = |memory| json!({"memory": memory, "admin": {"token_env": "HOTCACHE_TOKEN"}, "rules": rules});
    let side = |listener: Listener, direction: &str, cluster, plugin| {
        listener
            .with(json!({"traffic_direction": direction}))
            .routes([route("/", cluster)])
            .plugin(plugin)
    };
    Envoy::builder()
        .env("HOTCACHE_TOKEN", ADMIN_TOKEN)
        .main(|main| {
            side(
                main.original_destination(application.addr()),
                "INBOUND",
                INBOUND,
                plugin("shop.server", config(2 * MIB)),
            )
        })
        .listener(side(
            Listener::new("outbound"),
            "OUTBOUND",
            OUTBOUND,
            plugin("shop.client", config(MIB)),
        ))
        .cluster(original_dst_cluster(INBOUND))
        .cluster(cluster(OUTBOUND, &[remote.addr()]))
        .start()
        .await
}

fn outbound(envoy: &Envoy, method: &str, target: &str) -> Request {
    Request::to(envoy.listener("outbound"), method, target)
}

#[tokio::test]
async fn the_two_sides_share_neither_entries_nor_purges() {
    let application = Origin::start(|_| Reply::ok("local").max_age(600)).await;
    let remote = Origin::start(|_| Reply::ok("remote").max_age(600)).await;
    let envoy = sidecar(&application, &remote).await;

    let inbound = || {
        envoy
            .get("/same")
            .header("x-forwarded-client-cert", "URI=spiffe://cluster.local/ns/shop/sa/web")
    };
    inbound().await.assert_stored();
    outbound(&envoy, "GET", "/same").await.assert_stored();
    inbound().await.assert_hit().assert_body("local");
    outbound(&envoy, "GET", "/same").await.assert_hit().assert_body("remote");

    envoy.purge(json!({"all": true})).await.assert_status(200);
    inbound().await.assert_stored();
    outbound(&envoy, "GET", "/same").await.assert_hit();
}

#[tokio::test]
async fn the_outbound_side_has_no_admin_api() {
    let origin = Origin::start(|_| Reply::ok("page").max_age(600)).await;
    let envoy = sidecar(&origin, &origin).await;
    outbound(&envoy, "GET", "/a").await.assert_stored();
    outbound(&envoy, "POST", "/_hotcache/purge")
        .header("x-hotcache-token", ADMIN_TOKEN)
        .json(&json!({"all": true}))
        .await;
    outbound(&envoy, "GET", "/a").await.assert_hit();
}

#[tokio::test]
async fn an_entry_behind_a_cluster_that_takes_no_callouts_is_still_refreshed() {
    let application = Origin::start(|_| Reply::ok("old").max_age(2)).await;
    let envoy = sidecar(&application, &application).await;
    envoy.get("/a").await.assert_stored();
    application.answer(|_| Reply::ok("new").max_age(600));
    sleep_ms(2000).await;
    until("the entry is refreshed", async || {
        envoy.get("/a").await.assert_status(200).text() == "new"
    })
    .await;
    envoy.get("/a").await.assert_hit().assert_body("new");
}

#[tokio::test]
async fn each_side_keeps_to_its_own_budget() {
    const BODY: u64 = 32 << 10;
    const OBJECTS: u64 = 6 * MIB / BODY;
    let mut random = fastrand::Rng::with_seed(1);
    let origin = Origin::start(move |_| {
        Reply::ok((0..BODY).map(|_| random.u8(..)).collect::<Vec<_>>()).max_age(600)
    })
    .await;
    let envoy = sidecar(&origin, &origin).await;

    let held = async |side: &str| {
        let mut bytes = 0;
        for object in 0..OBJECTS {
            let probe = Request::to(envoy.listener(side), "GET", &format!("/{object}"))
                .header("cache-control", "only-if-cached");
            bytes += if probe.await.is_hit() { BODY } else { 0 };
        }
        bytes
    };
    let flood = async |side: &str| {
        for object in 0..OBJECTS {
            Request::to(envoy.listener(side), "GET", &format!("/{object}"))
                .await
                .assert_status(200);
        }
    };

    flood("main").await;
    let inbound = held("main").await;
    assert!((MIB + 1..=2 * MIB).contains(&inbound), "the inbound side holds {inbound} bytes");
    flood("outbound").await;
    let outbound = held("outbound").await;
    assert!((1..=MIB).contains(&outbound), "the outbound side holds {outbound} bytes");
    assert!(held("main").await > MIB, "the outbound side took the inbound side's room");

    until("the gauges cover both sides", async || {
        let (used, limit) = (
            envoy.metric("hotcache_bytes").await,
            envoy.metric("hotcache_memory_limit_bytes").await,
        );
        limit == 3 * MIB && (MIB + outbound..=limit).contains(&used)
    })
    .await;
}
