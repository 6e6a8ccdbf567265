//! An HTTP cache that runs inside Envoy as a proxy-wasm filter.
