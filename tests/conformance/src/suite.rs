//! The user's checkout of the suite, run with Node and left unchanged.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use hotcache_kit::until;
use serde::de::DeserializeOwned;
use tokio::process::{Child, Command};

use crate::score::{Results, Test};

const PRINT_TESTS: &str = "import groups from './tests/index.mjs'
    console.log(JSON.stringify(groups.flatMap(group => group.tests)))";

pub struct Suite(PathBuf);

impl Suite {
    pub fn open(dir: PathBuf) -> Result<Self> {
        let shown = dir.display();
        ensure!(
            dir.join("test-engine/cli.mjs").is_file(),
            "SUITE=\"{shown}\" is not a checkout of https://github.com/http-tests/cache-tests"
        );
        ensure!(
            dir.join("node_modules/undici").is_dir(),
            "first run `npm install --omit=dev` in {shown}"
        );
        Ok(Self(dir))
    }

    pub async fn tests(&self) -> Result<Vec<Test>> {
        output(self.node().args(["--input-type=module", "--eval", PRINT_TESTS])).await
    }

    /// Given a port, the suite's origin serves its directory on every address of the machine. Node
    /// takes a path for a Unix socket instead, which nothing outside can reach.
    pub async fn start_origin(&self, socket: &Path) -> Result<Child> {
        let mut origin = (self.node().arg("test-engine/server/server.mjs"))
            .env("npm_config_protocol", "http")
            .env("npm_config_port", socket)
            .env("npm_config_pidfile", socket.with_extension("pid"))
            .stdout(Stdio::null())
            .spawn()
            .context("cannot run node")?;
        until("the suite's origin starts", async || {
            socket.exists() || !matches!(origin.try_wait(), Ok(None))
        })
        .await;
        ensure!(socket.exists(), "the suite's origin did not start");
        Ok(origin)
    }

    pub async fn run(&self, proxy: SocketAddr) -> Result<Results> {
        let mut client = self.node();
        client.args(["--no-warnings", "test-engine/cli.mjs"]);
        output(
            client
                .env("npm_config_base", format!("http://{proxy}"))
                .env("npm_package_config_id", ""),
        )
        .await
    }

    fn node(&self) -> Command {
        let mut node = Command::new("node");
        node.current_dir(&self.0).kill_on_drop(true);
        node
    }
}

async fn output<T: DeserializeOwned>(node: &mut Command) -> Result<T> {
    let output = node.output().await.context("cannot run node")?;
    ensure!(
        output.status.success(),
        "the suite failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).context("cannot read what the suite printed")
}
