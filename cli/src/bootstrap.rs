//! `hotcache bootstrap`: fills the tier ahead of traffic, and renews it before it expires.
//!
//! It writes like everyone else, by version and behind the purge fences, so it can run at any time.

use std::cell::RefCell;
use std::fmt;
use std::fs::File;
use std::mem;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ArgGroup;
use futures_util::{StreamExt, stream};
use hotcache::config::{Rate, Span};
use hotcache::tier::Position;
use hotcache::url::Url;
use humantime::format_duration;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep_until};

use crate::text::Printable;
use crate::tier::load::{
    Fetched, Line, Origin, OriginArgs, Row, TargetArgs, Template, persist, read_lines,
};
use crate::tier::stop_signal;
use crate::tier::store::{Announce, Outcome, Store, Write};

const BATCH: usize = 256;
/// How much of a delay may be made up for by going faster than the rate.
const MAX_CATCH_UP: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
#[command(group = ArgGroup::new("input").required(true), group = ArgGroup::new("row_version"))]
#[command(after_help = "Without --every, exits with 1 if any line failed or nothing was stored.")]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// A file of absolute URLs, one a line, to fetch from --origin
    #[arg(long, value_name = "FILE", group = "input", requires = "origin")]
    urls: Option<PathBuf>,
    /// A file of rows, one JSON object a line, to store as they are
    #[arg(long, value_name = "FILE", group = "input", requires_all = ["url", "row_version"], conflicts_with = "origin")]
    snapshot: Option<PathBuf>,
    /// The URL of a row, such as 'http://api.example.com/profiles/{id}'
    #[arg(long, value_name = "TEMPLATE", conflicts_with = "urls")]
    url: Option<Template>,
    /// The source's position when the snapshot was taken, as the version of every row
    #[arg(long, value_name = "N", group = "row_version", conflicts_with = "urls")]
    snapshot_version: Option<u64>,
    /// The column that holds each row's version
    #[arg(long, value_name = "COLUMN", group = "row_version", conflicts_with = "urls")]
    version_column: Option<String>,
    /// The most lines a second
    #[arg(long, default_value = "500/s")]
    rate: Rate,
    /// Read the file again at this period, which must be shorter than --ttl
    #[arg(long, value_name = "DURATION")]
    every: Option<Span>,
    #[command(flatten)]
    origin: OriginArgs,
}

#[derive(Default)]
struct Tally {
    stored: u64,
    /// The tier had a newer version, or a tombstone.
    outdated: u64,
    unfit: u64,
    failed: u64,
}

/// One reading of the file.
struct Pass<'a> {
    args: &'a Args,
    store: &'a Store,
    origin: Option<&'a Origin>,
    since: Position,
    progress: ProgressBar,
    tally: RefCell<Tally>,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(args.rate.0 > 0, "--rate must be at least 1/s");
    ensure!(
        args.every.is_none_or(|Span(period)| !period.is_zero() && period < args.target.ttl),
        "--every must be above 0 and shorter than --ttl ({}), or records would expire between passes",
        format_duration(args.target.ttl)
    );
    let origin = args.origin.open()?;
    let store = args.target.connect().await?;
    let Some(Span(period)) = args.every else {
        let tally = pass(&args, &store, origin.as_ref()).await?;
        let succeeded = tally.failed == 0 && tally.held() > 0;
        return Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    };
    let stop = stop_signal()?;
    let passes = async {
        let mut ticks = interval(period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            pass(&args, &store, origin.as_ref()).await?;
        }
    };
    tokio::select! {
        failure = passes => failure,
        () = stop => Ok(ExitCode::SUCCESS),
    }
}

async fn pass(args: &Args, store: &Store, origin: Option<&Origin>) -> anyhow::Result<Tally> {
    let started = Instant::now();
    let path =
        args.urls.as_ref().or(args.snapshot.as_ref()).context("give --urls or --snapshot")?;
    let (file, size) =
        open(path, args).with_context(|| format!("cannot use {}", path.display()))?;
    let style = ProgressStyle::with_template("{wide_bar} {percent}% {msg}, {eta} left")?;
    let progress = ProgressBar::new(size).with_style(style);
    let since = persist("reach Redis", async || Ok(store.position().await?)).await;
    let pass = Pass { args, store, origin, since, progress, tally: RefCell::default() };
    pass.load(file).await;
    pass.progress.finish_and_clear();

    let tally = pass.tally.into_inner();
    println!("{tally} in {:.1} s", started.elapsed().as_secs_f64());
    if tally.held() == 0 {
        eprintln!("nothing was stored");
    }
    // A pass that mostly failed must not quiet the alert on its age.
    if tally.held() > tally.failed {
        persist("note the bootstrap", async || Ok(store.report_bootstrap().await?)).await;
    }
    Ok(tally)
}

