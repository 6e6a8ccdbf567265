//! Something wrong with a config or with its surroundings.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Code {
    /// The filter would refuse to load it
    #[value(skip)]
    Invalid,
    /// Hits would skip an authorization filter
    BeforeAuthorization,
    /// Background refreshes would skip a filter that edits bodies
    BeforeBodyEditor,
    /// jwt_authn makes signed-in callers look anonymous
    JwtLeavesNoTrace,
    /// The filter cannot tell two routes apart
    UnnamedRoutes,
    /// A token_env variable is not passed to the VM
    TokenNotPassed,
    /// A tier names a cluster that Envoy lacks
    UnknownCluster,
    /// Warning: a later filter runs code that check cannot read
    BeforeCustomFilter,
    /// Warning: a jwt_claim can never be found
    ClaimUnavailable,
    /// Warning: an earlier rule takes all of a rule's requests
    UnreachableRule,
    /// Warning: a manifest holds a token
    TokenInManifest,
    /// Warning: a failure of the filter stops all traffic
    FailsClosed,
    /// Warning: the admin API can never answer
    AdminUnreachable,
    /// Warning: the file does not show the filter chain
    ChainUnknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Code,
    pub message: String,
}

impl Code {
    pub fn because(self, message: impl ToString) -> Finding {
        use Code::*;
        let severity = match self {
            Invalid | BeforeAuthorization | BeforeBodyEditor | JwtLeavesNoTrace | UnnamedRoutes
            | TokenNotPassed | UnknownCluster => Severity::Error,
            BeforeCustomFilter | UnreachableRule | ClaimUnavailable | TokenInManifest
            | FailsClosed | AdminUnreachable | ChainUnknown => Severity::Warning,
        };
        Finding { severity, code: self, message: message.to_string() }
    }
}
