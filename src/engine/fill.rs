//! From a response's headers to its entry: whether it may be kept, its body, and the write.
//!
//! The body is copied as it streams past, never held back. It is stored in the callback for its
//! last chunk, so the entry is visible before the caller has the whole response.

use std::time::Duration;

use bytes::Bytes;

use super::fetch::Fetch;
use super::trace::{Earlier, Filled};
use super::{Action, Chunk, Engine, Exchange, Stream};
use crate::config::Rule;
use crate::message::{Headers, Response};
use crate::metrics::Metric;
use crate::origin::{carry_over, replay};
use crate::request::Key;
use crate::semantics::cache_control::{Directives, FOREVER};
use crate::semantics::cache_status::Detail;
use crate::semantics::freshness::{Credentials, Lifespan, Terms};
use crate::semantics::vary::Selector;
use crate::semantics::{conditional, date, storable, tags};
use crate::store::{
    Ending, Entry, Guess, Held, Journey, Meta, Placement, Refusal, SharedMemory, Stored,
};
use crate::time::{Clocks, Instant};

/// An entry that lacks only its body.
pub(super) struct Draft {
    pub entry: Entry,
    pub lifespan: Lifespan,
    pub journey: Journey,
}

pub(super) struct Fill {
    pub fetch: Fetch,
    draft: Draft,
    body: Vec<u8>,
    content_length: Option<u64>,
    /// The caller got a 304, so the body goes no further.
    is_muted: bool,
    /// See [`carry_over::outfit`].
    outfit: Option<u64>,
    /// Whether a chunk has come since the lease was last renewed.
    pub has_progressed: bool,
}

/// The request and the moment that a response belongs to.
pub(super) struct Provenance<'a> {
    pub rule: &'a Rule,
    pub key: &'a Key,
    pub request: &'a Headers,
    pub credentials: Credentials,
    pub asked_at: Instant,
    pub born: u64,
}

impl Draft {
    pub fn new(
        from: &Provenance<'_>,
        status: u16,
        headers: &Headers,
        luck: u8,
        clocks: Clocks,
    ) -> Result<Self, Detail> {
        let Provenance { rule, key, request, credentials, asked_at, born } = *from;
        let directives = Directives::of_response(headers);
        storable::check(status, headers, &directives, rule)?;
        let asked = clocks.wall.checked_sub(clocks.now.since(asked_at)).unwrap_or(clocks.wall);
        let meta = Meta {
            key: key.digest(),
            url: key.url.clone(),
            selector: Selector::new(request, headers)?,
            terms: Terms::new(status, headers, &directives, asked),
            version: rule.version_header.as_ref().and_then(|name| headers.number(name)),
            tags: tags::of_response(headers)?,
            is_credentialed: credentials != Credentials::None,
            is_per_caller: key.is_per_caller,
            asked_at,
            filled_at: asked_at,
            born,
            luck,
            ..Meta::default()
        };
        if credentials > meta.terms.shared_with {
            return Err(Detail::Credentialed);
        }
        let mut headers = storable::kept_fields(headers);
        if !headers.contains("date") {
            headers.push("date", date::format(clocks.wall));
        }
        let entry = Entry { meta, response: Response { status, headers, body: Bytes::new() } };
        let lifespan = entry.lifespan(rule, credentials).ok_or(Detail::NoFreshness)?;
        let is_useful = entry.meta.terms.age + lifespan.date_lag < lifespan.useful_until();
        match is_useful || conditional::has_validators(&entry.response) {
            true => Ok(Self { entry, lifespan, journey: Journey::default() }),
            false => Err(Detail::Expired),
        }
    }

    /// Takes over what is known of how the held entry is fetched, where no new trace will come.
    pub fn inherit(&mut self, held: Option<&Held>, guess: Option<Guess>) {
        let Some(held) = held else { return };
        let (meta, old) = (&mut self.entry.meta, &held.entry.meta);
        (meta.sent, meta.rewrite, meta.guess) = (old.sent.clone(), old.rewrite.clone(), guess);
        meta.filled_at = old.filled_at;
        meta.is_bare = old.is_bare;
        self.journey = held.journey();
    }

    pub fn placement<'a>(&self, rule: &super::ActiveRule) -> Placement<'a> {
        // With a validator, even an expired entry can spare the origin a body.
        let can_revalidate = conditional::has_validators(&self.entry.response);
        let useful = if can_revalidate { FOREVER } else { self.lifespan.useful_until() };
        Placement {
            partition: rule.partition,
            is_versioned: rule.version_header.is_some(),
            replaces: None,
            useless_at: self.entry.meta.asked_at + useful,
            journey: self.journey,
        }
    }
}

