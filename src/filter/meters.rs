//! The metrics of [`Metric`], as Envoy stats.

use std::cell::Cell;

use proxy_wasm::types::MetricType;
use strum::IntoEnumIterator;

use super::abi;
use crate::config::Config;
use crate::metrics::{Kind, MAX_RULE_SERIES, Metric};
use crate::time::Instant;

/// A host call is a noticeable part of a hit, so past this many in a tick, a rule's hits wait for
/// the next tick to be counted. The process's total never waits.
const PROMPT_HITS: u32 = 64;

/// Envoy's id for each metric, by its place in the table.
type Series = Vec<Option<u32>>;

pub struct Meters {
    totals: Series,
    /// The last is shared by all further rules.
    rules: Vec<Series>,
    prompt_hits: u32,
    /// In the order of `rules`.
    deferred_hits: [u64; MAX_RULE_SERIES + 1],
}

impl Meters {
    pub fn define(config: &Config) -> Self {
        let series = |rule: Option<&str>| {
            let define = |metric: Metric| {
                let kind = match metric.kind() {
                    Kind::Counter => MetricType::Counter,
                    Kind::Gauge => MetricType::Gauge,
                    Kind::Histogram => MetricType::Histogram,
                };
                let is_wanted = rule.is_none() || metric.is_per_rule();
                is_wanted.then(|| abi::define_metric(kind, &metric.series(rule))).flatten()
            };
            Metric::iter().map(define).collect()
        };
        let names = config.rules.iter().take(MAX_RULE_SERIES).map(|rule| &*rule.name);
        let overflow = (config.rules.len() > MAX_RULE_SERIES).then_some("other");
        Self {
            totals: series(None),
            rules: names.chain(overflow).map(|name| series(Some(name))).collect(),
            prompt_hits: 0,
            deferred_hits: [0; _],
        }
    }

    pub fn measure(&self, metric: Metric, value: u64) {
        record(&self.totals, metric, value);
    }

    /// Envoy has no stat for a VM that has trapped, but this one then grows more slowly. Every config
    /// in a VM calls it, and between them they count each millisecond once.
    pub fn count_uptime(&self, now: Instant) {
        thread_local!(static COUNTED_UNTIL_MS: Cell<Option<u64>> = const { Cell::new(None) });
        let now_ms = now.as_nanos() / 1_000_000;
        if let Some(before) = COUNTED_UNTIL_MS.replace(Some(now_ms)).filter(|&ms| ms < now_ms) {
            self.measure(Metric::VmUptimeMs, now_ms - before);
        }
    }

    pub fn measure_rule(&mut self, metric: Metric, rule: usize, value: u64) {
        let rule = rule.min(MAX_RULE_SERIES);
        if metric == Metric::Hits && self.prompt_hits >= PROMPT_HITS {
            self.deferred_hits.get_mut(rule).into_iter().for_each(|hits| *hits += value);
        } else if let Some(series) = self.rules.get(rule) {
            self.prompt_hits += u32::from(metric == Metric::Hits);
            record(series, metric, value);
        }
    }

    pub fn catch_up(&mut self) {
        self.prompt_hits = 0;
        for (series, hits) in
            self.rules.iter().zip(&mut self.deferred_hits).filter(|(_, hits)| **hits > 0)
        {
            record(series, Metric::Hits, std::mem::take(hits));
        }
    }
}

fn record(series: &Series, metric: Metric, value: u64) {
    let Some(&Some(id)) = series.get(metric as usize) else { return };
    match metric.kind() {
        Kind::Counter => abi::proxy_increment_metric(id, value.try_into().unwrap_or(i64::MAX)),
        Kind::Gauge | Kind::Histogram => abi::proxy_record_metric(id, value),
    };
}
