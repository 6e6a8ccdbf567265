//! What a request is to the cache: whether it is one to cache, who sent it, and under which key.

mod caller;
mod glance;
mod key;

pub use self::caller::{caller, credentials, identify};
pub use self::glance::{DEBUG_HEADER, Glance, Method, credential_in};
pub use self::key::{Fingerprint, Key, canonical_url, strip_ignored};