impl<M: SharedMemory> Engine<M> {
    pub(super) fn admit(
        &mut self,
        fetch: &Fetch,
        status: u16,
        headers: &Headers,
        clocks: Clocks,
    ) -> Result<Draft, Detail> {
        let request = &fetch.request;
        if request.is_head {
            return Err(Detail::Head);
        }
        if request.demand.forbids_storing() {
            return Err(Detail::RequestNoStore);
        }
        let from = Provenance {
            rule: &request.rule,
            key: &request.key,
            request: &request.headers,
            credentials: request.credentials,
            asked_at: fetch.asked_at,
            born: fetch.born,
        };
        let mut draft = Draft::new(&from, status, headers, self.rng.u8(..), clocks)?;
        let meta = &mut draft.entry.meta;
        meta.sent = replay::names_sent(&request.headers, self.store.hash(b""));
        meta.caller = fetch.caller;
        if request.is_below_tier_version(meta.version) {
            return Err(Detail::Outdated);
        }
        // The write checks again. This is so that `Cache-Status` need not promise in vain.
        let is_outdated = self.store.is_outdated(
            &request.key,
            meta,
            request.rule.version_header.is_some(),
            clocks.now,
        );
        match self.tolerate(is_outdated) {
            Some(false) => Ok(draft),
            Some(true) => Err(Detail::Outdated),
            None => Err(Detail::StoreError),
        }
    }

    /// Reserves memory for a body whose length is announced.
    pub(super) fn reserve_body(
        &mut self,
        fetch: &mut Fetch,
        headers: &Headers,
        now: Instant,
    ) -> Result<(), Detail> {
        let Some(length) = headers.number("content-length") else { return Ok(()) };
        self.note_size(fetch, length);
        self.reserve(fetch, length, length, now)
    }

    fn reserve(
        &mut self,
        fetch: &mut Fetch,
        more: u64,
        total: u64,
        now: Instant,
    ) -> Result<(), Detail> {
        let more = usize::try_from(more).ok().filter(|_| total <= self.config.max_object_size.0);
        let more = more.ok_or(Detail::TooLarge)?;
        self.store.reserve(more, now).then(|| fetch.reserved += more).ok_or(Detail::NoMemory)
    }

    pub(super) fn note_size(&mut self, Fetch { request, .. }: &Fetch, bytes: u64) {
        let (rule, url) = (&request.rule, &request.key.url);
        self.reporting.tally.note_size(&rule.name, rule.key_id(url), url, bytes);
    }

    /// `ended_at` is set if the response has no body.
    pub(super) fn start_fill(
        &mut self,
        fetch: Fetch,
        draft: Draft,
        headers: &Headers,
        is_muted: bool,
        ended_at: Option<Instant>,
    ) -> Option<Stream> {
        if let (Some(guess), Some(held)) = (fetch.guess, &fetch.held)
            && carry_over::has_same_names(
                &held.entry.response.headers,
                &draft.entry.response.headers,
            )
        {
            self.trust.confirm(fetch.request.key.route, guess);
        }
        let may_be_substituted = conditional::has_validators(&draft.entry.response)
            || !draft.lifespan.on_error.is_zero();
        let fill = Box::new(Fill {
            content_length: headers.number("content-length"),
            outfit: (may_be_substituted && !is_muted).then(|| carry_over::outfit(headers)),
            body: Vec::new(),
            has_progressed: true,
            fetch,
            draft,
            is_muted,
        });
        match ended_at {
            Some(now) => self.complete(*fill, now),
            None => Some(Stream::Filling(fill)),
        }
    }

    pub(super) fn copy_chunk(
        &mut self,
        mut fill: Box<Fill>,
        exchange: &impl Exchange,
        chunk: Chunk,
    ) -> Option<Stream> {
        let total = (fill.body.len() + chunk.len) as u64;
        let reserved = match fill.content_length {
            Some(announced) if total > announced => Err(Detail::Unframed),
            Some(_) => Ok(()),
            // Twice, because a growing buffer doubles.
            None => self.reserve(&mut fill.fetch, 2 * chunk.len as u64, total, exchange.now()),
        };
        if fill.is_muted {
            self.actions.push(Action::ReplaceChunk(Bytes::new()));
        }
        if let Err(detail) = reserved {
            self.note_size(&fill.fetch, total);
            self.refuse(&mut fill.fetch, fill.draft.entry.response.status, detail, exchange.now());
            return fill.is_muted.then(|| Stream::Substituting(Bytes::new()));
        }
        if fill.body.is_empty() {
            fill.body = exchange.chunk();
            let rest = fill.content_length.map_or(0, |announced| announced - total);
            fill.body.reserve_exact(usize::try_from(rest).unwrap_or(0));
        } else if chunk.len > 0 {
            fill.body.extend_from_slice(&exchange.chunk());
        }
        fill.has_progressed = true;
        match chunk.is_last {
            true => self.complete(*fill, exchange.now()),
            false => Some(Stream::Filling(fill)),
        }
    }

