//! Whether a purge takes longer in a large cache, and what many purges leave behind.

use std::time::Instant;

use anyhow::{Result, ensure};
use hotcache_kit::{ADMIN_TOKEN, Client, HOST, Origin, json};

use super::Settings;
use crate::KIB;
use crate::catalog::{Catalog, LONG_LIFETIME, requested_id};
use crate::cost::{Contender, compare};
use crate::load::{Exchange, Pool, millis_since, purge};
use crate::report::{Report, Row, Target, Unit};
use crate::servers::{Server, Subject};
use crate::stats::median;

/// Entries fall into this many groups, each with its own tag and path prefix.
const GROUPS: usize = 100;

type Selector = fn(usize) -> String;
const BY_TAG: Selector = |group| format!("tag=group-{group}");
const BY_PREFIX: Selector = |group| format!("prefix=http://{HOST}/groups/{group}/");
const BY_URL: Selector = |group| format!("url=http://{HOST}/groups/{group}/0");

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    duration(report).await?;
    aftermath(settings, report).await
}

async fn duration(report: &mut Report) -> Result<()> {
    let catalog = Catalog::Noise(100);
    let origin = tagging_origin(&catalog).await;
    let large = filled(&origin, &catalog, 100_000).await?;
    let small = filled(&origin, &catalog, 1_000).await?;
    let clients = [Client::http1(large.addr).await, Client::http1(small.addr).await];
    let halves = [("tag", BY_TAG, 0..GROUPS / 2), ("prefix", BY_PREFIX, GROUPS / 2..GROUPS)];
    for (kind, selector, groups) in halves {
        let mut millis = [Vec::new(), Vec::new()];
        for group in groups {
            for (client, millis) in clients.iter().zip(&mut millis) {
                let sent = Instant::now();
                purge(client, selector(group)).await?;
                millis.push(millis_since(sent));
                let after = grouped(&catalog, group).perform(client).await?;
                ensure!(!after.is_hit(), "an entry outlived the purge {}", selector(group));
            }
        }
        let [large, small] = millis.map(median);
        let measure = format!("Purge by {kind} among 100,000 entries: time against 1,000");
        let row = Row::check(measure, large / small, Unit::Times, Target::AtMost(2.0));
        report.add(row.from(format_args!("{large:.2} ms against {small:.2} ms")));
    }
    Ok(())
}

async fn aftermath(settings: &Settings, report: &mut Report) -> Result<()> {
    const UNRELATED: usize = 2_000;
    let catalog = Catalog::Noise(KIB);
    let holding = async || {
        Contender::holding_at(hotcache(), tagging_origin(&catalog).await, &catalog, UNRELATED).await
    };
    let mut kept = Vec::new();
    let [purged, untouched] = compare(settings, async || {
        let purged = holding().await?;
        // Every one is different, and selects nothing that is held.
        let selectors = (GROUPS..).zip([BY_TAG, BY_PREFIX, BY_URL].iter().cycle());
        let purges = selectors.map(|(group, selector)| selector(group)).take(100_000);
        purged.pool.run(purges, purge).await?;
        let held = purged.pool.count_held(catalog.exchanges(0..UNRELATED)).await?;
        kept.push(100.0 * held as f64 / UNRELATED as f64);
        Ok([purged.warm(UNRELATED).await?, holding().await?.warm(UNRELATED).await?])
    })
    .await?;
    report.add(purged.at_most(1.05, &untouched, "Hit after 100,000 purges: CPU against none"));
    let measure = "Unrelated entries that still hit after them";
    report.add(Row::check(measure, median(kept), Unit::Percent, Target::AtLeast(95.0)));
    Ok(())
}

fn hotcache() -> Subject {
    Subject::Hotcache(json!({"memory": "128MiB", "admin": {"token": ADMIN_TOKEN}}))
}

async fn tagging_origin(catalog: &Catalog) -> Origin {
    let catalog = catalog.clone();
    Origin::start(move |request| {
        let group = requested_id(request).unwrap_or(0) % GROUPS;
        catalog.reply(request, LONG_LIFETIME).header("surrogate-key", format!("group-{group}"))
    })
    .await
}

fn grouped(catalog: &Catalog, id: usize) -> Exchange {
    Exchange { target: format!("/groups/{}/{id}", id % GROUPS), body: catalog.body(id) }
}

async fn filled(origin: &Origin, catalog: &Catalog, entries: usize) -> Result<Server> {
    let server = hotcache().start(origin, 2).await?;
    let pool = Pool::connect(server.addr, 32).await;
    pool.perform((0..entries).map(|id| grouped(catalog, id))).await?;
    let held = pool.count_held((0..1_000).map(|id| grouped(catalog, id))).await?;
    ensure!(held >= 950, "{entries} entries do not fit: {held} of the first 1,000 are held");
    Ok(server)
}
