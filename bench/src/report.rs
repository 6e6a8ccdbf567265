//! The results: a Markdown table of figures against their targets, and charts.

use std::fmt::{self, Display, Write};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::chart::{Chart, escape};

const BEGIN: &str = "<!-- results: written by make bench -->";
const END: &str = "<!-- end of results -->";

#[derive(Clone, Copy)]
pub enum Unit {
    Times,
    Percent,
    Seconds,
    Count,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Times => format!("{value:.2}×"),
            Self::Percent => format!("{value:.1}%"),
            Self::Seconds => format!("{value:.1} s"),
            Self::Count => format!("{value:.0}"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

pub struct Row {
    measure: String,
    figure: String,
    /// The target as shown, and whether the figure meets it.
    verdict: Option<(String, bool)>,
}

impl Row {
    /// A figure that has no target.
    pub fn note(measure: impl Into<String>, figure: impl Into<String>) -> Self {
        Self { measure: measure.into(), figure: figure.into(), verdict: None }
    }

    pub fn check(measure: impl Into<String>, value: f64, unit: Unit, target: Target) -> Self {
        let verdict = match target {
            Target::AtMost(limit) => (format!("≤ {}", unit.show(limit)), value <= limit),
            Target::AtLeast(limit) => (format!("≥ {}", unit.show(limit)), value >= limit),
        };
        Self { measure: measure.into(), figure: unit.show(value), verdict: Some(verdict) }
    }

    /// Adds the measurements that the figure comes from.
    pub fn from(mut self, basis: impl Display) -> Self {
        self.figure = format!("{} ({basis})", self.figure);
        self
    }
}

impl Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (target, met) = match &self.verdict {
            Some((target, true)) => (target.as_str(), "yes"),
            Some((target, false)) => (target.as_str(), "**no**"),
            None => ("", ""),
        };
        write!(f, "| {} | {} | {target} | {met} |", cell(&self.measure), cell(&self.figure))
    }
}

fn cell(text: &str) -> String {
    escape(text).replace('|', "\\|").replace(char::is_control, " ")
}

#[derive(Default)]
pub struct Report {
    rows: Vec<Row>,
    charts: Vec<Chart>,
}

impl Report {
    pub const TABLE_HEAD: &str = "| Measure | Figure | Target | Met |\n|---|---|---|---|";

    /// Prints the row too, since a whole run takes minutes.
    pub fn add(&mut self, row: Row) {
        println!("{row}");
        self.rows.push(row);
    }

    pub fn draw(&mut self, chart: Chart) {
        self.charts.push(chart);
    }

    /// How many targets were met, and how many there are.
    pub fn score(&self) -> (usize, usize) {
        let verdicts = || self.rows.iter().flat_map(|row| &row.verdict);
        (verdicts().filter(|(_, met)| *met).count(), verdicts().count())
    }

    /// Writes the results as a page of their own.
    pub fn save(&self, page: &Path, setting: &str) -> Result<()> {
        let results = self.render_beside(page, setting)?;
        Ok(fs::write(page, results)?)
    }

    /// Replaces the results in a page that has the markers, and keeps the rest of it.
    pub fn publish(&self, page: &Path, setting: &str) -> Result<()> {
        let text = fs::read_to_string(page).with_context(|| page.display().to_string())?;
        let (before, after) = text
            .split_once(BEGIN)
            .and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)))
            .with_context(|| format!("{} lacks the lines {BEGIN} and {END}", page.display()))?;
        let results = self.render_beside(page, setting)?;
        Ok(fs::write(page, format!("{before}{BEGIN}\n{results}{END}{after}"))?)
    }

    /// Writes the charts to `charts/` beside `page`, and returns the Markdown that shows them.
    fn render_beside(&self, page: &Path, setting: &str) -> Result<String> {
        let folder = page.with_file_name("charts");
        fs::create_dir_all(&folder)?;
        let mut text = format!("{setting}\n\n{}\n", Self::TABLE_HEAD);
        for row in &self.rows {
            writeln!(text, "{row}")?;
        }
        for chart in &self.charts {
            fs::write(folder.join(chart.name).with_extension("svg"), chart.to_string())?;
            writeln!(text, "\n![{}](charts/{}.svg)", cell(&chart.title), chart.name)?;
        }
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_that_could_not_be_measured_misses_its_target() {
        let row = Row::check("a|b", f64::NAN, Unit::Times, Target::AtMost(1.1));
        assert_eq!(row.to_string(), r"| a\|b | NaN× | ≤ 1.10× | **no** |");
    }
}
