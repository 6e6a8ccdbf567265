//! Every config in the manual and under `envoy/` loads.

use std::path::PathBuf;

use hotcache_demo::Demo;
use hotcache_kit::config::filter;
use hotcache_kit::{
    ADMIN_TOKEN, Envoy, Origin, Plugin, Reply, Request, Value, envoy_binary, json, module_path,
    repo_path,
};
use serde::Deserialize;

use crate::programs::{Run, check, program, repo_text, tool};
use crate::smoke;

const TOKEN_VARIABLES: [&str; 2] = ["HOTCACHE_TOKEN", "HOTCACHE_TIER_TOKEN"];

struct Example {
    source: String,
    text: String,
}

fn files_under(path: PathBuf, extension: &str) -> Vec<PathBuf> {
    match std::fs::read_dir(&path) {
        Ok(entries) => {
            entries.flat_map(|entry| files_under(entry.unwrap().path(), extension)).collect()
        }
        Err(_) => {
            Vec::from_iter(path.extension().is_some_and(|found| found == extension).then_some(path))
        }
    }
}

fn read(path: PathBuf) -> Example {
    Example { source: path.display().to_string(), text: std::fs::read_to_string(path).unwrap() }
}

/// The files under `envoy/` that configure the filter, and the manual's `yaml` blocks. A block that holds no
/// config is marked `yaml fragment`.
fn examples() -> Vec<Example> {
    let configures_the_filter = |file: &Example| {
        ["pluginConfig:", "EnvoyExtensionPolicy", "typed_config:"]
            .iter()
            .any(|sign| file.text.contains(sign))
    };
    let mut examples: Vec<_> = files_under(repo_path("envoy"), "yaml")
        .into_iter()
        .map(read)
        .filter(configures_the_filter)
        .collect();
    for page in ["README.md", "docs"]
        .into_iter()
        .flat_map(|path| files_under(repo_path(path), "md"))
        .filter(|path| path.exists())
        .map(read)
    {
        for (start, fence) in page.text.match_indices("```yaml\n") {
            let source = format!("{}:{}", page.source, page.text[..start].lines().count() + 1);
            examples.push(Example {
                source,
                text: page.text[start + fence.len()..].split("```").next().unwrap().into(),
            });
        }
    }
    assert!(examples.len() >= 12, "only {} examples were found", examples.len());
    examples
}

impl Example {
    /// What the filter would be handed, unless this is Envoy's own configuration.
    fn plugin_config(&self) -> Option<String> {
        let first =
            Value::deserialize(yaml_serde::Deserializer::from_str(&self.text).next()?).unwrap();
        let embedded = ["/spec/pluginConfig", "/spec/wasm/pluginConfig", "/spec/wasm/0/config"];
        let embedded =
            embedded.iter().find_map(|pointer| first.pointer(pointer)).map(Value::to_string);
        embedded.or_else(|| (!self.text.contains("typed_config")).then(|| self.text.clone()))
    }
}

#[tokio::test]
async fn check_passes_every_example() {
    let mut failures = String::new();
    for Example { source, text } in examples() {
        let checked = check(&text, &["--strict", "--allow", "chain-unknown"]).await;
        if checked.code != Some(0) {
            failures += &format!("{source}{}", checked.stdout);
        }
    }
    assert!(failures.is_empty(), "{failures}");
}

#[tokio::test]
async fn the_module_loads_every_example() {
    let origin = Origin::start(|_| Reply::ok("")).await;
    let variables: serde_json::Map<_, _> =
        TOKEN_VARIABLES.iter().map(|&name| (name.into(), ADMIN_TOKEN.into())).collect();
    let plugin = Plugin::new("")
        .with(json!({"vm_config": {"environment_variables": {"key_values": variables}}}));
    let envoy = Envoy::builder().origin(&origin).plugin(plugin.clone()).start().await;
    for example in examples() {
        let Some(config) = example.plugin_config() else { continue };
        assert!(
            envoy.try_push(&plugin.clone().config(config)).await,
            "Envoy rejected {}",
            example.source
        );
    }
}

#[tokio::test]
async fn envoy_validates_every_full_file() {
    let bootstraps: Vec<_> = examples()
        .into_iter()
        .filter(|example| example.text.contains("static_resources:"))
        .collect();
    assert!(!bootstraps.is_empty());
    for Example { text, .. } in bootstraps {
        let text = text.replace("dist/hotcache.wasm", module_path().to_str().unwrap());
        let mut envoy = program(envoy_binary());
        envoy.envs(TOKEN_VARIABLES.map(|name| (name, ADMIN_TOKEN))).args([
            "--mode",
            "validate",
            "--config-yaml",
            &text,
        ]);
        envoy.run().await.exits(0);
    }
}

#[tokio::test]
async fn check_finds_a_misplaced_filter_in_a_running_envoys_config_dump() {
    let origin = Origin::start(|_| Reply::ok("")).await;
    let rbac = filter("rbac", "v3.RBAC", json!({}));
    let envoy =
        Envoy::builder().origin(&origin).config("rules: [{name: a}]").after(rbac).start().await;
    let dump = Request::to(envoy.admin_addr(), "GET", "/config_dump").await;
    let checked = check(&dump.body, &["--json"]).await;
    let configs = checked.exits(1).says("before-authorization").json()["configs"].take();
    assert_eq!((configs.as_array().unwrap().len(), &configs[0]["rules"]), (1, &json!(["a"])));
}

#[tokio::test]
async fn compose_accepts_its_file_and_publishes_on_loopback_only() {
    let config = tool("docker-compose")
        .args(["--file", "envoy/compose/compose.yaml", "config", "--format", "json"])
        .run()
        .await;
    for service in config.exits(0).json()["services"].as_object().unwrap().values() {
        let list = |key: &str| service[key].as_array().into_iter().flatten();
        assert!(list("ports").all(|port| port["host_ip"] == "127.0.0.1"), "{service}");
        assert!(
            list("volumes")
                .all(|volume| PathBuf::from(volume["source"].as_str().unwrap()).exists()),
            "{service}"
        );
    }
}

#[tokio::test]
async fn the_compose_entry_point_adapts_the_demos_config() {
    let start = || {
        let mut start = program(repo_path("envoy/compose/start-envoy"));
        start.env("HOTCACHE_TOKEN", ADMIN_TOKEN);
        start
    };
    start()
        .env("ENVOY", "echo")
        .run()
        .await
        .says("address: service,")
        .never_says("127.0.0.1")
        .never_says("# admin:");
    start().env("ENVOY", envoy_binary()).args(["--mode", "validate"]).run().await.exits(0);
    assert!(repo_text("envoy/compose/compose.yaml").contains("envoy/compose/start-envoy"));
}

#[tokio::test]
async fn the_smoke_tests_pass_against_the_demo() {
    let demo = Demo::start_on_free_ports().await.unwrap();
    smoke::the_example_works(demo.addr, hotcache_demo::TOKEN).await;
}
