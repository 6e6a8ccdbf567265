//! The command, the examples and the packaging, against the release module in real Envoy.

mod admin;
mod examples;
mod image;
mod monitoring;
#[path = "../support/programs.rs"]
mod programs;
#[path = "../support/prometheus.rs"]
mod prometheus;
mod shadow;
mod sidecar;
#[path = "../support/smoke.rs"]
mod smoke;
mod top;

use hotcache_kit::{ADMIN_TOKEN, Envoy, Origin};

/// A proxy with the admin API on and one rule, `pages`.
async fn proxy(origin: &Origin) -> Envoy {
    Envoy::start(origin, format!("{{admin: {{token: {ADMIN_TOKEN}}}, rules: [{{name: pages}}]}}"))
        .await
}
