//! An HTTP cache that runs inside Envoy as a proxy-wasm filter.
//!
//! Start at [`engine`], which follows a request from its arrival to its answer, and then [`store`].
//! The engine finds the request's rule in [`config`], its key in [`request`] and its entry in the
//! store, and asks [`semantics`] whether that entry will do. If not, it fetches, with [`origin`]
//! making callouts look like real requests, and [`local_reply`] making hits look like misses.
//!
//! Nothing here does I/O or reads a clock, except `filter`, the adapter that exists only on wasm32.

// A panic kills the worker's VM, and with it every request in flight.
#![deny(
    clippy::panic,
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::unreachable,
    clippy::indexing_slicing,
    clippy::string_slice,
    clippy::cast_possible_truncation
)]

pub mod admin;
pub mod config;
pub mod digest;
pub mod engine;
#[cfg(all(target_arch = "wasm32", feature = "filter"))]
mod filter;
pub mod hot;
pub mod local_reply;
pub mod message;
pub mod metrics;
pub mod origin;
pub mod projection;
mod recent;
pub mod request;
pub mod semantics;
pub mod store;
pub mod surroundings;
pub mod tier;
pub mod time;
pub mod url;
