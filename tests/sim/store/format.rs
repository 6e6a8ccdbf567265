//! Shared data outlives a module upgrade, so a release must read what earlier ones wrote.
//!
//! `format-1.hex` is the [`sample`] store as format 1 has it: a key and its value on each line. If a
//! change breaks these tests, raise `FORMAT` in `src/store/shared.rs`, migrate the old one so that
//! they pass again, and put what the last test then prints in a new file.

use hotcache::store::Table;

use crate::fake::{Fields, Proxy, sample};
use crate::test;

fn golden() -> Proxy {
    let bytes = |hex: &str| -> Vec<u8> {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect()
    };
    let record = |line: &str| {
        let (key, value) = line.split_once(' ').unwrap();
        (bytes(key).try_into().unwrap(), bytes(value))
    };
    sample::restore(include_str!("format-1.hex").lines().map(record).collect())
}

#[test]
fn its_entries_are_served() {
    let mut proxy = golden();
    for (path, field, body) in [
        ("/plain", "accept: */*", "0123456789"),
        ("/varied", "accept-language: fr", "0123456789"),
        ("/inbox", "x-user: ann", "0123456789"),
        ("/pushed", "accept: */*", "pushed"),
    ] {
        let answer = proxy.get(path, &[field]);
        assert_eq!((answer.outcome(), answer.body), ("hit; ttl=598".into(), body.into()), "{path}");
    }
    assert_eq!(proxy.get("/plain", &[]).field("etag"), "\"1\"");
    assert!(!proxy.get("/varied", &["accept-language: de"]).is_hit());
}

#[test]
fn its_compressed_entries_are_served() {
    let mut proxy = golden();
    assert!(!proxy.memory.records_in(Table::Dictionary).is_empty());
    for index in 0..sample::PACKED_ENTRIES {
        let answer = proxy.get(&format!("/packed/{index}"), &[]);
        assert!(answer.is_hit() && answer.body == sample::text(index), "{index}");
    }
}

#[test]
fn its_purges_and_tombstones_hold() {
    let mut proxy = golden();
    for path in ["/purged/url", "/purged/prefix/a", "/purged/tag"] {
        assert!(!proxy.holds(path), "{path}");
    }
    assert_eq!(
        proxy.get("/soft", &["cache-control: only-if-cached"]).outcome(),
        "hit; ttl=-1; detail=soft-purged"
    );
    let lagging = proxy.fill("/purged/url", sample::versioned(8));
    assert_eq!(lagging.outcome(), "fwd=uri-miss; detail=outdated");
}

#[test]
fn its_counts_carry_on() {
    let status = golden().status();
    assert_eq!((status.entries, status.traffic.misses), (22, 23));
}

#[test]
fn this_release_writes_the_same_format() {
    let format = |proxy: &Proxy| proxy.memory.records()[0].0[2];
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let current = sample::build();
    let lines = current.memory.records().into_iter().map(|(k, v)| hex(&k) + " " + &hex(&v) + "\n");
    let snapshot: String = lines.collect();
    assert!(format(&current) == format(&golden()), "the new format's snapshot:\n{snapshot}");
}
