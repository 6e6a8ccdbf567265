//! A stored response and what the cache knows about it.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::StoreError;
use super::shared::encode;
use crate::config::Rule;
use crate::digest::Digest;
use crate::message::Response;
use crate::semantics::freshness::{Credentials, Lifespan, Terms};
use crate::semantics::tags::Tag;
use crate::semantics::vary::Selector;
use crate::time::Instant;
use crate::url::Url;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub meta: Meta,
    pub response: Response,
}

/// The order of the fields is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    /// The index holds only a part of it, so a lookup checks the whole here.
    pub key: Digest,
    pub url: Url,
    pub selector: Selector,
    pub terms: Terms,
    /// When the origin was asked.
    pub asked_at: Instant,
    /// When a real request last fetched it. Callouts leave this as it is.
    pub filled_at: Instant,
    /// The purge epoch when the origin was asked.
    pub born: u64,
    pub version: Option<u64>,
    pub tags: Vec<Tag>,
    /// Spreads expiry and early refresh over time.
    pub luck: u8,
    /// Whether a credential fetched it under `audience: anonymous`.
    pub is_credentialed: bool,
    /// Whether it was fetched for one caller or tenant.
    pub is_per_caller: bool,
    /// Under `mode: shadow`, who fetched it.
    pub caller: Option<u64>,
    /// Hashes of the header names that its fill carried. A callout sends no others, because the
    /// route might strip them.
    pub sent: Vec<[u8; 4]>,
    pub rewrite: Option<Rewrite>,
    pub guess: Option<Guess>,
    /// A batch fetched it, without the headers that a real request would have come back with. It
    /// answers only batches.
    pub is_bare: bool,
}

/// How Envoy changed a fill on its way out. `None` means unchanged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewrite {
    pub authority: Option<Vec<u8>>,
    pub path: Option<Vec<u8>>,
    /// With its `?`, or empty if the query was dropped.
    pub query: Option<Vec<u8>>,
    /// Names the headers that were set and removed. They are kept apart, once callers agree on them.
    pub edits: Option<u64>,
}

/// A callout's answer had other header names than the fill, and the difference was put down to
/// Envoy's response path. A real request checks that in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guess {
    pub difference: u64,
    pub since: Instant,
}

impl Entry {
    /// `None` if `rule` gives it no lifetime, or not for a caller with these credentials.
    pub fn lifespan(&self, rule: &Rule, credentials: Credentials) -> Option<Lifespan> {
        let meta = &self.meta;
        let origin_only = meta.is_credentialed || credentials != Credentials::None;
        let lifespan = meta.terms.under(rule, self.response.status, meta.luck, origin_only)?;
        (credentials <= meta.terms.shared_with).then_some(lifespan)
    }

    /// Since the origin was asked, plus the `Age` it sent.
    pub fn data_age(&self, now: Instant) -> Duration {
        now.since(self.meta.asked_at).saturating_add(self.meta.terms.age)
    }

    /// Roughly the memory it takes once decoded.
    pub fn weight(&self) -> usize {
        let Response { headers, body, .. } = &self.response;
        let tags: usize = self.meta.tags.iter().map(|tag| tag.len() + 24).sum();
        // The headers are there three times: as read, as decoded, and as last sent.
        let headers = 3 * headers.byte_size() + 56 * headers.len();
        size_of::<Self>() + 2 * self.meta.url.as_bytes().len() + tags + headers + body.len()
    }

    /// Appends the entry to `out`. The body goes last, so decoding need not copy it.
    pub(super) fn encode(&self, mut out: Vec<u8>) -> Result<Vec<u8>, StoreError> {
        let Response { status, headers, body } = &self.response;
        out.reserve(self.weight());
        out = encode(&(&self.meta, status, headers), out)?;
        out.extend_from_slice(body);
        Ok(out)
    }

    pub(super) fn decode(bytes: &Bytes) -> Result<Self, StoreError> {
        let ((meta, status, headers), body) =
            postcard::take_from_bytes(bytes).map_err(|_| StoreError::Corrupt)?;
        Ok(Self { meta, response: Response { status, headers, body: bytes.slice_ref(body) } })
    }
}
