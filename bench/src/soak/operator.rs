//! What happens to the cache during the soak: purges, config pushes and a module upgrade.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use hotcache_kit::{ADMIN_TOKEN, Client, Envoy, HOST, Value, json, module_path, sleep_ms};
use tokio::time::sleep;

use super::world::{GRACE, LIFETIME, Section, TAGS, World};
use crate::load::purge;

const PUSHES: u32 = 11;
/// Early enough that memory settles again before the end.
const UPGRADE_AT_PUSH: u32 = 3;

/// The configuration after this many pushes. Every other one halves the rules' lifetimes.
pub fn config(push: u32) -> Value {
    let millis = |duration: Duration| format!("{}ms", duration.as_millis());
    let (lifetime, grace) = (millis(LIFETIME / (1 + push % 2)), millis(GRACE));
    json!({
        // Far less than the origin has, so that entries are evicted all the time.
        "memory": "8MiB",
        "admin": {"token": ADMIN_TOKEN},
        "rules": [
            {
                "name": "profiles",
                "match": {"path_prefix": "/profiles"},
                "audience": "everyone",
                "default_ttl": lifetime,
                "stale_while_revalidate": grace,
                "stale_if_error": grace,
                "version_header": "x-version",
                "projection": {"query": "fields"},
                "batch": {"path": "/profiles", "query": "ids", "item": "/profiles/{id}"},
                "replicas": {"count": 4},
            },
            {
                "name": "inbox",
                "match": {"path_prefix": "/inbox"},
                "audience": "user",
                "identity": [{"header": "x-user-id"}],
                "default_ttl": lifetime,
                "stale_while_revalidate": grace,
            },
            {"name": "rest"},
        ],
    })
}

/// Changes an id's data and purges it, again and again. Gives the number of purges.
pub async fn change_and_purge(world: &World, envoy: &Envoy, end: Instant) -> Result<usize> {
    let (mut rng, mut purges) = (Rng::with_seed(12), 0);
    while Instant::now() < end {
        let id = world.popularity.sample(&mut rng);
        let version = world.change(id);
        let in_each_section = |kind: &str| {
            Section::ALL
                .map(|section| format!("{kind}=http://{HOST}{}/{id}", section.path()))
                .to_vec()
        };
        let selectors = match rng.u16(..1000) {
            0 => vec!["all=true".into()],
            1..100 => in_each_section("prefix"),
            100..400 => vec![format!("tag=tag-{}", id % TAGS)],
            _ => in_each_section("url"),
        };
        let soft = rng.u8(..5) == 0;
        // A new connection, so that purges land on different workers.
        let client = Client::http1(envoy.addr()).await;
        for selector in &selectors {
            purge(&client, format!("{selector}&soft={soft}")).await?;
        }
        if !soft {
            world.acknowledge_purge(id, version);
        }
        purges += selectors.len();
        sleep_ms(50).await;
    }
    Ok(purges)
}

/// Spreads the pushes over `duration`, and gives their number.
pub async fn push_and_upgrade(envoy: &Envoy, duration: Duration) -> Result<u32> {
    // An empty custom section named "v2" makes it another module to Envoy, which starts new VMs.
    let upgraded = tempfile::NamedTempFile::new()?;
    fs::write(&upgraded, [&fs::read(module_path())?[..], b"\x00\x03\x02v2"].concat())?;

    let mut plugin = envoy.plugin();
    for push in 1..=PUSHES {
        sleep(duration / (PUSHES + 1)).await;
        if push == UPGRADE_AT_PUSH {
            plugin = plugin.module(upgraded.path());
        }
        plugin = plugin.config(config(push));
        ensure!(envoy.try_push(&plugin).await, "Envoy rejected a push:\n{}", envoy.log());
    }
    Ok(PUSHES)
}
