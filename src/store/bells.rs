//! How a worker learns that its hot copies are out of date.
//!
//! A *bell* is an empty shared value of which only the version matters, so reading one costs a third
//! of reading any bytes. Each URL has one of a few. Whatever changes a URL's answer rings its bell
//! before it is acknowledged, which leaves the copies of most other URLs alone.

use super::{Cas, SharedMemory, Store, Table};
use crate::url::Url;

/// More would spare more copies, but a purge by tag or prefix has to ring them all.
pub(super) const BELLS: u32 = 64;

/// A bell as it once stood.
#[derive(Clone, Copy)]
pub(super) struct Heard {
    bell: u32,
    version: Cas,
}

impl<M: SharedMemory> Store<M> {
    fn bell_of(&self, url: &Url) -> u32 {
        super::bucket::low_half(self.hash(url.as_bytes())) % BELLS
    }

    /// Called before reading whatever the bell is to vouch for.
    pub(super) fn listen(&self, url: &Url) -> Heard {
        let bell = self.bell_of(url);
        Heard { bell, version: self.shared.version(Table::Bells, bell) }
    }

    pub(super) fn has_rung_since(&self, Heard { bell, version }: Heard) -> bool {
        self.shared.version(Table::Bells, bell) != version
    }

    /// Sends every worker's copies of `url` back to their buckets.
    pub fn ring(&self, url: &Url) {
        self.shared.bump(Table::Bells, self.bell_of(url));
    }

    pub(super) fn ring_all(&self) {
        (0..BELLS).for_each(|bell| self.shared.bump(Table::Bells, bell));
    }
}
