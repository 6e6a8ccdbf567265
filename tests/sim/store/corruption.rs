//! Whatever the shared data holds, requests are answered and nothing panics.

use fastrand::Rng;
use hotcache::store::{Cas, SharedMemory, Table};

use crate::fake::{Fields, Proxy, response, sample};
use crate::test;

#[test]
fn an_unreadable_record_sends_requests_to_the_origin() {
    use Table::*;
    for table in [Ledger, Bucket, Slot, Marks, PrefixLengths] {
        let mut proxy = Proxy::new("");
        proxy.get("/a", &[]);
        proxy.purge("prefix=http://app/a&soft=true");
        for (key, _) in proxy.memory.records_in(table) {
            proxy.memory.set(&key, &[0xff; 40], Cas::ANY);
        }
        proxy.push_config("");
        let answer = proxy.get("/a", &[]);
        assert_eq!((answer.status, proxy.asked.len()), (200, 2), "{table:?}");
        assert!(answer.outcome().starts_with("fwd="), "{table:?}: {}", answer.outcome());
    }
}

#[test]
fn a_projection_is_still_made_when_the_store_fails() {
    let mut proxy = Proxy::with_rule("audience: everyone, projection: {query: fields}");
    let fields = ["content-type: application/json", "cache-control: max-age=60"];
    proxy.fill("/a", response(200, &fields, r#"{"a":1,"b":2}"#));
    for (key, _) in proxy.memory.records_in(Table::Bucket) {
        proxy.memory.set(&key, &[0xff; 40], Cas::ANY);
    }
    let answer = proxy.get("/a?fields=a", &[]);
    assert_eq!(answer.outcome(), "fwd=bypass; detail=store-error");
    assert_eq!(answer.body, r#"{"a":1}"#);
}

#[test]
fn an_unreadable_entry_is_replaced_by_the_next_fill() {
    let mut proxy = Proxy::new("");
    proxy.get("/a", &[]);
    let (key, value) = proxy.memory.records_in(Table::Slot).remove(0);
    proxy.memory.set(&key, &value[..20], Cas::ANY);
    assert_eq!(proxy.get("/a", &[]).outcome(), "fwd=bypass; detail=store-error");
    assert_eq!(proxy.get("/a", &[]).outcome(), "fwd=uri-miss; stored");
    assert!(proxy.holds("/a"));
}

#[test]
fn a_layout_without_buckets_is_not_opened() {
    let mut proxy = Proxy::new("");
    let (key, _) = proxy.memory.records_in(Table::Layout).remove(0);
    proxy.memory.set(&key, &[1, 0, 0, 0], Cas::ANY);
    proxy.push_config("");
    assert!(!proxy.is_running());
}

#[test]
fn random_damage_to_any_record_leaves_no_request_unanswered() {
    let records = sample::build().memory.records();
    for seed in 0..10 * records.len() {
        let mut rng = Rng::with_seed(seed as u64);
        let mut damaged = records.clone();
        let value = &mut damaged[seed % records.len()].1;
        let at = rng.u32(..value.len().min(400) as u32) as usize;
        match rng.u8(..4) {
            0 => value.truncate(at),
            1 => value[at] ^= 1 << rng.u8(..8),
            2 => value.iter_mut().skip(at).take(8).for_each(|byte| *byte = 0xff),
            _ => value.iter_mut().skip(at).take(8).for_each(|byte| *byte = 0),
        }
        sample::exercise(sample::restore(damaged));
    }
}
