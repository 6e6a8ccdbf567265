//! The store at its limits, and the bytes that it leaves in shared data.

mod copies;
mod corruption;
mod eviction;
mod format;
mod ledger;
mod overflow;
mod races;
mod waiting;
