//! How long a response may be used (RFC 9111 §4.2).
//!
//! An entry keeps only the origin's [`Terms`]. The rule is applied at each lookup, so a config
//! push reaches entries already held.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::cache_control::{Directives, seconds};
use super::date;
use crate::config::{Rule, Span};
use crate::message::Headers;

const DEFAULT_JITTER: f64 = 0.1;
const MAX_HEURISTIC_LIFETIME: Duration = Duration::from_secs(24 * 3600);
/// `Date` is rounded down to a second, and servers reuse it for another, so less is no sign of age.
const LEAST_DATE_LAG: u64 = 2;

/// What the origin said about reusing a response.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub lifetime: Option<Duration>,
    /// The `Age` it arrived with.
    pub age: Duration,
    /// How much older than that its `Date` made it look.
    pub date_lag: Duration,
    /// From `Last-Modified` to `Date`, if the status allows a heuristic lifetime.
    pub unmodified_for: Option<Duration>,
    pub no_cache: bool,
    pub forbids_stale: bool,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    /// The most that a caller may carry and still share it under `audience: anonymous`.
    pub shared_with: Credentials,
}

/// What a request carries, from least to most revealing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Credentials {
    #[default]
    None,
    /// `Authorization` and nothing else.
    Authorization,
    Other,
}

impl Terms {
    /// `asked` is when the request left for the origin.
    pub fn new(status: u16, headers: &Headers, given: &Directives, asked: SystemTime) -> Self {
        let date = date::header(headers, "date").unwrap_or(asked);
        let expires = || {
            // An invalid date means "already expired" (§5.3).
            let value = headers.joined("expires").filter(|_| !given.is_targeted)?;
            Some(date::parse(&value).map_or(Duration::ZERO, |expiry| date::between(date, expiry)))
        };
        let lifetime = given.s_maxage.or(given.max_age).or_else(expires);
        let age = headers.list("age").next().and_then(seconds).unwrap_or_default();
        let lag = date::between(date, asked).saturating_sub(age).as_secs();
        let allows_heuristic = given.public
            || matches!(status, 200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501);
        let shared_with = match lifetime {
            None | Some(Duration::ZERO) => Credentials::None,
            _ if given.no_cache || given.private => Credentials::None,
            _ if given.public || given.s_maxage.is_some() => Credentials::Other,
            _ if given.must_revalidate => Credentials::Authorization,
            _ => Credentials::None,
        };
        Self {
            lifetime,
            age,
            date_lag: Duration::from_secs(if lag < LEAST_DATE_LAG { 0 } else { lag }),
            unmodified_for: allows_heuristic
                .then(|| Some(date::between(date::header(headers, "last-modified")?, date)))
                .flatten(),
            no_cache: given.no_cache,
            forbids_stale: given.no_cache
                || given.must_revalidate
                || given.proxy_revalidate
                || given.s_maxage.is_some(),
            stale_while_revalidate: given.stale_while_revalidate,
            stale_if_error: given.stale_if_error,
            shared_with,
        }
    }

    /// Applies `rule`. `None` if neither it nor the origin gives a lifetime.
    ///
    /// `luck` places the entry within the rule's jitter. With `origin_only`, as for anything that
    /// crosses a credential, the rule can shorten the origin's terms but never extend them.
    pub fn under(&self, rule: &Rule, status: u16, luck: u8, origin_only: bool) -> Option<Lifespan> {
        let jittered = |Span(span)| {
            let jitter = rule.jitter.map_or(DEFAULT_JITTER, |share| share.0);
            span - fraction(span, jitter * f64::from(luck) / 256.0)
        };
        let replaced = rule.override_ttl.filter(|_| status == 200).map(jittered);
        let granted = || {
            let fixed = match status {
                200 => rule.default_ttl,
                404 | 410 => rule.negative_ttl,
                _ => None,
            };
            fixed.map(jittered).or_else(|| {
                let share = rule.heuristic_ttl?.0;
                Some(fraction(self.unmodified_for?, share).min(MAX_HEURISTIC_LIFETIME))
            })
        };
        let (lifetime, date_lag) = match (self.lifetime, replaced) {
            _ if self.no_cache => (Duration::ZERO, self.date_lag),
            (Some(stated), Some(ours)) if origin_only => (stated.min(ours), self.date_lag),
            (_, Some(ours)) => (ours, Duration::ZERO),
            (Some(stated), None) => (stated, self.date_lag),
            (None, None) => (granted()?, Duration::ZERO),
        };
        let cap = rule.max_ttl.filter(|cap| cap.0 < lifetime).map(jittered);
        let allows_stale = !self.forbids_stale && !origin_only && status < 500;
        let window = |own: Option<Duration>, ours: Option<Span>| {
            own.or(ours.filter(|_| allows_stale).map(|span| span.0)).unwrap_or_default()
        };
        Some(Lifespan {
            lifetime: cap.unwrap_or(lifetime),
            date_lag,
            while_revalidating: window(self.stale_while_revalidate, rule.stale_while_revalidate),
            on_error: window(self.stale_if_error, rule.stale_if_error),
            allows_stale,
        })
    }
}

/// `share` is from 0 to 1.
pub fn fraction(span: Duration, share: f64) -> Duration {
    Duration::try_from_secs_f64(span.as_secs_f64() * share).map_or(span, |part| part.min(span))
}

/// The origin's terms with a rule applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lifespan {
    pub lifetime: Duration,
    /// Counts towards the age only against the origin's own lifetime, so that a slow clock there
    /// cannot eat a lifetime the rule granted.
    pub date_lag: Duration,
    /// How long past its lifetime it answers during a refresh.
    pub while_revalidating: Duration,
    /// How long past its lifetime it answers for a failing origin.
    pub on_error: Duration,
    /// Whether a caller may ask for it once stale.
    pub allows_stale: bool,
}

impl Lifespan {
    /// The age up to which it answers without a trip to the origin.
    pub fn answers_until(&self) -> Duration {
        self.lifetime.saturating_add(self.while_revalidating)
    }

    /// The age up to which it answers at all, short of a caller asking for stale data.
    pub fn useful_until(&self) -> Duration {
        self.lifetime.saturating_add(self.while_revalidating.max(self.on_error))
    }
}

/// Where an entry stands at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    /// Since the origin was asked, plus the `Age` it sent. Staleness bounds go by this.
    pub data_age: Duration,
    pub lifespan: Lifespan,
    pub is_soft_purged: bool,
}

impl Standing {
    pub fn age(&self) -> Duration {
        self.data_age.saturating_add(self.lifespan.date_lag)
    }

    pub fn is_fresh(&self) -> bool {
        !self.is_soft_purged && self.age() < self.lifespan.lifetime
    }

    /// Seconds of freshness left, negative once stale (RFC 9211 §2.4).
    pub fn ttl(&self) -> i64 {
        let seconds = |span: Duration| i64::try_from(span.as_secs()).unwrap_or(i64::MAX);
        let (age, lifetime) = (self.age(), self.lifespan.lifetime);
        match self.is_fresh() {
            true => seconds(lifetime) - seconds(age),
            false => -1 - seconds(age.saturating_sub(lifetime)),
        }
    }
}
