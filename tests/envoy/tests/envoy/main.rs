//! The release module in real Envoy, on two workers unless a test says otherwise.
//! Run with `make test-envoy`, or `make test-envoy ONLY=refresh` for one topic.

mod support;

mod admin;
mod batch;
mod bodies;
mod bounds;
mod coalescing;
mod conditional;
mod configuration;
mod credentials;
mod fidelity;
mod freshness;
mod hot_keys;
mod keys;
mod neighbours;
mod outage;
mod passthrough;
mod projection;
mod protection;
mod purge_races;
mod purges;
mod pushes;
mod refresh;
mod replica_paths;
mod replicas;
mod reporting;
mod revalidation;
mod store;
mod uploads;
mod versions;
