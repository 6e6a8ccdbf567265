//! The header that Envoy's `hash_policy` reads: one value for a cold key, several for a hot one.

use xxhash_rust::xxh3::xxh3_64;

use crate::config::Replicas;
use crate::digest::Digest;
use crate::url::{Url, split_before_query};

pub const SHARD_HEADER: &str = "x-hotcache-shard";

/// The same in every proxy, so that a whole fleet agrees on a key's host.
pub fn shard(url: &Url, replica: Option<u16>) -> String {
    let digest = Digest::of(url.as_bytes()).short();
    match replica {
        Some(replica) => format!("{digest:016x}:{replica}"),
        None => format!("{digest:016x}"),
    }
}

/// A user's replica, likewise the same in every proxy.
pub fn choose(settings: &Replicas, user_id: Option<&[u8]>, rng: &mut fastrand::Rng) -> u16 {
    let draw = user_id.map_or_else(|| rng.u64(..), xxh3_64);
    u16::try_from(draw % u64::from(settings.count.max(1))).unwrap_or_default()
}

/// `target` with the suffix of a `{path}...{n}` template between its path and its query.
pub fn rewrite(template: &str, target: &[u8], replica: u16) -> Vec<u8> {
    let (path, query) = split_before_query(target);
    let suffix = template.trim_start_matches("{path}").replace("{n}", &replica.to_string());
    [path, suffix.as_bytes(), query].concat()
}

pub fn is_listed(settings: &Replicas, url: &Url) -> bool {
    settings.hot_paths.iter().any(|path| path.as_bytes() == url.path())
}
