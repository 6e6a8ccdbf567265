//! Seeded, so that a run finds the same cases everywhere. `make fuzz` searches further.

mod key;
mod parsers;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config {
        cases: 512,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
