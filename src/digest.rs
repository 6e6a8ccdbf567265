//! Collision-resistant names for lists of byte strings.

use serde::{Deserialize, Serialize};

/// The same in every process and release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    /// The first 64 bits, for uses that survive a collision.
    pub fn short(&self) -> u64 {
        self.0.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
    }
}

/// A list of byte strings, written so that no two lists give the same bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Parts(Vec<u8>);

impl Parts {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    pub fn push(&mut self, part: impl AsRef<[u8]>) {
        let part = part.as_ref();
        match u8::try_from(part.len()) {
            Ok(len @ ..0xfe) => self.0.push(len),
            _ => {
                self.0.push(0xfe);
                self.0.extend_from_slice(&(part.len() as u64).to_le_bytes());
            }
        }
        self.0.extend_from_slice(part);
    }

    /// An absent part differs from an empty one.
    pub fn push_optional(&mut self, part: Option<impl AsRef<[u8]>>) {
        match part {
            Some(part) => self.push(part),
            None => self.0.push(0xff),
        }
    }

    /// Pushes a list of any length as a unit.
    pub fn push_list(&mut self, parts: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        parts.into_iter().for_each(|part| self.push(part));
        self.push_optional(None::<&[u8]>);
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.0)
    }
}

impl<P: AsRef<[u8]>> FromIterator<P> for Parts {
    fn from_iter<I: IntoIterator<Item = P>>(list: I) -> Self {
        let mut parts = Self::default();
        list.into_iter().for_each(|part| parts.push(part));
        parts
    }
}
