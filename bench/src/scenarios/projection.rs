//! Selecting fields from a held document, beside a plain hit on it.

use anyhow::{Result, ensure};
use fastrand::Rng;
use hotcache_kit::{Client, Value, json};

use super::Settings;
use crate::KIB;
use crate::catalog::Catalog;
use crate::cost::{Contender, compare};
use crate::documents::{project, random_fields};
use crate::load::{Exchange, get, send};
use crate::report::Report;
use crate::servers::Subject;

/// Many, so that remembering a few results does not pass for projecting.
const PROJECTIONS: usize = 500;

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let (usual, large) = (Catalog::products(1, 24 * KIB), Catalog::products(1, 240 * KIB));
    let [plain, usual, large] = compare(settings, async || {
        let plain = Contender::holding(hotcache(), &usual, 1).await?;
        Ok([plain, projecting(&usual).await?, projecting(&large).await?])
    })
    .await?;
    report.add(usual.at_most(2.0, &plain, "Projection of 24 KiB: CPU against a plain hit"));
    report.add(large.at_most(10.0, &usual, "Projection of 240 KiB: CPU against 24 KiB"));
    Ok(())
}

/// hotcache with projection and multi-get on `/items`.
pub fn hotcache() -> Subject {
    let rule = json!({
        "name": "items",
        "audience": "everyone",
        "projection": {"query": "fields"},
        "batch": {"path": "/items", "query": "ids", "item": "/items/{id}", "upstream": {}},
    });
    Subject::Hotcache(json!({"rules": [rule]}))
}

/// Measures `contender` on these targets, once each has answered with its JSON value. From then
/// on the bytes must stay the same, which is quick enough to check under load.
pub async fn asking_for_json(
    contender: Contender,
    expected: impl Iterator<Item = (String, Value)>,
) -> Result<Contender> {
    let learn = async |client: &Client, (target, value): (String, Value)| {
        let response = send(get(client, &target)).await?;
        let right = serde_json::from_slice::<Value>(&response.body).is_ok_and(|got| got == value);
        ensure!(right, "wrong answer for {target}: {response:?}");
        Ok(Exchange { target, body: response.body })
    };
    let exchanges = contender.pool.run(expected, learn).await?;
    Ok(contender.asking(exchanges.into_iter().cycle()))
}

async fn projecting(catalog: &Catalog) -> Result<Contender> {
    let document = serde_json::from_slice(&catalog.body(0))?;
    let mut rng = Rng::with_seed(7);
    let projections = (0..PROJECTIONS).map(|_| {
        let fields = random_fields(&mut rng);
        (format!("/items/0?fields={fields}"), project(&document, &fields))
    });
    asking_for_json(Contender::holding(hotcache(), catalog, 1).await?, projections).await
}
