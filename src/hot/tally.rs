//! What one worker counts between two reports to the [board](super::board).
//!
//! Keys are counted by *sample and hold*: a table takes the first keys it sees, counts those
//! exactly, and at each report frees its colder half. A key with a share `p` of the traffic gets in
//! with odds `1 - (1 - p)^n` for `n` free places, and then stays. A request costs one hash lookup.

use std::collections::{BTreeMap, HashMap};

use foldhash::fast::FixedState;

use super::board::{Counts, Extreme};
use crate::config::Config;
use crate::metrics::Metric;
use crate::url::Url;

/// Over all the rules that have `replicas`; each has its own table, so none can crowd out another.
const SPREADABLE_KEYS: usize = 2048;
const MAX_TABLE: usize = 256;
const MIN_TABLE: usize = 8;
/// Of a host and of a path. Only the start of a URL is ever shown.
const KEPT_LEN: usize = 256;

pub(super) struct Candidate {
    pub rule: usize,
    pub url: Url,
    pub requests: u32,
    /// Earlier windows' requests, halved at each report.
    history: u32,
}

struct KeyTable {
    keys: HashMap<u64, Candidate, FixedState>,
    capacity: usize,
}

pub struct Tally {
    /// The first is shared by all rules without `replicas`.
    tables: Vec<KeyTable>,
    table_of_rule: Vec<usize>,
    /// By rule, with the requests that matched none at the end.
    pub(super) counts: Vec<Counts>,
    pub(super) largest: BTreeMap<u64, Extreme>,
    pub(super) slowest: BTreeMap<u64, Extreme>,
}

impl Tally {
    pub fn new(config: &Config) -> Self {
        let table = |capacity| KeyTable { keys: HashMap::default(), capacity };
        let spreading = config.rules.iter().filter(|rule| rule.replicas.is_some()).count();
        let mut tables = vec![table(MAX_TABLE / 2)];
        let table_of_rule = config.rules.iter().map(|rule| {
            rule.replicas.as_ref().map_or(0, |_| {
                tables.push(table((SPREADABLE_KEYS / spreading).clamp(MIN_TABLE, MAX_TABLE)));
                tables.len() - 1
            })
        });
        Self {
            table_of_rule: table_of_rule.collect(),
            tables,
            counts: vec![Counts::default(); config.rules.len() + 1],
            largest: BTreeMap::new(),
            slowest: BTreeMap::new(),
        }
    }

    /// `id` names the rule and URL.
    pub fn note_request(&mut self, rule: usize, id: u64, url: &Url) {
        self.counts.get_mut(rule).into_iter().for_each(|counts| counts.requests += 1);
        let table = self.table_of_rule.get(rule).and_then(|&table| self.tables.get_mut(table));
        let Some(KeyTable { keys, capacity }) = table else { return };
        if let Some(candidate) = keys.get_mut(&id) {
            candidate.requests = candidate.requests.saturating_add(1);
        } else if keys.len() < *capacity {
            keys.insert(id, Candidate { rule, url: shorten(url), requests: 1, history: 0 });
        }
    }

    pub fn note_outcome(&mut self, rule: Option<usize>, metric: Metric) {
        let index = rule.unwrap_or(self.table_of_rule.len());
        let Some(counts) = self.counts.get_mut(index) else { return };
        match metric {
            Metric::Hits | Metric::ShadowHits => counts.hits += 1,
            Metric::StaleHits => counts.stale_hits += 1,
            Metric::Coalesced => counts.coalesced += 1,
            Metric::Misses | Metric::ShadowMisses => counts.misses += 1,
            Metric::Bypasses => counts.bypasses += 1,
            _ => {}
        }
    }

    pub fn note_size(&mut self, rule: &str, id: u64, url: &Url, bytes: u64) {
        note_extreme(&mut self.largest, rule, id, url, bytes);
    }

    pub fn note_latency(&mut self, rule: &str, id: u64, url: &Url, millis: u64) {
        note_extreme(&mut self.slowest, rule, id, url, millis);
    }

    /// The keys asked for since the last report.
    pub(super) fn candidates(&self) -> impl Iterator<Item = (u64, &Candidate)> {
        self.tables.iter().flat_map(|table| {
            // In a crowded table, one request is noise.
            let least = if table.keys.len() < table.capacity { 1 } else { 2 };
            table
                .keys
                .iter()
                .map(|(id, key)| (*id, key))
                .filter(move |(_, key)| key.requests >= least)
        })
    }

    pub fn start_window(&mut self) {
        self.counts.fill(Counts::default());
        self.largest.clear();
        self.slowest.clear();
        for KeyTable { keys, capacity } in &mut self.tables {
            let mut heats = Vec::with_capacity(keys.len());
            for key in keys.values_mut() {
                key.history = key.history.saturating_add(std::mem::take(&mut key.requests)) / 2;
                heats.push(key.history);
            }
            heats.sort_unstable_by(|a, b| b.cmp(a));
            let bar = heats.get(*capacity / 2).copied().unwrap_or(0);
            keys.retain(|_, key| key.history > bar);
        }
    }
}

fn shorten(url: &Url) -> Url {
    let [host, target] =
        [url.host(), url.target()].map(|part| part.get(..KEPT_LEN).unwrap_or(part));
    Url::new(host, target)
}

fn note_extreme(top: &mut BTreeMap<u64, Extreme>, rule: &str, id: u64, url: &Url, amount: u64) {
    if top.len() >= super::board::TOP && !top.contains_key(&id) {
        match top.iter().min_by_key(|(_, key)| key.amount) {
            Some((&least, key)) if key.amount < amount => top.remove(&least),
            _ => return,
        };
    }
    top.insert(id, Extreme { rule: rule.into(), url: shorten(url), amount, ..Extreme::default() });
}
