//! The `Cache-Status` field (RFC 9211), by which every answer explains itself.

use strum::IntoStaticStr;

pub const HEADER: &str = "cache-status";

/// Why a request went past the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Forwarded {
    Bypass,
    Method,
    UriMiss,
    VaryMiss,
    /// A fresh entry was held, but not for this request.
    Request,
    Stale,
}

/// Why something was not cached, or was served stale. `docs/caching.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, strum::EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Detail {
    StaleWhileRevalidate,
    StaleIfError,
    StaleAccepted,
    SoftPurged,

    // The request.
    NoRule,
    ModeBypass,
    RequestBody,
    Upgrade,
    Streaming,
    Override,
    Precondition,
    UnsafeUrl,
    NoIdentity,
    Credentialed,
    RequestNoStore,
    OnlyIfCached,
    BadBound,
    BadSelection,
    Head,

    // The response.
    NoStore,
    Private,
    SetCookie,
    Vary,
    Status,
    NoFreshness,
    Expired,
    TooLarge,
    Trailers,
    Unframed,
    TooManyTags,
    OriginError,

    // The cache.
    Outdated,
    Rerouted,
    AmbiguousRoute,
    NoCallout,
    NoMemory,
    StoreError,
    Tier,
    TierUnavailable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheStatus {
    pub is_hit: bool,
    pub forwarded: Option<Forwarded>,
    /// The origin's status, where the caller gets another.
    pub origin_status: Option<u16>,
    pub ttl: Option<i64>,
    pub is_stored: bool,
    pub is_collapsed: bool,
    pub is_bound_raised: bool,
    pub detail: Option<Detail>,
}

impl CacheStatus {
    pub fn hit() -> Self {
        Self { is_hit: true, ..Self::default() }
    }

    pub fn forwarded(reason: Forwarded) -> Self {
        Self { forwarded: Some(reason), ..Self::default() }
    }

    pub fn because(self, detail: Detail) -> Self {
        Self { detail: Some(detail), ..self }
    }

    /// Written piece by piece because this is on every hit, and `format!` is slow.
    pub fn render(&self) -> String {
        let mut text = String::with_capacity(64);
        let mut add = |name: &str, value: &str| {
            text.push_str(name);
            text.push_str(value);
        };
        add("hotcache", if self.is_hit { "; hit" } else { "" });
        if let Some(reason) = self.forwarded {
            add("; fwd=", reason.into());
        }
        if let Some(status) = self.origin_status {
            add("; fwd-status=", itoa::Buffer::new().format(status));
        }
        if let Some(ttl) = self.ttl {
            add("; ttl=", itoa::Buffer::new().format(ttl));
        }
        let flags = [
            ("stored", self.is_stored),
            ("collapsed", self.is_collapsed),
            ("bound-raised", self.is_bound_raised),
        ];
        flags.iter().filter(|(_, is_set)| *is_set).for_each(|(name, _)| add("; ", name));
        if let Some(detail) = self.detail {
            add("; detail=", detail.into());
        }
        text
    }
}
