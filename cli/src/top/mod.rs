//! `hotcache top`: a live view of one proxy or many.

mod history;
mod view;

use std::io::IsTerminal;
use std::pin::pin;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::ensure;
use crossterm::event::{Event, EventStream, KeyCode, KeyEvent, KeyModifiers};
use futures_util::{StreamExt, stream};
use ratatui::DefaultTerminal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::MissedTickBehavior;

use self::history::History;
use crate::admin::{Fleet, Targets};
use crate::status;

#[derive(clap::Args)]
#[command(after_help = "Press q to quit.")]
pub struct Args {
    /// How often to ask the proxies
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval)]
    interval: Duration,
    #[command(flatten)]
    targets: Targets,
}

fn interval(text: &str) -> anyhow::Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    ensure!((100..=3_600_000).contains(&interval.as_millis()), "must be from 100ms to 1h");
    Ok(interval)
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    ensure!(
        std::io::stdout().is_terminal(),
        "`top` needs a terminal; in a script, use `hotcache status --json`"
    );
    let fleet = args.targets.fleet()?;
    let watched = watch(ratatui::try_init()?, &fleet, args.interval).await;
    ratatui::restore();
    watched.map(|()| ExitCode::SUCCESS)
}

async fn watch(
    mut terminal: DefaultTerminal,
    fleet: &Fleet,
    interval: Duration,
) -> anyhow::Result<()> {
    let mut ticks = tokio::time::interval(interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // As a stream, a round of calls outlives the key presses that arrive during it.
    let mut rounds = pin!(stream::unfold(ticks, async |mut ticks| {
        ticks.tick().await;
        Some((status::ask(fleet).await, ticks))
    }));
    let mut events = EventStream::new();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut history = History::default();
    loop {
        terminal.draw(|frame| view::draw(frame, &history))?;
        tokio::select! {
            Some(answers) = rounds.next() => history.record(&answers, Instant::now()),
            event = events.next() => match event.transpose()? {
                Some(Event::Key(key)) if quits(key) => return Ok(()),
                Some(_) => {}
                None => return Ok(()),
            },
            _ = terminate.recv() => return Ok(()),
        }
    }
}

fn quits(key: KeyEvent) -> bool {
    matches!(
        (key.code, key.modifiers),
        (KeyCode::Char('q') | KeyCode::Esc, _) | (KeyCode::Char('c'), KeyModifiers::CONTROL)
    )
}
