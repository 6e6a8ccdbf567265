//! Builds the reply to `GET /status`.

use std::collections::BTreeMap;

use bstr::ByteSlice;

use super::api::{HotKey, LargeKey, Memory, RuleStatus, SlowKey, Status, Traffic};
use crate::config::{Config, Rule};
use crate::hot::board::{Board, Counts, Extreme, TOP};
use crate::store::{Partition, SharedMemory, Store, Usage};

pub fn status(config: &Config, board: &Board, store: &Store<impl SharedMemory>) -> Status {
    let rule_status = |rule: &Rule| {
        let failing = board.unhealthy.keys().filter(|(name, _)| *name == *rule.name);
        let unhealthy_clusters: Vec<_> =
            failing.map(|(_, cluster)| cluster.to_str_lossy().into()).collect();
        RuleStatus {
            name: rule.name.to_string(),
            traffic: board.rules.get(&*rule.name).map(|row| row.counts).unwrap_or_default().into(),
            memory: rule.memory.map(|_| store.usage_of(Partition::of(rule)).into()),
            healthy: unhealthy_clusters.is_empty(),
            unhealthy_clusters,
        }
    };
    let mut hottest: Vec<_> = board.keys.iter().collect();
    hottest.sort_by(|a, b| b.rate.total_cmp(&a.rate));
    let hottest = hottest.into_iter().take(TOP).map(|key| HotKey {
        url: key.url.for_display(),
        rule: key.rule.clone(),
        requests_per_second: (key.rate * 10.0).round() / 10.0,
        spread: key.is_spread,
    });
    Status {
        version: env!("CARGO_PKG_VERSION").into(),
        memory: store.usage().into(),
        entries: store.entries().try_into().unwrap_or(0),
        traffic: board.total.into(),
        rules: config.rules.iter().map(rule_status).collect(),
        hottest: hottest.collect(),
        largest: ranked(&board.largest, |url, rule, bytes| LargeKey { url, rule, bytes }),
        slowest: ranked(&board.slowest, |url, rule, origin_ms| SlowKey { url, rule, origin_ms }),
    }
}

fn ranked<T>(keys: &BTreeMap<u64, Extreme>, show: impl Fn(String, String, u64) -> T) -> Vec<T> {
    let mut keys: Vec<_> = keys.values().collect();
    keys.sort_by_key(|key| std::cmp::Reverse(key.amount));
    keys.into_iter().map(|key| show(key.url.for_display(), key.rule.clone(), key.amount)).collect()
}

impl From<Counts> for Traffic {
    fn from(Counts { hits, stale_hits, coalesced, misses, bypasses, .. }: Counts) -> Self {
        let spared = hits + coalesced;
        let hit_ratio = (spared + misses > 0).then(|| spared as f64 / (spared + misses) as f64);
        Self { hits, stale_hits, coalesced, misses, bypasses, hit_ratio }
    }
}

impl From<Usage> for Memory {
    fn from(Usage { used, limit }: Usage) -> Self {
        Self { used: used.try_into().unwrap_or(0), limit: limit.try_into().unwrap_or(0) }
    }
}
