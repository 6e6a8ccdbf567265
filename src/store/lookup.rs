//! Finds the entry for a request. Whatever it returns has passed every acknowledged purge.

use std::cell::Cell;
use std::rc::Rc;

use super::bucket::{Bucket, Journey, Record, low_half};
use super::copies::HotCopy;
use super::purge::Strength;
use super::{Entry, SharedMemory, Store, StoreError};
use crate::digest::Digest;
use crate::message::{Headers, Response};
use crate::request::Key;
use crate::semantics::cache_status::CacheStatus;
use crate::semantics::vary::{Codings, Selector, digest_values};
use crate::time::Instant;
use crate::url::Url;

/// A lookup starts again when it loses a race with a writer, or finds its entry purged.
const MAX_LOOKS: usize = 8;
/// Once the copies are full, one hit in this many makes a new one. A hot key soon has its turn.
const COPY_ODDS: u8 = 16;

/// An entry that a lookup found.
pub struct Held {
    pub entry: Rc<Entry>,
    pub is_soft_purged: bool,
    pub prepared: Cell<Option<Prepared>>,
    pub(super) record: Record,
    /// The record's count, and this worker's hits since.
    pub(super) hits: Cell<u32>,
    pub(super) pins: Cell<u32>,
}

/// A plain hit as it was last sent. It is the same until its age moves on by a second.
pub struct Prepared {
    pub age: u64,
    pub status: CacheStatus,
    pub cache_status: String,
    pub response: Rc<Response>,
}

impl Held {
    fn new(entry: Rc<Entry>, record: Record, purged: Option<Strength>, hits: u32) -> Self {
        let (prepared, pins) = Default::default();
        Self {
            entry,
            is_soft_purged: purged.is_some(),
            prepared,
            record,
            hits: Cell::new(hits),
            pins,
        }
    }

    pub fn journey(&self) -> Journey {
        self.record.journey()
    }

    pub fn hits(&self) -> u32 {
        self.hits.get()
    }

    pub fn is_pushed(&self) -> bool {
        self.record.has(Record::PUSHED)
    }
}

#[derive(Default)]
pub struct Lookup {
    pub held: Option<Rc<Held>>,
    pub sighting: Sighting,
}

/// The state of the store as a lookup saw it, which the fetch that follows is measured against.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sighting {
    pub epoch: u64,
    /// Whether the key has entries, even if none suits the request.
    pub has_variants: bool,
    /// Changes whenever the key's entries do.
    pub(super) entries: u32,
    /// The request's variant, as far as the entries held reveal what varies.
    pub(super) selection: u32,
}

pub(super) fn selection_of(values: Option<Digest>) -> u32 {
    values.map_or(0, |digest| low_half(digest.short()))
}

/// Whether `record`, of the right family, could answer `key` in some variant.
fn is_candidate(key: &Key, record: &Record) -> bool {
    expected_digest(key, record).map(|digest| digest.short()) == Some(record.key)
}

/// For [`Sighting::entries`].
fn summarise<'a>(candidates: impl IntoIterator<Item = &'a Record>) -> u32 {
    let state =
        |record: &Record| record.stamp.wrapping_add(u32::from(record.flags & !Record::PACKED));
    candidates.into_iter().map(state).fold(0, u32::wrapping_add)
}

impl Bucket {
    pub(super) fn entries_of(&self, key: &Key, family: u64) -> u32 {
        summarise(
            self.records
                .iter()
                .filter(|record| record.family == family && is_candidate(key, record)),
        )
    }
}

fn expected_digest(key: &Key, record: &Record) -> Option<Digest> {
    if record.has(Record::PUSHED) { key.pushed_digest() } else { Some(key.digest()) }
}

