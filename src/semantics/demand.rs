//! What a caller will accept: `x-staleness-bound`, and the directives of RFC 9111 §5.2.1.

use std::time::Duration;

use bstr::ByteSlice;

use super::cache_control::Directives;
use super::cache_status::Detail;
use super::freshness::Standing;
use crate::config::Span;
use crate::message::Headers;

pub const BOUND_HEADER: &str = "x-staleness-bound";
const MAX_BOUND_LEN: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Demand {
    bound: Option<Duration>,
    directives: Directives,
    /// Whether `min_staleness_bound` overruled the caller.
    pub was_raised: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{BOUND_HEADER}: {0}")]
pub struct MalformedBound(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Fresh,
    /// Answers now, and needs a refresh.
    Stale(Detail),
    /// Too old for anyone who does not ask for stale data.
    Expired,
    /// Would do for others, but not for this caller.
    Declined,
}

impl Demand {
    /// `least` is the rule's `min_staleness_bound`.
    pub fn new(request: &Headers, least: Option<Duration>) -> Result<Self, MalformedBound> {
        let bound = request.joined(BOUND_HEADER).map(|text| parse_bound(&text)).transpose()?;
        let mut demand =
            Self { bound, directives: Directives::of_request(request), was_raised: false };
        if let Some(least) = least {
            demand.raise_to(least);
        }
        Ok(demand)
    }

    fn raise_to(&mut self, least: Duration) {
        let directives = &mut self.directives;
        // A large `min-fresh` is one more way to say `no-cache`.
        if std::mem::take(&mut directives.no_cache) | directives.min_fresh.take().is_some() {
            directives.max_age = Some(Duration::ZERO);
        }
        for limit in [&mut self.bound, &mut directives.max_age].into_iter().flatten() {
            self.was_raised |= *limit < least;
            *limit = least.max(*limit);
        }
    }

    pub fn forbids_storing(&self) -> bool {
        self.directives.no_store
    }

    pub fn only_if_cached(&self) -> bool {
        self.directives.only_if_cached
    }

    /// Whether data this old is within every limit that the caller set.
    pub fn tolerates(&self, age: Duration) -> bool {
        self.age_limit().is_none_or(|limit| age < limit)
    }

    pub fn age_limit(&self) -> Option<Duration> {
        let no_cache = self.directives.no_cache.then_some(Duration::ZERO);
        [no_cache, self.bound, self.directives.max_age].into_iter().flatten().min()
    }

    pub fn judge(&self, entry: &Standing) -> Verdict {
        let (age, lifespan) = (entry.age(), &entry.lifespan);
        let given = &self.directives;
        if !self.is_within_limits(entry) {
            return if entry.is_fresh() { Verdict::Declined } else { Verdict::Expired };
        }
        if entry.is_fresh() {
            return Verdict::Fresh;
        }
        let overdue = age.saturating_sub(lifespan.lifetime);
        let asked_for_stale =
            self.bound.is_some() || given.max_stale.is_some_and(|limit| overdue <= limit);
        // `max-age` alone says that the caller wants nothing stale (§5.2.1.1).
        let wants_fresh = given.max_stale.is_some() || given.max_age.is_some() && !self.was_raised;
        let may_wait_for_refresh = age < lifespan.answers_until()
            && (lifespan.allows_stale || !lifespan.while_revalidating.is_zero());
        if may_wait_for_refresh && (asked_for_stale || !wants_fresh) {
            Verdict::Stale(match entry.is_soft_purged {
                true => Detail::SoftPurged,
                false => Detail::StaleWhileRevalidate,
            })
        } else if asked_for_stale && lifespan.allows_stale {
            Verdict::Stale(Detail::StaleAccepted)
        } else {
            Verdict::Expired
        }
    }

    /// Whether `entry` may stand in for a failing origin (RFC 5861 §4).
    pub fn accepts_on_error(&self, entry: &Standing) -> bool {
        let lifespan = &entry.lifespan;
        let own_window = self.directives.stale_if_error.filter(|_| lifespan.allows_stale);
        let window = lifespan.on_error.max(own_window.unwrap_or_default());
        matches!(self.judge(entry), Verdict::Fresh | Verdict::Stale(_))
            || self.is_within_limits(entry)
                && !window.is_zero()
                && entry.age() < lifespan.lifetime.saturating_add(window)
    }

    fn is_within_limits(&self, entry: &Standing) -> bool {
        let stays_fresh = |span| entry.age().saturating_add(span) < entry.lifespan.lifetime;
        self.tolerates(entry.data_age)
            && self.directives.max_age.is_none_or(|limit| entry.age() < limit)
            && self.directives.min_fresh.is_none_or(stays_fresh)
    }
}

fn parse_bound(text: &[u8]) -> Result<Duration, MalformedBound> {
    if text.len() > MAX_BOUND_LEN {
        return Err(MalformedBound(format!("longer than {MAX_BOUND_LEN} bytes")));
    }
    text.to_str_lossy().trim().parse().map(|Span(bound)| bound).map_err(MalformedBound)
}
