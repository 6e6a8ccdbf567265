//! The simulator. A seed picks a [`scenario`], and every delay, failure and interleaving in it.
//!
//! The [`world`] runs several workers on one shared memory, in front of an [`origin`] that numbers
//! each of its answers. The [`model`] uses that number to judge what clients get.
//!
//! `SEEDS=7..8 cargo test --test sim seeded` repeats one seed; a wider range searches further.

mod audit;
mod model;
mod origin;
mod scenario;
mod world;

use std::ops::Range;

use hotcache::store::Table;

use self::model::{Promise, Tally};
use crate::fake::Defect;
use crate::test;

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SEEDS") else {
        return if cfg!(target_arch = "wasm32") { 0..100 } else { 0..2000 };
    };
    let (start, end) = range.split_once("..").expect("SEEDS is a range, such as 0..100");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_promise_holds_under_every_seed() {
    for seed in seeds() {
        if let Err(broken) = world::run(seed, None) {
            panic!("seed {seed} broke {:?}: {}", broken.promise, broken.evidence);
        }
    }
}

#[test]
fn the_seeds_reach_every_kind_of_event() {
    let mut total = Tally::new();
    for (name, count) in (0..40).flat_map(|seed| world::run(seed, None).unwrap()) {
        *total.entry(name).or_default() += count;
    }
    let of_the_cache = ["hits", "stale_hits", "coalesced", "refreshes", "revalidations"];
    let of_the_store = ["evictions", "outdated", "purges", "pushes", "conflicts"];
    let of_the_world = ["origin_errors", "callouts", "deaths", "config_pushes", "preemptions"];
    for name in [of_the_cache, of_the_store, of_the_world].concat() {
        assert!(total.get(name) >= Some(&10), "too few {name} in {total:?}");
    }
    assert_eq!(total.get("store_errors"), None);
}

#[test]
fn a_seed_always_runs_the_same_way() {
    assert_eq!(world::run(1, None).unwrap(), world::run(1, None).unwrap());
}

fn is_caught(defect: Defect, promise: Promise) -> bool {
    (0..200).any(|seed| world::run(seed, Some(defect)).is_err_and(|found| found.promise == promise))
}

#[test]
fn a_fence_that_loses_its_marks_is_caught() {
    assert!(is_caught(Defect::LosesWritesTo(Table::Marks), Promise::HardPurgeIsFinal));
    assert!(is_caught(Defect::LosesWritesTo(Table::PrefixLengths), Promise::HardPurgeIsFinal));
    assert!(is_caught(Defect::LosesWritesTo(Table::Marks), Promise::SoftPurgeShows));
}

#[test]
fn hot_copies_that_hear_no_bell_are_caught() {
    assert!(is_caught(Defect::LosesWritesTo(Table::Bells), Promise::HardPurgeIsFinal));
}

#[test]
fn a_store_that_forgets_versions_is_caught() {
    assert!(is_caught(Defect::LosesWritesTo(Table::Versions), Promise::VersionsOnlyRise));
}

#[test]
fn writes_that_overwrite_each_other_are_caught() {
    assert!(is_caught(Defect::IgnoresCas, Promise::LedgerIsTrue));
}
