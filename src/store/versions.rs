//! Tombstones, and the versions of entries that are gone. Each lasts for `version_memory`.
//!
//! A full shard folds its lowest version into a floor that applies to every key in the shard. That
//! refuses more than it must, and never less.

use serde::{Deserialize, Serialize};

use super::bucket::Record;
use super::{SharedMemory, Store, StoreError, Table};
use crate::request::Key;
use crate::time::Instant;
use crate::url::Url;

const SHARD_CAPACITY: usize = 96;

/// Anything below `version` is refused until then.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Minimum {
    version: u64,
    until: Instant,
}

impl Minimum {
    fn covering(self, other: Self) -> Self {
        Self { version: self.version.max(other.version), until: self.until.max(other.until) }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Shard {
    floor: Option<Minimum>,
    families: Vec<([u8; 8], Minimum)>,
}

impl Shard {
    fn raise(&mut self, family: [u8; 8], minimum: Minimum, now: Instant) {
        self.floor = self.floor.filter(|floor| floor.until > now);
        self.families.retain(|(_, held)| held.until > now);
        match self.families.iter_mut().find(|(found, _)| *found == family) {
            Some((_, held)) => *held = held.covering(minimum),
            None => self.families.push((family, minimum)),
        }
        if self.families.len() > SHARD_CAPACITY {
            self.families.sort_unstable_by_key(|(_, held)| std::cmp::Reverse(held.version));
            let lowest = self.families.pop().map(|(_, lowest)| lowest);
            self.floor = self.floor.into_iter().chain(lowest).reduce(Minimum::covering);
        }
    }
}

impl<M: SharedMemory> Store<M> {
    /// Refuses anything below `version` for `url`, under every set of keyed parts.
    pub fn leave_tombstone(&self, url: &Url, version: u64, now: Instant) -> Result<(), StoreError> {
        self.raise_minimum(self.layout.family(Key::family_of(url)), version, now)
    }

    /// Called before `record` is unlisted.
    pub(super) fn remember_version(&self, record: &Record, now: Instant) -> Result<(), StoreError> {
        record.version().map_or(Ok(()), |version| self.raise_minimum(record.family, version, now))
    }

    fn raise_minimum(&self, family: u64, version: u64, now: Instant) -> Result<(), StoreError> {
        let minimum = Minimum { version, until: now + self.version_memory };
        self.shared.update(Table::Versions, self.layout.index(family), |shard: &mut Shard| {
            shard.raise(family.to_le_bytes(), minimum, now);
        })
    }

    /// The lowest version that may be stored for `key`, going by this table alone.
    pub(super) fn remembered_version(
        &self,
        key: &Key,
        now: Instant,
    ) -> Result<Option<u64>, StoreError> {
        let own = self.minimum(self.layout.family(key.family()), now)?;
        match key.is_per_caller {
            true => Ok(own.max(self.minimum(self.layout.family(Key::family_of(&key.url)), now)?)),
            false => Ok(own),
        }
    }

    fn minimum(&self, family: u64, now: Instant) -> Result<Option<u64>, StoreError> {
        let shard: Shard = self.shared.read(Table::Versions, self.layout.index(family))?;
        let own = shard.families.iter().filter(|(found, _)| *found == family.to_le_bytes());
        let minimums = own.map(|(_, minimum)| minimum).chain(&shard.floor);
        Ok(minimums.filter(|minimum| minimum.until > now).map(|minimum| minimum.version).max())
    }

    pub(super) fn held_version(&self, family: u64) -> Result<Option<u64>, StoreError> {
        Ok(self.read_family(family)?.iter().filter_map(Record::version).max())
    }

    /// For `url` with no keyed part: the highest version held, and the lowest not refused without it.
    pub fn versions(
        &self,
        url: &Url,
        now: Instant,
    ) -> Result<(Option<u64>, Option<u64>), StoreError> {
        let family = self.layout.family(Key::family_of(url));
        Ok((self.held_version(family)?, self.minimum(family, now)?))
    }
}
