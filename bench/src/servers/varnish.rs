//! Varnish: in-memory storage, grace that outlasts a failing origin, and optionally gzip storage.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
use hotcache_kit::Port;

use super::daemon::{self, READY_PATH};
use super::{Server, Tuning};

pub const PROGRAM: &str = "varnishd";

const PARAMETERS: [&str; 4] = [
    // Enough threads from the start that no request queues for one.
    "thread_pool_min=200",
    // A large object may have to evict many small ones.
    "nuke_limit=1000",
    // Short-lived objects would go to transient storage, which has no limit.
    "shortlived=0",
    // Connections idle while other servers take their turns.
    "timeout_idle=600",
];

pub async fn start(name: &'static str, origin: SocketAddr, tuning: &Tuning) -> Result<Server> {
    let (dir, port) = (tempfile::tempdir()?, Port::reserve());
    let vcl_file = dir.path().join("default.vcl");
    std::fs::write(&vcl_file, vcl(origin, tuning))?;
    let mut command = Command::new(PROGRAM);
    command
        .args(["-j", "none", "-F", "-T", "none", "-a", &port.addr().to_string()])
        .args(["-s", &format!("malloc,{}", tuning.memory)])
        .args(PARAMETERS.iter().flat_map(|parameter| ["-p", parameter]))
        .args(["-p", if tuning.exact_lru { "lru_interval=0" } else { "lru_interval=2" }])
        .arg("-n")
        .arg(dir.path().join("work"))
        .arg("-f")
        .arg(vcl_file);
    daemon::start(name, "varnish", &mut command, dir, port).await
}

fn vcl(origin: SocketAddr, Tuning { grace, gzip, .. }: &Tuning) -> String {
    let (host, port, grace) = (origin.ip(), origin.port(), grace.as_secs());
    format!(
        r#"vcl 4.1;
        backend origin {{ .host = "{host}"; .port = "{port}"; }}
        sub vcl_recv {{
            if (req.url == "{READY_PATH}") {{ return (synth(200)); }}
        }}
        sub vcl_backend_response {{
            if (beresp.status >= 500 && bereq.is_bgfetch) {{ return (abandon); }}
            set beresp.grace = {grace}s;
            set beresp.do_gzip = {gzip};
        }}
        "#
    )
}
