//! When a fill's stream ends, Envoy shows its headers as they were finally sent. That is how the
//! cache learns to refresh the entry without a real request.

use super::request::Request;
use super::{Engine, Exchange};
use crate::message::Headers;
use crate::origin::replay::{Trace, name_hash};
use crate::origin::{agreement, carry_over};
use crate::request::caller;
use crate::store::{
    Entry, Held, Journey, Purge, Rewrite, Selector, SharedMemory, StoreError, Stored,
};
use crate::time::Instant;

pub(super) struct Filled {
    pub request: Request,
    pub stored: Stored,
    pub earlier: Option<Earlier>,
    /// Of the response as it left this filter; `None` if unknown or of no interest.
    pub outfit: Option<u64>,
}

/// How the entry that a fill replaced had been fetched.
pub(super) struct Earlier {
    rewrite: Rewrite,
    filled_at: Instant,
    has_other_cors: bool,
}

impl Earlier {
    pub fn new(held: &Held, fill: &Entry) -> Option<Self> {
        let Entry { meta, response } = &*held.entry;
        held.journey().is_traced.then(|| Self {
            rewrite: meta.rewrite.clone().unwrap_or_default(),
            filled_at: meta.filled_at,
            has_other_cors: !carry_over::cors(&response.headers)
                .eq(carry_over::cors(&fill.response.headers)),
        })
    }
}

impl<M: SharedMemory> Engine<M> {
    pub(super) fn trace(&mut self, filled: &Filled, exchange: &impl Exchange) {
        if let Some(trace) = Trace::between(&filled.request.headers, &exchange.request_headers()) {
            let noted = self.note_trace(filled, trace, exchange);
            self.tolerate(noted);
        }
    }

    fn note_trace(
        &mut self,
        filled: &Filled,
        trace: Trace,
        exchange: &impl Exchange,
    ) -> Result<(), StoreError> {
        let Filled { request, stored, earlier, outfit } = filled;
        let Trace { mut rewrite, set, removed, timeout } = trace;
        let route = request.key.route;
        if let Some(earlier) = earlier {
            let is_other_resource = earlier.rewrite.contradicts(&rewrite);
            // Otherwise the key tells routes apart, and it is the route that has changed.
            let is_up_to_caller = !request.key.has_named_route()
                || request
                    .headers
                    .iter()
                    .any(|(_, value)| Some(value) == rewrite.authority.as_deref());
            if is_other_resource
                && is_up_to_caller
                && !self.trust.predates_config(earlier.filled_at)
            {
                return self.suspend_route(request, exchange.now());
            }
            let has_changed = is_other_resource
                || earlier.has_other_cors
                || earlier.rewrite.edits != rewrite.edits;
            self.trust.note_check(route, has_changed, request.arrived);
        }
        self.witness_edits(request, &rewrite, &set, exchange)?;
        // A rewritten query could hold the caller's credential, which is not for keeping.
        let is_inline_only =
            !request.rule.credential_query.is_empty() && rewrite.query.take().is_some();
        let is_dressed =
            outfit.is_none_or(|outfit| outfit != carry_over::outfit(&exchange.response_headers()));
        let journey = Journey { is_traced: true, is_dressed, is_inline_only, timeout };
        if rewrite == Rewrite::default() && removed.is_empty() {
            return self.store.set_journey(*stored, journey);
        }
        let seed = self.store.hash(b"");
        self.store.amend(*stored, journey, |meta| {
            meta.sent.retain(|sent| !removed.iter().any(|name| name_hash(seed, name) == *sent));
            meta.rewrite = Some(rewrite);
        })
    }

    /// Notes the headers that Envoy `set` on a request.
    pub(super) fn witness_edits(
        &mut self,
        request: &Request,
        rewrite: &Rewrite,
        set: &Headers,
        exchange: &impl Exchange,
    ) -> Result<(), StoreError> {
        let Some(edits) = rewrite.edits else { return Ok(()) };
        set.iter().for_each(|(name, _)| self.trust.note_overwritten(request.key.route, name));
        let caller = caller(&request.headers, &request.rule, exchange, &exchange.peer());
        agreement::witness(self.store.shared(), edits, set, caller)
    }

    pub(super) fn suspend_route(
        &mut self,
        request: &Request,
        now: Instant,
    ) -> Result<(), StoreError> {
        log::warn!(
            "rule {}: one URL was rewritten in two ways on its way to one cluster, so caching there \
             is suspended; give each route a name",
            request.rule.name
        );
        self.store.suspend_route(request.key.route, now)?;
        self.store.purge(&Purge::hard(Selector::Url(request.key.url.clone())), now)
    }
}
