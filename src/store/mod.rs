//! One byte-bounded store per process, built on Envoy's shared data.
//!
//! Shared data offers get and compare-and-set on whole values, and never frees a key. So the
//! store uses a fixed set of keys:
//!
//! - The [`ledger`] counts bytes and purges.
//! - Every write ends by ringing one of the [`bells`], which tell a worker whether its hot
//!   [`copies`] are current.
//! - Each [`bucket`] indexes the entries whose URL hashes to it, and the [`flights`] fetching them.
//! - Each entry sits in a slot of its bucket. A slot is claimed before a bucket lists it and
//!   emptied after, so a listed entry is always whole.
//! - A purge leaves a mark ([`purge`]) that entries are checked against when next read, so its cost
//!   does not depend on how many it removes. [`versions`] outlive their entries for a while.
//!
//! No worker ever holds a lock, so one that dies blocks nobody.

mod bells;
mod bucket;
mod budget;
mod copies;
mod entry;
mod eviction;
mod flights;
mod ledger;
mod lookup;
mod packing;
mod purge;
mod shared;
mod slot;
mod touches;
mod upkeep;
mod versions;
mod write;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use self::bucket::Journey;
use self::bucket::LastRead;
pub use self::budget::{Budget, Partition, Usage};
use self::copies::Copies;
pub use self::entry::{Entry, Guess, Meta, Rewrite};
use self::eviction::Eviction;
pub use self::flights::{Claim, Ending, FlightKey, Intent, LEASE, QueueId, Ticket, Waiter};
use self::ledger::LedgerView;
pub use self::lookup::{Held, Lookup, Prepared, Sighting};
use self::packing::Packer;
pub use self::purge::{Purge, Selector, Strength};
pub use self::shared::{Cas, Shared, SharedMemory, StoreError, Table};
use self::touches::Touches;
use self::upkeep::Sweep;
pub use self::write::{Placement, Refusal, Stored};
use crate::digest::Digest;

/// One bucket for this much memory keeps a bucket of tiny entries cheap to read, and a bucket of
/// large ones worth reading when looking for victims.
const BYTES_PER_BUCKET: u64 = 64 << 10;
const MIN_BUCKETS: u32 = 64;
/// A slot's index has 24 bits for its bucket.
const MAX_BUCKETS: u32 = 1 << 24;

/// One worker's handle on the store.
pub struct Store<M> {
    shared: Shared<M>,
    layout: Layout,
    budget: Budget,
    version_memory: Duration,
    ledger: LedgerView,
    last_read: LastRead,
    copies: Copies,
    eviction: Eviction,
    packer: Packer,
    touches: Touches,
    sweep: Sweep,
    rng: fastrand::Rng,
}

/// Fixed by whichever worker opens the store first, so entries stay put when `memory` changes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Layout {
    /// Secret, so that nobody can aim URLs at one bucket.
    seed: u64,
    buckets: u32,
    instance: u32,
}

impl Layout {
    fn hash(&self, bytes: &[u8]) -> u64 {
        xxh3_64_with_seed(bytes, self.seed)
    }

    fn family(&self, digest: Digest) -> u64 {
        self.hash(&digest.0)
    }

    /// The bucket, or the shard of any other table, that `hash` belongs to.
    fn index(&self, hash: u64) -> u32 {
        u32::try_from(hash % u64::from(self.buckets.max(1))).unwrap_or_default()
    }
}

impl<M: SharedMemory> Store<M> {
    /// Opens the store called `name`, creating it if this is the first worker to ask.
    pub fn open(
        memory: M,
        name: &[u8],
        budget: Budget,
        version_memory: Duration,
        mut rng: fastrand::Rng,
    ) -> Result<Self, StoreError> {
        let shared = Shared::new(memory, name);
        let buckets = u32::try_from(budget.memory / BYTES_PER_BUCKET).unwrap_or(u32::MAX);
        let proposal =
            Layout { seed: rng.u64(..), buckets: buckets.max(MIN_BUCKETS), instance: rng.u32(..) };
        let layout = shared
            .update(Table::Layout, 0, |held: &mut Option<_>| *held.get_or_insert(proposal))?;
        if !(MIN_BUCKETS..=MAX_BUCKETS).contains(&layout.buckets) {
            return Err(StoreError::Corrupt);
        }
        Ok(Self {
            shared,
            layout,
            version_memory,
            ledger: LedgerView::new(rng.u32(..)),
            last_read: LastRead::default(),
            copies: Copies::new(rng.u64(..)),
            eviction: Eviction::new(rng.u32(..layout.buckets)),
            packer: Packer::default(),
            touches: Touches::default(),
            sweep: Sweep::new(rng.u32(..layout.buckets)),
            budget,
            rng,
        })
    }

    /// Tells this process's store from any other's.
    pub fn instance(&self) -> u32 {
        self.layout.instance
    }

    /// A hash that all workers agree on and that no client can predict.
    pub fn hash(&self, bytes: &[u8]) -> u64 {
        self.layout.hash(bytes)
    }

    /// For the small tables that other features keep beside the entries.
    pub fn shared(&self) -> &Shared<M> {
        &self.shared
    }
}
