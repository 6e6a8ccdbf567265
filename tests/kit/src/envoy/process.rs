//! The Envoy process and its files.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::eventually;

/// What Envoy and the SDK log when a VM dies.
const TRAP_SIGNS: [&str; 3] = ["Uncaught RuntimeError", "panicked at", "Function: proxy_"];

/// Killed on drop, which fails the test if Envoy or a VM died first.
pub(super) struct Process {
    child: Child,
    dir: TempDir,
}

impl Process {
    pub fn spawn(
        dir: TempDir,
        bootstrap: &Value,
        workers: usize,
        env: &[(String, String)],
    ) -> Self {
        fs::write(dir.path().join("bootstrap.json"), bootstrap.to_string())
            .expect("write the bootstrap");
        let log = File::create(dir.path().join("log")).expect("create the log");
        let child = Command::new(crate::envoy_binary())
            .current_dir(&dir)
            .args(["--config-path", "bootstrap.json", "--admin-address-path", "admin"])
            .args(["--disable-hot-restart", "--concurrency", &workers.to_string()])
            .args(["--log-level", "warn", "--component-log-level", "wasm:info"])
            .args(["--file-flush-interval-msec", "100"])
            .envs(env.iter().cloned())
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("share the log"))
            .stderr(log)
            .spawn()
            .expect("start Envoy");
        Self { child, dir }
    }

    pub async fn admin_addr(&mut self) -> SocketAddr {
        eventually("Envoy opens its admin port", async || {
            assert!(self.is_running(), "Envoy did not start");
            fs::read_to_string(self.dir().join("admin")).ok()?.trim().parse().ok()
        })
        .await
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join("log")).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let survived = self.is_running();
        self.child.kill().ok();
        self.child.wait().ok();
        let log = self.log();
        if std::thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            eprintln!("Envoy's log ends:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
            return;
        }
        assert!(survived, "Envoy exited:\n{log}");
        assert!(!TRAP_SIGNS.iter().any(|sign| log.contains(sign)), "a wasm VM trapped:\n{log}");
    }
}
