//! What looking for hot keys adds to a hit.

use anyhow::Result;
use fastrand::Rng;
use hotcache_kit::json;

use super::Settings;
use crate::KIB;
use crate::catalog::Catalog;
use crate::cost::{Contender, compare};
use crate::report::Report;
use crate::servers::Subject;
use crate::traffic::Zipf;

const KEYS: usize = 1_000;

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let catalog = Catalog::products(KEYS, KIB);
    let with_rule = async |rule| {
        let subject = Subject::Hotcache(json!({"rules": [rule]}));
        let (popularity, mut rng) = (Zipf::new(KEYS, 1.0), Rng::with_seed(5));
        let requests =
            catalog.exchanges(std::iter::repeat_with(move || popularity.sample(&mut rng)));
        anyhow::Ok(Contender::holding(subject, &catalog, KEYS).await?.asking(requests))
    };
    let replicas = json!({"count": 10, "user_id": {"header": "x-client-id"}});
    let [detecting, plain] = compare(settings, async || {
        let detecting = with_rule(json!({"name": "items", "replicas": replicas})).await?;
        Ok([detecting, with_rule(json!({"name": "items"})).await?])
    })
    .await?;
    report.add(detecting.at_most(1.03, &plain, "Hit with hot-key detection: CPU against without"));
    Ok(())
}
