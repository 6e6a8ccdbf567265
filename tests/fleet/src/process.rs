use std::fs;
use std::process::{Child, Command, ExitStatus, Stdio};

use hotcache_kit::eventually;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

/// A child process, killed on drop.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().expect("create a log");
        let output = || log.as_file().try_clone().expect("share the log");
        let child = command.stdin(Stdio::piped()).stdout(output()).stderr(output()).spawn();
        let child = child
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        Self { child, log }
    }

    pub fn stdin(&mut self) -> std::process::ChildStdin {
        self.child.stdin.take().expect("standard input is taken once")
    }

    /// Its standard output and error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }

    /// Stops it with its connections open, as a hung machine would.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("ask after a child")
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process exits", async || self.status()).await
    }

    /// Resident memory, in bytes.
    pub fn rss(&self) -> u64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.child.id())).expect("read /proc");
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
        kibibytes.and_then(|text| text.trim().parse::<u64>().ok()).expect("find VmRSS") * 1024
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("signal a child");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("{}", lines[lines.len().saturating_sub(10)..].join("\n"));
        }
    }
}
