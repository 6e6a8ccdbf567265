//! Adds, amends and removes entries. Old data never overwrites new.

use super::bucket::{Bucket, Journey, MAX_RECORDS, Record, low_half, seconds, ticks};
use super::eviction::worth;
use super::lookup::selection_of;
use super::packing;
use super::shared::signed;
use super::{Entry, Held, Meta, Partition, SharedMemory, Store, StoreError};
use crate::digest::Parts;
use crate::request::Key;
use crate::time::Instant;
use crate::url::Url;

/// For one URL and set of keyed parts, over all routes, schemes, origins and `Vary` values.
const MAX_VARIANTS: usize = 32;

/// What a write needs to know beyond the entry.
#[derive(Clone, Copy)]
pub struct Placement<'a> {
    pub partition: Partition,
    /// Whether the rule has a `version_header`.
    pub is_versioned: bool,
    /// The entry that this one was fetched to replace.
    pub replaces: Option<&'a Held>,
    pub useless_at: Instant,
    pub journey: Journey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A purge came after the fetch began.
    Purged,
    /// A higher version, or a later fetch, is held or remembered.
    Superseded,
    NoRoom,
    Failed(StoreError),
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Failed(error)
    }
}

/// A handle on an entry that was written or found.
#[derive(Clone, Copy, Debug)]
pub struct Stored(Record);

impl From<&Held> for Stored {
    fn from(held: &Held) -> Self {
        Self(held.record)
    }
}

impl<M: SharedMemory> Store<M> {
    /// Once this returns, `entry` is visible to every worker, and what it replaced to none.
    pub fn put(
        &mut self,
        key: &Key,
        entry: &Entry,
        placement: Placement<'_>,
        now: Instant,
    ) -> Result<Stored, Refusal> {
        self.read_ledger()?;
        if self.purged_since(&entry.meta, entry.meta.born)?.is_some() {
            return Err(Refusal::Purged);
        }
        let mut record = self.new_record(key, entry, &placement, now);
        let is_tight = self.is_tight(placement.partition);
        let image = self.image(entry, record.stamp, is_tight)?;
        record.size = image.size();
        record.set(Record::PACKED, is_tight || !packing::may_pay(entry));
        if is_tight {
            self.pack_older_entries(placement.partition, record.size, now)?;
        }
        let freed = placement.replaces.filter(|held| held.record.partition == record.partition);
        let growth = signed(record.size) - freed.map_or(0, |held| signed(held.record.size));
        let listed = match self.make_room(placement.partition, growth, now) {
            Ok(true) => {
                self.fill_slot(self.layout.index(record.family), &image).map_err(Refusal::from)
            }
            Ok(false) => Err(Refusal::NoRoom),
            Err(error) => Err(error.into()),
        }
        .and_then(|slot| self.list(key, Record { slot, ..record }, &placement, now));
        self.publish(&key.url)?;
        listed
    }

    /// Ends a write to `url`. A refused one rings too, since the write that beat it may not have yet.
    fn publish(&mut self, url: &Url) -> Result<(), StoreError> {
        self.ring(url);
        self.report_changes()
    }

    fn new_record(
        &mut self,
        key: &Key,
        entry: &Entry,
        placement: &Placement<'_>,
        now: Instant,
    ) -> Record {
        let meta = &entry.meta;
        let fields = &meta.selector.fields;
        let vary = (!fields.is_empty()).then(|| self.hash(Parts::from_iter(fields).as_bytes()));
        let mut record = Record {
            family: self.layout.family(key.family()),
            key: meta.key.short(),
            version: meta.version.unwrap_or_default(),
            asked_at: meta.asked_at.as_nanos(),
            checked: self.ledger.seen.epoch,
            selection: selection_of(meta.selector.values),
            stamp: self.rng.u32(..),
            used_at: ticks(now),
            useless_at: seconds(placement.useless_at).saturating_add(1),
            size: 0,
            partition: placement.partition.0,
            vary: vary.map_or(0, |hash| u16::try_from(low_half(hash) >> 16).unwrap_or(0) | 1),
            timeout: 0,
            // Halved at each refresh, so that old popularity fades.
            hits: placement.replaces.map_or(0, |held| held.record.hits.div_ceil(2)),
            slot: 0,
            flags: 0,
            needs: meta.selector.needs.0,
        };
        record.set(Record::VERSIONED, meta.version.is_some());
        record.set(Record::PUSHED, key.is_pushed());
        record.set_journey(placement.journey);
        record
    }

    /// Lists a record whose slot is filled, or else empties the slot again.
    fn list(
        &mut self,
        key: &Key,
        record: Record,
        placement: &Placement<'_>,
        now: Instant,
    ) -> Result<Stored, Refusal> {
        let displaced = self.update_bucket(self.layout.index(record.family), |bucket| {
            if self.is_superseded(bucket, key, &record, placement.is_versioned, now)? {
                return Ok(None);
            }
            let replaced = placement.replaces.map(|held| held.record.stamp);
            let is_obsolete =
                |old: &mut Record| Some(old.stamp) == replaced || record.obsoletes(old);
            let obsolete: Vec<_> = bucket.records.extract_if(.., is_obsolete).collect();
            let surplus = bucket.take_surplus(record.family, now);
            surplus.iter().try_for_each(|least| self.remember_version(least, now))?;
            bucket.records.push(record);
            Ok(Some((obsolete, surplus)))
        });
        let Ok(Some((obsolete, surplus))) = displaced else {
            self.empty_slot(&record);
            return Err(displaced.map_or_else(Refusal::Failed, |_| Refusal::Superseded));
        };
        self.charge(&record);
        obsolete.iter().chain(&surplus).for_each(|old| self.discard(old));
        self.eviction.evicted += u64::from(surplus.is_some());
        Ok(Stored(record))
    }

