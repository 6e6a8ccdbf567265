//! Dealings with the origin that do not go through Envoy's router, and how the origin is faring.

pub mod agreement;
pub mod carry_over;
pub mod course;
pub mod health;
pub mod replay;
pub mod trust;
