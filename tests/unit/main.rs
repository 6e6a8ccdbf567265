//! The core's parts, each by itself. All but the property tests also run on wasm32.

mod admin_call;
mod checks;
mod config;
mod hot;
mod local_reply;
mod origin;
#[cfg(not(target_arch = "wasm32"))]
mod properties;
mod url;

// Each module imports this `test`, as the built-in one never runs on wasm32.
#[cfg(not(target_arch = "wasm32"))]
use std::prelude::v1::test;

use hotcache::message::Headers;
use hotcache::time::Instant;
#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

/// From lines such as `"name: value"`.
fn headers(lines: &[&str]) -> Headers {
    lines.iter().map(|line| line.split_once(": ").unwrap()).collect()
}

fn at_millis(millis: u64) -> Instant {
    Instant::from_nanos(millis * 1_000_000)
}
