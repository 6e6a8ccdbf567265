//! Settings for a fleet tier.

use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use super::values::{Name, Rate, Span, Token, written_as_text};

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Tier {
    /// The Envoy clusters of its gateways, in order of preference.
    pub clusters: Vec<String>,
    /// Keeps services and environments that share a Redis apart.
    pub namespace: Name,
    pub token: Option<Token>,
    /// The environment variable that holds the token.
    pub token_env: Option<String>,
    /// Defaults to 100ms.
    pub timeout: Option<Span>,
    #[serde(default)]
    pub on_failure: OnFailure,
    /// How long local entries are trusted with no word from the tier. Defaults to 1m.
    pub max_disconnect: Option<Span>,
}

impl Tier {
    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_millis(100), |span| span.0)
    }

    pub fn max_disconnect(&self) -> Duration {
        self.max_disconnect.map_or(Duration::from_mins(1), |span| span.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnFailure {
    #[default]
    Origin,
    Limit(Rate),
    Reject,
}

written_as_text!(OnFailure: "`origin`, `reject`, or a rate such as 50/s.");

impl FromStr for OnFailure {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "origin" => Ok(Self::Origin),
            "reject" => Ok(Self::Reject),
            rate => rate
                .parse()
                .map(Self::Limit)
                .map_err(|_| "expected `origin`, `reject`, or a rate such as 50/s"),
        }
    }
}
