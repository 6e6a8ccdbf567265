//! The filter POSTs a [`Call`] to a gateway and gets a [`Reply`]. Any status but 200 is a failure.
//!
//! Postcard names nothing: fields keep their order, and new variants go last.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Record;
use crate::url::Url;

pub const CALL_PATH: &str = "/call";
/// For a call and for a reply. Envoy buffers at most 32 MB of a callout's answer.
pub const MAX_MESSAGE: usize = 24 << 20;
/// The most keys in one lookup, and the most purges in one call.
pub const MAX_KEYS: usize = 1024;
/// The longest that a gateway holds a call, and the longest lease.
pub const MAX_WAIT: Duration = Duration::from_secs(30);

/// A digest of what tells one response for a URL from the others.
pub type VariantId = [u8; 16];

/// A place in a namespace's purge stream. Later places are greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub u64);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub namespace: String,
    pub request: Request,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Lookup(Lookup),
    /// Writes back what the origin answered.
    Fill(Box<Record>, Fill),
    /// Gives up a lease with nothing to store. After `unshareable`, the record that the origin has
    /// contradicted goes, and nobody waits for that key for a while.
    Release {
        url: Url,
        lease: Lease,
        unshareable: bool,
    },
    /// Stores a record by version, and tells every proxy.
    Push(Box<Record>),
    Purge(Vec<Purge>),
    /// Asks for the purges that follow `after`, waiting up to `wait` for one.
    Watch {
        after: Option<Position>,
        wait: Duration,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// One for each key, in order.
    Answers(Vec<Answer>),
    /// For a fill or a release.
    Done,
    /// A push or purge holds from this position on.
    Committed(Position),
    /// A push lost to a higher version.
    Outdated,
    Changes(Changes),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    /// The answers must respect every purge up to here; with `None`, every purge so far.
    pub after: Option<Position>,
    /// How long Redis may take.
    pub timeout: Duration,
    /// How long to wait on top of that for a fetch that another proxy has begun.
    pub wait: Duration,
    pub keys: Vec<Want>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Want {
    pub url: Url,
    /// Covers everything that tells this request's response from others for the URL.
    pub variant: VariantId,
    /// The `Vary` that `variant` assumes.
    pub vary: Bytes,
    pub takes_pushed: bool,
    pub max_age: Option<Duration>,
    /// With `None` the proxy neither waits for the rest of the fleet nor is waited for.
    pub lease: Option<Bid>,
    /// Set for a hot key.
    pub copy: Option<HotCopy>,
}

/// Asks to be the one proxy that fetches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bid {
    /// Its variant assumes no `Vary`, and is used while the tier knows of none: proxies that guess
    /// differently still share one fetch.
    pub lease: Lease,
    pub span: Duration,
}

/// Which of a hot key's `count` copies to read. Number 0 is the key itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HotCopy {
    pub index: u16,
    pub count: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// Too old or soft-purged, unless `next` is [`Next::Serve`].
    pub held: Option<Held>,
    pub next: Next,
    /// Whether a damaged value was passed over.
    pub corrupt: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub record: Record,
    /// When the call arrived, by Redis's clock, with the record's initial age.
    pub age: Duration,
    pub soft_purged: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Next {
    Serve,
    /// A true miss: ask the origin.
    Fetch(Ticket),
    /// Another proxy is asking the origin.
    Wait,
    /// The URL's responses have this `Vary`: ask again with it.
    Vary(Bytes),
    /// The key's shard did not answer.
    Failed,
}

/// Taken before the origin is asked, and handed back with its answer. It dates the record, and lets
/// Redis refuse one that a purge has overtaken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    /// Microseconds on the clock of the key's shard.
    pub clock: u64,
    pub position: Position,
    /// The tier refuses versions below this, and responses with none.
    pub min_version: Option<u64>,
    pub lease: Option<Lease>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub variant: VariantId,
    /// Random. A lookup that is retried finds its own lease, and does not wait for itself.
    pub holder: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fill {
    pub ticket: Ticket,
    /// The `Vary` that the record's variant covers.
    pub vary: Bytes,
}

/// Also what the purge stream holds, where a push appears as a purge of its URL.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purge {
    pub selector: Selector,
    pub soft: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selector {
    /// With a version, only what is below it goes, and stays refused for `remember`.
    Url {
        url: Url,
        version: Option<u64>,
        remember: Duration,
    },
    Prefix(Url),
    Tag(Bytes),
    All,
    /// A tag on one host's records.
    Group {
        host: Bytes,
        tag: Bytes,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    /// Where to go on from.
    pub position: Position,
    /// `None` after a gap: anything may have been purged.
    pub purges: Option<Vec<Purge>>,
    /// How long before the call arrived `position` was the end of the stream. `None` if more follows.
    pub behind: Option<Duration>,
}