fn open(path: &Path, args: &Args) -> anyhow::Result<(File, u64)> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let is_outlived = metadata.modified()?.elapsed().is_ok_and(|age| age >= args.target.ttl);
    ensure!(
        !(args.snapshot.is_some() && metadata.is_file() && is_outlived),
        "it is older than --ttl, so the tombstones of rows deleted since then may have expired"
    );
    Ok((file, metadata.len()))
}

impl Pass<'_> {
    async fn load(&self, file: File) {
        let mut lines = read_lines(file);
        let (gap, mut due) = (Duration::from_secs(1) / self.args.rate.0, Instant::now());
        let writes = stream::poll_fn(|context| lines.poll_recv(context))
            .then(|line| {
                due = (due + gap).max(Instant::now() - MAX_CATCH_UP);
                let turn = (due > Instant::now()).then(|| sleep_until(due));
                async {
                    futures_util::future::OptionFuture::from(turn).await;
                    line
                }
            })
            .map(async |line| match line {
                Ok(line) => self.prepare(&line).await,
                Err(error) => self.fail(format_args!("cannot read on: {error}")),
            })
            .buffer_unordered(self.origin.map_or(1, |origin| origin.concurrency));

        let mut batches = pin!(writes.filter_map(std::future::ready).ready_chunks(BATCH));
        while let Some(writes) = batches.next().await {
            // A second try finds what the first replaced already in place.
            let mut announce = Announce::Replacements;
            let commit = async || {
                self.store.commit(&writes, mem::replace(&mut announce, Announce::Everything)).await
            };
            let outcomes = persist("store records", commit).await.outcomes;
            let refused = outcomes.iter().filter(|&&outcome| outcome == Outcome::Refused).count();
            let mut tally = self.tally.borrow_mut();
            tally.outdated += refused as u64;
            tally.stored += (outcomes.len() - refused) as u64;
            self.progress.set_message(tally.to_string());
        }
    }

    async fn prepare(&self, line: &Line) -> Option<Write> {
        self.progress.inc(line.size as u64);
        let prepared = match (self.origin, &self.args.url) {
            (Some(origin), _) => self.fetch(origin, line).await,
            (None, template) => self.row(template.as_ref()?, line).map(Some),
        };
        prepared
            .unwrap_or_else(|problem| self.fail(format_args!("line {}: {problem}", line.number)))
    }

    async fn fetch(&self, origin: &Origin, line: &Line) -> Result<Option<Write>, String> {
        if line.text.starts_with(b"#") {
            return Ok(None);
        }
        let url = Url::parse(line.whole()?).map_err(|error| format!("the URL {error}"))?;
        match origin.fetch(self.store, &self.args.target, &url).await {
            Ok(Fetched::Storable(write, _)) => Ok(Some(write)),
            Ok(Fetched::Unfit(reason)) => {
                self.say(format_args!("line {}: skipped: {reason}", line.number));
                self.tally.borrow_mut().unfit += 1;
                Ok(None)
            }
            Err(error) => Err(error.to_string()),
        }
    }

    fn row(&self, template: &Template, line: &Line) -> Result<Write, String> {
        let row = Row::parse(line.whole()?)?;
        let version = match &self.args.version_column {
            Some(column) => row.number(column)?,
            None => self.args.snapshot_version.unwrap_or_default(),
        };
        Ok(self.args.target.row(template.url(&row)?, version, line.text.clone(), self.since))
    }

    fn fail(&self, message: fmt::Arguments) -> Option<Write> {
        self.say(message);
        self.tally.borrow_mut().failed += 1;
        None
    }

    fn say(&self, message: fmt::Arguments) {
        self.progress.suspend(|| eprintln!("{}", Printable(message)));
    }
}

impl Tally {
    /// The lines whose URL the tier now knows about.
    fn held(&self) -> u64 {
        self.stored + self.outdated
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stored, outdated, unfit, failed } = self;
        write!(
            out,
            "{stored} stored, {outdated} already newer, {unfit} not cacheable, {failed} failed"
        )
    }
}
