//! SVG charts. hotcache is always the blue series.

use std::fmt::{self, Display, Formatter};

const WIDTH: f64 = 720.0;
/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [&str; 4] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7"];
const GREY: &str = "#a8b0b8";
const LINE: f64 = 20.0;
const TOP: f64 = 44.0;
const PLOT_HEIGHT: f64 = 220.0;

pub struct Chart {
    /// The file's name, less `.svg`.
    pub name: &'static str,
    pub title: String,
    pub plot: Plot,
}

pub enum Plot {
    /// Captioned groups of labelled values. Each group has its own scale.
    Bars(Vec<(String, Vec<(String, f64)>)>),
    /// Labelled series with one value a second, hotcache's first.
    Timeline(Vec<(String, Vec<f64>)>),
}

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl Display for Chart {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let height = TOP
            + match &self.plot {
                Plot::Bars(groups) => {
                    groups.iter().map(|(_, bars)| LINE * (bars.len() as f64 + 1.5)).sum()
                }
                Plot::Timeline(_) => PLOT_HEIGHT + 2.0 * LINE,
            };
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13">"#
        )?;
        writeln!(f, r#"<rect width="{WIDTH}" height="{height}" fill="white"/>"#)?;
        text(f, (16.0, 24.0), r#"font-size="15" font-weight="bold""#, &self.title)?;
        match &self.plot {
            Plot::Bars(groups) => bars(f, groups)?,
            Plot::Timeline(series) => timeline(f, series)?,
        }
        writeln!(f, "</svg>")
    }
}

fn bars(f: &mut Formatter<'_>, groups: &[(String, Vec<(String, f64)>)]) -> fmt::Result {
    const LEFT: f64 = 170.0;
    let mut y = TOP + LINE / 2.0;
    for (caption, bars) in groups {
        text(f, (16.0, y), r#"font-weight="bold""#, caption)?;
        let longest = largest(bars.iter().map(|(_, value)| *value));
        for (label, value) in bars {
            y += LINE;
            let length = value.max(0.0) / longest * (WIDTH - LEFT - 70.0);
            let colour = if label.starts_with("hotcache") { COLOURS[0] } else { GREY };
            let (top, decimals) = (y - 12.0, usize::from(longest < 1000.0));
            text(f, (LEFT - 8.0, y), r#"text-anchor="end""#, label)?;
            writeln!(
                f,
                r#"<rect x="{LEFT}" y="{top}" width="{length:.1}" height="15" fill="{colour}"/>"#
            )?;
            text(f, (LEFT + length + 6.0, y), "", &format!("{value:.decimals$}"))?;
        }
        y += 1.5 * LINE;
    }
    Ok(())
}

fn timeline(f: &mut Formatter<'_>, series: &[(String, Vec<f64>)]) -> fmt::Result {
    const LEFT: f64 = 60.0;
    const RIGHT: f64 = WIDTH - 130.0;
    let seconds = series.iter().map(|(_, values)| values.len()).max().unwrap_or(1);
    let highest = largest(series.iter().flat_map(|(_, values)| values.iter().copied()));
    let step = 10_f64.powf(highest.log10().floor());
    let steps = (highest / step).ceil();
    let x = |second: usize| LEFT + (RIGHT - LEFT) * second as f64 / seconds as f64;
    let y = |value: f64| TOP + PLOT_HEIGHT * (1.0 - value / (steps * step));
    for value in (0..=steps as u32).map(|n| f64::from(n) * step) {
        writeln!(f, r##"<path d="M{LEFT} {:.1}H{RIGHT}" stroke="#e2e6ea"/>"##, y(value))?;
        text(f, (LEFT - 8.0, y(value) + 4.0), r#"text-anchor="end""#, &value.to_string())?;
    }
    for second in (0..=seconds).step_by(5) {
        text(f, (x(second), y(0.0) + LINE), r#"text-anchor="middle""#, &format!("{second} s"))?;
    }
    for (index, ((label, values), colour)) in series.iter().zip(COLOURS).enumerate() {
        let point = |(second, value): (usize, &f64)| format!("{:.1},{:.1} ", x(second), y(*value));
        let points: String = values.iter().enumerate().map(point).collect();
        writeln!(
            f,
            r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>"#
        )?;
        let style = format!(r#"fill="{colour}" font-weight="bold""#);
        text(f, (RIGHT + 12.0, TOP + LINE * (index as f64 + 0.5)), &style, label)?;
    }
    Ok(())
}

/// At least 1, so that it can be a scale's end.
fn largest(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(1.0, f64::max)
}

fn text(f: &mut Formatter<'_>, (x, y): (f64, f64), style: &str, content: &str) -> fmt::Result {
    writeln!(f, r#"<text x="{x:.1}" y="{y:.1}" {style}>{}</text>"#, escape(content))
}
