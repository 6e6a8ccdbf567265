//! Runs `envoy/envoy.yaml` in front of several instances of the service.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hotcache_kit::{PATIENCE, Port, Request, envoy_binary, module_path, repo_path, sleep_ms};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::service;

/// The demo's admin token. It guards nothing but a cache of made-up fares, on loopback.
pub const TOKEN: &str = "hotcache-demo-token";

const INSTANCES: [&str; 4] = ["a", "b", "c", "d"];

/// Envoy and the service, on loopback. Both stop when this is dropped.
pub struct Demo {
    pub addr: SocketAddr,
    /// Envoy's own admin interface, with the metrics.
    pub admin: SocketAddr,
    envoy: Child,
    dir: TempDir,
    _instances: JoinSet<std::io::Result<()>>,
}

impl Demo {
    /// Starts on ports that the caller has found free, or reserved with [`Port`].
    pub async fn start(port: u16, admin_port: u16) -> Result<Self> {
        let mut instances = JoinSet::new();
        let mut service_ports = Vec::new();
        for name in INSTANCES {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            service_ports.push(listener.local_addr()?.port());
            instances.spawn(service::serve(listener, name.into()));
        }

        let dir = tempfile::tempdir()?;
        let config = dir.path().join("envoy.yaml");
        fs::write(&config, adapted_config(port, admin_port, &service_ports)?)?;
        let envoy = Command::new(envoy_binary())
            .args([
                "--disable-hot-restart",
                "--concurrency",
                "2",
                "--log-level",
                "warn",
                "--config-path",
            ])
            .arg(config)
            .env("HOTCACHE_TOKEN", TOKEN)
            .stdout(Stdio::null())
            .stderr(File::create(dir.path().join("log"))?)
            .spawn()
            .context("cannot start Envoy")?;

        let [addr, admin] = [port, admin_port].map(|port| (Ipv4Addr::LOCALHOST, port).into());
        let mut demo = Self { addr, admin, envoy, dir, _instances: instances };
        demo.wait_until_ready().await?;
        Ok(demo)
    }

    pub async fn start_on_free_ports() -> Result<Self> {
        let (port, admin_port) = (Port::reserve(), Port::reserve());
        Self::start(port.number(), admin_port.number()).await
    }

    pub fn get(&self, target: &str) -> Request {
        // The same `Host` as curl sends, so that it finds the tour's entries.
        Request::to(self.addr, "GET", target).host(&self.addr.to_string())
    }

    async fn wait_until_ready(&mut self) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !Request::to(self.admin, "GET", "/ready")
            .try_send()
            .await
            .is_ok_and(|ready| ready.status == 200)
        {
            let starting = self.envoy.try_wait()?.is_none() && Instant::now() < deadline;
            ensure!(
                starting,
                "Envoy did not start:\n{}",
                fs::read_to_string(self.dir.path().join("log"))?
            );
            sleep_ms(50).await;
        }
        Ok(())
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        self.envoy.kill().ok();
        self.envoy.wait().ok();
    }
}

/// The file that users copy, with this run's ports and module, and the admin API switched on.
fn adapted_config(port: u16, admin_port: u16, service_ports: &[u16]) -> Result<String> {
    let mut config = fs::read_to_string(repo_path("envoy/envoy.yaml"))?;
    let service = "port_value: 8080}";
    let endpoint =
        config.lines().find(|line| line.contains(service)).context("envoy.yaml has no service")?;
    let endpoints: Vec<_> = service_ports
        .iter()
        .map(|port| endpoint.replace(service, &format!("port_value: {port}}}")))
        .collect();
    let edits = [
        ("port_value: 10000}".to_owned(), format!("port_value: {port}}}")),
        ("port_value: 9901}".to_owned(), format!("port_value: {admin_port}}}")),
        (endpoint.to_owned(), endpoints.join("\n")),
        ("dist/hotcache.wasm".to_owned(), serde_json::to_string(&module_path())?),
        ("# admin:".to_owned(), "admin:".to_owned()),
    ];
    for (old, new) in edits {
        ensure!(config.contains(&old), "envoy.yaml no longer has `{old}`");
        config = config.replace(&old, &new);
    }
    Ok(config)
}
