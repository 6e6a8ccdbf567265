//! The admin API: reading calls, and writing their replies. The engine carries them out.

pub mod api;
pub mod call;
pub mod decoy;
pub mod status;
