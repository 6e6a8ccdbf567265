//! The JSON that the admin API takes and gives, shared with the `hotcache` command.

use serde::{Deserialize, Serialize};

pub const TOKEN_HEADER: &str = "x-hotcache-token";
pub const DEFAULT_PATH: &str = "/_hotcache";

/// Every reply names the process that gave it, so a caller can tell a fleet's answers apart.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reply<T> {
    pub instance: String,
    #[serde(flatten)]
    pub body: T,
}

/// The body of every 4xx and 5xx.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub error: String,
}

/// `POST /purge`. Exactly one of `url`, `prefix`, `tag` and `all`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PurgeRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub soft: bool,
    /// A string, because JSON numbers lose precision past 2^53.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Purged {
    pub purged: bool,
    pub soft: bool,
}

/// `PUT /entry`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pushed {
    pub stored: bool,
    pub url: String,
    pub version: Option<String>,
}

/// `GET /entry`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub url: String,
    pub rule: Option<String>,
    /// Whether the rule also keys on headers, cookies or identity. Such entries are not listed.
    pub keyed_by_caller: bool,
    /// Responses below this version are refused.
    pub min_version: Option<String>,
    pub variants: Vec<Variant>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Variant {
    pub status: u16,
    pub age_ms: u64,
    pub lifetime_ms: u64,
    pub fresh: bool,
    pub version: Option<String>,
    /// Of the body, in bytes.
    pub size: u64,
    pub vary: Vec<String>,
    pub tags: Vec<String>,
    pub pushed: bool,
}

/// `GET /status`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub memory: Memory,
    pub entries: u64,
    /// Over all rules.
    #[serde(flatten)]
    pub traffic: Traffic,
    pub rules: Vec<RuleStatus>,
    pub hottest: Vec<HotKey>,
    pub largest: Vec<LargeKey>,
    pub slowest: Vec<SlowKey>,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Memory {
    pub used: u64,
    pub limit: u64,
}

/// Requests since the store was created.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub hits: u64,
    pub stale_hits: u64,
    pub coalesced: u64,
    pub misses: u64,
    pub bypasses: u64,
    /// Hits and coalesced requests over those and misses; absent before any of them.
    pub hit_ratio: Option<f64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RuleStatus {
    pub name: String,
    #[serde(flatten)]
    pub traffic: Traffic,
    /// Only for a rule with its own `memory`.
    pub memory: Option<Memory>,
    pub healthy: bool,
    pub unhealthy_clusters: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HotKey {
    pub url: String,
    pub rule: String,
    pub requests_per_second: f64,
    /// Whether its upstream requests get replica suffixes.
    pub spread: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LargeKey {
    pub url: String,
    pub rule: String,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlowKey {
    pub url: String,
    pub rule: String,
    pub origin_ms: u64,
}
