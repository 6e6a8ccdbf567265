//! When a fill's stream ends, Envoy shows its headers as they were finally sent. That is how the
//! cache learns to refresh the entry without a real request.

use super::request::Request;
use super::{Engine, Exchange};
use crate::origin::replay::{Trace, name_hash};
use crate::origin::{agreement, carry_over};
use crate::request::caller;
use crate::store::{Journey, Purge, Rewrite, Selector, SharedMemory, StoreError, Stored};
use crate::time::Instant;

pub(super) struct Filled {
    pub request: Request,
    pub stored: Stored,
    /// How the entry that it replaced was fetched.
    pub earlier: Option<Rewrite>,
    /// Of the response as it left this filter; `None` if unknown or of no interest.
    pub outfit: Option<u64>,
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
        if earlier.as_ref().is_some_and(|earlier| earlier.contradicts(&rewrite)) {
            return self.suspend_route(request, exchange.now());
        }
        if let Some(edits) = rewrite.edits {
            let caller = caller(&request.headers, &request.rule, exchange, &exchange.peer());
            agreement::witness(self.store.shared(), edits, &set, caller)?;
        }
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
