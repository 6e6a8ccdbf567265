//! `on_failure`: what becomes of a request when the tier gives no answer.

use std::time::Duration;

use super::ask::Asker;
use crate::config::{OnFailure, Rate};
use crate::engine::Engine;
use crate::engine::lookup::Candidate;
use crate::engine::request::Request;
use crate::message::Response;
use crate::metrics::Metric;
use crate::semantics::cache_status::{CacheStatus, Detail};
use crate::semantics::demand::Verdict;
use crate::store::{Ending, SharedMemory};
use crate::time::Instant;

/// A rate may be spent this far ahead.
const BURST: Duration = Duration::from_secs(1);

impl<M: SharedMemory> Engine<M> {
    pub(super) fn do_without_tier(&mut self, asker: Asker, now: Instant) {
        self.count(Metric::TierFailures, None);
        let request = &asker.request;
        // A caller that takes nothing cached would have reached the origin anyway.
        let is_no_added_load = asker.has_client && !request.demand.tolerates(Duration::ZERO);
        if is_no_added_load || self.lets_through(request, now) {
            return self.go_to_origin(asker, now);
        }
        if !asker.has_client {
            return self.land(asker.ticket, Ending::Failed { status: 503, retry_after: None }, now);
        }
        // Its waiters then ask together, and do not queue up for a time-out each.
        self.land(asker.ticket, Ending::Unshareable { mark: false }, now);
        match self.found_now(&asker, now).candidate.filter(|held| will_do(request, held)) {
            Some(held) => {
                let stale = (!held.standing.is_fresh()).then_some(Detail::TierUnavailable);
                self.answer(request, &held, stale, now);
            }
            None => {
                self.count(Metric::TierRejected, None);
                let mut response = Response::text(503, "the shared cache is unavailable");
                response.headers.push("retry-after", "1");
                self.reply(
                    request,
                    response,
                    CacheStatus::default().because(Detail::TierUnavailable),
                );
            }
        }
    }

    fn lets_through(&mut self, request: &Request, now: Instant) -> bool {
        let Some(link) = request.rule.link else { return true };
        match self.tiers.links.get(link).map_or(OnFailure::Origin, |link| link.settings.on_failure)
        {
            OnFailure::Origin => true,
            OnFailure::Reject | OnFailure::Limit(Rate(0)) => false,
            OnFailure::Limit(Rate(rate)) => {
                let spent = self.update_tier(link, |state| {
                    let until = state.spent_until.max(now) + Duration::from_secs(1) / rate;
                    (until <= now + BURST).then(|| state.spent_until = until)
                });
                spent != Some(None)
            }
        }
    }
}

/// Better than a 503, unless the origin or the caller has ruled it out.
fn will_do(request: &Request, Candidate { standing, .. }: &Candidate) -> bool {
    let demand = &request.demand;
    matches!(demand.judge(standing), Verdict::Fresh | Verdict::Stale(_))
        || demand.accepts_on_error(standing)
        || standing.lifespan.allows_stale && demand.tolerates(standing.data_age)
}
