//! What the feed needs from a source of events.

use bytes::Bytes;

/// The most events that are stored and acknowledged together.
pub const BATCH: usize = 512;

pub struct Message<Receipt> {
    /// Where a person would find it.
    pub position: String,
    pub text: Bytes,
    /// Why the source itself could not read it.
    pub problem: Option<String>,
    pub receipt: Receipt,
}

pub trait Source {
    type Receipt;

    /// Empty after a second with no events, and `None` at the end.
    async fn next(&mut self) -> anyhow::Result<Option<Vec<Message<Self::Receipt>>>>;

    /// Keeps a bad event for someone to look at.
    async fn keep(&mut self, message: &Message<Self::Receipt>, problem: &str)
    -> anyhow::Result<()>;

    /// Records that these need not be read again.
    async fn acknowledge(&mut self, messages: &[Message<Self::Receipt>]) -> anyhow::Result<()>;
}
