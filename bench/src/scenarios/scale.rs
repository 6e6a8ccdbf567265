//! Whether a hit costs more with many rules or many entries.

use anyhow::Result;
use hotcache_kit::json;

use super::Settings;
use crate::KIB;
use crate::catalog::Catalog;
use crate::cost::{Contender, compare};
use crate::report::Report;
use crate::servers::Subject;

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let catalog = Catalog::products(1, KIB);
    let with_rules = async |count| Contender::holding(last_of_rules(count), &catalog, 1).await;
    let [many, one] =
        compare(settings, async || Ok([with_rules(1_000).await?, with_rules(1).await?])).await?;
    report.add(many.at_most(1.15, &one, "Hit on the last of 1,000 rules: CPU against one rule"));

    let catalog = Catalog::Noise(100);
    let roomy = || Subject::Hotcache(json!({"memory": "128MiB"}));
    let with_entries = async |count| Contender::holding(roomy(), &catalog, count).await;
    let [many, few] =
        compare(settings, async || Ok([with_entries(100_000).await?, with_entries(10_000).await?]))
            .await?;
    report.add(many.at_most(1.15, &few, "Hits over 100,000 entries: CPU against 10,000"));
    Ok(())
}

/// `count` rules, of which only the last matches.
fn last_of_rules(count: usize) -> Subject {
    let names = (1..count).map(|number| format!("service{number}")).chain(["items".into()]);
    let rule = |name: String| json!({"match": {"path_prefix": format!("/{name}/")}, "name": name});
    Subject::Hotcache(json!({"rules": names.map(rule).collect::<Vec<_>>()}))
}
