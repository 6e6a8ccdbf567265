//! One file for each scenario. To add one, write `pub async fn run` and list its module below.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::{Instant, SystemTime};

use anyhow::{Result, anyhow, ensure};
use clap::builder::PossibleValuesParser;
use hotcache_kit::repo_path;
use procfs::{CpuInfo, Current};

use crate::report::{Report, Row};
use crate::{block_on, servers};

type Scenario = fn(&Settings, &mut Report) -> Result<()>;

/// Names the scenarios after their modules, in the order of the results table.
macro_rules! table {
    ($($name:ident),* $(,)?) => {
        &[$((stringify!($name), |settings, report| block_on($name::run(settings, report)))),*]
    };
}

mod batch;
mod bypass;
mod cold;
mod detection;
mod expiry;
mod fleet;
mod hit;
mod memory;
mod miss;
mod mixed;
mod offload;
mod peak;
mod projection;
mod purge;
mod scale;
mod spread;

const SCENARIOS: &[(&str, Scenario)] = table![
    hit, spread, cold, scale, detection, bypass, miss, offload, memory, purge, expiry, peak,
    projection, batch, mixed, fleet,
];

#[derive(clap::Args)]
pub struct Settings {
    /// Runs only these scenarios
    #[arg(long, value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|(name, _)| name)))]
    only: Vec<String>,
    /// One repeat and fewer cases: for tuning, not for quoting
    #[arg(long)]
    pub quick: bool,
    /// The trace that `offload` replays: one key a line, plain or .gz [default: a synthetic one]
    #[arg(long)]
    pub trace: Option<PathBuf>,
    /// Replaces the results in docs/performance.md
    #[arg(long, conflicts_with_all = ["only", "quick"])]
    publish: bool,
}

impl Settings {
    pub fn repeats(&self) -> usize {
        if self.quick { 1 } else { 3 }
    }

    fn includes(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|only| only == name)
    }
}

/// Fails if a scenario gets a wrong answer or cannot run. A missed target is only reported.
pub fn run(settings: &Settings) -> Result<()> {
    if let Some(trace) = &settings.trace {
        ensure!(trace.is_file(), "there is no trace at {}", trace.display());
    }
    let setting = describe_setting(settings)?;
    println!("{setting}\n\n{}", Report::TABLE_HEAD);
    let (mut report, mut failed, mut timings) = (Report::default(), Vec::new(), Vec::new());
    for (name, scenario) in SCENARIOS.iter().filter(|(name, _)| settings.includes(name)) {
        let began = Instant::now();
        // The kit panics when a server does not start or a VM traps, and prints why.
        let outcome = catch_unwind(AssertUnwindSafe(|| scenario(settings, &mut report)));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("it panicked"))) {
            report.add(Row::note(format!("Scenario `{name}`"), format!("failed: {error:#}")));
            failed.push(*name);
        }
        timings.push(format!("{name} {} s", began.elapsed().as_secs()));
    }

    let page = repo_path("target/bench/results.md");
    report.save(&page, &setting)?;
    let (met, targets) = report.score();
    println!("\nTook: {}.", timings.join(", "));
    println!("{met} of {targets} targets met. Table and charts: {}", page.display());
    ensure!(failed.is_empty(), "these scenarios failed: {}", failed.join(", "));
    if settings.publish {
        report.publish(&repo_path("docs/performance.md"), &setting)?;
    }
    Ok(())
}

fn describe_setting(settings: &Settings) -> Result<String> {
    let cpu = CpuInfo::current()?;
    Ok(format!(
        "{} on {}: {} cores of {}, Linux {}; {}.",
        if settings.quick { "A quick run" } else { "Measured" },
        &humantime::format_rfc3339(SystemTime::now()).to_string()[.."YYYY-MM-DD".len()],
        cpu.num_cores(),
        cpu.model_name(0).unwrap_or(std::env::consts::ARCH),
        procfs::KernelVersion::current().map(|v| format!("{}.{}", v.major, v.minor))?,
        servers::versions().join(", "),
    ))
}
