//! The rules of HTTP caching, by topic, as a client and an origin see them.

mod callouts;
mod conditionals;
mod credentials;
mod demands;
mod freshness;
mod hot_keys;
mod invalidation;
mod keys;
mod ranges;
mod revalidation;
mod stale;
mod storing;
mod vary;
