//! Many proxies' status as one, and the tables that `status` and `top` both show.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use hotcache::admin::api::{Memory, RuleStatus, Status, Traffic};

use super::Answer;
use crate::text::{Table, percentage};

const KEYS_SHOWN: usize = 20;

/// Each proxy's status by its instance, so that one with two addresses counts once.
pub fn by_instance(answers: &[Answer<Status>]) -> BTreeMap<String, Status> {
    answers
        .iter()
        .filter_map(Answer::reply)
        .map(|reply| (reply.instance.clone(), reply.body.clone()))
        .collect()
}

/// Counts and rates add up; a key's size and origin time are the worst that any proxy saw.
pub fn merge(statuses: impl IntoIterator<Item = Status>) -> Status {
    let mut all = Status::default();
    for status in statuses {
        all.memory = add_memory(all.memory, status.memory);
        all.entries = all.entries.saturating_add(status.entries);
        all.traffic = combine(all.traffic, status.traffic, u64::saturating_add);
        all.rules.extend(status.rules);
        all.hottest.extend(status.hottest);
        all.largest.extend(status.largest);
        all.slowest.extend(status.slowest);
    }
    all.rules = fold_equal(all.rules, |rule| rule.name.clone(), add_rule);
    all.hottest = fold_equal(
        all.hottest,
        |key| (key.rule.clone(), key.url.clone()),
        |key, other| {
            key.requests_per_second += other.requests_per_second;
            key.spread |= other.spread;
        },
    );
    all.largest = fold_equal(
        all.largest,
        |key| (key.rule.clone(), key.url.clone()),
        |key, other| {
            key.bytes = key.bytes.max(other.bytes);
        },
    );
    all.slowest = fold_equal(
        all.slowest,
        |key| (key.rule.clone(), key.url.clone()),
        |key, other| {
            key.origin_ms = key.origin_ms.max(other.origin_ms);
        },
    );
    all.hottest.sort_by(|a, b| b.requests_per_second.total_cmp(&a.requests_per_second));
    all.largest.sort_by_key(|key| std::cmp::Reverse(key.bytes));
    all.slowest.sort_by_key(|key| std::cmp::Reverse(key.origin_ms));
    all
}

/// Folds each item into the first that has its name, keeping their order.
fn fold_equal<T, N: Ord>(
    items: Vec<T>,
    name: impl Fn(&T) -> N,
    fold: impl Fn(&mut T, T),
) -> Vec<T> {
    let mut positions = BTreeMap::new();
    let mut folded = Vec::new();
    for item in items {
        let position = *positions.entry(name(&item)).or_insert(folded.len());
        match folded.get_mut(position) {
            Some(first) => fold(first, item),
            None => folded.push(item),
        }
    }
    folded
}

fn add_rule(rule: &mut RuleStatus, other: RuleStatus) {
    rule.traffic = combine(rule.traffic, other.traffic, u64::saturating_add);
    rule.memory = rule.memory.into_iter().chain(other.memory).reduce(add_memory);
    rule.healthy &= other.healthy;
    rule.unhealthy_clusters.extend(other.unhealthy_clusters);
    rule.unhealthy_clusters.sort();
    rule.unhealthy_clusters.dedup();
}

fn add_memory(a: Memory, b: Memory) -> Memory {
    Memory { used: a.used.saturating_add(b.used), limit: a.limit.saturating_add(b.limit) }
}

/// Applies `operation` to each pair of counts, and works out the ratio afresh.
pub fn combine(a: Traffic, b: Traffic, operation: fn(u64, u64) -> u64) -> Traffic {
    let (hits, coalesced) = (operation(a.hits, b.hits), operation(a.coalesced, b.coalesced));
    let misses = operation(a.misses, b.misses);
    let spared = hits as f64 + coalesced as f64;
    let cacheable = spared + misses as f64;
    Traffic {
        hits,
        coalesced,
        misses,
        stale_hits: operation(a.stale_hits, b.stale_hits),
        bypasses: operation(a.bypasses, b.bypasses),
        hit_ratio: (cacheable > 0.0).then(|| spared / cacheable),
    }
}

