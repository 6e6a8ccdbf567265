//! A fleet on loopback: real [`Redis`], [`Gateway`]s in front of it, and Envoys that use them.
//! Everything stops when dropped, and panics with an explanation when it cannot do its job.

mod fleet;
mod gateway;
mod process;
mod redis;

pub use self::fleet::Fleet;
pub use self::gateway::Gateway;
pub use self::process::Process;
pub use self::redis::{Node, Redis};

/// What every gateway expects.
pub const TIER_TOKEN: &str = "a-token-for-the-tier";

/// The namespace of a [`Fleet`].
pub const NAMESPACE: &str = "shop";
