//! A peer's process and its files.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use hotcache_kit::{Port, Request, eventually};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::Server;
use crate::usage::Family;

/// Each peer answers this path itself, so that waiting for it costs the origin nothing.
pub const READY_PATH: &str = "/ready";

struct Daemon {
    child: Child,
    dir: TempDir,
}

/// Runs `command`, which uses `dir` and listens on `port`. `package` is where to get the program.
pub async fn start(
    name: &'static str,
    package: &str,
    command: &mut Command,
    dir: TempDir,
    port: Port,
) -> Result<Server> {
    let log = File::create(dir.path().join("log"))?;
    let child = (command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn())
        .with_context(|| {
            let program = command.get_program().display();
            format!("cannot run {program}: install your system's `{package}` package")
        })?;
    let mut daemon = Daemon { child, dir };
    let what = format!("{name} answers");
    let ready = eventually(&what, async || {
        if !matches!(daemon.child.try_wait(), Ok(None)) {
            return Some(false);
        }
        Request::to(port.addr(), "GET", READY_PATH).try_send().await.ok().map(|_| true)
    });
    if !ready.await {
        bail!("{name} did not start:\n{}", fs::read_to_string(daemon.dir.path().join("log"))?);
    }
    let usage = Family::of(daemon.child.id())?;
    Ok(Server { name, addr: port.addr(), usage, _process: Box::new(daemon) })
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            // SIGKILL would leave its children running.
            kill_process(Pid::from_child(&self.child), Signal::TERM).ok();
            self.child.wait().ok();
        }
    }
}