    /// The version table is read after the bucket, and written before a record leaves it, so a
    /// version is always found in one or the other.
    fn is_superseded(
        &self,
        bucket: &Bucket,
        key: &Key,
        new: &Record,
        is_versioned: bool,
        now: Instant,
    ) -> Result<bool, StoreError> {
        let mut family = bucket.records.iter().filter(|old| old.family == new.family);
        let is_beaten = family.any(|old| {
            let is_rival = old.has(Record::PUSHED) || new.is_same_variant(old);
            match is_versioned && old.version() != new.version() {
                true => old.version() > new.version(),
                false => is_rival && old.asked_at > new.asked_at,
            }
        });
        Ok(is_beaten || is_versioned && new.version() < self.remembered_version(key, now)?)
    }

    /// Whether a purge or a higher version would refuse an entry, before its body has arrived.
    pub fn is_outdated(
        &mut self,
        key: &Key,
        meta: &Meta,
        is_versioned: bool,
        now: Instant,
    ) -> Result<bool, StoreError> {
        self.read_ledger()?;
        if self.purged_since(meta, meta.born)?.is_some() {
            return Ok(true);
        }
        let family = self.layout.family(key.family());
        Ok(is_versioned
            && meta.version < self.held_version(family)?.max(self.remembered_version(key, now)?))
    }

    /// Notes what has been learnt of how an entry was fetched.
    pub fn set_journey(&mut self, Stored(old): Stored, journey: Journey) -> Result<(), StoreError> {
        self.update_bucket(self.layout.index(old.family), |bucket| {
            bucket.record_mut(old.stamp).into_iter().for_each(|record| record.set_journey(journey));
            Ok(())
        })
    }

    /// Like [`Store::set_journey`], for news that does not fit in a record.
    pub fn amend(
        &mut self,
        Stored(old): Stored,
        journey: Journey,
        edit: impl FnOnce(&mut Meta),
    ) -> Result<(), StoreError> {
        let Some(mut entry) = self.read_slot(&old)? else { return Ok(()) };
        edit(&mut entry.meta);
        let (stamp, is_packed) = (self.rng.u32(..), old.has(Record::PACKED));
        self.rewrite(&old, &entry, stamp, is_packed, |record| record.set_journey(journey))?;
        self.publish(&entry.meta.url)
    }

    /// Moves an entry to a new slot, keeping its record. Does nothing if it has gone.
    pub(super) fn rewrite(
        &mut self,
        old: &Record,
        entry: &Entry,
        stamp: u32,
        should_pack: bool,
        edit: impl Fn(&mut Record),
    ) -> Result<(), StoreError> {
        let index = self.layout.index(old.family);
        let image = self.image(entry, stamp, should_pack)?;
        let (slot, size) = (self.fill_slot(index, &image)?, image.size());
        let swapped = self.update_bucket(index, |bucket| {
            Ok(bucket.record_mut(old.stamp).map(|record| {
                let before = std::mem::replace(record, Record { slot, size, stamp, ..*record });
                record.set(Record::PACKED, should_pack);
                edit(record);
                (before, *record)
            }))
        });
        match swapped {
            Ok(Some((before, after))) => {
                self.charge(&after);
                self.discard(&before);
            }
            _ => self.empty_slot(&Record { slot, ..*old }),
        }
        swapped.map(|_| ())
    }

    /// Removes an entry that the origin no longer stands behind.
    pub fn remove(&mut self, held: &Held, now: Instant) -> Result<(), StoreError> {
        self.unlist(&held.record, |_| true, now)?;
        self.publish(&held.entry.meta.url)
    }

    /// Whether `record` was still listed, met `condition`, and is now gone.
    pub(super) fn unlist(
        &mut self,
        record: &Record,
        condition: impl Fn(&Record) -> bool,
        now: Instant,
    ) -> Result<bool, StoreError> {
        let unlisted = self.update_bucket(self.layout.index(record.family), |bucket| {
            let is_it = |listed: &mut Record| listed.stamp == record.stamp && condition(listed);
            let unlisted = bucket.records.extract_if(.., is_it).next();
            unlisted.iter().try_for_each(|record| self.remember_version(record, now))?;
            Ok(unlisted)
        })?;
        Ok(unlisted.inspect(|record| self.discard(record)).is_some())
    }
}

impl Record {
    fn is_same_variant(&self, other: &Self) -> bool {
        let variant = |record: &Self| (record.key, record.vary, record.selection, record.needs);
        variant(self) == variant(other)
    }

    /// Whether `old` has no use once this is listed.
    fn obsoletes(&self, old: &Self) -> bool {
        let answers_all_variants = self.vary == 0 && self.needs == 0 && self.key == old.key;
        self.family == old.family
            && (self.is_same_variant(old)
                || self.version() > old.version()
                || self.has(Self::PUSHED)
                    && !old.has(Self::PUSHED)
                    && self.version() >= old.version()
                || answers_all_variants && self.asked_at >= old.asked_at)
    }
}

impl Bucket {
    /// Makes space for one more record of `family`, if either it or the bucket is full.
    fn take_surplus(&mut self, family: u64, now: Instant) -> Option<Record> {
        let variants = self.records.iter().filter(|record| record.family == family).count();
        if variants < MAX_VARIANTS && self.records.len() < MAX_RECORDS {
            return None;
        }
        let rivals = self.records.iter().enumerate();
        let rivals =
            rivals.filter(|(_, record)| variants < MAX_VARIANTS || record.family == family);
        let (least, _) = rivals.min_by(|(_, a), (_, b)| worth(a, now).total_cmp(&worth(b, now)))?;
        Some(self.records.swap_remove(least))
    }
}
