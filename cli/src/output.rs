//! A subcommand's result, for people or for programs.

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use serde::Serialize;

use crate::text::Printable;

pub trait Report: Serialize {
    fn succeeded(&self) -> bool;
    /// For people. They are made printable on the way out.
    fn lines(&self) -> Vec<String>;
}

#[derive(Clone, Copy, clap::Args)]
pub struct Output {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

impl Output {
    pub fn print(self, report: &impl Report) -> anyhow::Result<ExitCode> {
        let text = if self.json {
            serde_json::to_string_pretty(report)? + "\n"
        } else {
            report.lines().iter().map(|line| format!("{}\n", Printable(line))).collect()
        };
        write(&text)?;
        Ok(if report.succeeded() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Writes to standard output. A reader that stops early, like `head`, is no failure.
pub fn write(text: &str) -> std::io::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}
