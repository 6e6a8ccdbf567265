//! A callout's answer skips Envoy's response path, which the fill went through. The filter never
//! sees a fill before that path, so it puts the difference between the two down to it.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use crate::digest::Parts;
use crate::local_reply::Habit;
use crate::message::Headers;
use crate::semantics::storable::{is_about_caching, kept_fields};

/// A callout's answer as a real request would have got it.
#[derive(Debug, PartialEq, Eq)]
pub struct Dressed {
    pub headers: Headers,
    /// Names the differences that nothing else accounts for. The origin may have made those itself.
    pub unexplained: Option<u64>,
}

/// `None` if only a real request can tell what the answer should be.
///
/// `route` is what the route is known to add, and `version_header` the rule's.
pub fn dress(
    stored: &Headers,
    answer: &Headers,
    is_not_modified: bool,
    route: Option<&Habit>,
    version_header: Option<&[u8]>,
) -> Option<Dressed> {
    let differs = |name: &[u8]| !stored.all(name).eq(answer.all(name));
    let is_routes = |name: &[u8]| route.is_some_and(|habit| habit.adds(name));
    let is_overruled = |name: &[u8]| {
        let is_part = |value| stored.all(name).any(|line| line.contains_str(value));
        is_routes(name) && !answer.all(name).all(is_part)
    };
    let has_other_bytes =
        !is_not_modified && (differs(b"content-type") || differs(b"content-encoding"));
    if has_other_bytes || answer.contains("set-cookie") || is_overruled(b"cache-control") {
        return None;
    }

    let is_of_this_version = |name: &[u8]| {
        Some(name) == version_header
            || is_about_caching(name)
                && !matches!(name, b"cache-control" | b"cdn-cache-control" | b"vary")
    };
    let mut headers = answer.clone();
    let mut unexplained = Parts::default();
    let origins = kept_fields(answer);
    let names: BTreeSet<&[u8]> =
        stored.iter().chain(origins.iter()).map(|(name, _)| name).collect();
    for name in names.into_iter().filter(|name| differs(name) && !is_of_this_version(name)) {
        let is_cors = is_cors(name);
        let is_explained = match (stored.contains(name), answer.contains(name)) {
            (true, true) if name == b"vary" => {
                let is_new =
                    |field: &&[u8]| !stored.list(name).any(|old| old.eq_ignore_ascii_case(field));
                headers.set(
                    name,
                    bstr::join(", ", stored.list(name).chain(answer.list(name).filter(is_new))),
                );
                continue;
            }
            // The origin's new value.
            (true, true) if !is_routes(name) && !is_cors => continue,
            // A new `Cache-Control` or `Vary` must be obeyed, even if the route might remove it.
            (false, _) if is_about_caching(name) => {
                unexplained.push(name);
                continue;
            }
            (true, false) => is_not_modified || is_cors || is_routes(name),
            (true, true) => is_routes(name),
            (false, _) => false,
        };
        headers.remove(name);
        headers.extend(stored.all(name).map(|value| (name, value)));
        if !is_explained {
            unexplained.push(name);
        }
    }
    let is_certain = is_not_modified || unexplained.as_bytes().is_empty();
    Some(Dressed { headers, unexplained: (!is_certain).then(|| unexplained.digest().short()) })
}

pub fn is_cors(name: &[u8]) -> bool {
    name.starts_with(b"access-control-")
}

pub fn cors(response: &Headers) -> impl Iterator<Item = (&[u8], &[u8])> {
    response.iter().filter(|(name, _)| is_cors(name))
}

/// Whether a real fill has the names that were guessed for it.
pub fn has_same_names(guessed: &Headers, filled: &Headers) -> bool {
    let covers = |a: &Headers, b: &Headers| b.iter().all(|(name, _)| a.contains(name));
    covers(guessed, filled) && covers(filled, guessed)
}

/// Changes if a filter alters a response's fields, but not when Envoy merely sends it.
pub fn outfit(response: &Headers) -> u64 {
    let is_envoys = |name: &[u8]| {
        name.starts_with(b"x-envoy-")
            || crate::semantics::storable::is_hop_by_hop(name)
            || matches!(
                name,
                b"alt-svc" | b"cache-status" | b"date" | b"server" | b"via" | b"x-request-id"
            )
    };
    let hash = xxhash_rust::xxh3::xxh3_64_with_seed;
    let fields = response.iter().filter(|(name, _)| !is_envoys(name));
    fields.map(|(name, value)| hash(value, hash(name, 0))).fold(0, u64::wrapping_add)
}
