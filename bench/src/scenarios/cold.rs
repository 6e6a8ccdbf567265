//! Hits on cold entries: 80 MB of JSON, which fits in the default 64 MiB only when compressed.

use anyhow::Result;

use super::Settings;
use super::spread::{KEYS, beside_the_floor};
use crate::catalog::Catalog;
use crate::report::Report;

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let [hotcache, floor] = beside_the_floor(settings, &Catalog::products(KEYS, 8_000)).await?;
    let measure = "Hit on a cold, compressed 8 KB entry: CPU against the floor";
    report.add(hotcache.at_most(2.5, &floor, measure));
    Ok(())
}
