use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use hotcache_demo::{Demo, TOKEN, service, tour};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

/// The listener's and the admin interface's ports in `envoy.yaml`.
const USUAL_PORTS: [u16; 2] = [10000, 9901];

/// Starts Envoy with hotcache in front of an example service, and shows what the cache does.
#[derive(Parser)]
struct Arguments {
    /// Keep running after the tour, as it does at a terminal
    #[arg(long)]
    stay: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run only the example service
    Serve {
        #[arg(long, default_value = "127.0.0.1:8080")]
        listen: SocketAddr,
        /// What this instance calls itself in its answers
        #[arg(long, default_value = "a")]
        name: String,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // On a signal the work is dropped, and that stops Envoy.
    tokio::select! {
        outcome = run(arguments) => outcome,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

async fn run(arguments: Arguments) -> Result<()> {
    if let Some(Command::Serve { listen, name }) = arguments.command {
        let listener = TcpListener::bind(listen)
            .await
            .with_context(|| format!("cannot listen on {listen}"))?;
        return Ok(service::serve(listener, name).await?);
    }

    let stay =
        arguments.stay || (std::io::stdin().is_terminal() && std::io::stdout().is_terminal());
    let demo = if stay && USUAL_PORTS.into_iter().all(is_free) {
        Demo::start(USUAL_PORTS[0], USUAL_PORTS[1]).await?
    } else {
        Demo::start_on_free_ports().await?
    };
    tour::run(&demo).await?;
    if stay {
        suggest_commands(&demo);
        std::future::pending::<()>().await;
    }
    Ok(())
}

fn is_free(port: u16) -> bool {
    std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok()
}

fn suggest_commands(Demo { addr, admin, .. }: &Demo) {
    println!(
        "
Your turn. Ctrl-C stops the demo.

  curl -i http://{addr}/prices/CN-SHA
  curl -i http://{addr}/prices/CN-SHA -H 'x-staleness-bound: 500ms'
  curl -i http://{addr}/profiles/7
  curl http://{addr}/_hotcache/status -H 'x-hotcache-token: {TOKEN}'
  curl http://{addr}/_hotcache/purge -H 'x-hotcache-token: {TOKEN}' -d '{{\"all\": true}}'
  curl 'http://{admin}/stats/prometheus?filter=hotcache_'"
    );
}
