//! The `hotcache` command: a module per subcommand, and the plumbing they share.

pub mod client;
pub mod text;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Checks, purges and watches hotcache, the HTTP cache inside Envoy and Istio.
#[derive(Parser)]
#[command(
    name = "hotcache",
    version,
    after_help = "Exit codes: 0 success, 1 failure, 2 bad usage."
)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

impl Cli {
    /// Runs the subcommand. An `Err` is a failure that the subcommand has not yet reported.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {}
    }
}
