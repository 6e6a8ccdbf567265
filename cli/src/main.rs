//! The `hotcache` command.

use std::process::ExitCode;

use clap::Parser;
use hotcache_cli::Cli;
use hotcache_cli::text::Printable;

#[tokio::main]
async fn main() -> ExitCode {
    Cli::parse().run().await.unwrap_or_else(|error| {
        eprintln!("error: {}", Printable(format_args!("{error:#}")));
        ExitCode::FAILURE
    })
}
