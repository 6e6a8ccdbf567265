//! Every metric, in one table. The doc comments here are their reference.

use strum::{EnumCount, EnumIter, IntoStaticStr};

/// Rules past this many share the series of the rule name `other`.
pub const MAX_RULE_SERIES: usize = 64;

/// Exported as `hotcache_<name>` for the process, and where [`Metric::is_per_rule`] also as
/// `hotcache_rule_<name>.rule.<rule>`, which a stats tag turns into a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, EnumCount, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Metric {
    /// Requests answered from the store without waiting, stale answers included.
    Hits,
    /// Answers past their lifetime, whether at once or after a failed fetch.
    StaleHits,
    /// Requests that the store could not answer and that did not share another's fetch.
    Misses,
    /// Requests answered by a fetch that another request started.
    Coalesced,
    /// Requests that the cache left alone: no rule, another method, a stream.
    Bypasses,
    /// Requests refused as malformed.
    Rejected,
    /// Responses stored.
    Stores,
    /// Responses that may not be stored.
    Uncacheable,
    /// Responses over `max_object_size`.
    Oversized,
    /// Responses refused because a purge or a higher version got there first.
    Outdated,
    /// Fetches that the origin answered with 304.
    Revalidations,
    /// Refreshes started while the held entry kept answering.
    Refreshes,
    /// Fetches that ended in a 5xx, 408, 429 or time-out.
    OriginErrors,
    /// Waiting requests that gave up on a fetch and went to the origin themselves.
    WaitTimeouts,
    /// Upstream requests given a replica suffix.
    SpreadRequests,
    /// Entries dropped to make room.
    Evictions,
    /// Purges and invalidations.
    Purges,
    /// Times the shared store was unreadable or too contended to write.
    StoreErrors,
    /// Admin calls refused for their token.
    AdminDenied,
    /// Requests under `mode: shadow` that would have been hits.
    ShadowHits,
    /// Requests under `mode: shadow` that would have gone to the origin.
    ShadowMisses,
    /// Shadow hits whose body differed from the origin's, for the caller who filled the entry.
    ShadowMismatchesSameCaller,
    /// Shadow hits whose body differed from the origin's, for another caller.
    ShadowMismatchesOtherCaller,
    /// Local misses that the fleet tier answered.
    TierHits,
    /// Local misses that the fleet tier could not answer either.
    TierMisses,
    /// Lookups that no gateway answered, so that `on_failure` applied.
    TierFailures,
    /// Calls to a gateway that failed, whether or not another then answered.
    TierErrors,
    /// Requests that `on_failure` turned away.
    TierRejected,
    /// Damaged records in the fleet tier, taken as misses.
    TierCorrupt,
    /// Responses written back to the fleet tier.
    TierWrites,
    /// Write-backs and invalidations that did not reach the fleet tier.
    TierWritesLost,
    /// Gaps in a purge stream, after each of which that tier's local entries were dropped.
    TierStreamGaps,
    /// Gauge: gateway clusters that are getting no traffic because they fail.
    TierUnhealthyClusters,
    /// Gauge: milliseconds since a purge stream was known to be fully read; about 1,000 when idle.
    TierStreamLagMs,
    /// Histogram: milliseconds that a lookup in the fleet tier took.
    TierLatencyMs,
    /// Milliseconds that VMs have been alive. It grows by 1,000 a second for each of Envoy's threads.
    VmUptimeMs,
    /// Gauge: memory in use.
    Bytes,
    /// Gauge: the `memory` setting.
    MemoryLimitBytes,
    /// Gauge: entries held.
    Entries,
    /// Gauge: keys being spread over replicas.
    HotKeys,
    /// Gauge: origins, by rule and cluster, that are failing.
    UnhealthyOrigins,
    /// Histogram: milliseconds from a fetch to the origin's headers.
    OriginLatencyMs,
    /// Histogram: age in milliseconds of answers from the store, sampled at 1 in 64.
    ServedAgeMs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

impl Metric {
    pub fn kind(self) -> Kind {
        use Metric::*;
        match self {
            Bytes | MemoryLimitBytes | Entries | HotKeys | UnhealthyOrigins => Kind::Gauge,
            TierUnhealthyClusters | TierStreamLagMs => Kind::Gauge,
            OriginLatencyMs | ServedAgeMs | TierLatencyMs => Kind::Histogram,
            _ => Kind::Counter,
        }
    }

    pub fn is_per_rule(self) -> bool {
        use Metric::*;
        matches!(
            self,
            Hits | StaleHits
                | Misses
                | Coalesced
                | Bypasses
                | Refreshes
                | Oversized
                | OriginErrors
                | ShadowHits
                | ShadowMisses
                | ShadowMismatchesSameCaller
                | ShadowMismatchesOtherCaller
                | UnhealthyOrigins
                | OriginLatencyMs
        )
    }

    /// The name Envoy knows the series by.
    pub fn series(self, rule: Option<&str>) -> String {
        let name: &str = self.into();
        match rule {
            Some(rule) => format!("hotcache_rule_{name}.rule.{rule}"),
            None => format!("hotcache_{name}"),
        }
    }
}
