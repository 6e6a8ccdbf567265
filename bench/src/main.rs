//! `make bench` and `make soak`.
//!
//! A scenario starts [`servers`] in front of an origin that serves a [`catalog`], puts [`load`] on
//! them, and adds rows to the [`report`]. The load and the origin share one thread, which leaves
//! the other core of a two-core machine to the server.

mod catalog;
mod chart;
mod cost;
mod documents;
mod latency;
mod load;
mod report;
mod scenarios;
mod servers;
mod soak;
mod stats;
mod traffic;
mod usage;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

#[derive(Parser)]
#[command(about)]
enum Command {
    /// Measures hotcache beside its peers, and compares each figure with its target
    Measure(scenarios::Settings),
    /// Checks every answer under mixed load, faults, purges, config pushes and an upgrade
    Soak {
        #[arg(long, default_value = "10m", value_parser = humantime::parse_duration)]
        duration: Duration,
    },
}

fn main() -> ExitCode {
    match run(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    // A stalled origin holds thousands of connections. The servers inherit the higher limit.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    match command {
        Command::Measure(settings) => scenarios::run(&settings),
        Command::Soak { duration } => block_on(soak::run(duration)),
    }
}

/// Runs `work` on a runtime of its own, so that none of its tasks outlive it.
fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