    /// A local reply cannot carry trailers, so a response that has them is not kept.
    pub(super) fn give_up_on_trailers(&mut self, mut fill: Fill, now: Instant) -> Option<Stream> {
        self.refuse(&mut fill.fetch, fill.draft.entry.response.status, Detail::Trailers, now);
        None
    }

    fn complete(&mut self, fill: Fill, now: Instant) -> Option<Stream> {
        let Fill { mut fetch, draft, body, content_length, outfit, .. } = fill;
        match content_length {
            Some(announced) if announced != body.len() as u64 => {
                self.abandon(fetch, now);
                return None;
            }
            Some(_) => {}
            None => self.note_size(&fetch, body.len() as u64),
        }
        let earlier = fetch.held.as_deref().and_then(|held| Earlier::new(held, &draft.entry));
        let stored = self.store_draft(&mut fetch, draft, body.into(), now).ok()?;
        (!fetch.request.is_shadow()).then(|| {
            Stream::Filled(Box::new(Filled { request: fetch.request, stored, earlier, outfit }))
        })
    }

    /// Writes the entry and ends the fetch.
    pub(super) fn store_draft(
        &mut self,
        fetch: &mut Fetch,
        mut draft: Draft,
        body: Bytes,
        now: Instant,
    ) -> Result<Stored, Detail> {
        draft.entry.response.body = body;
        let request = &fetch.request;
        let placement =
            Placement { replaces: fetch.held.as_deref(), ..draft.placement(&request.rule) };
        match self.store.put(&request.key, &draft.entry, placement, now) {
            Ok(stored) => {
                self.count(Metric::Stores, Some(&request.rule));
                let ending = match draft.lifespan.answers_until() {
                    Duration::ZERO => Ending::Unshareable { mark: false },

                    _ => {
                        self.write_back(&mut fetch.request, &draft, now);
                        Ending::Stored
                    }
                };
                self.end_fetch(fetch, ending, now);
                Ok(stored)
            }
            Err(refusal) => {
                let detail = match refusal {
                    Refusal::Purged | Refusal::Superseded => Detail::Outdated,
                    Refusal::NoRoom => Detail::NoMemory,
                    Refusal::Failed(_) => Detail::StoreError,
                };
                Err(self.refuse(fetch, draft.entry.response.status, detail, now))
            }
        }
    }

    /// Ends a fetch whose response is not kept, and removes the entry that it contradicts.
    pub(super) fn refuse(
        &mut self,
        fetch: &mut Fetch,
        status: u16,
        detail: Detail,
        now: Instant,
    ) -> Detail {
        let metric = match detail {
            Detail::TooLarge => Metric::Oversized,
            Detail::Outdated => Metric::Outdated,
            Detail::StoreError => Metric::StoreErrors,
            _ => Metric::Uncacheable,
        };
        self.count(metric, Some(&fetch.request.rule));
        let is_partial = matches!(detail, Detail::Head | Detail::RequestNoStore)
            || matches!(status, 206 | 304 | 416);
        // Neither a lagging replica nor the cache's own trouble says anything against the entry.
        let is_inconclusive = detail == Detail::Outdated && status == 200
            || matches!(detail, Detail::NoMemory | Detail::StoreError);
        if let Some(held) = fetch.held.take().filter(|_| !is_partial && !is_inconclusive) {
            let removed = self.store.remove(&held, now);
            self.tolerate(removed);
        }
        let is_fenced = || {
            self.store.was_tag_purged_since(fetch.born)
                || self.store.is_fenced(&fetch.request.key.url, fetch.born) == Ok(true)
        };
        let ending = if is_partial || detail == Detail::Outdated && is_fenced() {
            Ending::Abandoned
        } else {
            // What one caller's credentials got says nothing of what others will get.
            let is_personal =
                fetch.request.credentials != Credentials::None || matches!(status, 401 | 403);
            Ending::Unshareable {
                mark: !is_personal && !is_inconclusive && detail != Detail::Outdated,
            }
        };
        self.end_fetch(fetch, ending, now);
        detail
    }
}
