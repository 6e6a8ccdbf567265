//! How many origin requests a small cache spares, on a trace with a JSON document for each key.

use std::io::Read;

use anyhow::Result;
use flate2::Compression;
use flate2::read::DeflateEncoder;
use hotcache_kit::json;

use super::Settings;
use crate::MIB;
use crate::catalog::Catalog;
use crate::chart::{Chart, Plot};
use crate::load::Pool;
use crate::report::{Report, Row, Target, Unit};
use crate::servers::{Subject, Tuning};
use crate::stats::median;
use crate::traffic::Trace;

/// Few, so that requests arrive in nearly the trace's order.
const CONNECTIONS: usize = 8;

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let trace = settings.trace.as_deref().map_or_else(|| Ok(Trace::synthetic()), Trace::read)?;
    let catalog = Catalog::varied_products(trace.keys);
    report.add(Row::note(format!("Offload on {}", trace.name), describe(&trace, &catalog)?));

    let mut groups = Vec::new();
    for mib in [16, 32] {
        let hotcache = Subject::Hotcache(json!({"memory": format!("{mib}MiB")}));
        let varnish = Subject::Varnish(Tuning {
            memory: mib * MIB,
            gzip: true,
            exact_lru: true,
            ..Tuning::default()
        });
        let mut runs = Vec::new();
        for _ in 0..settings.repeats() {
            // These are counts, which do not suffer from sharing the machine.
            runs.push(tokio::try_join!(
                avoidable_requests(&hotcache, &trace, &catalog),
                avoidable_requests(&varnish, &trace, &catalog),
            )?);
        }
        let ours = median(runs.iter().map(|run| run.0));
        let theirs = median(runs.iter().map(|run| run.1));
        let measure = format!("Avoidable origin requests at {mib} MiB, against Varnish with gzip");
        let row = Row::check(measure, ours / theirs, Unit::Times, Target::AtMost(0.5));
        report.add(row.from(format_args!("{ours} against {theirs}")));
        let bars = vec![(hotcache.name().into(), ours), (varnish.name().into(), theirs)];
        groups.push((format!("{mib} MiB"), bars));
    }
    let title = format!("Avoidable origin requests on {} (less is better)", trace.name);
    report.draw(Chart { name: "offload", title, plot: Plot::Bars(groups) });
    Ok(())
}

/// Origin requests other than each key's first.
async fn avoidable_requests(subject: &Subject, trace: &Trace, catalog: &Catalog) -> Result<f64> {
    let origin = catalog.serve().await;
    let server = subject.start(&origin, 2).await?;
    let pool = Pool::connect(server.addr, CONNECTIONS).await;
    pool.perform(catalog.exchanges(trace.requests.iter().copied())).await?;
    Ok(origin.count() as f64 - trace.keys as f64)
}

fn describe(trace: &Trace, catalog: &Catalog) -> Result<String> {
    let sample: Vec<_> = (0..trace.keys.min(1_000)).map(|id| catalog.body(id)).collect();
    let mut deflated = Vec::new();
    for body in &sample {
        DeflateEncoder::new(&body[..], Compression::default()).read_to_end(&mut deflated)?;
    }
    let bytes = sample.iter().map(|body| body.len() as f64).sum::<f64>();
    Ok(format!(
        "{} requests for {} documents, which average {:.1} KB and deflate {:.1} times",
        trace.requests.len(),
        trace.keys,
        bytes / sample.len() as f64 / 1e3,
        bytes / deflated.len() as f64,
    ))
}