impl<M: SharedMemory> Store<M> {
    pub fn look_up(
        &mut self,
        key: &Key,
        request: &Headers,
        now: Instant,
    ) -> Result<Lookup, StoreError> {
        let copy = self.copies.get(key);
        if let Some(copy) = copy
            && !self.has_rung_since(copy.heard)
            && copy.held.entry.meta.selector.matches(request, key.codings)
        {
            return Ok(Lookup { held: Some(copy.held.clone()), sighting: copy.sighting });
        }
        let known = copy.map(|copy| copy.held.clone());
        let will_copy = known.is_some() || self.copies.has_room() || self.rng.u8(..COPY_ODDS) == 0;
        // Before the ledger, because a purge rings after it.
        let heard = will_copy.then(|| self.listen(&key.url));
        self.read_ledger()?;
        for _ in 0..MAX_LOOKS {
            let Some(lookup) = self.search(key, request, known.as_deref(), now)? else {
                self.report_changes()?;
                continue;
            };
            match lookup.held.as_ref().zip(heard) {
                Some((held, heard)) => {
                    let (held, sighting) = (held.clone(), lookup.sighting);
                    self.copies.insert(key, HotCopy { held, sighting, heard });
                }
                None if known.is_some() && !lookup.sighting.has_variants => self.copies.remove(key),
                _ => {}
            }
            return Ok(lookup);
        }
        Err(StoreError::Contended)
    }

    /// Makes the next lookup of `key` read its bucket.
    pub(super) fn doubt(&mut self, key: &Key) {
        self.copies.remove(key);
    }

    /// `None` if the bucket has changed meanwhile. `known` saves decoding an entry again.
    fn search(
        &mut self,
        key: &Key,
        request: &Headers,
        known: Option<&Held>,
        now: Instant,
    ) -> Result<Option<Lookup>, StoreError> {
        let family = self.layout.family(key.family());
        let mut candidates = self.read_family(family)?;
        candidates.retain(|record| is_candidate(key, record));
        candidates.sort_unstable_by_key(|record| std::cmp::Reverse(record.asked_at));
        let mut sighting = Sighting {
            epoch: self.ledger.seen.epoch,
            has_variants: !candidates.is_empty(),
            entries: summarise(&candidates),
            selection: 0,
        };
        // The first entry read tells which fields vary, and so which other records are worth reading.
        let mut vary = None;
        for mut record in candidates {
            let is_other_variant =
                vary == Some(record.vary) && record.selection != sighting.selection;
            if is_other_variant || !key.codings.includes(Codings(record.needs)) {
                continue;
            }
            let known = known.filter(|held| held.record.stamp == record.stamp);
            let entry = match known {
                Some(held) => held.entry.clone(),
                None => match self.read_or_drop(&record, now)? {
                    Some(entry) => Rc::new(entry),
                    None => return Ok(None),
                },
            };
            let Selector { fields, values, .. } = &entry.meta.selector;
            let wanted = digest_values(fields, request);
            if vary.is_none() {
                (vary, sighting.selection) = (Some(record.vary), selection_of(wanted));
            }
            if *values != wanted || Some(entry.meta.key) != expected_digest(key, &record) {
                continue;
            }
            record.checked = record.checked.max(known.map_or(0, |held| held.record.checked));
            let purged = self.check(&mut record, &entry.meta, now)?;
            if purged == Some(Strength::Hard) {
                return Ok(None);
            }
            let hits = known.map_or(0, Held::hits).max(record.hits.into());
            let held = Held::new(entry, record, purged, hits);
            return Ok(Some(Lookup { held: Some(Rc::new(held)), sighting }));
        }
        Ok(Some(Lookup { held: None, sighting }))
    }

    /// An entry that cannot be read is unlisted, so that the next fill can take its place.
    pub(super) fn read_or_drop(
        &mut self,
        record: &Record,
        now: Instant,
    ) -> Result<Option<Entry>, StoreError> {
        let read = self.read_slot(record);
        if !matches!(read, Ok(Some(_))) {
            self.unlist(record, |listed| listed.slot == record.slot, now)?;
        }
        read
    }

    /// Every entry for `url` that has no keyed part.
    pub fn variants(&mut self, url: &Url, now: Instant) -> Result<Vec<Held>, StoreError> {
        self.read_ledger()?;
        let family = self.layout.family(Key::family_of(url));
        let mut variants = Vec::new();
        for mut record in self.read_family(family)? {
            if let Some(entry) = self.read_or_drop(&record, now)?
                && let purged @ (None | Some(Strength::Soft)) =
                    self.check(&mut record, &entry.meta, now)?
            {
                variants.push(Held::new(Rc::new(entry), record, purged, record.hits.into()));
            }
        }
        self.report_changes()?;
        Ok(variants)
    }
}
