//! Runs the checks on the inputs that matter most, which on wasm32 is the only run they get.

pub mod parsers;

use crate::test;

#[test]
fn lengths_that_overflow_32_bits_are_refused() {
    let words =
        |words: &[u32]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    for encoded in [words(&[1 << 29]), words(&[1, u32::MAX, 1]), words(&[1, 1 << 31, 1 << 31])] {
        parsers::headers(&encoded);
        assert_eq!(hotcache::message::Headers::decode(encoded), None);
    }
}

#[test]
fn extreme_values_pass_every_check() {
    for input in [
        "",
        "\"",
        "=",
        "max-age=18446744073709551616",
        "18446744073709551615s 1s",
        "bytes=0-18446744073709551615",
        "bytes=-18446744073709551615",
        "Fri, 31 Dec 9999 23:59:59 GMT",
        "http://[::1]:443?#",
        "memory: 18446744073709551615EiB",
    ] {
        parsers::ALL.iter().for_each(|check| check(input.as_bytes()));
    }
}
