//! The fleet tier on real Redis: the gateway, `feed` and `bootstrap` alone, and then behind Envoys.
//! Run with `make test-fleet`, or `make test-fleet ONLY=feed` for one topic.

#[path = "../support/programs.rs"]
mod programs;
#[path = "../support/prometheus.rs"]
mod prometheus;
mod support;

mod batch;
mod bootstrap;
mod cluster;
mod dashboard;
mod feed;
mod gateway;
mod outage;
mod purging;
mod records;
mod sharing;
mod stream;
