//! Runs the command, and the tools that judge what ships with it.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Stdio;

use hotcache_kit::{ADMIN_TOKEN, Value, repo_path};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub const HOTCACHE: &str = env!("CARGO_BIN_EXE_hotcache");

/// The command, with the tests' admin token.
pub fn hotcache<A: AsRef<OsStr>>(args: impl IntoIterator<Item = A>) -> Command {
    let mut command = program(HOTCACHE);
    command.args(args).env("HOTCACHE_TOKEN", ADMIN_TOKEN);
    command
}

/// A program that `make test` installs.
pub fn tool(name: &str) -> Command {
    program(tool_path(name))
}

pub fn tool_path(name: &str) -> PathBuf {
    let path = repo_path(".tools/bin").join(name);
    assert!(path.is_file(), "{name} is missing: run `make test`");
    path
}

/// Runs in the repository's root, and dies with the test.
pub fn program(path: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(path);
    command.current_dir(repo_path("")).kill_on_drop(true);
    command
}

/// `hotcache check` on a text.
pub async fn check(text: impl AsRef<[u8]>, options: &[&str]) -> Finished {
    let mut command = hotcache(["check", "-"].iter().chain(options));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // On bad usage the command exits without reading.
    child.stdin.take().unwrap().write_all(text.as_ref()).await.ok();
    child.wait_with_output().await.unwrap().into()
}

pub trait Run {
    async fn run(&mut self) -> Finished;
}

impl Run for Command {
    async fn run(&mut self) -> Finished {
        self.stdin(Stdio::null()).output().await.unwrap().into()
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Finished {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Finished {
    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.mentions(text), "no `{text}` in:\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn never_says(&self, text: &str) -> &Self {
        assert!(!self.mentions(text), "`{text}` in:\n{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    fn mentions(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }
}

pub fn repo_text(path: &str) -> String {
    std::fs::read_to_string(repo_path(path)).unwrap()
}

/// One of the repository's files, with a text that it must hold replaced.
#[track_caller]
pub fn edited(path: &str, old: &str, new: &str) -> String {
    let text = repo_text(path);
    assert!(text.contains(old), "{path} no longer has `{old}`");
    text.replace(old, new)
}
