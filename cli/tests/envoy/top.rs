//! `hotcache top` in a real terminal.

use hotcache_kit::{ADMIN_TOKEN, Origin, Port, Reply, json, until};
use tempfile::TempDir;

use crate::programs::{HOTCACHE, Run, tool, tool_path};
use crate::proxy;

/// A tmux server of the test's own, running `top` and then a line that gives its exit code.
struct Terminal(TempDir);

impl Terminal {
    async fn running_top(endpoints: &[String]) -> Self {
        let terminal = Self(tempfile::tempdir().unwrap());
        let script = r#""$@"; echo "exited with $?"; read -r _"#;
        let token = format!("HOTCACHE_TOKEN={ADMIN_TOKEN}");
        let mut args = vec![
            "-f",
            "/dev/null",
            "-u",
            "new-session",
            "-d",
            "-x",
            "120",
            "-y",
            "32",
            "sh",
            "-c",
            script,
            "sh",
        ];
        args.extend(["env", &token, HOTCACHE, "top", "--interval", "200ms"]);
        args.extend(endpoints.iter().map(String::as_str));
        terminal.tmux(&args).await;
        terminal
    }

    async fn tmux(&self, args: &[&str]) -> String {
        tool("tmux")
            .arg("-S")
            .arg(self.0.path().join("socket"))
            .args(args)
            .run()
            .await
            .exits(0)
            .stdout
            .clone()
    }

    async fn shows(&self, texts: &[&str]) -> bool {
        let screen = self.tmux(&["capture-pane", "-p"]).await;
        texts.iter().all(|text| screen.contains(text))
    }

    async fn wait_for(&self, texts: &[&str]) {
        until(&format!("the screen shows {texts:?}"), async || self.shows(texts).await).await;
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let socket = self.0.path().join("socket");
        std::process::Command::new(tool_path("tmux"))
            .arg("-S")
            .arg(socket)
            .arg("kill-server")
            .status()
            .ok();
    }
}

#[tokio::test]
async fn top_follows_live_traffic_survives_a_tiny_window_and_restores_the_terminal() {
    let origin = Origin::start(|_| Reply::ok(vec![b'x'; 200 << 10]).max_age(600)).await;
    let (one, two) = tokio::join!(proxy(&origin), proxy(&origin));
    let down = Port::reserve();
    let terminal =
        Terminal::running_top(&[one.addr(), two.addr(), down.addr()].map(|addr| addr.to_string()))
            .await;

    terminal.wait_for(&["2 of 3 proxies", "cannot connect", "of 128.0 MiB", "pages"]).await;
    until("the traffic shows", async || {
        hotcache_kit::all((0..20).map(|_| one.get("/popular"))).await;
        terminal
            .shows(&["Hit ratio 100.0%", "█", "/s  app.test/popular", "KiB  app.test/popular"])
            .await
    })
    .await;

    terminal.tmux(&["resize-window", "-x", "12", "-y", "3"]).await;
    until("the screen is redrawn", async || terminal.shows(&["hotcache"]).await).await;
    terminal.tmux(&["resize-window", "-x", "80", "-y", "24"]).await;
    terminal.wait_for(&["Slowest keys"]).await;

    terminal.tmux(&["send-keys", "q"]).await;
    terminal.wait_for(&["exited with 0"]).await;
    assert_eq!(
        terminal.tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]).await,
        "0 1\n"
    );
}

#[tokio::test]
async fn a_key_is_shown_as_text_and_never_obeyed() {
    let mut status = serde_json::to_value(hotcache::admin::api::Status::default()).unwrap();
    status["instance"] = json!("a");
    status["largest"] = json!([{"url": "/\x1b]2;owned\x07", "rule": "r", "bytes": 1}]);
    let server = Origin::start(move |_| Reply::json(&status)).await;
    let terminal = Terminal::running_top(&[server.addr().to_string()]).await;

    terminal.wait_for(&[r"/\u{1b}]2;owned\u{7}"]).await;
    assert!(!terminal.tmux(&["display-message", "-p", "#{pane_title}"]).await.contains("owned"));
    terminal.tmux(&["send-keys", "C-c"]).await;
    terminal.wait_for(&["exited with 0"]).await;
}
