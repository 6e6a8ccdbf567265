//! Takes a record from the tier into the store, under the same checks as a response from the origin.

use std::time::Duration;

use super::ask::{Asker, Timing};
use crate::config::Audience;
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

/// A record that the request may see, whether or not it is fresh enough.
pub(super) struct Adopted {
    pub entry: Entry,
    pub standing: Standing,
    pub is_stored: bool,
}

impl<M: SharedMemory> Engine<M> {
    pub(super) fn adopt(
        &mut self,
        asker: &Asker,
        held: tier::Held,
        timing: Timing,
        now: Instant,
    ) -> Option<Adopted> {
        let Request { key, headers, rule, demand, .. } = &asker.request;
        let tier::Held { record, age, soft_purged } = held;
        let is_ours = match record.variant {
            Some(id) => id == variant::id(key, headers, &asker.vary),
            None => key.takes_pushed,
        };
        if !is_ours || record.url != key.url || !record.is_well_formed() {
            self.count(Metric::TierCorrupt, None);
            return None;
        }
        if record.is_bare && asker.request.item().is_none() {
            return None;
        }
        let pushed_key =
            record.variant.is_none().then(|| Key::pushed(key.url.clone(), rule.fingerprint));
        let mut draft = self.draft_record(asker, pushed_key.as_ref(), record, age, timing)?;
        let local = self.found_now(asker, now).candidate.map(|candidate| candidate.held);
        if let Some(local) = local.as_deref() {
            if soft_purged && local.is_soft_purged {
                return None;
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
        let lifespan = draft.entry.lifespan(rule, asker.request.credentials)?;

        let fits = draft.entry.response.body.len() as u64 <= self.config.max_object_size.0;
        let is_stored = fits && !demand.forbids_storing() && {
            let placement = Placement { replaces: local.as_deref(), ..draft.placement(rule) };
            let key = pushed_key.as_ref().unwrap_or(key);
            let version = draft.entry.meta.version;
            let is_behind = local.as_ref().is_some_and(|local| local.entry.meta.version > version);
            match self.store.put(key, &draft.entry, placement, now) {
                Err(Refusal::Superseded) if is_behind => return None,
                // A purge or a rival lookup since this one was sent came after this request did. And
                // the store's table of versions refuses too much when full, while the tier's is exact.
                stored => stored.is_ok(),
            }
        };
        // Its own fetch would have aged just as much while it waited.
        let data_age = draft.entry.data_age(timing.sent_at);
        let standing = Standing { data_age, lifespan, is_soft_purged: false };
        Some(Adopted { entry: draft.entry, standing, is_stored })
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
        let credentials = match pushed_key {
            _ if !is_credentialed || rule.audience() != Audience::Anonymous => Credentials::None,
            // The proxy that fetched it has checked it against the credential that it had.
            None => Credentials::Authorization,
            Some(_) => Credentials::Other,
        };
        let from = Provenance {
            rule,
            key: pushed_key.unwrap_or(key),
            request: stand_in.as_ref().unwrap_or(request),
            credentials,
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
