//! nginx: files in the page cache, kept-alive upstream connections, a cache lock and stale serving.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
use hotcache_kit::Port;

use super::daemon::{self, READY_PATH};
use super::{Server, Tuning};

pub const PROGRAM: &str = "nginx";

pub async fn start(
    name: &'static str,
    origin: SocketAddr,
    tuning: &Tuning,
    workers: usize,
) -> Result<Server> {
    let (dir, port) = (tempfile::tempdir()?, Port::reserve());
    std::fs::write(dir.path().join("nginx.conf"), conf(port.addr(), origin, tuning, workers))?;
    let mut command = Command::new(PROGRAM);
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path());
    daemon::start(name, "nginx", &mut command, dir, port).await
}

fn conf(listen: SocketAddr, origin: SocketAddr, tuning: &Tuning, workers: usize) -> String {
    let memory = tuning.memory;
    let use_stale = if tuning.grace.is_zero() { "off" } else { "updating error timeout http_503" };
    format!(
        "daemon off;
        # Ignored unless root starts nginx, whose workers could not otherwise use this folder.
        user root;
        pid nginx.pid;
        error_log stderr;
        worker_processes {workers};
        events {{ worker_connections 16384; }}
        http {{
            access_log off;
            sendfile on;
            tcp_nopush on;
            keepalive_requests 100000000;
            keepalive_timeout 600s;
            open_file_cache max=1000;
            client_body_temp_path temp;
            fastcgi_temp_path temp;
            proxy_temp_path temp;
            scgi_temp_path temp;
            uwsgi_temp_path temp;
            proxy_cache_path cache levels=1:2 keys_zone=cache:8m max_size={memory} use_temp_path=off;
            upstream origin {{ server {origin} max_fails=0; keepalive 256; }}
            server {{
                listen {listen} backlog=4096;
                location = {READY_PATH} {{ return 200; }}
                location / {{
                    proxy_pass http://origin;
                    proxy_http_version 1.1;
                    proxy_set_header Connection '';
                    proxy_cache cache;
                    proxy_cache_lock on;
                    proxy_cache_background_update on;
                    proxy_cache_use_stale {use_stale};
                }}
            }}
        }}
        "
    )
}
