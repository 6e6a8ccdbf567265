//! A table that is full may cost hits, but never lets old data back.

use hotcache::message::Response;
use hotcache::store::Table;

use crate::fake::{Fields, Proxy, get, ok};
use crate::test;

/// More than the smallest store has room for, in marks and in tombstones.
const FLOOD: usize = 12_000;

fn bytes_in(proxy: &Proxy, table: Table) -> usize {
    proxy.memory.records_in(table).iter().map(|(_, value)| value.len()).sum()
}

#[test]
fn a_purge_outlasts_its_mark() {
    let mut proxy = Proxy::new("memory: 1MiB");
    proxy.origin = ok(&["cache-control: max-age=60", "cache-tag: old"]);
    for path in ["/purged", "/unrelated"] {
        proxy.get(path, &[]);
    }
    proxy.origin = ok(&["cache-control: max-age=60"]);
    proxy.send(0, get("/in-flight", &[]), "");
    let mut purge = |query: String| {
        let call = crate::fake::admin("POST", &format!("/purge?url=http://app{query}"), &[]);
        proxy.send(1, call, "");
    };
    ["/purged", "/in-flight"].map(String::from).into_iter().for_each(&mut purge);
    (0..FLOOD).map(|index| format!("/{index}")).for_each(purge);
    proxy.let_origin_answer();

    assert!(bytes_in(&proxy, Table::Marks) < 100 << 10);
    assert!(!proxy.holds("/purged"));
    assert!(!proxy.holds("/in-flight"));
    assert!(!proxy.holds("/unrelated"), "the table did not overflow");
    proxy.get("/purged", &[]);
    assert!(proxy.holds("/purged"));
}

#[test]
fn ticks_keep_unrelated_entries_through_any_number_of_purges() {
    let mut proxy = Proxy::new("memory: 1MiB");
    proxy.get("/unrelated", &[]);
    for index in 0..FLOOD {
        proxy.purge(&format!("url=http://app/{index}"));
        if index % 1000 == 0 {
            proxy.tick();
        }
    }
    assert!(proxy.holds("/unrelated"));
}

fn at_version(version: u64) -> Response {
    ok(&["cache-control: max-age=3600", &format!("x-version: {version}")])
}

#[test]
fn a_tombstone_outlasts_its_row_until_version_memory_ends() {
    let mut proxy = Proxy::new("memory: 1MiB\nrules: [{version_header: x-version}]");
    proxy.purge("url=http://app/deleted&version=5");
    for index in 0..FLOOD {
        proxy.purge(&format!("url=http://app/{index}&version=100"));
    }
    assert!(bytes_in(&proxy, Table::Versions) < 128 << 10);
    let refused = "fwd=uri-miss; detail=outdated";
    assert_eq!(proxy.fill("/deleted", at_version(4)).outcome(), refused);
    assert_eq!(proxy.fill("/unrelated", at_version(4)).outcome(), refused);
    assert_eq!(proxy.fill("/newer", at_version(100)).outcome(), "fwd=uri-miss; stored");
    proxy.wait(301);
    assert_eq!(proxy.fill("/unrelated", at_version(4)).outcome(), "fwd=uri-miss; stored");
}
