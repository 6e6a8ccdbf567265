//! Headers that a route or a later filter adds to requests. They may be one caller's own, so only
//! their digest is kept until a second caller's fill has shown the same ones.

use serde::{Deserialize, Serialize};

use crate::message::Headers;
use crate::store::{Shared, SharedMemory, StoreError, Table};

const SHARDS: u64 = 32;
const SHARD_CAPACITY: usize = 8;
/// Routes that add more refresh inline.
const MAX_SIZE: usize = 4096;

#[derive(Serialize, Deserialize)]
struct Agreement {
    edits: u64,
    state: State,
}

#[derive(Serialize, Deserialize)]
enum State {
    Proposed { caller: u64 },
    Agreed(Headers),
}

fn shard(edits: u64) -> u32 {
    u32::try_from(edits % SHARDS).unwrap_or_default()
}

/// Notes that `caller`'s fill was given `fields`, whose digest is `edits`.
pub fn witness(
    shared: &Shared<impl SharedMemory>,
    edits: u64,
    fields: &Headers,
    caller: u64,
) -> Result<(), StoreError> {
    if fields.byte_size() > MAX_SIZE {
        return Ok(());
    }
    shared.update(Table::Agreements, shard(edits), |held: &mut Vec<Agreement>| {
        if let Some(known) = held.iter_mut().find(|known| known.edits == edits) {
            if matches!(known.state, State::Proposed { caller: first } if first != caller) {
                known.state = State::Agreed(fields.clone());
            }
            return;
        }
        if held.len() >= SHARD_CAPACITY {
            // Per-caller headers propose without end, and must not push out what is agreed.
            let proposal =
                held.iter().position(|known| matches!(known.state, State::Proposed { .. }));
            held.remove(proposal.unwrap_or(0));
        }
        held.push(Agreement { edits, state: State::Proposed { caller } });
    })
}

pub fn agreed(shared: &Shared<impl SharedMemory>, edits: u64) -> Option<Headers> {
    let held: Vec<Agreement> = shared.read(Table::Agreements, shard(edits)).ok()?;
    match held.into_iter().find(|known| known.edits == edits)?.state {
        State::Agreed(fields) => Some(fields),
        State::Proposed { .. } => None,
    }
}
