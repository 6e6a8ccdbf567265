//! The fleet tier as the filter and the gateway both know it: what they say to each other, and what
//! Redis holds.

pub mod error_ratio;
mod protocol;
mod record;
pub mod variant;

pub use protocol::*;
pub use record::{Corrupt, Record};

use serde::{Deserialize, Serialize};

/// Leads every message, record and stream entry. Redis outlives a release, so a new layout takes a
/// new number and the old ones stay readable.
const FORMAT: u8 = 1;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("written in format {0}, which this release does not know")]
    UnknownFormat(u8),
    #[error("malformed")]
    Malformed,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    // Only a sequence of unknown length can fail, and an empty result never decodes.
    postcard::to_extend(value, vec![FORMAT]).unwrap_or_default()
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, DecodeError> {
    match bytes {
        [FORMAT, rest @ ..] => postcard::from_bytes(rest).map_err(|_| DecodeError::Malformed),
        [other, ..] => Err(DecodeError::UnknownFormat(*other)),
        [] => Err(DecodeError::Malformed),
    }
}

#[cfg(test)]
mod tests;
