//! An example [`service`] that knows nothing of the cache, Envoy in front of it as
//! `envoy/envoy.yaml` describes ([`Demo`]), and a [`tour`] of what that changes.

mod proxy;
pub mod service;
pub mod tour;

pub use proxy::{Demo, TOKEN};
