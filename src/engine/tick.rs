//! What happens on a timer: upkeep, leases, deadlines, and pooling what each worker has counted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Action, Engine, Stream};
use crate::config::Config;
use crate::hot::board::{Board, Report};
use crate::hot::tally::Tally;
use crate::metrics::{MAX_RULE_SERIES, Metric};
use crate::store::{LEASE, SharedMemory, StoreError, Table};
use crate::time::{Clocks, Instant};
use crate::url::Url;

/// How often [`Engine::handle_tick`] is to be called.
pub const TICK: Duration = Duration::from_millis(100);
const REPORT_PERIOD: Duration = Duration::from_millis(190);
/// A store that has not reported for this long has gone with its config.
const GAUGE_MEMORY: Duration = Duration::from_secs(5);
const GAUGES: [Metric; 5] = [
    Metric::Bytes,
    Metric::MemoryLimitBytes,
    Metric::Entries,
    Metric::HotKeys,
    Metric::UnhealthyOrigins,
];

pub(super) struct Reporting {
    pub tally: Tally,
    /// The ids of the keys that the board has found hot, sorted.
    spread: Vec<u64>,
    /// Only a VM that sees requests is a worker, with a share of the budget.
    pub is_worker: bool,
    reported_at: Option<Instant>,
    leases_renewed_at: Instant,
    unhealthy_rules: BTreeSet<usize>,
}

/// One store's part of the process's gauges.
#[derive(Serialize, Deserialize)]
struct Readings {
    values: [u64; GAUGES.len()],
    until: Instant,
}

impl Reporting {
    pub fn new(config: &Config) -> Self {
        Self {
            tally: Tally::new(config),
            spread: Vec::new(),
            is_worker: false,
            reported_at: None,
            leases_renewed_at: Instant::default(),
            unhealthy_rules: BTreeSet::new(),
        }
    }

    pub fn note_request(&mut self, rule: usize, id: u64, url: &Url) {
        self.is_worker = true;
        self.tally.note_request(rule, id, url);
    }

    pub fn is_spread(&self, id: u64) -> bool {
        self.spread.binary_search(&id).is_ok()
    }
}

impl<M: SharedMemory> Engine<M> {
    pub fn handle_tick(&mut self, Clocks { now, .. }: Clocks) {
        let kept_up = self.keep_up(now);
        self.tolerate(kept_up);
        self.tend_tiers(now);
        self.check_waiters(now);
        self.break_trial_deadlocks(now);
        self.do_chores(now);
    }

    /// The engine's config has been replaced, and its last stream has ended.
    pub fn retire(&mut self) {
        let retired = self.store.give_up_claim();
        self.tolerate(retired);
    }

    fn keep_up(&mut self, now: Instant) -> Result<(), StoreError> {
        if now.since(self.reporting.leases_renewed_at) >= LEASE / 3 {
            self.reporting.leases_renewed_at = now;
            self.renew_leases(now)?;
        }
        self.store.keep_up(now)?;
        if self.reporting.is_worker {
            self.store.renew_claim(now)?;
        }
        let value = self.store.take_evictions();
        self.actions.extend((value > 0).then_some(Action::Measure {
            metric: Metric::Evictions,
            rule: None,
            value,
        }));
        if self.reporting.reported_at.is_none_or(|at| now.since(at) >= REPORT_PERIOD) {
            self.report(now, |_, _| ())?;
        }
        Ok(())
    }

    /// A fill whose body has stalled, as under a caller that stops reading, loses its lease.
    fn renew_leases(&mut self, now: Instant) -> Result<(), StoreError> {
        let inline = self.streams.values_mut().filter_map(|stream| match stream {
            Stream::Fetching(fetch) => fetch.ticket,
            Stream::Filling(fill) => {
                fill.fetch.ticket.filter(|_| std::mem::take(&mut fill.has_progressed))
            }
            _ => None,
        });
        let mut leases = inline
            .chain(self.callouts.tickets())
            .chain(self.tiers.tickets())
            .chain(self.documents.batches.calls.values().filter_map(|call| call.fetch.ticket))
            .filter(|ticket| ticket.is_leading());
        leases.try_for_each(|ticket| self.store.renew_lease(ticket, now))
    }

    /// Adds this worker's tally to the board, and lets `read` see the result.
    pub(super) fn report<R>(
        &mut self,
        now: Instant,
        read: impl Fn(&Self, &Board) -> R,
    ) -> Result<R, StoreError> {
        let name = |rule: usize| Some(self.rules.get(rule)?.name.to_string());
        let unhealthy = self.health.unhealthy(now);
        let unhealthy: Vec<_> = unhealthy
            .filter_map(|origin| Some((name(origin.rule)?, origin.cluster.into())))
            .collect();
        let window = self.reporting.reported_at.map_or(TICK, |at| now.since(at));
        let report = Report {
            config: &self.config,
            tally: &self.reporting.tally,
            window,
            unhealthy: &unhealthy,
        };
        let (result, mut spread, failing) =
            self.store.shared().update(Table::Activity, 0, |board: &mut Board| {
                board.add(&report, now);
                let spread: Vec<_> =
                    board.keys.iter().filter(|key| key.is_spread).map(|key| key.id).collect();
                let failing: Vec<_> =
                    board.unhealthy.keys().map(|(rule, _)| rule.clone()).collect();
                (read(self, board), spread, failing)
            })?;
        self.reporting.tally.start_window();
        self.reporting.reported_at = Some(now);
        spread.sort_unstable();
        self.reporting.spread = spread;
        self.set_gauges(&failing, now)?;
        Ok(result)
    }

    /// `failing` has a rule's name for each of its unhealthy origins.
    fn set_gauges(&mut self, failing: &[String], now: Instant) -> Result<(), StoreError> {
        let usage = self.store.usage();
        let [bytes, limit, entries] =
            [usage.used, usage.limit, self.store.entries()].map(|n| n.try_into().unwrap_or(0));
        let values =
            [bytes, limit, entries, self.reporting.spread.len() as u64, failing.len() as u64];
        // A gauge is the process's, and there may be several stores in it.
        let shared = self.store.shared();
        let totals = shared.update(Table::Gauges, 0, |stores: &mut BTreeMap<u64, Readings>| {
            stores.retain(|_, readings| readings.until > now);
            stores.insert(shared.id(), Readings { values, until: now + GAUGE_MEMORY });
            let total = |gauge| stores.values().filter_map(|store| store.values.get(gauge)).sum();
            std::array::from_fn::<u64, { GAUGES.len() }, _>(total)
        })?;
        let gauges = GAUGES.into_iter().zip(totals);
        self.actions.extend(gauges.map(|(metric, value)| Action::Measure {
            metric,
            rule: None,
            value,
        }));

        for rule in self.rules.iter().take(MAX_RULE_SERIES) {
            let value = failing.iter().filter(|name| **name == *rule.name).count() as u64;
            let known = &mut self.reporting.unhealthy_rules;
            if known.remove(&rule.index) || value > 0 {
                known.extend((value > 0).then_some(rule.index));
                self.actions.push(Action::MeasureRule {
                    metric: Metric::UnhealthyOrigins,
                    rule: rule.index,
                    value,
                });
            }
        }
        Ok(())
    }
}