pub fn memory_text(memory: Memory) -> String {
    format!("{} of {}", ByteSize(memory.used), ByteSize(memory.limit))
}

/// `count` writes a number of requests, as a total or as a rate.
pub fn rules(status: &Status, count: impl Fn(u64) -> String) -> Table {
    let rows = status.rules.iter().map(|rule| {
        let Traffic { hits, stale_hits, coalesced, misses, bypasses, hit_ratio } = rule.traffic;
        let origin = if rule.healthy {
            "ok".into()
        } else {
            format!("failing: {}", rule.unhealthy_clusters.join(", "))
        };
        [
            rule.name.clone(),
            percentage(hit_ratio),
            count(hits),
            count(stale_hits),
            count(coalesced),
            count(misses),
            count(bypasses),
            rule.memory.map_or("shared".into(), memory_text),
            origin,
        ]
    });
    Table::new(
        [
            "RULE",
            "HIT RATIO",
            "HITS",
            "STALE",
            "COALESCED",
            "MISSES",
            "BYPASSES",
            "MEMORY",
            "ORIGIN",
        ],
        rows,
    )
}

/// The hottest, largest and slowest keys, each with its title.
pub fn keys(status: &Status) -> [(&'static str, Table); 3] {
    let hottest = status.hottest.iter().take(KEYS_SHOWN).map(|key| {
        let spread = if key.spread { " spread" } else { "" };
        [format!("{:.0}/s{spread}", key.requests_per_second), key.url.clone()]
    });
    let largest = status
        .largest
        .iter()
        .take(KEYS_SHOWN)
        .map(|key| [ByteSize(key.bytes).to_string(), key.url.clone()]);
    let slowest = status
        .slowest
        .iter()
        .take(KEYS_SHOWN)
        .map(|key| [format!("{} ms", key.origin_ms), key.url.clone()]);
    [
        ("Hottest keys", Table::new(["RATE", "URL"], hottest)),
        ("Largest keys", Table::new(["SIZE", "URL"], largest)),
        ("Slowest keys", Table::new(["ORIGIN", "URL"], slowest)),
    ]
}

#[cfg(test)]
mod tests {
    use hotcache::admin::api::HotKey;

    use super::*;

    fn proxy(hits: u64, misses: u64, hottest: &[(&str, f64)]) -> Status {
        let traffic = Traffic { hits, misses, ..Traffic::default() };
        let hot = |&(url, requests_per_second): &(&str, f64)| HotKey {
            url: url.into(),
            rule: "r".into(),
            requests_per_second,
            spread: false,
        };
        Status {
            traffic,
            rules: vec![RuleStatus {
                name: "r".into(),
                traffic,
                healthy: misses == 0,
                ..RuleStatus::default()
            }],
            hottest: hottest.iter().map(hot).collect(),
            ..Status::default()
        }
    }

    #[test]
    fn the_hit_ratio_of_a_fleet_is_weighted_by_traffic() {
        let all = merge([proxy(90, 0, &[]), proxy(0, 10, &[])]);
        assert_eq!(all.traffic.hit_ratio, Some(0.9));
        assert_eq!(
            (all.rules.len(), all.rules[0].traffic.hit_ratio, all.rules[0].healthy),
            (1, Some(0.9), false)
        );
    }

    #[test]
    fn a_key_that_is_warm_everywhere_outranks_one_that_is_hot_in_one_place() {
        let all = merge([proxy(0, 0, &[("/a", 50.0), ("/b", 30.0)]), proxy(0, 0, &[("/b", 30.0)])]);
        let ranked: Vec<_> =
            all.hottest.iter().map(|key| (key.url.as_str(), key.requests_per_second)).collect();
        assert_eq!(ranked, [("/b", 60.0), ("/a", 50.0)]);
    }
}
