//! The command on its own: no Envoy runs.

mod check;
mod manifests;
#[path = "../support/programs.rs"]
mod programs;
mod purge;
mod surroundings;

use programs::{Run, hotcache, repo_text};

#[tokio::test]
async fn every_subcommand_has_help() {
    for subcommand in ["check", "purge", "status", "top", "schema", "tier", "feed", "bootstrap"] {
        hotcache(["--help"]).run().await.exits(0).says(subcommand);
        hotcache([subcommand, "--help"])
            .run()
            .await
            .exits(0)
            .says(&format!("Usage: hotcache {subcommand}"));
    }
}

#[tokio::test]
async fn the_committed_schema_is_current() {
    let generated = hotcache(["schema"]).run().await;
    assert!(
        generated.exits(0).stdout == repo_text("envoy/hotcache.schema.json"),
        "run `make schema`"
    );
}

#[tokio::test]
async fn top_away_from_a_terminal_points_to_status() {
    let port = hotcache_kit::Port::reserve();
    hotcache(["top", &port.addr().to_string()]).run().await.exits(1).says("hotcache status --json");
}
