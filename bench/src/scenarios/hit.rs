//! A hit on one hot key, beside the reference filters and every peer.

use std::iter::repeat;

use anyhow::Result;

use super::Settings;
use crate::KIB;
use crate::catalog::Catalog;
use crate::chart::{Chart, Plot};
use crate::cost::{Contender, Cost, compare};
use crate::report::{Report, Row};
use crate::servers::{Subject, Tuning};

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let mut groups = Vec::new();
    for kib in [1, 24, 256] {
        let catalog = Catalog::products(1, kib * KIB);
        let requests = || repeat(catalog.exchange(0));
        let cache = async |subject| Contender::holding(subject, &catalog, 1).await;
        let costs = compare(settings, async || {
            let mut hotcache = cache(Subject::default_hotcache()).await?;
            let floor = hotcache.imitated_by(Subject::Floor, requests()).await?;
            let bare = hotcache.imitated_by(Subject::Bare, requests()).await?;
            let cache_v2 = cache(Subject::CacheV2).await?;
            let varnish = cache(Subject::Varnish(Tuning::default())).await?;
            let nginx = cache(Subject::Nginx(Tuning::default())).await?;
            Ok([hotcache, floor, bare, cache_v2, varnish, nginx])
        })
        .await?;

        let [hotcache, floor, ..] = &costs;
        let list = |figure: fn(&Cost) -> String| {
            costs.each_ref().map(|cost| format!("{} {}", cost.name, figure(cost))).join(", ")
        };
        report.add(hotcache.at_most(
            1.10,
            floor,
            format!("Hot hit, {kib} KiB: CPU against the floor"),
        ));
        report.add(Row::note(
            format!("Hot hit, {kib} KiB: CPU, µs"),
            list(|cost| format!("{:.1}", cost.cpu_micros())),
        ));
        report.add(Row::note(
            format!("Hot hit, {kib} KiB: p99, ms"),
            list(|cost| format!("{:.2}", cost.p99_millis())),
        ));
        let bars = costs.iter().map(|cost| (cost.name.into(), cost.cpu_micros())).collect();
        groups.push((format!("{kib} KiB"), bars));
    }
    let title = "Server CPU per hit, µs (less is better)".into();
    report.draw(Chart { name: "hit", title, plot: Plot::Bars(groups) });
    Ok(())
}
