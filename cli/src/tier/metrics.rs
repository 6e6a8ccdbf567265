//! The gateway's Prometheus metrics. It also exports what `feed` and `bootstrap` note in Redis, so
//! that they need no endpoint of their own.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use futures_util::future::join_all;
use hotcache::config::Name;
use hotcache::tier::{Answer, Next};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::store::{Mirror, Outcome};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels<const N: usize> = [(&'static str, &'static str); N];
type ByNamespace = Family<[(&'static str, String); 1], Gauge<f64, AtomicU64>>;

pub struct Metrics {
    calls: Family<Labels<2>, Counter>,
    keys: Family<Labels<1>, Counter>,
    writes: Family<Labels<1>, Counter>,
    corrupt: Counter,
    pub refused: Family<Labels<1>, Counter>,
    pub lookup_seconds: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            calls: Family::default(),
            keys: Family::default(),
            writes: Family::default(),
            corrupt: Counter::default(),
            refused: Family::default(),
            lookup_seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 14)),
        }
    }
}

impl Metrics {
    pub fn count_call(&self, call: &'static str, succeeded: bool) {
        let result = if succeeded { "ok" } else { "error" };
        self.calls.get_or_create(&[("call", call), ("result", result)]).inc();
    }

    pub fn count_answer(&self, answer: &Answer) {
        let result = match answer.next {
            Next::Serve => "hit",
            Next::Fetch(_) => "miss",
            Next::Wait => "wait",
            Next::Vary(_) => "vary",
            Next::Failed => "failed",
        };
        self.keys.get_or_create(&[("result", result)]).inc();
        self.corrupt.inc_by(answer.corrupt.into());
    }

    pub fn count_write(&self, outcome: Outcome) {
        let result = if outcome == Outcome::Refused { "outdated" } else { "stored" };
        self.writes.get_or_create(&[("result", result)]).inc();
    }

    pub async fn render(
        &self,
        mirrors: Vec<(Name, Arc<Mirror>)>,
    ) -> Result<String, std::fmt::Error> {
        let [stream_lag, feed_lag, feed_age, bootstrap_age] =
            std::array::from_fn(|_| ByNamespace::default());
        let reports = join_all(mirrors.iter().map(|(_, mirror)| mirror.store().reports())).await;
        for ((name, mirror), reports) in mirrors.iter().zip(reports) {
            let set = |family: &ByNamespace, span: Option<Duration>| {
                if let Some(span) = span {
                    family
                        .get_or_create(&[("tier_namespace", name.to_string())])
                        .set(span.as_secs_f64());
                }
            };
            set(&stream_lag, Some(mirror.lag()));
            if let Ok(reports) = reports {
                set(&feed_lag, reports.feed_lag);
                set(&feed_age, reports.since_feed);
                set(&bootstrap_age, reports.since_bootstrap);
            }
        }

        let mut all = Registry::with_prefix("hotcache_gateway");
        all.register("calls", "Calls from proxies", self.calls.clone());
        all.register("refused", "Calls refused unread, or as malformed", self.refused.clone());
        all.register("keys", "Keys looked up", self.keys.clone());
        all.register("writes", "Fills and pushes", self.writes.clone());
        all.register("corrupt_records", "Damaged values, taken as misses", self.corrupt.clone());
        all.register(
            "lookup_seconds",
            "Time to answer a lookup that does not wait",
            self.lookup_seconds.clone(),
        );
        all.register(
            "purge_stream_lag_seconds",
            "Time since the stream was read to its end",
            stream_lag,
        );
        all.register(
            "feed_lag_seconds",
            "From the source's commit to Redis, for the latest event",
            feed_lag,
        );
        all.register("feed_age_seconds", "Time since a feed last reported", feed_age);
        all.register(
            "bootstrap_age_seconds",
            "Time since a bootstrap last finished",
            bootstrap_age,
        );
        let mut text = String::new();
        encode(&mut text, &all)?;
        Ok(text)
    }
}
