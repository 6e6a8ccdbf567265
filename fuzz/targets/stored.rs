//! Damages a store's shared data, then starts workers on it.

#![no_main]

use std::sync::LazyLock;

use hotcache_fuzz::fake::sample;

/// Puts `bytes` in place of `removed` bytes, at a place in a record.
type Splice = ((u8, u16), u8, Vec<u8>);

static RECORDS: LazyLock<Vec<([u8; 16], Vec<u8>)>> =
    LazyLock::new(|| sample::build().memory.records());

libfuzzer_sys::fuzz_target!(|splices: Vec<Splice>| {
    let mut records = RECORDS.clone();
    for ((record, at), removed, bytes) in splices {
        let value = &mut records[usize::from(record) % RECORDS.len()].1;
        let start = usize::from(at) % (value.len() + 1);
        value.splice(start..value.len().min(start + usize::from(removed)), bytes);
    }
    sample::exercise(sample::restore(records));
});
