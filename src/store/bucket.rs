//! The index: for each bucket, a fixed-size record of every entry in it, then its flights.

use std::cell::Cell;
use std::time::Duration;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::flights::Flight;
use super::shared::{MAX_ATTEMPTS, decode, encode};
use super::{Cas, Partition, SharedMemory, Store, StoreError, Table};
use crate::time::Instant;

/// Fewer than a bucket's 256 slots, which leaves some for entries being written.
pub(super) const MAX_RECORDS: usize = 224;

/// All that eviction and the choice of a variant need, so that neither reads a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Record {
    /// First, where a lookup finds it without decoding.
    pub family: u64,
    pub key: u64,
    /// Meaningful with [`Record::VERSIONED`].
    pub version: u64,
    pub asked_at: u64,
    /// No purge before this epoch touches the entry.
    pub checked: u64,
    /// Of the values of the `Vary` fields.
    pub selection: u32,
    /// Tells this entry from any other that uses its slot before or after.
    pub stamp: u32,
    /// See [`ticks`].
    pub used_at: u32,
    /// In seconds. From then on only a caller who asks for stale data can use it.
    pub useless_at: u32,
    /// What it is charged.
    pub size: u32,
    pub partition: u32,
    /// Of the names of the `Vary` fields; zero with none.
    pub vary: u16,
    /// In [`Journey::TIMEOUT_STEP`]s; zero if unknown.
    pub timeout: u16,
    pub hits: u8,
    pub slot: u8,
    pub flags: u8,
    /// The content coding that a request must accept.
    pub needs: u8,
}

impl Record {
    pub const VERSIONED: u8 = 1;
    pub const PUSHED: u8 = 1 << 1;
    /// Compressed, or found not worth compressing.
    pub const PACKED: u8 = 1 << 2;
    const TRACED: u8 = 1 << 3;
    const DRESSED: u8 = 1 << 4;
    const INLINE_ONLY: u8 = 1 << 5;

    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    pub fn set(&mut self, flag: u8, is_set: bool) {
        self.flags = if is_set { self.flags | flag } else { self.flags & !flag };
    }

    pub fn version(&self) -> Option<u64> {
        self.has(Self::VERSIONED).then_some(self.version)
    }

    pub fn partition(&self) -> Partition {
        Partition(self.partition)
    }

    pub fn journey(&self) -> Journey {
        Journey {
            is_traced: self.has(Self::TRACED),
            is_dressed: self.has(Self::DRESSED),
            is_inline_only: self.has(Self::INLINE_ONLY),
            timeout: (self.timeout > 0).then(|| Journey::TIMEOUT_STEP * self.timeout.into()),
        }
    }

    pub fn set_journey(&mut self, journey: Journey) {
        self.set(Self::TRACED, journey.is_traced);
        self.set(Self::DRESSED, journey.is_dressed);
        self.set(Self::INLINE_ONLY, journey.is_inline_only);
        let steps = |span: Duration| span.as_millis().div_ceil(Journey::TIMEOUT_STEP.as_millis());
        self.timeout = journey.timeout.map_or(0, |span| steps(span).try_into().unwrap_or(u16::MAX));
    }
}

/// What was learnt of a fill's way through Envoy once its stream had ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Journey {
    /// Whether the entry's `rewrite` is known, even if to be none.
    pub is_traced: bool,
    /// Whether earlier filters changed the response, which they could not do to a late reply.
    pub is_dressed: bool,
    /// Whether a callout has turned out not to be equivalent.
    pub is_inline_only: bool,
    /// The route's.
    pub timeout: Option<Duration>,
}

impl Journey {
    const TIMEOUT_STEP: Duration = Duration::from_millis(10);

    /// Whether no earlier filter is known to have changed the response.
    pub fn is_plain(&self) -> bool {
        self.is_traced && !self.is_dressed
    }
}

/// The low half of a hash.
#[expect(clippy::cast_possible_truncation)]
pub(super) fn low_half(hash: u64) -> u32 {
    hash as u32
}

/// About a millisecond each; wraps every 52 days.
pub(super) fn ticks(time: Instant) -> u32 {
    low_half(time.as_nanos() >> 20)
}

