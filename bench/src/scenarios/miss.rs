//! A miss that stores 24 KiB in a full cache, beside a wasm filter that does nothing.

use anyhow::Result;

use super::Settings;
use crate::KIB;
use crate::catalog::Catalog;
use crate::cost::{Contender, Expect, compare};
use crate::report::Report;
use crate::servers::Subject;

const SIZE: usize = 24 * KIB;

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let (noise, json) = (Catalog::Noise(SIZE), Catalog::products(500, SIZE));
    let missing = async |subject, catalog: &Catalog, expect, warm_up| {
        let requests = catalog.exchanges(0..);
        Contender::start(subject, catalog.serve().await, expect, requests)
            .await?
            .warm(warm_up)
            .await
    };
    // The warm-ups fill the default memory, so that each measured miss evicts too.
    let [incompressible, compressible, floor, nothing] = compare(settings, async || {
        Ok([
            missing(Subject::default_hotcache(), &noise, Expect::Fills, 4_000).await?,
            missing(Subject::default_hotcache(), &json, Expect::Fills, 10_000).await?,
            missing(Subject::MissFloor, &noise, Expect::Fills, 4_000).await?,
            missing(Subject::Nothing, &noise, Expect::Forwards, 0).await?,
        ])
    })
    .await?;
    let measure = "Miss that stores 24 KiB: CPU against an empty filter";
    report.add(incompressible.at_most(1.4, &nothing, measure));
    report.add(floor.against(&nothing, "The same for a miss's host calls alone"));
    report.add(compressible.against(&nothing, "The same for JSON, with its compression"));
    Ok(())
}
