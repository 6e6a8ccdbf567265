//! Whether `memory` bounds the process, and how much of it holds bodies.

use anyhow::Result;

use super::Settings;
use crate::catalog::Catalog;
use crate::chart::{Chart, Plot};
use crate::load::Pool;
use crate::report::{Report, Row, Target, Unit};
use crate::servers::{Server, Subject, Tuning};
use crate::{KIB, MIB};

/// The default.
const MEMORY: f64 = (64 * MIB) as f64;
const CONNECTIONS: usize = 16;
/// Beyond this many objects, a sample stands for all.
const MOST_READ_BACK: usize = 30_000;

struct Case {
    label: &'static str,
    size: usize,
    /// Enough distinct incompressible objects to overflow the cache.
    objects: usize,
}

const TYPICAL: Case = Case { label: "24 KiB", size: 24 * KIB, objects: 20_000 };
const CASES: [Case; 4] = [
    Case { label: "100 B", size: 100, objects: 300_000 },
    Case { label: "8 KB", size: 8_000, objects: 25_000 },
    TYPICAL,
    Case { label: "1 MiB", size: MIB, objects: 400 },
];

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let mut groups = Vec::new();
    for case in CASES {
        let mut bars = Vec::new();
        for workers in if settings.quick { &[8][..] } else { &[2, 8] } {
            let (growth, held) = hotcache(&case, *workers).await?;
            let what = format!("{} entries, {workers} workers", case.label);
            let measure = format!("RSS growth against `memory`: {what}");
            let row = Row::check(measure, growth / MEMORY, Unit::Times, Target::AtMost(1.5));
            report
                .add(row.from(format_args!("{:.0} MiB; {held} entries held", growth / MIB as f64)));
            if case.size >= 8_000 {
                let share = 100.0 * (held * case.size) as f64 / MEMORY;
                let measure = format!("Share of `memory` in bodies: {what}");
                report.add(Row::check(measure, share, Unit::Percent, Target::AtLeast(75.0)));
            }
            bars.push((format!("hotcache, {workers} workers"), growth / MIB as f64));
        }
        if case.size == TYPICAL.size {
            let growth = varnish(&case).await?;
            let measure = format!("RSS growth against its limit: Varnish, {} entries", case.label);
            report.add(Row::note(measure, format!("{:.2}×", growth / MEMORY)));
            bars.push(("Varnish".into(), growth / MIB as f64));
        }
        groups.push((format!("{} entries", case.label), bars));
    }
    let title = "RSS growth with a limit of 64 MiB, in MiB (less is better)".into();
    report.draw(Chart { name: "memory", title, plot: Plot::Bars(groups) });
    Ok(())
}

/// RSS growth in bytes, and how many entries are held.
async fn hotcache(case: &Case, workers: usize) -> Result<(f64, usize)> {
    let catalog = Catalog::Noise(case.size);
    let origin = catalog.serve().await;
    let server = Subject::default_hotcache().start(&origin, workers).await?;
    let (pool, before) = overflow(&server, &catalog, case).await?;
    // Reading comes before measuring, because hits make workers keep copies of their own.
    let step = case.objects.div_ceil(MOST_READ_BACK);
    let held = step * pool.count_held(catalog.exchanges((0..case.objects).step_by(step))).await?;
    Ok((server.usage.rss() as f64 - before, held))
}

async fn varnish(case: &Case) -> Result<f64> {
    let catalog = Catalog::Noise(case.size);
    let origin = catalog.serve().await;
    let server = Subject::Varnish(Tuning::default()).start(&origin, 1).await?;
    let (_, before) = overflow(&server, &catalog, case).await?;
    Ok(server.usage.rss() as f64 - before)
}

/// Fetches every object, and makes some of them hot. Gives the RSS from before the first.
async fn overflow(server: &Server, catalog: &Catalog, case: &Case) -> Result<(Pool, f64)> {
    let pool = Pool::connect(server.addr, CONNECTIONS).await;
    let before = server.usage.rss() as f64;
    pool.perform(catalog.exchanges(0..case.objects)).await?;
    let hot = case.objects - (8 * MIB / case.size).min(1_000)..case.objects;
    let reads = hot.len() * 2 * CONNECTIONS;
    pool.perform(catalog.exchanges(hot.cycle().take(reads))).await?;
    Ok((pool, before))
}