pub(super) fn seconds(time: Instant) -> u32 {
    u32::try_from(time.as_nanos() / 1_000_000_000).unwrap_or(u32::MAX)
}

#[derive(Debug, Default)]
pub(super) struct Bucket {
    pub records: Vec<Record>,
    pub flights: Vec<Flight>,
}

/// The bucket last read. A write to it usually follows, and its version vouches for the bytes.
#[derive(Default)]
pub(super) struct LastRead(Cell<Option<(u32, Vec<u8>, Cas)>>);

/// A bucket's records and its flights.
fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (&count, rest) = bytes.split_first().unwrap_or((&0, &[]));
    rest.split_at_checked(usize::from(count) * size_of::<Record>())
}

/// Envoy's allocator keeps a cache of freed blocks for each size it has seen. Buckets that grew a
/// record at a time would leave tens of megabytes in those, so they grow by up to half at once.
fn padded(len: usize) -> usize {
    let next = len.next_power_of_two();
    if next >= 1024 && len <= next / 4 * 3 { next / 4 * 3 } else { next }
}

impl Bucket {
    fn decode(bytes: &[u8]) -> Option<Self> {
        let (fixed, flights) = split(bytes)?;
        let mut records = vec![Record::new_zeroed(); fixed.len() / size_of::<Record>()];
        records.as_mut_bytes().copy_from_slice(fixed);
        Some(Self { records, flights: decode(flights).ok()? })
    }

    fn encode(&self) -> Result<Vec<u8>, StoreError> {
        let mut out = Vec::with_capacity(padded(self.records.as_bytes().len() + 64));
        out.push(u8::try_from(self.records.len()).map_err(|_| StoreError::Corrupt)?);
        out.extend_from_slice(self.records.as_bytes());
        out = encode(&self.flights, out)?;
        out.resize(padded(out.len()), 0);
        Ok(out)
    }

    pub fn record_mut(&mut self, stamp: u32) -> Option<&mut Record> {
        self.records.iter_mut().find(|record| record.stamp == stamp)
    }
}

impl<M: SharedMemory> Store<M> {
    pub(super) fn read_bucket(&self, index: u32) -> Result<Bucket, StoreError> {
        self.read_bucket_with(index, Bucket::decode)
    }

    /// One family's records, without decoding the rest of its bucket.
    pub(super) fn read_family(&self, family: u64) -> Result<Vec<Record>, StoreError> {
        self.read_bucket_with(self.layout.index(family), |bytes| {
            let (records, _) = split(bytes)?.0.as_chunks::<{ size_of::<Record>() }>();
            let own =
                records.iter().filter(|record| record.first_chunk() == Some(&family.to_ne_bytes()));
            Some(own.map(|record| zerocopy::transmute!(*record)).collect())
        })
    }

    fn read_bucket_with<T>(
        &self,
        index: u32,
        read: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<T, StoreError> {
        let (bytes, cas) = self.shared.get(Table::Bucket, index);
        let value = read(&bytes).ok_or(StoreError::Corrupt);
        self.last_read.0.set(Some((index, bytes, cas)));
        value
    }

    /// Applies `edit` atomically. It may run more than once.
    pub(super) fn update_bucket<R>(
        &self,
        index: u32,
        mut edit: impl FnMut(&mut Bucket) -> Result<R, StoreError>,
    ) -> Result<R, StoreError> {
        for _ in 0..MAX_ATTEMPTS {
            let remembered = self.last_read.0.take().filter(|(read, ..)| *read == index);
            let is_current = remembered.is_none();
            let (before, cas) = match remembered {
                Some((_, bytes, cas)) => (bytes, cas),
                None => self.shared.get(Table::Bucket, index),
            };
            let mut bucket = Bucket::decode(&before).ok_or(StoreError::Corrupt)?;
            let result = edit(&mut bucket)?;
            let after = bucket.encode()?;
            let holds = match after == before {
                true => is_current,
                false => self.shared.set(Table::Bucket, index, &after, cas),
            };
            if holds {
                return Ok(result);
            }
        }
        Err(StoreError::Contended)
    }
}
