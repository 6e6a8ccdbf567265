//! What a test needs to run the module in real Envoy: an [`Origin`] that plays a script, an
//! [`Envoy`] in front of it, and a [`Client`]. Everything listens on loopback, stops when dropped,
//! and panics with an explanation when it cannot do its job.
//!
//! ```no_run
//! use hotcache_kit::{Envoy, Origin, Reply};
//!
//! # async fn one_fill_is_a_hit_on_every_worker() {
//! let origin = Origin::start(|_| Reply::ok("hello").max_age(60)).await;
//! let envoy = Envoy::start(&origin, "memory: 16MiB").await;
//!
//! envoy.get("/greeting").await.assert_stored();
//! for worker in envoy.workers().await {
//!     worker.get("/greeting").await.assert_hit().assert_body("hello");
//! }
//! assert_eq!(origin.count(), 1);
//! # }
//! ```

mod client;
mod envoy;
mod origin;
mod port;
mod reply;
mod response;
mod wait;

use std::path::{Path, PathBuf};

pub use bytes::Bytes;
pub use client::{Client, Request, Streaming};
pub use envoy::{Builder, Envoy, Listener, Plugin, config};
pub use origin::{Origin, Seen};
pub use port::Port;
pub use reply::Reply;
pub use response::Response;
pub use serde_json::{Value, json};
pub use wait::{Gate, PATIENCE, all, eventually, sleep_ms, until};

/// The `Host` of every request that sets none.
pub const HOST: &str = "app.test";

/// The token that [`Envoy::admin`] sends. Put it in the config as `admin.token`.
pub const ADMIN_TOKEN: &str = "a-token-for-the-tests";

pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// A path below the root of the repository.
pub fn repo_path(relative: impl AsRef<Path>) -> PathBuf {
    let mut root = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
    root.pop();
    root.pop();
    root.join(relative)
}

/// The Envoy binary: `ENVOY`, or the one that `make` installs.
pub fn envoy_binary() -> PathBuf {
    required_file("ENVOY", ".tools/bin/envoy", "make envoy")
}

/// The module under test: `HOTCACHE_WASM`, or the one that `make` builds.
pub fn module_path() -> PathBuf {
    required_file("HOTCACHE_WASM", "dist/hotcache.wasm", "make module")
}

fn required_file(variable: &str, default: &str, remedy: &str) -> PathBuf {
    let path = repo_path(std::env::var_os(variable).unwrap_or_else(|| default.into()));
    assert!(path.is_file(), "{} is missing: run `{remedy}` or set {variable}", path.display());
    path
}
