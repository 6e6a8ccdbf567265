//! A response body that is held back on its way to the caller, to be replaced once it is whole.
//!
//! Envoy shows a filter no body until the headers have gone on. So they go first, with no length,
//! and each chunk is taken out of the stream until the last can carry the replacement.

use bytes::Bytes;

use crate::engine::{Action, Chunk, Engine, Exchange};
use crate::message::Headers;
use crate::projection::{Coding, Ending, MAX_DOCUMENT_LEN};
use crate::store::SharedMemory;
use crate::time::Instant;

pub(in crate::engine) struct Intake {
    pub coding: Coding,
    body: Vec<u8>,
    announced: Option<usize>,
    ending: Ending,
    /// What it has of the budget.
    pub reserved: usize,
}

pub(in crate::engine) enum Taken {
    Part,
    Whole(Bytes),
    /// All that has arrived of a body that cannot be held.
    Overflow(Bytes),
}

impl<M: SharedMemory> Engine<M> {
    /// `None` if the body is known to be unreadable or too large.
    pub(super) fn begin_intake(&mut self, headers: &Headers, now: Instant) -> Option<Intake> {
        let coding = Coding::of(headers)?;
        let announced = headers.number("content-length").map(usize::try_from).transpose().ok()?;
        let reserved = announced.unwrap_or(0);
        (reserved <= MAX_DOCUMENT_LEN && self.store.overdraw(reserved, now)).then(|| Intake {
            coding,
            body: Vec::with_capacity(reserved),
            announced,
            ending: Ending::default(),
            reserved,
        })
    }

    /// Unless this returns [`Taken::Part`], the caller is to replace the chunk.
    pub(super) fn take_in(
        &mut self,
        intake: &mut Intake,
        exchange: &impl Exchange,
        chunk: Chunk,
    ) -> Taken {
        if chunk.len > 0 {
            intake.body.extend_from_slice(&exchange.chunk());
        }
        let Intake { coding, body, announced, ending, reserved } = intake;
        // Trailers would end the stream with no chunk left to replace, so the end is not waited for.
        let is_whole = chunk.is_last
            || match *announced {
                Some(announced) => body.len() >= announced,
                None => ending.is_within(body, *coding),
            };
        if is_whole {
            return Taken::Whole(std::mem::take(body).into());
        }
        let growth = body.capacity().saturating_sub(*reserved);
        if body.len() > MAX_DOCUMENT_LEN || !self.store.overdraw(growth, exchange.now()) {
            return Taken::Overflow(std::mem::take(body).into());
        }
        *reserved += growth;
        self.actions.push(Action::ReplaceChunk(Bytes::new()));
        Taken::Part
    }
}
