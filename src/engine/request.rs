//! A request that the cache may answer, from its arrival until it has been.

use std::rc::Rc;

use super::documents::{Item, Projection};
use super::tier::Grant;
use super::{ActiveRule, Edit, StreamId};
use crate::config::Mode;
use crate::hot::replica::{self, SHARD_HEADER};
use crate::message::Headers;
use crate::origin::health::Origin;
use crate::request::Key;
use crate::semantics::cache_status::{self, CacheStatus};
use crate::semantics::demand::Demand;
use crate::semantics::freshness::Credentials;
use crate::time::Instant;
use crate::url::Url;

#[derive(Clone)]
pub(super) struct Request {
    pub stream: StreamId,
    pub rule: Rc<ActiveRule>,
    pub key: Key,
    /// As a fill would send them, but with the caller's conditions and range.
    pub headers: Headers,
    /// The fields that differ from what arrived.
    pub changed: Vec<&'static str>,
    pub demand: Demand,
    /// `None` under any audience but `anonymous`, where they are what limits sharing.
    pub credentials: Credentials,
    pub is_head: bool,
    pub has_conditions: bool,
    pub has_range: bool,
    pub is_debugged: bool,
    /// Set if the key is hot.
    pub replica: Option<u16>,
    pub arrived: Instant,
    pub waited: Waited,
    /// The fleet tier's leave to fetch it from the origin.
    pub grant: Option<Rc<Grant>>,
    pub part: Part,
}

/// What becomes of the response.
#[derive(Clone)]
pub(super) enum Part {
    Whole,
    Fields(Rc<Projection>),
    /// It goes into a batch's answer.
    Item(Item),
}

/// What a request has been through while parked.
#[derive(Clone, Copy, Default)]
pub(super) struct Waited {
    pub has_parked: bool,
    /// Fetches that stored something it could not use.
    pub in_vain: u8,
    /// The status of a fetch that failed.
    pub failure: Option<u16>,
    /// It is to wait no more.
    pub is_released: bool,
}

impl Request {
    pub fn origin(&self) -> Origin<'_> {
        Origin { rule: self.rule.index, cluster: self.key.cluster() }
    }

    pub fn item(&self) -> Option<Item> {
        if let Part::Item(item) = self.part { Some(item) } else { None }
    }

    pub fn projection(&self) -> Option<Rc<Projection>> {
        if let Part::Fields(projection) = &self.part { Some(projection.clone()) } else { None }
    }

    /// Whether its answer from an entry is what any other such request would get.
    pub fn takes_it_plain(&self) -> bool {
        matches!(self.part, Part::Whole)
            && !(self.has_conditions
                || self.has_range
                || self.is_debugged
                || self.demand.was_raised)
    }

    pub fn is_shadow(&self) -> bool {
        self.rule.mode == Mode::Shadow
    }

    /// Whether the origin's answer to it would be a whole response that may be kept.
    pub fn can_fill(&self) -> bool {
        !self.is_head && !self.has_range && !self.demand.forbids_storing()
    }

    /// The edits that make what arrived into the request that goes upstream.
    pub fn edits(&self) -> Vec<Edit> {
        let edit = |name: &&str| (name.as_bytes().into(), self.headers.get(name).map(Vec::from));
        let shard = self.rule.shard_edit(&self.key.url, self.replica);
        self.changed.iter().map(edit).chain(shard).collect()
    }

    /// Adds the fields by which a response explains itself, and returns its `Cache-Status`.
    pub fn explain(&self, status: CacheStatus, fields: &mut Headers) -> String {
        let text = CacheStatus { is_bound_raised: self.demand.was_raised, ..status }.render();
        fields.push(cache_status::HEADER, &text);
        if self.is_debugged {
            fields.push("x-hotcache-rule", &self.rule.name);
            fields.push("x-hotcache-key", self.key.describe(&self.rule, &self.headers));
        }
        text
    }
}

impl ActiveRule {
    /// Names a key in the tallies.
    pub fn key_id(&self, url: &Url) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(url.as_bytes(), self.seed)
    }

    /// With `rewrite`, a real request is always for the plain key.
    pub fn shard_suffix(&self, replica: Option<u16>) -> Option<u16> {
        replica.filter(|_| self.replicas.as_ref().is_some_and(|found| found.rewrite.is_none()))
    }

    pub fn shard_edit(&self, url: &Url, replica: Option<u16>) -> Option<Edit> {
        let replica = self.shard_suffix(replica);
        self.replicas
            .as_ref()
            .map(|_| (SHARD_HEADER.into(), Some(replica::shard(url, replica).into())))
    }
}
