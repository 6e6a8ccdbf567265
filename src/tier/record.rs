//! A response as Redis holds it. It carries its own key and a checksum, so neither a damaged value
//! nor another key's can be served.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::{Position, VariantId, decode, encode};
use crate::message::Headers;
use crate::url::Url;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub url: Url,
    /// `None` for a pushed record, which answers any scheme and route.
    pub variant: Option<VariantId>,
    pub version: Option<u64>,
    /// Purges by tag or prefix that come later in the stream apply to this record.
    pub since: Position,
    /// How old the response already was when the origin was asked.
    pub initial_age: Duration,
    /// The age from which the fleet should fetch it again.
    pub fresh_for: Duration,
    /// How long Redis keeps it, up to [`Record::MAX_KEEP`].
    pub keep_for: Duration,
    /// Whether a credential fetched it, so that no rule may extend the origin's terms.
    pub is_credentialed: bool,
    /// Whether a batch fetched it without the headers that Envoy adds, so that it answers only batches.
    pub is_bare: bool,
    pub tags: Vec<Bytes>,
    pub status: u16,
    pub headers: Headers,
    pub body: Bytes,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the record is damaged or belongs to another key")]
pub struct Corrupt;

impl Record {
    pub const MAX_BODY: usize = 16 << 20;
    /// Purges are remembered for longer than this, which is what makes them final.
    pub const MAX_KEEP: Duration = Duration::from_hours(7 * 24);

    pub fn seal(&self, namespace: &str) -> Vec<u8> {
        let mut sealed = encode(self);
        sealed.extend(checksum(namespace, &sealed));
        sealed
    }

    pub fn open(sealed: &[u8], namespace: &str) -> Result<Self, Corrupt> {
        let (content, sum) = sealed.split_last_chunk().ok_or(Corrupt)?;
        if *sum != checksum(namespace, content) {
            return Err(Corrupt);
        }
        decode(content).map_err(|_| Corrupt)
    }

    /// Whether Envoy can send it as it is.
    pub fn is_well_formed(&self) -> bool {
        (200..600).contains(&self.status)
            && self.headers.is_well_formed()
            && self.body.len() <= Self::MAX_BODY
    }
}

fn checksum(namespace: &str, content: &[u8]) -> [u8; 16] {
    xxh3_128_with_seed(content, xxh3_64(namespace.as_bytes())).to_le_bytes()
}
