use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use hotcache_kit::{Port, Request, until};

use crate::{Process, TIER_TOKEN};

/// A running `hotcache tier`.
pub struct Gateway {
    pub process: Process,
    program: PathBuf,
    redis: String,
    port: Port,
}

impl Gateway {
    /// `program` is the `hotcache` command, and `redis` its `--redis`.
    pub async fn start(program: impl AsRef<Path>, redis: &str) -> Self {
        let (program, port) = (program.as_ref().to_owned(), Port::reserve());
        let process = spawn(&program, redis, port.addr()).await;
        Self { process, program, redis: redis.into(), port }
    }

    /// Replaces the process with a new one on the same port.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = spawn(&self.program, &self.redis, self.addr()).await;
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn get(&self, path: &str) -> Request {
        Request::to(self.addr(), "GET", path)
    }

    /// A series by its name and labels, as `/metrics` writes them.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        let page = self.get("/metrics").await;
        page.text()
            .lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}

async fn spawn(program: &Path, redis: &str, addr: SocketAddr) -> Process {
    let mut command = Command::new(program);
    command.args(["tier", "--listen", &addr.to_string(), "--redis", redis]);
    let mut process = Process::spawn(command.env("HOTCACHE_TIER_TOKEN", TIER_TOKEN));
    until("the gateway listens", async || {
        assert_eq!(process.status(), None, "the gateway exited");
        process.log().contains("listening on")
    })
    .await;
    process
}
