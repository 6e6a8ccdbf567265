//! A multi-get of held documents, beside a hit for each.

use anyhow::Result;
use fastrand::Rng;
use hotcache_kit::{Value, json};
use serde_json::Map;

use super::Settings;
use super::projection::{asking_for_json, hotcache};
use crate::KIB;
use crate::catalog::Catalog;
use crate::cost::{Contender, compare};
use crate::report::{Report, Row, Target, Unit};

const KEYS: usize = 1_000;
const BATCHES: usize = 20;

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let catalog = Catalog::products(KEYS, 2 * KIB);
    let documents = parse_all(&catalog, KEYS)?;
    let holding = async || Contender::holding(hotcache(), &catalog, KEYS).await;
    let batching = async |size| {
        let mut rng = Rng::with_seed(8);
        let batches = (0..BATCHES).map(|_| {
            let ids = rng.choose_multiple(0..KEYS, size);
            (target(&ids), answer(&ids, |id| documents[id].clone()))
        });
        asking_for_json(holding().await?, batches).await
    };
    let [single, usual, large] = compare(settings, async || {
        Ok([holding().await?, batching(50).await?, batching(500).await?])
    })
    .await?;

    let measure = "Batch of 50 held 2 KiB documents: CPU against 50 hits";
    let row =
        Row::check(measure, usual.relative_to(&single) / 50.0, Unit::Times, Target::AtMost(0.25));
    report.add(row.from(format_args!("{usual} against 50 × {single}")));
    report.add(large.at_most(10.0, &usual, "Batch of 500: CPU against 50"));
    Ok(())
}

pub fn parse_all(catalog: &Catalog, keys: usize) -> Result<Vec<Value>> {
    (0..keys).map(|id| Ok(serde_json::from_slice(&catalog.body(id))?)).collect()
}

pub fn target(ids: &[usize]) -> String {
    format!("/items?ids={}", ids.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
}

/// The answer to a batch in which every id is found.
pub fn answer(ids: &[usize], item: impl Fn(usize) -> Value) -> Value {
    let results: Map<_, _> = ids.iter().map(|&id| (id.to_string(), item(id))).collect();
    Map::from_iter([("results".into(), results.into()), ("errors".into(), json!({}))]).into()
}
