//! What a request is to the cache: whether it is one to cache, who sent it, and under which key.

mod caller;
mod fingerprint;
mod glance;
mod key;
mod normalise;

pub use self::caller::{caller, credentials, identify};
pub use self::fingerprint::Fingerprint;
pub use self::glance::{DEBUG_HEADER, Glance, Method, credential_in};
pub use self::key::Key;
pub use self::normalise::{canonical_url, strip_ignored};
