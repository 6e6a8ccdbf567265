//! Runs http-tests/cache-tests against the module in Envoy, and fails below the promised counts.

mod score;
mod suite;

use std::path::Path;

use anyhow::{Result, ensure};
use hotcache_kit::config::{ORIGIN, typed};
use hotcache_kit::{Envoy, json, repo_path};
use score::{Kind, score};
use suite::Suite;

const CONFIG: &str = "rules: [{audience: anonymous, heuristic_ttl: 10%, stale_if_error: 1m}]";
const PROMISED: [(Kind, usize); 2] = [(Kind::Required, 155), (Kind::Optimal, 92)];
const RESULTS: &str = "dist/conformance.json";

#[tokio::main]
async fn main() -> Result<()> {
    let suite = Suite::open(std::env::args_os().nth(1).unwrap_or_default().into())?;
    let tests = suite.tests().await?;

    let dir = tempfile::tempdir()?;
    let socket = dir.path().join("origin.sock");
    let _origin = suite.start_origin(&socket).await?;
    let envoy = start_envoy(&socket).await;
    println!("Running the suite with `{CONFIG}`. It takes about a minute.");
    let results = suite.run(envoy.addr()).await?;
    std::fs::write(repo_path(RESULTS), serde_json::to_vec_pretty(&results)?)?;

    let mut kept = true;
    for (kind, promised) in PROMISED {
        let score = score(kind, &tests, &results);
        println!(
            "\n{kind:?}: {} of {} passed",
            score.passed,
            score.passed + score.not_passed.len()
        );
        for (id, why) in &score.not_passed {
            println!("  {id}: {why}");
        }
        kept &= score.passed >= promised;
    }
    println!("\nThe suite's own results are in {RESULTS}.");
    ensure!(kept, "fewer tests passed than {PROMISED:?}");
    Ok(())
}

async fn start_envoy(origin: &Path) -> Envoy {
    let http1 = json!({"allow_custom_methods": true});
    let message = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    let options = json!({
        // Node closes a connection after five idle seconds, perhaps just as Envoy reuses it.
        "common_http_protocol_options": {"idle_timeout": "2s"},
        "explicit_http_config": {"http_protocol_options": http1},
    });
    let endpoint = json!({"endpoint": {"address": {"pipe": {"path": origin}}}});
    let cluster = json!({
        "name": ORIGIN,
        "load_assignment": {"cluster_name": ORIGIN, "endpoints": [{"lb_endpoints": [endpoint]}]},
        "typed_extension_protocol_options": {message: typed(message, options)},
    });
    let manager = json!({"proxy_100_continue": true, "http_protocol_options": http1});
    Envoy::builder().cluster(cluster).hcm(manager).config(CONFIG).start().await
}
