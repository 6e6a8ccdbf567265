//! Where workers pool their tallies, a few times a second. It decides which keys are spread, and is
//! what `GET /status` shows.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::tally::Tally;
use crate::config::Config;
use crate::time::Instant;
use crate::url::Url;

/// How many of the hottest, largest and slowest keys are shown.
pub const TOP: usize = 10;
const MAX_KEYS: usize = 256;
const MAX_RULES: usize = 16_384;
const MAX_UNHEALTHY: usize = 256;
/// Rates are averages that forget with this time constant, in seconds.
const DECAY: f64 = 1.0;
const DEFAULT_HOT_SHARE: f64 = 0.01;
const DEFAULT_HOT_RATE: u32 = 50;
/// A spread key stays so down to this part of the thresholds, so that it does not flap.
const HYSTERESIS: f64 = 0.5;
const EXTREME_MEMORY: Duration = Duration::from_secs(600);
const VERDICT_MEMORY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub requests: u64,
    pub hits: u64,
    pub stale_hits: u64,
    pub coalesced: u64,
    pub misses: u64,
    pub bypasses: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, more: Self) {
        self.requests += more.requests;
        self.hits += more.hits;
        self.stale_hits += more.stale_hits;
        self.coalesced += more.coalesced;
        self.misses += more.misses;
        self.bypasses += more.bypasses;
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Board {
    at: Instant,
    pub total: Counts,
    pub rules: BTreeMap<String, RuleRow>,
    /// Spread keys first, then by rate.
    pub keys: Vec<KeyRow>,
    pub largest: BTreeMap<u64, Extreme>,
    pub slowest: BTreeMap<u64, Extreme>,
    /// By rule and cluster, when a worker last found it failing.
    pub unhealthy: BTreeMap<(String, Vec<u8>), Instant>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RuleRow {
    pub counts: Counts,
    rate: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KeyRow {
    pub id: u64,
    pub rule: String,
    pub url: Url,
    /// Requests a second.
    pub rate: f64,
    pub is_spread: bool,
}

/// One of the largest or slowest keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Extreme {
    pub rule: String,
    pub url: Url,
    pub amount: u64,
    pub(super) at: Instant,
}

/// A worker's news for the board.
pub struct Report<'a> {
    pub config: &'a Config,
    pub tally: &'a Tally,
    /// What the tally covers.
    pub window: Duration,
    pub unhealthy: &'a [(String, Vec<u8>)],
}

impl Board {
    pub fn add(&mut self, report: &Report<'_>, now: Instant) {
        self.decay_to(now);
        // Weighted so that a steady stream of requests settles at its true rate.
        let window = report.window.as_secs_f64().max(1e-3);
        let weight = (1.0 - (-window / DECAY).exp()) / window;
        self.add_rules(report, weight);
        self.add_keys(report, weight);
        self.judge_keys(report.config);
        add_extremes(&mut self.largest, &report.tally.largest, now);
        add_extremes(&mut self.slowest, &report.tally.slowest, now);
        self.unhealthy.retain(|_, at| now.since(*at) < VERDICT_MEMORY);
        let room = MAX_UNHEALTHY.saturating_sub(self.unhealthy.len());
        self.unhealthy
            .extend(report.unhealthy.iter().take(room).map(|origin| (origin.clone(), now)));
    }

    fn decay_to(&mut self, now: Instant) {
        let kept = (-now.since(self.at).as_secs_f64() / DECAY).exp();
        self.at = self.at.max(now);
        self.rules.values_mut().for_each(|rule| rule.rate *= kept);
        self.keys.iter_mut().for_each(|key| key.rate *= kept);
    }

    fn add_rules(&mut self, Report { config, tally, .. }: &Report<'_>, weight: f64) {
        let active =
            tally.counts.iter().enumerate().filter(|(_, counts)| **counts != Counts::default());
        for (index, &counts) in active {
            self.total += counts;
            let Some(rule) = config.rules.get(index) else { continue };
            if self.rules.len() >= MAX_RULES {
                self.rules.retain(|name, _| config.rules.iter().any(|rule| *rule.name == **name));
            }
            let row = self.rules.entry(rule.name.to_string()).or_default();
            row.counts += counts;
            row.rate += counts.requests as f64 * weight;
        }
    }

    fn add_keys(&mut self, Report { config, tally, .. }: &Report<'_>, weight: f64) {
        let places: BTreeMap<u64, usize> =
            self.keys.iter().zip(0..).map(|(key, at)| (key.id, at)).collect();
        for (id, key) in tally.candidates() {
            let rate = f64::from(key.requests) * weight;
            if let Some(row) = places.get(&id).and_then(|&at| self.keys.get_mut(at)) {
                row.rate += rate;
            } else if let Some(rule) = config.rules.get(key.rule) {
                let (rule, url) = (rule.name.to_string(), key.url.clone());
                self.keys.push(KeyRow { id, rule, url, rate, is_spread: false });
            }
        }
    }

    fn judge_keys(&mut self, config: &Config) {
        let spreading: BTreeMap<&str, _> = config
            .rules
            .iter()
            .filter_map(|rule| Some((&*rule.name, rule.replicas.as_ref()?)))
            .collect();
        for key in &mut self.keys {
            let rule_rate = self.rules.get(&key.rule).map_or(0.0, |rule| rule.rate);
            let leniency = if key.is_spread { HYSTERESIS } else { 1.0 };
            key.is_spread = spreading.get(key.rule.as_str()).is_some_and(|settings| {
                let share = settings.hot_share.map_or(DEFAULT_HOT_SHARE, |share| share.0);
                let rate = settings.hot_rate.map_or(DEFAULT_HOT_RATE, |rate| rate.0);
                key.rate > leniency * (share * rule_rate).max(rate.into())
            });
        }
        self.keys.retain(|key| key.rate > 1e-6);
        self.keys.sort_by(|a, b| b.is_spread.cmp(&a.is_spread).then(b.rate.total_cmp(&a.rate)));
        self.keys.truncate(MAX_KEYS);
    }
}

fn add_extremes(top: &mut BTreeMap<u64, Extreme>, news: &BTreeMap<u64, Extreme>, now: Instant) {
    top.extend(news.iter().map(|(id, key)| (*id, Extreme { at: now, ..key.clone() })));
    top.retain(|_, key| now.since(key.at) < EXTREME_MEMORY);
    while top.len() > TOP {
        let least = top.iter().min_by_key(|(_, key)| key.amount).map(|(id, _)| *id);
        top.retain(|id, _| Some(*id) != least);
    }
}
