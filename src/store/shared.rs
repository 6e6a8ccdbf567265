//! The process's shared memory, and the names of what the store keeps in it.

use std::cell::Cell;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::digest::Digest;

/// Part of every key: a module with another layout keeps its data apart during an upgrade.
const FORMAT: u8 = 1;
/// Each lost race means that another worker got its write in, so this many is a fault.
pub(super) const MAX_ATTEMPTS: usize = 256;
/// What the host spends on a key that exists, whatever its value. It is never given back.
pub(super) const KEY_COST: i64 = 104;

/// The version of a value, for compare-and-set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cas(pub u32);

impl Cas {
    /// Writes whatever is there.
    pub const ANY: Self = Self(0);
    /// Writes only a key that was never written.
    pub const ABSENT: Self = Self(u32::MAX);
}

/// Envoy's shared data: one map for all workers, with no delete.
pub trait SharedMemory {
    /// A key that was never written reads as empty, with [`Cas::ABSENT`].
    fn get(&self, key: &[u8]) -> (Vec<u8>, Cas);

    /// Whether the write happened. It does if the key is new or `cas` is its current version.
    fn set(&self, key: &[u8], value: &[u8], cas: Cas) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("a shared record is unreadable")]
    Corrupt,
    #[error("a shared record is too contended to write")]
    Contended,
}

/// The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Table {
    Layout = 0,
    Ledger = 1,
    Bucket = 2,
    Slot = 3,
    Marks = 4,
    PrefixLengths = 5,
    Versions = 6,
    Dictionary = 7,
    Activity = 8,
    Agreements = 9,
    /// Belongs to the process, not to one store.
    Gauges = 10,
    Bells = 11,
    Tiers = 20,
    Courses = 30,
}

/// One store's part of the shared memory.
pub struct Shared<M> {
    memory: M,
    store: u64,
    /// How much [`Shared::update`] has grown its tables since the ledger was last told.
    growth: Cell<i64>,
}

impl<M: SharedMemory> Shared<M> {
    pub(super) fn new(memory: M, name: &[u8]) -> Self {
        Self { memory, store: Digest::of(name).short(), growth: Cell::new(0) }
    }

    /// Tells this store from the others in the process.
    pub fn id(&self) -> u64 {
        self.store
    }

    /// Sixteen bytes, which the host keeps without an allocation.
    fn key(&self, table: Table, index: u32) -> [u8; 16] {
        let store = if table == Table::Gauges { 0 } else { self.store };
        let prefix = u32::from_be_bytes([b'h', b'c', FORMAT, table as u8]);
        (u128::from(prefix) << 96 | u128::from(store) << 32 | u128::from(index)).to_be_bytes()
    }

    pub(super) fn get(&self, table: Table, index: u32) -> (Vec<u8>, Cas) {
        self.memory.get(&self.key(table, index))
    }

    pub(super) fn set(&self, table: Table, index: u32, value: &[u8], cas: Cas) -> bool {
        let is_written = self.memory.set(&self.key(table, index), value, cas);
        if is_written && cas == Cas::ABSENT {
            self.grow(KEY_COST);
        }
        is_written
    }

    /// The version of an empty value that is kept for nothing else.
    pub(super) fn version(&self, table: Table, index: u32) -> Cas {
        self.get(table, index).1
    }

    pub(super) fn bump(&self, table: Table, index: u32) {
        self.set(table, index, &[], Cas::ANY);
    }

    pub fn read<T: DeserializeOwned + Default>(
        &self,
        table: Table,
        index: u32,
    ) -> Result<T, StoreError> {
        decode(&self.get(table, index).0)
    }

    /// Applies `edit` atomically, and charges the result to the budget. It may run more than once.
    pub fn update<T: Serialize + DeserializeOwned + Default, R>(
        &self,
        table: Table,
        index: u32,
        mut edit: impl FnMut(&mut T) -> R,
    ) -> Result<R, StoreError> {
        for _ in 0..MAX_ATTEMPTS {
            let (before, cas) = self.get(table, index);
            let mut value = decode(&before)?;
            let result = edit(&mut value);
            let after = encode(&value, Vec::with_capacity(before.len() + 64))?;
            if after == before || self.set(table, index, &after, cas) {
                self.grow(signed(after.len()) - signed(before.len()));
                return Ok(result);
            }
        }
        Err(StoreError::Contended)
    }

    pub(super) fn grow(&self, bytes: i64) {
        self.growth.set(self.growth.get() + bytes);
    }

    pub(super) fn growth(&self) -> i64 {
        self.growth.get()
    }
}

pub(super) fn decode<T: DeserializeOwned + Default>(bytes: &[u8]) -> Result<T, StoreError> {
    match bytes {
        [] => Ok(T::default()),
        _ => postcard::from_bytes(bytes).map_err(|_| StoreError::Corrupt),
    }
}

/// Appends to `out`.
pub(super) fn encode(value: &impl Serialize, out: Vec<u8>) -> Result<Vec<u8>, StoreError> {
    postcard::to_extend(value, out).map_err(|_| StoreError::Corrupt)
}

pub(super) fn signed(bytes: impl TryInto<i64>) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}
