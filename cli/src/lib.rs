//! The `hotcache` command: a module per subcommand, and the plumbing they share.

mod admin;
mod bootstrap;
mod check;
pub mod client;
mod feed;
mod output;
mod purge;
mod schema;
mod status;
pub mod text;
pub mod tier;
mod top;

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
enum Command {
    /// Check a config, and the Envoy file or manifest around it
    Check(check::Args),
    /// Remove entries from one proxy or from a fleet
    Purge(purge::Args),
    /// Show memory, hit ratio, health and notable keys
    Status(status::Args),
    /// Watch one proxy or a fleet live
    Top(top::Args),
    /// Print the configuration's JSON Schema
    Schema,
    /// Run a gateway between the filters and the fleet tier's Redis
    Tier(tier::Args),
    /// Keep the fleet tier current from Debezium change events
    Feed(feed::Args),
    /// Fill the fleet tier from a list of URLs or a snapshot
    Bootstrap(bootstrap::Args),
}

impl Cli {
    /// Runs the subcommand. An `Err` is a failure that the subcommand has not yet reported.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Check(args) => check::run(args),
            Command::Purge(args) => purge::run(args).await,
            Command::Status(args) => status::run(args).await,
            Command::Top(args) => top::run(args).await,
            Command::Schema => schema::run(),
            Command::Tier(args) => tier::run(args).await,
            Command::Feed(args) => feed::run(args).await,
            Command::Bootstrap(args) => bootstrap::run(args).await,
        }
    }
}
