//! Decides what becomes of a request: an answer from the store, a wait, or a trip to the origin.

use std::rc::Rc;
use std::time::Duration;

use super::arrive::Pass;
use super::request::Request;
use super::{Action, Edit, Engine};
use crate::message::{Headers, Response};
use crate::metrics::Metric;
use crate::semantics::cache_status::{CacheStatus, Detail, Forwarded};
use crate::semantics::demand::Verdict;
use crate::semantics::freshness::{Credentials, Standing, fraction};
use crate::store::{Claim, Ending, Held, Intent, SharedMemory, Sighting, Waiter};
use crate::time::Instant;

/// How often a request starts over because the key's entries changed under it.
const MAX_LOOKS: usize = 4;
const MAX_WAITS_IN_VAIN: u8 = 3;
/// An entry this popular is refreshed at some point in the last quarter of its life.
const HITS_TO_REFRESH_EARLY: u32 = 6;
const EARLY_SHARE: f64 = 0.25;

/// An entry that a request is allowed to see, whether or not it is fresh enough.
#[derive(Clone)]
pub(super) struct Candidate {
    pub held: Rc<Held>,
    pub standing: Standing,
}

/// What a lookup found.
#[derive(Default)]
pub(super) struct Found {
    pub candidate: Option<Candidate>,
    pub sighting: Sighting,
}

/// Something that the lookup's outcome no longer holds for.
struct LookAgain(Box<Request>);

impl<M: SharedMemory> Engine<M> {
    pub(super) fn serve(&mut self, mut request: Request, now: Instant) {
        for look in 1..=MAX_LOOKS {
            request.waited.is_released |= look == MAX_LOOKS;
            let found = match self.find(&request, now) {
                Ok(found) => found,
                Err(detail) => return self.bypass(&request, detail),
            };
            match self.decide(request, found, now) {
                Ok(()) => return,
                Err(LookAgain(returned)) => request = *returned,
            }
        }
    }

    pub(super) fn find(&mut self, request: &Request, now: Instant) -> Result<Found, Detail> {
        let lookup = self.store.look_up(&request.key, &request.headers, now);
        let lookup = self.tolerate(lookup).ok_or(Detail::StoreError)?;
        if self.store.is_route_suspended(request.key.route, now) {
            return Err(Detail::AmbiguousRoute);
        }
        let held = lookup.held.filter(|held| !held.entry.meta.is_bare || request.item().is_some());
        let candidate = held.and_then(|held| {
            let lifespan = held.entry.lifespan(&request.rule, request.credentials)?;
            let data_age = held.entry.data_age(now);
            let standing = Standing { data_age, lifespan, is_soft_purged: held.is_soft_purged };
            Some(Candidate { held, standing })
        });
        let candidate = candidate.filter(|held| self.trusts(request, held, now));
        Ok(Found { candidate, sighting: lookup.sighting })
    }

    fn decide(&mut self, request: Request, found: Found, now: Instant) -> Result<(), LookAgain> {
        let Some(candidate) = &found.candidate else {
            let reason =
                match found.sighting.has_variants && request.credentials == Credentials::None {
                    true => Forwarded::VaryMiss,
                    false => Forwarded::UriMiss,
                };
            return self.miss(request, found, reason, now);
        };
        if request.has_outlived_local_ttl(candidate) {
            return self.miss(request, found, Forwarded::Stale, now);
        }
        let detail = match self.judge(&request, candidate, now) {
            Verdict::Fresh => None,
            Verdict::Stale(detail) => Some(detail),
            Verdict::Expired => return self.miss(request, found, Forwarded::Stale, now),
            Verdict::Declined => return self.miss(request, found, Forwarded::Request, now),
        };
        if detail.is_some() || self.is_due_early(&request, candidate, now) {
            match self.claim_refresh(&request, &found, now) {
                Some(Claim::LookAgain) => return Err(LookAgain(request.into())),
                Some(Claim::Go(ticket)) if request.rule.link.is_some() => {
                    let may_go_inline = detail.is_some() && request.can_fill();
                    if may_go_inline && self.replay(&request, &candidate.held, now).is_none() {
                        self.ask_tier(request, Some(ticket), Forwarded::Stale);
                        return Ok(());
                    }
                    self.refresh_from_tier(request.clone(), ticket);
                }
                Some(Claim::Go(ticket)) => {
                    let may_go_inline = detail.is_some() && request.can_fill();
                    if !self.refresh_by_callout(&request, &found, ticket, now) {
                        if may_go_inline {
                            self.note_refresh(&request, now);
                            self.fetch(request, found, Some(ticket), Forwarded::Stale, now);
                            return Ok(());
                        }
                        self.land(Some(ticket), Ending::Abandoned, now);
                    }
                }
                _ => {}
            }
        }
        self.answer(&request, candidate, detail, now);
        Ok(())
    }

    fn judge(&self, request: &Request, candidate: &Candidate, now: Instant) -> Verdict {
        let verdict = request.demand.judge(&candidate.standing);
        if verdict == Verdict::Fresh {
            return verdict;
        }
        // Its own fetch would have aged just as much while it waited.
        let data_age = candidate.held.entry.data_age(request.arrived);
        if request.waited.has_parked
            && request.waited.failure.is_none()
            && request.demand.judge(&Standing { data_age, ..candidate.standing }) == Verdict::Fresh
        {
            return Verdict::Fresh;
        }
        let is_failing =
            request.waited.failure.is_some() || self.health.is_unhealthy(request.origin(), now);
        match verdict {
            Verdict::Expired
                if is_failing && request.demand.accepts_on_error(&candidate.standing) =>
            {
                Verdict::Stale(Detail::StaleIfError)
            }
            verdict => verdict,
        }
    }

