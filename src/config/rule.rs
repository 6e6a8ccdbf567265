//! A rule: which requests it covers, who may share their responses, and for how long.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::documents::{Batch, Projection};
use super::values::{
    Glob, HeaderName, HeaderValue, HostPattern, Name, Path, Pattern, Rate, Share, Size, Span,
};

#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    /// Names the rule in metrics and status. Defaults to its position, as in `rule0`.
    pub name: Name,
    /// The requests it covers. Absent, all of them.
    #[serde(rename = "match")]
    pub matcher: Matcher,
    pub mode: Mode,
    /// Who may share a response. Required wherever the rule grants a lifetime.
    pub audience: Option<Audience>,
    /// What tells users apart under `audience: user`.
    pub identity: Vec<Source>,
    pub key: KeyParts,

    /// The lifetime of a 200 whose origin states none.
    pub default_ttl: Option<Span>,
    /// Replaces the origin's lifetime for a 200.
    pub override_ttl: Option<Span>,
    /// Caps every lifetime.
    pub max_ttl: Option<Span>,
    /// The lifetime of a 404 or 410 whose origin states none.
    pub negative_ttl: Option<Span>,
    /// A lifetime as a share of the time since `Last-Modified`, up to a day.
    pub heuristic_ttl: Option<Share>,
    /// The most by which a lifetime from this rule is shortened at random. Defaults to 10%.
    pub jitter: Option<Share>,
    /// How long past its lifetime an entry answers while it is refreshed.
    pub stale_while_revalidate: Option<Span>,
    /// How long past its lifetime an entry answers while the origin fails.
    pub stale_if_error: Option<Span>,
    pub refresh: Refresh,
    /// Raises smaller staleness bounds, and `no-cache`, to this.
    pub min_staleness_bound: Option<Span>,

    /// Cookies that are no credential. They are removed from the request that fills.
    pub ignore_cookies: Vec<Glob>,
    /// Cookies dropped from the stored copy of a response, which makes it storable.
    pub strip_set_cookie: Vec<Glob>,
    /// More headers that carry a credential.
    pub credential_headers: Vec<HeaderName>,
    /// Query parameters that carry a credential.
    pub credential_query: Vec<Glob>,

    /// The response header that holds the data's commit number.
    pub version_header: Option<HeaderName>,
    pub replicas: Option<Replicas>,
    /// The rule's own part of the budget.
    pub memory: Option<Size>,
    /// The `Accept` header sent upstream in place of the caller's.
    pub accept: Option<HeaderValue>,
    pub projection: Option<Projection>,
    pub batch: Option<Batch>,
    /// The fleet tier to ask before the origin.
    pub tier: Option<Name>,
    /// With a tier: the longest a proxy trusts its copy before asking the tier again.
    pub local_ttl: Option<Span>,
}

impl Rule {
    pub fn audience(&self) -> Audience {
        self.audience.unwrap_or(Audience::Anonymous)
    }

    /// Whether one URL can have an entry for each of any number of callers.
    pub fn is_keyed_by_caller(&self) -> bool {
        !(self.identity.is_empty()
            && self.key.headers.is_empty()
            && self.key.cookies.is_empty()
            && self.credential_query.is_empty())
    }

    pub fn is_credential_query(&self, name: &[u8]) -> bool {
        Glob::any_matches(&self.credential_query, name)
    }
}

/// Every condition given must hold.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Matcher {
    pub host: Option<HostPattern>,
    pub path: Option<Path>,
    pub path_prefix: Option<Path>,
    pub path_regex: Option<Pattern>,
    /// Headers and the value each must have, in which `*` stands for any text.
    pub headers: BTreeMap<HeaderName, Glob>,
    /// The Envoy cluster that the request is routed to.
    pub cluster: Option<Glob>,
    /// The listener's `traffic_direction`.
    pub direction: Option<Direction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    #[serde(alias = "INBOUND")]
    Inbound,
    #[serde(alias = "OUTBOUND")]
    Outbound,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Serve,
    /// Store and look up, but forward every request unchanged.
    Shadow,
    /// Cache nothing.
    Bypass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::IntoStaticStr)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Audience {
    /// Callers with credentials share only what the origin marked as shared.
    Anonymous,
    /// All callers who get this far get the same answer.
    Everyone,
    /// One entry for each identity.
    User,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Refresh {
    /// By a callout, wherever that is equivalent to a real request.
    #[default]
    Background,
    /// By letting one real request through.
    Inline,
}

/// Where a request says who sent it. Exactly one field is set.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    pub header: Option<HeaderName>,
    pub cookie: Option<String>,
    pub query: Option<String>,
    /// A claim that `jwt_authn` verified and left with `payload_in_metadata`.
    pub jwt_claim: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct KeyParts {
    /// Query parameters left out of the key, and out of the request that fills.
    pub ignore_query: Vec<Glob>,
    /// Whether the order of query parameters is ignored.
    pub sort_query: bool,
    /// Headers whose values get separate entries.
    pub headers: Vec<HeaderName>,
    /// Cookies whose values get separate entries.
    pub cookies: Vec<Glob>,
    /// Change it to leave all of the rule's entries behind.
    pub generation: Option<HeaderValue>,
}

/// Spreads a hot key's upstream requests over several hosts.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Replicas {
    /// How many suffixes a hot key gets.
    pub count: u16,
    /// Keeps each user on one suffix. Without it the suffix is random.
    pub user_id: Option<Source>,
    /// Paths that are always hot.
    #[serde(default)]
    pub hot_paths: Vec<Path>,
    /// Any other key is hot above this share of the rule's requests. Defaults to 1%.
    pub hot_share: Option<Share>,
    /// It must also be above this rate. Defaults to 50/s.
    pub hot_rate: Option<Rate>,
    /// Puts the suffix in the path instead, as in `{path}:{n}`.
    pub rewrite: Option<String>,
}
