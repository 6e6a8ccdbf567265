//! The fuzz targets use the tests' own checks, and their fake Envoy.

#[path = "../tests/sim/fake/mod.rs"]
pub mod fake;
#[path = "../tests/unit/checks/parsers.rs"]
pub mod parsers;
