//! Takes a record from the tier into the store, under the same checks as a response from the origin.

use std::time::Duration;

use super::ask::{Asker, Timing};
use crate::engine::Engine;
use crate::engine::admin::request_for_pushed;
use crate::engine::deliver::with_age;
use crate::engine::fill::{Draft, Provenance};
use crate::engine::request::Request;

use crate::metrics::Metric;
use crate::request::Key;
use crate::semantics::cache_status::{CacheStatus, Detail};
use crate::semantics::freshness::{Credentials, Standing};
use crate::store::{Entry, Placement, Refusal, SharedMemory};
use crate::tier::{self, Record, variant};
use crate::time::Instant;

pub(super) enum Adopted {
    /// The request may see it, whether or not it is fresh enough.
    Usable {
        entry: Box<Entry>,
        standing: Standing,
        is_stored: bool,
    },
    Unusable,
}

impl<M: SharedMemory> Engine<M> {
    pub(super) fn adopt(
        &mut self,
        asker: &Asker,
        held: tier::Held,
        timing: Timing,
        now: Instant,
    ) -> Adopted {
        let Request { key, headers, rule, demand, .. } = &asker.request;
        let tier::Held { record, age, soft_purged } = held;
        let is_ours = match record.variant {
            Some(id) => id == variant::id(key, headers, &asker.vary),
            None => key.takes_pushed,
        };
        if !is_ours || record.url != key.url || !record.is_well_formed() {
            self.count(Metric::TierCorrupt, None);
            return Adopted::Unusable;
        }
        if record.is_bare && asker.request.item().is_none() {
            return Adopted::Unusable;
        }
        let pushed_key =
            record.variant.is_none().then(|| Key::pushed(key.url.clone(), rule.fingerprint));
        let Some(mut draft) = self.draft_record(asker, pushed_key.as_ref(), record, age, timing)
        else {
            return Adopted::Unusable;
        };
        let local = self.found_now(asker, now).candidate.map(|candidate| candidate.held);
        if let Some(local) = local.as_deref() {
            if soft_purged && local.is_soft_purged {
                return Adopted::Unusable;
            }
            let (ours, theirs) = (&local.entry, &mut draft.entry);
            let is_same_kind = local.is_pushed() == pushed_key.is_some();
            let is_newer = ours.meta.version == theirs.meta.version
                && ours.data_age(now) < theirs.data_age(now);
            if is_newer && is_same_kind && !local.is_soft_purged {
                // Its write-back was lost, or is on its way. The tier has still vouched for it.
                let mut renewed = Entry::clone(ours);
                renewed.meta.terms.age = ours.data_age(timing.sent_at);
                (renewed.meta.asked_at, renewed.meta.born) =
                    (timing.sent_at.max(ours.meta.asked_at), asker.born);
                *theirs = renewed;
            }
            if is_same_kind && pushed_key.is_none() {
                let is_bare = draft.entry.meta.is_bare;
                draft.inherit(Some(local), local.entry.meta.guess);
                draft.entry.meta.is_bare = is_bare;
            }
        }
        if soft_purged {
            // The store has no mark for it, so it is made as old as its lifetime.
            draft.entry.meta.terms.age = age.max(draft.lifespan.lifetime);
        }
        let Some(lifespan) = draft.entry.lifespan(rule, asker.request.credentials) else {
            return Adopted::Unusable;
        };

        let fits = draft.entry.response.body.len() as u64 <= self.config.max_object_size.0;
        let is_stored = fits && !demand.forbids_storing() && {
            let placement = Placement { replaces: local.as_deref(), ..draft.placement(rule) };
            let (key, meta) = (pushed_key.as_ref().unwrap_or(key), &draft.entry.meta);
            match self.store.put(key, &draft.entry, placement, now) {
                Err(Refusal::Superseded)
                    if self.store.is_outdated(key, meta, placement.is_versioned, now)
                        != Ok(false) =>
                {
                    return Adopted::Unusable;
                }
                // A purge or a rival lookup since this one was sent came after this request did.
                stored => stored.is_ok(),
            }
        };
        // Its own fetch would have aged just as much while it waited.
        let data_age = draft.entry.data_age(timing.sent_at);
        Adopted::Usable {
            entry: draft.entry.into(),
            standing: Standing { data_age, lifespan, is_soft_purged: false },
            is_stored,
        }
    }

    /// The entry counts as asked for when the lookup was sent, and as already `age` old then.
    fn draft_record(
        &mut self,
        asker: &Asker,
        pushed_key: Option<&Key>,
        record: Record,
        age: Duration,
        timing: Timing,
    ) -> Option<Draft> {
        let Request { key, headers: request, rule, .. } = &asker.request;
        let Record { status, mut headers, body, version, is_credentialed, is_bare, .. } = record;
        let stand_in = pushed_key.map(|_| request_for_pushed(&headers));
        let from = Provenance {
            rule,
            key: pushed_key.unwrap_or(key),
            request: stand_in.as_ref().unwrap_or(request),
            credentials: if is_credentialed {
                Credentials::Authorization
            } else {
                Credentials::None
            },
            asked_at: timing.sent_at,
            born: asker.born,
        };
        headers.set("age", age.as_secs().to_string());
        let mut draft =
            Draft::new(&from, status, &headers, self.rng.u8(..), timing.answered).ok()?;
        let meta = &mut draft.entry.meta;
        // `Age` has whole seconds, and `Date` made up for the rest.
        meta.terms.date_lag =
            meta.terms.date_lag.saturating_sub(age.saturating_sub(meta.terms.age));
        meta.terms.age = age;
        meta.is_bare = is_bare;
        meta.version = version.filter(|_| rule.version_header.is_some());
        draft.entry.response.body = body;
        draft.entry.meta.selector.matches(request, key.codings).then_some(draft)
    }

    pub(super) fn answer_from_tier(
        &mut self,
        request: &Request,
        entry: &Entry,
        standing: Standing,
    ) {
        self.count(Metric::Hits, Some(&request.rule));
        let response = with_age(&entry.response, standing.age());
        let status = CacheStatus { ttl: Some(standing.ttl()), ..CacheStatus::hit() };
        self.reply(request, response, status.because(Detail::Tier));
    }
}
