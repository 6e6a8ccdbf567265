//! Which keys are hot, large and slow, and how a hot key is spread over replicas.

pub mod board;
pub mod replica;
pub mod tally;
