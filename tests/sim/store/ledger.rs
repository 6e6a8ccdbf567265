//! The ledger is a running total, so whatever a worker fails to report stays wrong for good.

use hotcache::store::Table;

use crate::fake::{Proxy, get};
use crate::test;

#[test]
fn what_a_lookup_frees_is_booked_even_if_its_worker_goes_next() {
    let mut proxy = Proxy::new("");
    proxy.get("/a", &[]);
    proxy.purge("all=true");
    assert!(!proxy.holds("/a"));
    proxy.push_config("");
    assert_eq!(proxy.memory.records_in(Table::Slot).len(), 0);
    assert_eq!(proxy.status().entries, 0);
}

#[test]
fn what_a_vm_without_requests_frees_is_booked() {
    // Like Envoy's main thread, worker 0 only ticks. It is the one to clear idle keys off the board.
    let mut proxy = Proxy::new("");
    let mut used_after_a_wave = || {
        for key in 0..100 {
            let path = format!("/{key:0200}");
            proxy.send(1, get(&path, &["cache-control: only-if-cached"]), "");
        }
        [1, 60, 3].into_iter().for_each(|seconds| proxy.wait(seconds));
        proxy.push_config("");
        proxy.status().memory.used
    };
    let (first, last) = (used_after_a_wave(), (0..5).map(|_| used_after_a_wave()).max().unwrap());
    assert!(last < first + 4096, "{first} bytes grew to {last} with nothing held");
}
