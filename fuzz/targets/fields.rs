#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| hotcache_fuzz::parsers::fields(input));
