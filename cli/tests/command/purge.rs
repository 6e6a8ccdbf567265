//! `hotcache purge` against servers that are not a working hotcache.

use hotcache_kit::{ADMIN_TOKEN, Gate, Origin, Port, Reply, json};

use crate::programs::{Finished, Run, hotcache};

async fn purge_all(server: &Origin, options: &[&str]) -> Finished {
    hotcache(["purge", "--all", &server.addr().to_string()]).args(options).run().await
}

#[tokio::test]
async fn a_200_from_something_else_is_no_acknowledgement() {
    let origin = Origin::start(|_| Reply::json(&json!({"ok": true}))).await;
    purge_all(&origin, &["--timeout", "60s"])
        .await
        .exits(1)
        .says("not from hotcache's admin API")
        .says("0 of 1");
}

#[tokio::test]
async fn a_silent_proxy_times_out() {
    let never = Gate::closed();
    let origin = Origin::start(move |_| Reply::ok("").after(&never)).await;
    purge_all(&origin, &["--timeout", "200ms"]).await.exits(1).says("no answer within 200ms");
}

#[tokio::test]
async fn a_redirect_is_not_followed_with_the_token() {
    let elsewhere = Origin::start(|_| Reply::ok("")).await;
    let location = format!("http://{}/", elsewhere.addr());
    let origin = Origin::start(move |_| Reply::status(307).header("location", &location)).await;
    purge_all(&origin, &["--timeout", "60s"]).await.exits(1).says("307").never_says(ADMIN_TOKEN);
    assert_eq!(elsewhere.count(), 0);
}

#[tokio::test]
async fn a_servers_words_cannot_steer_the_terminal() {
    let refusal = json!({"instance": "a", "error": "\x1b[2Jno"}).to_string();
    let origin = Origin::start(move |_| Reply::status(400).body(refusal.clone())).await;
    purge_all(&origin, &["--timeout", "60s"])
        .await
        .exits(1)
        .says(r"\u{1b}[2Jno")
        .never_says("\x1b");
}

#[tokio::test]
async fn without_a_token_nothing_is_sent() {
    let origin = Origin::start(|_| Reply::ok("")).await;
    let mut command = hotcache(["purge", "--all", &origin.addr().to_string()]);
    command.env_remove("HOTCACHE_TOKEN").run().await.exits(1).says("HOTCACHE_TOKEN");
    assert_eq!(origin.count(), 0);
}

#[tokio::test]
async fn a_purge_takes_exactly_one_sound_selector() {
    let port = Port::reserve();
    let misuses: [&[&str]; 5] = [
        &[],
        &["--all", "--tag", "a"],
        &["--url", "/a"],
        &["--tag", ""],
        &["--all", "--version", "3"],
    ];
    for options in misuses {
        hotcache(["purge", &port.addr().to_string()]).args(options).run().await.exits(2);
    }
}

#[tokio::test]
async fn a_token_file_may_have_a_byte_order_mark_and_crlf() {
    let origin = Origin::start(|_| Reply::ok("")).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("\u{feff}{ADMIN_TOKEN}\r\n")).unwrap();
    purge_all(&origin, &["--timeout", "60s", "--token-file", file.path().to_str().unwrap()]).await;
    assert_eq!(origin.last().header("x-hotcache-token"), Some(ADMIN_TOKEN));
}
