//! How Envoy takes a batch's items to the origin, as real requests for such items have shown.
//!
//! A callout goes past the router, so with a guessed path it could fetch another resource. The
//! cache calls out for an item only on a course that it has seen, that the config states, or that it
//! is about to check.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::carry_over::is_cors;
use super::replay::NameHash;
use crate::local_reply::Habit;
use crate::message::Headers;
use crate::projection::Template;
use crate::semantics::storable::{is_about_caching, kept_fields};
use crate::store::{Shared, SharedMemory, StoreError, Table};
use crate::time::Instant;

const SHARDS: u64 = 64;
const SHARD_CAPACITY: usize = 16;
/// Above the 100 headers that Envoy lets a request have.
const MAX_NAMES: usize = 128;
const MAX_OUTFIT_SIZE: usize = 2048;
/// Routes change without telling the filter, so an older course is checked by a real request.
const LIFETIME: Duration = Duration::from_secs(60);

/// Names a course.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CourseKey {
    place: u64,
    /// Of the `Origin` header, which decides what a CORS filter adds.
    web_origin: Option<u64>,
}

impl CourseKey {
    /// `route` is the one that the caller's own request is on.
    pub fn new(rule_seed: u64, host: &[u8], route: u64, request: &Headers) -> Self {
        let web_origin = request.get("origin").map(xxh3_64);
        Self { place: xxh3_64_with_seed(host, rule_seed ^ route), web_origin }
    }

    fn shard(self) -> u32 {
        u32::try_from(self.place % SHARDS).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Course {
    pub route: Vec<u8>,
    pub cluster: Vec<u8>,
    /// The template that was followed; a config push may change it.
    pub item: Template,
    /// `None` until a request shows it beyond doubt.
    pub path: Option<Template>,
    /// These two are as in [`Rewrite`](crate::store::Rewrite).
    pub authority: Option<Vec<u8>>,
    pub edits: Option<u64>,
    /// The [`field_hash`] of each field that `edits` stands for.
    pub set_fields: Vec<u64>,
    pub timeout: Option<Duration>,
    /// The request headers seen so far, and whether each reached the origin.
    pub names: Vec<(NameHash, bool)>,
    pub outfit: Option<Outfit>,
    pub seen_at: Instant,
    /// Two items went different ways, so neither says how a third would go.
    pub doubted_until: Instant,
}

/// The headers of a 200 that came through Envoy's response path, which a callout's answer skips.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outfit {
    /// Only those of CORS have their values.
    fields: Headers,
}

impl Outfit {
    pub fn of(response: &Headers) -> Option<Self> {
        let kept = kept_fields(response);
        let fields =
            kept.iter().map(|(name, value)| (name, if is_cors(name) { value } else { b"" }));
        Some(Self { fields: fields.collect() })
            .filter(|it| it.fields.byte_size() <= MAX_OUTFIT_SIZE)
    }

    /// Adds what a CORS filter would have. Returns whether nothing else is known to differ, apart
    /// from what the route will add to each hit anyway.
    pub fn dress(&self, answer: &mut Headers, route: Option<&Habit>) -> bool {
        answer.retain(|name, _| !(is_cors(name) && self.fields.contains(name)));
        answer.extend(self.fields.iter().filter(|(name, _)| is_cors(name)));
        let is_own = |name: &[u8]| is_about_caching(name) || name == b"content-encoding";
        let is_added = |name: &[u8]| route.is_some_and(|habit| habit.adds(name));
        let kept = kept_fields(answer);
        kept.iter().all(|(name, _)| is_own(name) || self.fields.contains(name))
            && self
                .fields
                .iter()
                .all(|(name, _)| is_own(name) || is_added(name) || kept.contains(name))
    }
}

impl Course {
    pub fn is_old(&self, now: Instant) -> bool {
        now.since(self.seen_at) > LIFETIME
    }

    /// `None` for a header that no request on this course has had.
    pub fn passes(&self, name: NameHash) -> Option<bool> {
        self.names.iter().find(|(known, _)| *known == name).map(|(_, passes)| *passes)
    }

    /// Takes over what `earlier` knew and this one request did not show.
    fn follow(&mut self, earlier: Self, is_path_as_before: bool) {
        let is_as_before = is_path_as_before
            && (&self.route, &self.cluster) == (&earlier.route, &earlier.cluster)
            && self.authority == earlier.authority;
        if !is_as_before {
            self.doubted_until = self.seen_at + LIFETIME;
            return;
        }
        // A route may add a header only where it is absent, so what passes holds for one set of edits.
        let still_holds = |&(name, passes): &(NameHash, bool)| {
            self.passes(name).is_none() && (!passes || self.edits == earlier.edits)
        };
        let others: Vec<_> = earlier.names.into_iter().filter(still_holds).collect();
        self.names.extend(others);
        self.path = earlier.path.or(self.path.take());
        self.outfit = self.outfit.take().or(earlier.outfit);
        self.doubted_until = earlier.doubted_until;
    }
}

type Shard = Vec<(CourseKey, Course)>;

pub fn recall(
    shared: &Shared<impl SharedMemory>,
    key: CourseKey,
    item: &Template,
) -> Option<Course> {
    let shard: Shard = shared.read(Table::Courses, key.shard()).ok()?;
    shard.into_iter().find(|(found, course)| *found == key && course.item == *item).map(|it| it.1)
}

pub fn field_hash((name, value): (&[u8], &[u8])) -> u64 {
    xxh3_64_with_seed(value, xxh3_64(name))
}

/// A real request for an item.
pub struct Passage<'a> {
    pub id: &'a [u8],
    /// As they left this filter.
    pub headers: &'a Headers,
    /// As it left Envoy.
    pub path: &'a [u8],
}

impl Passage<'_> {
    /// Whether it came with a field that the route is `known` to set, so that no edit was `shown`.
    fn hides_edit(&self, known: &Course, shown: &Course) -> bool {
        let mut carried = self.headers.iter().map(field_hash);
        carried.any(|field| known.set_fields.contains(&field) && !shown.set_fields.contains(&field))
    }
}

/// Notes that `passage` took `course`.
pub fn witness(
    shared: &Shared<impl SharedMemory>,
    key: CourseKey,
    course: &Course,
    passage: &Passage<'_>,
) -> Result<(), StoreError> {
    shared.update(Table::Courses, key.shard(), |shard: &mut Shard| {
        let mut course = course.clone();
        let mut alike = shard.iter().rev().filter(|(found, _)| found.place == key.place);
        if let Some((_, known)) = alike.find(|(_, known)| passage.hides_edit(known, &course)) {
            (course.edits, course.set_fields) = (known.edits, known.set_fields.clone());
        }
        let earlier = shard.extract_if(.., |(found, _)| *found == key).next();
        if let Some((_, earlier)) = earlier.filter(|(_, earlier)| earlier.item == course.item) {
            let is_path_as_before =
                earlier.path.as_ref().is_none_or(|path| path.fill(passage.id) == passage.path);
            course.follow(earlier, is_path_as_before);
        }
        course.names.truncate(MAX_NAMES);
        course.set_fields.truncate(MAX_NAMES);
        if shard.len() >= SHARD_CAPACITY {
            // Callers can make up `Origin` headers without end.
            shard.remove(shard.iter().position(|(key, _)| key.web_origin.is_some()).unwrap_or(0));
        }
        shard.push((key, course));
    })
}