    fn is_due_early(
        &self,
        request: &Request,
        Candidate { held, standing }: &Candidate,
        now: Instant,
    ) -> bool {
        let lifetime = standing.lifespan.lifetime;
        let left = lifetime.saturating_sub(standing.age());
        // The first test is implied by the last, and spares most hits the arithmetic.
        left < standing.age()
            && held.hits() >= HITS_TO_REFRESH_EARLY
            && left < fraction(lifetime, EARLY_SHARE * f64::from(held.entry.meta.luck.reverse_bits()) / 255.0)
            // What arrived already aged, from a cache in front of the origin, would only do so again.
            && held.entry.meta.terms.age < lifetime / 2
            && self.may_call_out(request, held, now)
    }

    fn claim_refresh(&mut self, request: &Request, found: &Found, now: Instant) -> Option<Claim> {
        let is_allowed = !request.waited.is_released
            && !request.demand.only_if_cached()
            && !request.demand.forbids_storing()
            && self.has_room_to_refresh()
            && self.health.allows_refresh(request.origin(), now);
        let claim = is_allowed.then(|| {
            self.store.claim_flight(&request.key, &found.sighting, Intent::Refresh, now)
        })?;
        self.tolerate(claim)
    }

    fn miss(
        &mut self,
        request: Request,
        found: Found,
        reason: Forwarded,
        now: Instant,
    ) -> Result<(), LookAgain> {
        if request.demand.only_if_cached() {
            self.count(Metric::Misses, Some(&request.rule));
            let status = CacheStatus::default().because(Detail::OnlyIfCached);
            self.reply(&request, Response::text(504, "nothing suitable is cached"), status);
            return Ok(());
        }
        let fallback =
            found.candidate.as_ref().filter(|held| request.demand.accepts_on_error(&held.standing));
        let ticket = match self.claim_answer(&request, &found, fallback.is_some(), now) {
            None => None,
            Some(Claim::Go(ticket)) => Some(ticket),
            Some(Claim::LookAgain) => return Err(LookAgain(request.into())),
            Some(Claim::Wait(flight)) => {
                self.park(request, flight);
                return Ok(());
            }
            Some(Claim::BackOff(status)) => {
                match fallback {
                    Some(candidate) => {
                        self.answer(&request, candidate, Some(Detail::StaleIfError), now)
                    }
                    None => self.share_failure(&request, status),
                }
                return Ok(());
            }
        };
        match request.rule.link {
            Some(_) => self.ask_tier(request, ticket, reason),
            None => self.fetch(request, found, ticket, reason, now),
        }
        Ok(())
    }

    /// `None` for a request that neither waits for others nor is waited for.
    fn claim_answer(
        &mut self,
        request: &Request,
        found: &Found,
        has_fallback: bool,
        now: Instant,
    ) -> Option<Claim> {
        let is_shareable = match &found.candidate {
            // Each use of such an entry needs its own word from the origin.
            Some(candidate) => !candidate.standing.lifespan.answers_until().is_zero(),
            // With nothing held to show otherwise, a credential most likely gets a private answer.
            None => request.credentials == Credentials::None,
        };
        let is_patient = !request.waited.is_released
            && request.waited.in_vain < MAX_WAITS_IN_VAIN
            && request.demand.tolerates(Duration::ZERO)
            && self.waiting.has_room();
        if !is_shareable || !is_patient {
            return None;
        }
        let waiter = Waiter {
            queue: self.waiting.queue,
            may_lead: request.can_fill(),
            has_fallback,
            let_down_since: request.waited.failure.map(|_| request.arrived),
            tolerates: &|age| {
                request.demand.tolerates(age.saturating_sub(now.since(request.arrived)))
            },
        };
        let claim =
            self.store.claim_flight(&request.key, &found.sighting, Intent::Answer(&waiter), now);
        self.tolerate(claim)
    }

    /// Forwards a request that cannot use the store just now.
    fn bypass(&mut self, request: &Request, detail: Detail) {
        if let Some(item) = request.item() {
            return self.strand(item, request.clone(), request.arrived);
        }
        self.pass_explained(request, request.edits(), detail);
    }

    /// Sends a request that was fit to cache on to the origin after all, and says why.
    pub(super) fn pass_explained(&mut self, request: &Request, edits: Vec<Edit>, detail: Detail) {
        self.count(Metric::Bypasses, Some(&request.rule));
        let mut fields = Headers::new();
        let cache_status =
            request.explain(CacheStatus::forwarded(Forwarded::Bypass).because(detail), &mut fields);
        self.actions.push(Action::Label { stream: request.stream, cache_status });
        let pass = Pass { fields, projection: request.projection(), ..Pass::default() };
        self.pass(request.stream, edits, pass);
    }

    /// What may stand in for a failing origin. It is looked up afresh, as a purge may have come.
    pub(super) fn fallback(&mut self, request: &Request, now: Instant) -> Option<Candidate> {
        self.find(request, now)
            .ok()?
            .candidate
            .filter(|held| request.demand.accepts_on_error(&held.standing))
    }
}
