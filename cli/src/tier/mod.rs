//! `hotcache tier`: the gateway between the filters, which speak only HTTP, and Redis.

mod gateway;
pub(crate) mod load;
mod metrics;
mod server;
pub mod store;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use hotcache::config::Token;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use gateway::Gateway;
use store::{Redis, RedisArgs};

const TOKEN_VARIABLE: &str = "HOTCACHE_TIER_TOKEN";

#[derive(clap::Args)]
#[command(after_help = "The filters' token is read from HOTCACHE_TIER_TOKEN. \
    GET /healthz, /readyz and /metrics need none. SIGTERM drains.")]
pub struct Args {
    /// Where to listen
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7380")]
    listen: SocketAddr,
    #[command(flatten)]
    redis: RedisArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let token: Token = std::env::var(TOKEN_VARIABLE)
        .map_err(|_| anyhow!("set {TOKEN_VARIABLE} to the token that the filters will send"))?
        .trim()
        .parse()
        .map_err(|problem| anyhow!("{TOKEN_VARIABLE}: {problem}"))?;
    let redis = Redis::connect(&args.redis).await?;
    redis.check_eviction_policy().await?;
    let stop = stop_signal()?;
    let listener = TcpListener::bind(args.listen)
        .await
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    eprintln!("listening on {}", listener.local_addr()?);

    let gateway = Arc::new(Gateway::new(redis));
    tokio::spawn(Arc::clone(&gateway).watch_redis());
    server::serve(listener, gateway, token, stop).await;
    Ok(ExitCode::SUCCESS)
}

/// Completes on SIGTERM or SIGINT, which from this call on no longer end the process.
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
