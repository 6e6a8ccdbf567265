//! Hits spread evenly over many entries, so that few of them are hot.

use anyhow::Result;

use super::Settings;
use crate::KIB;
use crate::catalog::Catalog;
use crate::cost::{Contender, Cost, compare};
use crate::report::Report;
use crate::servers::Subject;
use crate::traffic::shuffled_passes;

pub const KEYS: usize = 10_000;

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let [hotcache, floor] = beside_the_floor(settings, &Catalog::Noise(2 * KIB)).await?;
    let measure = "Hits over 10,000 incompressible 2 KiB entries: CPU against the floor";
    report.add(hotcache.at_most(1.25, &floor, measure));
    Ok(())
}

pub async fn beside_the_floor(settings: &Settings, catalog: &Catalog) -> Result<[Cost; 2]> {
    compare(settings, async || {
        let mut hotcache = Contender::holding(Subject::default_hotcache(), catalog, KEYS).await?;
        let requests = catalog.exchanges(shuffled_passes(KEYS));
        let floor = hotcache.imitated_by(Subject::Floor, requests).await?;
        Ok([hotcache, floor])
    })
    .await
}
