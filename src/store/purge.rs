//! Purges. Each leaves a mark under the hash of what it names, then advances the epoch.
//!
//! An entry is purged if a mark for its URL, one of its prefixes or one of its tags is no older than
//! the epoch in which its fetch began. That one test also fences fetches in flight. Marks are
//! dropped a generation at a time; an entry that was never checked against a dropped generation
//! counts as purged, so a full table costs hits and never the guarantee.

use serde::{Deserialize, Serialize};

use super::bucket::Record;
use super::ledger::Ledger;
use super::{Meta, SharedMemory, Store, StoreError, Table};
use crate::semantics::tags::Tag;
use crate::time::Instant;
use crate::url::Url;

/// A shard holds two generations.
const GENERATION: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selector {
    Url(Url),
    /// The empty prefix selects everything.
    Prefix(Url),
    Tag(Tag),
    /// A tag on one host's entries, which is as far as an origin's own word reaches (RFC 9875).
    Group {
        host: Vec<u8>,
        tag: Tag,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Strength {
    /// Makes entries stale.
    Soft,
    Hard,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Purge {
    pub selector: Selector,
    pub strength: Strength,
    /// With [`Selector::Url`]: refuse anything below this version from now on.
    pub version: Option<u64>,
}

impl Purge {
    pub fn hard(selector: Selector) -> Self {
        Self { selector, strength: Strength::Hard, version: None }
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Url,
    Prefix,
    Tag,
    Group,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Mark {
    hash: [u8; 8],
    strength: Strength,
    epoch: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Shard {
    /// An entry checked only before this epoch may have missed a mark that is gone.
    floor: u64,
    /// What the floor becomes when `old` is dropped.
    next_floor: u64,
    old: Vec<Mark>,
    young: Vec<Mark>,
}

/// For each length of prefix ever purged, the epoch of the latest. It tells a check which of a
/// URL's prefixes to look for, and is bounded by the longest URL.
type PrefixLengths = Vec<(usize, u64)>;

impl<M: SharedMemory> Store<M> {
    /// Once this returns, no worker serves what it names.
    pub fn purge(&mut self, purge: &Purge, now: Instant) -> Result<(), StoreError> {
        if let (Selector::Url(url), Some(version)) = (&purge.selector, purge.version) {
            self.leave_tombstone(url, version, now)?;
        }
        let epoch = self.epoch()?;
        let group;
        let (kind, name) = match &purge.selector {
            Selector::Url(url) => (Kind::Url, url.as_bytes()),
            Selector::Prefix(prefix) => (Kind::Prefix, prefix.as_bytes()),
            Selector::Tag(tag) => (Kind::Tag, tag.as_slice()),
            Selector::Group { host, tag } => {
                group = group_name(host, tag);
                (Kind::Group, group.as_slice())
            }
        };
        if let Kind::Prefix = kind {
            self.shared.update(
                Table::PrefixLengths,
                0,
                |lengths: &mut PrefixLengths| match lengths
                    .iter_mut()
                    .find(|(len, _)| *len == name.len())
                {
                    Some((_, latest)) => *latest = epoch.max(*latest),
                    None => lengths.push((name.len(), epoch)),
                },
            )?;
        }
        self.leave_mark(self.mark_hash(kind, name), purge.strength, epoch)?;
        self.write_ledger(|ledger| {
            ledger.epoch += 1;
            match kind {
                Kind::Url => ledger.url_epoch = ledger.epoch,
                Kind::Prefix => ledger.prefix_epoch = ledger.epoch,
                Kind::Tag | Kind::Group => ledger.tag_epoch = ledger.epoch,
            }
        })?;
        match &purge.selector {
            Selector::Url(url) => self.ring(url),
            _ => self.ring_all(),
        }
        Ok(())
    }

    fn mark_hash(&self, kind: Kind, name: &[u8]) -> u64 {
        self.hash(name).wrapping_add(kind as u64)
    }

    fn leave_mark(&self, hash: u64, strength: Strength, epoch: u64) -> Result<(), StoreError> {
        let index = self.layout.index(hash);
        let hash = hash.to_le_bytes();
        self.shared.update(Table::Marks, index, |shard: &mut Shard| {
            let is_same = |mark: &&mut Mark| mark.hash == hash && mark.strength == strength;
            if let Some(mark) = shard.young.iter_mut().find(is_same) {
                mark.epoch = mark.epoch.max(epoch);
                return Ok(());
            }
            if shard.young.len() >= GENERATION {
                // Read after the shard, so a check from any later epoch saw all these marks.
                let ledger: Ledger = self.shared.read(Table::Ledger, 0)?;
                shard.floor = std::mem::replace(&mut shard.next_floor, ledger.epoch + 1);
                shard.old = std::mem::take(&mut shard.young);
            }
            shard.young.push(Mark { hash, strength, epoch });
            Ok(())
        })?
    }

    /// Brings a listed entry up to the ledger last read: unlists it if it was purged hard, and
    /// otherwise spares the next reader the work.
    pub(super) fn check(
        &mut self,
        record: &mut Record,
        meta: &Meta,
        now: Instant,
    ) -> Result<Option<Strength>, StoreError> {
        let purged = self.purged_since(meta, record.checked)?;
        let epoch = self.ledger.seen.epoch;
        match purged {
            Some(Strength::Hard) => drop(self.unlist(record, |_| true, now)?),
            None if record.checked < epoch => {
                record.checked = epoch;
                self.note_checked(record);
            }
            _ => {}
        }
        Ok(purged)
    }

    /// The strongest purge to touch an entry that none had touched by the epoch `checked`.
    pub(super) fn purged_since(
        &self,
        meta: &Meta,
        checked: u64,
    ) -> Result<Option<Strength>, StoreError> {
        self.strongest_mark(&meta.url, &meta.tags, meta.born, checked)
    }

    /// Whether a purge of `url`, or of a prefix of it, came after the epoch `born`.
    pub fn is_fenced(&self, url: &Url, born: u64) -> Result<bool, StoreError> {
        Ok(self.strongest_mark(url, &[], born, born)?.is_some())
    }

    /// A fetch's tags are not known until it is answered, so any such purge may have fenced it.
    pub fn was_tag_purged_since(&self, born: u64) -> bool {
        self.ledger.seen.tag_epoch > born
    }

    fn strongest_mark(
        &self,
        url: &Url,
        tags: &[Tag],
        born: u64,
        checked: u64,
    ) -> Result<Option<Strength>, StoreError> {
        let ledger = &self.ledger.seen;
        let mut hashes = Vec::new();
        if ledger.url_epoch > checked {
            hashes.push(self.mark_hash(Kind::Url, url.as_bytes()));
        }
        for tag in tags.iter().filter(|_| ledger.tag_epoch > checked) {
            hashes.push(self.mark_hash(Kind::Tag, tag));
            hashes.push(self.mark_hash(Kind::Group, &group_name(url.host(), tag)));
        }
        if ledger.prefix_epoch > checked {
            let lengths: PrefixLengths = self.shared.read(Table::PrefixLengths, 0)?;
            let recent = lengths.into_iter().filter(|&(_, latest)| latest >= born);
            let prefixes = recent.filter_map(|(len, _)| url.as_bytes().get(..len));
            hashes.extend(prefixes.map(|prefix| self.mark_hash(Kind::Prefix, prefix)));
        }
        let mut strongest = None;
        for hash in hashes {
            let shard: Shard = self.shared.read(Table::Marks, self.layout.index(hash))?;
            if checked < shard.floor {
                return Ok(Some(Strength::Hard));
            }
            let marks = shard.old.iter().chain(&shard.young);
            let hitting =
                marks.filter(|mark| mark.hash == hash.to_le_bytes() && mark.epoch >= born);
            strongest = strongest.max(hitting.map(|mark| mark.strength).max());
        }
        Ok(strongest)
    }
}

fn group_name(host: &[u8], tag: &[u8]) -> Vec<u8> {
    [host, b"/", tag].concat()
}
