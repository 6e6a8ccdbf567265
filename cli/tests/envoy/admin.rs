//! `hotcache purge` and `hotcache status`.

use hotcache_kit::{ADMIN_TOKEN, Envoy, Origin, Port, Reply, json};
use tokio::process::Command;

use crate::programs::{Run, hotcache};
use crate::proxy;

async fn origin() -> Origin {
    Origin::start(|seen| Reply::ok("page").max_age(600).header("cache-tag", &seen.path()[1..2]))
        .await
}

fn aimed_at(proxies: &[&Envoy], args: &[&str]) -> Command {
    let mut command = hotcache(args);
    command.args(["--timeout", "60s"]).args(proxies.iter().map(|proxy| proxy.addr().to_string()));
    command
}

#[tokio::test]
async fn each_selector_purges_its_entries_on_every_proxy_and_no_others() {
    let origin = origin().await;
    let (one, two) = tokio::join!(proxy(&origin), proxy(&origin));
    for proxy in [&one, &two] {
        proxy.get("/a/1").await.assert_stored();
        proxy.get("/b/1").await.assert_stored();
    }
    for selector in
        [["--url", "https://app.test/a/1"], ["--prefix", "http://app.test/a/"], ["--tag", "a"]]
    {
        aimed_at(&[&one, &two], &["purge"])
            .args(selector)
            .run()
            .await
            .exits(0)
            .says("2 of 2 proxies");
        for proxy in [&one, &two] {
            proxy.get("/a/1").await.assert_stored();
            proxy.get("/b/1").await.assert_hit();
        }
    }
    let report = aimed_at(&[&one, &two], &["purge", "--all", "--json"]).run().await.exits(0).json();
    assert_ne!(report["proxies"][0]["instance"], report["proxies"][1]["instance"]);
    two.get("/b/1").await.assert_stored();
}

#[tokio::test]
async fn one_proxy_that_is_down_fails_the_purge_but_the_others_get_it() {
    let origin = origin().await;
    let (up, down) = (proxy(&origin).await, Port::reserve());
    up.get("/a").await.assert_stored();
    let purged = aimed_at(&[&up], &["purge", "--all", &down.addr().to_string()]).run().await;
    purged.exits(1).says("1 of 2").says(&format!("FAILED  http://{}", down.addr()));
    up.get("/a").await.assert_stored();
}

#[tokio::test]
async fn a_wrong_token_is_reported_and_purges_nothing() {
    let origin = origin().await;
    let proxy = proxy(&origin).await;
    proxy.get("/a").await.assert_stored();
    let wrong = "not-the-token-at-all";
    aimed_at(&[&proxy], &["purge", "--all"])
        .env("HOTCACHE_TOKEN", wrong)
        .run()
        .await
        .exits(1)
        .says("401")
        .never_says(wrong);
    proxy.get("/a").await.assert_hit();
}

#[tokio::test]
async fn a_fleet_is_reached_under_its_admin_host_and_path_with_a_token_from_a_file() {
    let origin = origin().await;
    let proxy = Envoy::start(
        &origin,
        json!({"admin": {"token": ADMIN_TOKEN, "path": "/ops", "hosts": ["ops.test"]}}),
    )
    .await;
    proxy.get("/a").await.assert_stored();
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, format!("{ADMIN_TOKEN}\n")).unwrap();
    let mut purge = aimed_at(
        &[],
        &[
            "purge",
            "--all",
            "--soft",
            "--host",
            "ops.test",
            "--fleet",
            &format!("{}/ops", proxy.addr()),
        ],
    );
    let report = purge
        .arg("--json")
        .arg("--token-file")
        .arg(token.path())
        .env_remove("HOTCACHE_TOKEN")
        .run()
        .await;
    assert_eq!(report.exits(0).json()["proxies"][0]["soft"], true);
}

#[tokio::test]
async fn a_purge_at_a_version_refuses_what_is_older() {
    let origin = Origin::start(|_| Reply::ok("old").max_age(600).header("x-version", "4")).await;
    let proxy = Envoy::start(
        &origin,
        json!({"admin": {"token": ADMIN_TOKEN}, "rules": [{"version_header": "x-version"}]}),
    )
    .await;
    aimed_at(&[&proxy], &["purge", "--url", "http://app.test/a", "--version", "5"])
        .run()
        .await
        .exits(0);
    proxy.get("/a").await;
    proxy.get("/a").await.assert_forwarded();
}

#[tokio::test]
async fn status_adds_up_the_proxies_and_counts_each_once() {
    let origin = origin().await;
    let (one, two) = tokio::join!(proxy(&origin), proxy(&origin));
    for proxy in [&one, &one, &one, &two] {
        proxy.get("/a").await;
    }
    hotcache_kit::until("the workers have reported", async || {
        let total = aimed_at(&[&one, &two, &two], &["status", "--json"])
            .run()
            .await
            .exits(0)
            .json()["total"]
            .take();
        (&total["hits"], &total["misses"], &total["entries"]) == (&json!(2), &json!(2), &json!(2))
    })
    .await;
    aimed_at(&[&one, &two], &["status"]).run().await.exits(0).says("pages").says("50.0%");
}
