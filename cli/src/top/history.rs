//! Turns each round of totals into what happened since the round before.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use hotcache::admin::api::{Memory, Status};

use crate::admin::{Answer, summary};

/// More than the widest chart shows.
const MAX_SAMPLES: usize = 512;

#[derive(Default)]
pub struct History {
    /// The fleet now, with traffic counted over the latest round only.
    pub latest: Status,
    pub failures: Vec<String>,
    /// Oldest first.
    pub samples: VecDeque<Sample>,
    totals: BTreeMap<String, Status>,
    recorded_at: Option<Instant>,
    round: Duration,
}

pub struct Sample {
    pub hit_ratio: Option<f64>,
    pub memory: Memory,
}

impl History {
    pub fn record(&mut self, answers: &[Answer<Status>], now: Instant) {
        let totals = summary::by_instance(answers);
        // A proxy seen for the first time has no earlier totals, and its whole past must not count as one round.
        let changes = totals
            .iter()
            .map(|(instance, total)| since(total, self.totals.get(instance).unwrap_or(total)));
        self.latest = summary::merge(changes);
        self.totals = totals;
        self.failures = answers.iter().filter_map(Answer::failure).collect();
        self.round = self.recorded_at.replace(now).map_or(Duration::ZERO, |before| now - before);
        if self.samples.len() == MAX_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(Sample {
            hit_ratio: self.latest.traffic.hit_ratio,
            memory: self.latest.memory,
        });
    }

    pub fn proxies_answering(&self) -> usize {
        self.totals.len()
    }

    /// A count from [`Self::latest`] as a rate.
    pub fn per_second(&self, count: u64) -> String {
        if self.round.is_zero() {
            "-".into()
        } else {
            format!("{:.0}/s", count as f64 / self.round.as_secs_f64())
        }
    }
}

fn since(now: &Status, before: &Status) -> Status {
    let earlier: HashMap<_, _> =
        before.rules.iter().map(|rule| (&rule.name, rule.traffic)).collect();
    let mut change = now.clone();
    change.traffic = summary::combine(now.traffic, before.traffic, u64::saturating_sub);
    for rule in &mut change.rules {
        let earlier = earlier.get(&rule.name).unwrap_or(&rule.traffic);
        rule.traffic = summary::combine(rule.traffic, *earlier, u64::saturating_sub);
    }
    change
}

#[cfg(test)]
mod tests {
    use hotcache::admin::api::{Reply, Traffic};

    use super::*;
    use crate::admin::Outcome;

    fn proxy(instance: &str, hits: u64, misses: u64) -> Answer<Status> {
        let body =
            Status { traffic: Traffic { hits, misses, ..Traffic::default() }, ..Status::default() };
        Answer {
            endpoint: instance.into(),
            outcome: Outcome::Replied(Reply { instance: instance.into(), body }),
        }
    }

    #[test]
    fn rates_cover_one_round_even_when_a_proxy_joins_with_a_long_past() {
        let (mut history, start) = (History::default(), Instant::now());
        history.record(&[proxy("a", 1000, 1000)], start);
        history
            .record(&[proxy("a", 1030, 1010), proxy("b", 0, 9999)], start + Duration::from_secs(2));
        assert_eq!(history.latest.traffic.hit_ratio, Some(0.75));
        assert_eq!(history.per_second(history.latest.traffic.hits), "15/s");
    }
}
