//! Draws the screen. Text from the proxies reaches it only through [`Table`] and [`Printable`].

use hotcache::admin::api::Traffic;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Block, BorderType, Padding, Paragraph, Sparkline};

use super::history::{History, Sample};
use crate::admin::summary;
use crate::text::{Printable, Table, counted, percentage};

const MAX_FAILURES_SHOWN: usize = 3;
/// A panel's two borders and its header row.
const TABLE_FRAME: usize = 3;
/// A chart's full height.
const PER_MILLE: u64 = 1000;

pub fn draw(frame: &mut Frame, history: &History) {
    let status = &history.latest;
    let heading = heading(history);
    let height = frame.area().height;
    let rules_height =
        u16::try_from(status.rules.len() + TABLE_FRAME).unwrap_or(u16::MAX).min(height / 3);
    let rows = [
        Length(heading.height() as u16),
        Length((height / 4).min(8)),
        Length(rules_height),
        Fill(1),
    ];
    let [top, charts, rules, keys] = Layout::vertical(rows).areas(frame.area());
    frame.render_widget(heading, top);

    let [left, right] = Layout::horizontal([Fill(1); 2]).areas(charts);
    let title = format!("Hit ratio {}", percentage(status.traffic.hit_ratio));
    chart(frame, left, &title, Color::Green, history, |sample| sample.hit_ratio);
    let title = format!("Memory {}", summary::memory_text(status.memory));
    chart(frame, right, &title, Color::Blue, history, |Sample { memory, .. }| {
        (memory.limit > 0).then(|| memory.used as f64 / memory.limit as f64)
    });

    table(frame, rules, "Rules", &summary::rules(status, |count| history.per_second(count)));

    let [hottest, rest] = Layout::horizontal([Fill(1); 2]).areas(keys);
    let [largest, slowest] = Layout::vertical([Fill(1); 2]).areas(rest);
    for (area, (title, keys)) in [hottest, largest, slowest].into_iter().zip(summary::keys(status))
    {
        table(frame, area, title, &keys);
    }
}

fn heading(history: &History) -> Text<'static> {
    let Traffic { hits, coalesced, misses, bypasses, .. } = history.latest.traffic;
    let requests = [hits, coalesced, misses, bypasses].into_iter().fold(0, u64::saturating_add);
    let answering = history.proxies_answering();
    let facts = format!(
        "   {answering} of {} answering   requests {}   entries {}   ",
        counted(answering + history.failures.len(), "proxy", "proxies"),
        history.per_second(requests),
        history.latest.entries,
    );
    let title = Line::from(vec![" hotcache".bold(), facts.into(), "q quits".dim()]);
    let failures = history.failures.iter().take(MAX_FAILURES_SHOWN);
    [title]
        .into_iter()
        .chain(failures.map(|failure| Line::from(format!(" {}", Printable(failure))).red()))
        .collect()
}

fn panel(title: &str) -> Block<'static> {
    Block::bordered()
        .border_type(BorderType::Rounded)
        .padding(Padding::horizontal(1))
        .title(format!(" {title} ").bold())
}

/// One bar a round, newest on the right. `share` is from 0 to 1.
fn chart(
    frame: &mut Frame,
    area: Rect,
    title: &str,
    color: Color,
    history: &History,
    share: fn(&Sample) -> Option<f64>,
) {
    let panel = panel(title);
    let newest_first = history.samples.iter().rev().map(share).chain(std::iter::repeat(None));
    let bars = newest_first.map(|share| share.map(|share| (share * PER_MILLE as f64) as u64));
    let mut bars: Vec<_> = bars.take(panel.inner(area).width.into()).collect();
    bars.reverse();
    frame
        .render_widget(Sparkline::default().data(bars).max(PER_MILLE).fg(color), panel.inner(area));
    frame.render_widget(panel, area);
}

fn table(frame: &mut Frame, area: Rect, title: &str, table: &Table) {
    let mut lines = table.lines().map(Line::from);
    let text: Text = lines.next().map(Stylize::cyan).into_iter().chain(lines).collect();
    frame.render_widget(Paragraph::new(text).block(panel(title)), area);
}
