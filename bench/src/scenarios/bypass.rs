//! A request that no rule matches, beside a wasm filter that does nothing.

use anyhow::Result;
use hotcache_kit::json;

use super::Settings;
use crate::KIB;
use crate::catalog::Catalog;
use crate::cost::{Contender, Expect, compare};
use crate::report::Report;
use crate::servers::Subject;

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let catalog = Catalog::Noise(KIB);
    let forwarding = async |subject| {
        let requests = catalog.exchanges(0..);
        Contender::start(subject, catalog.serve().await, Expect::Forwards, requests).await
    };
    let config = json!({"rules": [{"name": "other", "match": {"path_prefix": "/other/"}}]});
    let [hotcache, floor, nothing] = compare(settings, async || {
        let hotcache = forwarding(Subject::Hotcache(config.clone())).await?;
        Ok([hotcache, forwarding(Subject::BypassFloor).await?, forwarding(Subject::Nothing).await?])
    })
    .await?;
    report.add(hotcache.at_most(1.08, &nothing, "Bypass, 1 KiB: CPU against an empty filter"));
    report.add(floor.against(&nothing, "The same for a bypass's host calls alone"));
    Ok(())
}
