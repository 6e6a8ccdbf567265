//! The rules of HTTP caching (RFC 9111 and its companions), as pure functions.

pub mod cache_control;
pub mod cache_status;
pub mod conditional;
pub mod date;
pub mod demand;
pub mod freshness;
pub mod storable;
pub mod tags;
pub mod vary;

/// Whether `status` says that the origin is failing, and nothing about the resource.
pub fn is_origin_failure(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..)
}
