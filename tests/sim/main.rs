//! The engine, on a fake Envoy with a virtual clock. These tests run natively and on wasm32.
//!
//! - [`fake`] stands in for Envoy: shared data, workers, and a proxy that a test drives by hand.
//! - [`seeded`] is the simulator: random interleavings of several workers, checked against a model.
//! - [`rules`] has the rules of HTTP caching, and [`store`] the store's limits and format.

mod fake;
mod rules;
mod seeded;
mod store;

// Each module imports this `test`, as the built-in one never runs on wasm32.
#[cfg(not(target_arch = "wasm32"))]
use std::prelude::v1::test;

#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;
