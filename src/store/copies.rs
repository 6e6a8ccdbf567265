//! A worker's decoded copies of its hottest entries.

use std::rc::Rc;

use foldhash::fast::FixedState;
use quick_cache::unsync::{Cache, DefaultLifecycle};
use quick_cache::{Equivalent, Weighter};

use super::bells::Heard;
use super::{Held, Sighting};
use crate::request::Key;

/// The table's own cost for each copy.
const COPY_OVERHEAD: usize = 256;

#[derive(Clone)]
pub(super) struct HotCopy {
    pub held: Rc<Held>,
    pub sighting: Sighting,
    /// Just before the bucket last confirmed this copy.
    pub heard: Heard,
}

/// Keyed by the whole key, not its digest, so a hot hit hashes nothing slowly.
#[derive(PartialEq, Eq, Hash)]
struct OwnedKey(Box<[u8]>, u8);

#[derive(Hash)]
struct BorrowedKey<'a>(&'a [u8], u8);

impl<'a> From<&'a Key> for BorrowedKey<'a> {
    fn from(key: &'a Key) -> Self {
        Self(key.as_bytes(), key.codings.0)
    }
}

impl Equivalent<OwnedKey> for BorrowedKey<'_> {
    fn equivalent(&self, other: &OwnedKey) -> bool {
        *self.0 == *other.0 && self.1 == other.1
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<OwnedKey, HotCopy> for BySize {
    fn weight(&self, key: &OwnedKey, copy: &HotCopy) -> u64 {
        (key.0.len() + copy.held.entry.weight() + COPY_OVERHEAD) as u64
    }
}

pub(super) struct Copies(Cache<OwnedKey, HotCopy, BySize, FixedState>);

impl Copies {
    /// Holds nothing until the worker has its share of the budget.
    pub fn new(seed: u64) -> Self {
        Self(Cache::with(0, BySize, FixedState::with_seed(seed), DefaultLifecycle::default()))
    }

    pub fn get(&self, key: &Key) -> Option<&HotCopy> {
        self.0.get(&BorrowedKey::from(key))
    }

    pub fn insert(&mut self, key: &Key, copy: HotCopy) {
        self.0.insert(OwnedKey(key.as_bytes().into(), key.codings.0), copy);
    }

    pub fn has_room(&self) -> bool {
        self.0.weight() < self.0.capacity() / 8 * 7
    }

    pub fn remove(&mut self, key: &Key) {
        self.0.remove(&BorrowedKey::from(key));
    }

    pub fn weight(&self) -> u64 {
        self.0.weight()
    }

    pub fn set_capacity(&mut self, bytes: u64) {
        if bytes != self.0.capacity() {
            self.0.set_capacity(bytes);
        }
    }
}
