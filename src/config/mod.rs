//! The plugin's configuration. A [`Config`] that [`Config::parse`] returns is valid throughout.

mod blanks;
mod documents;
mod error;
mod matching;
mod rule;
mod tier;
mod validate;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use self::blanks::NoBlanks;
pub use self::documents::{Batch, Projection, Upstream};
pub use self::error::{ConfigError, likely_cause};
use self::matching::RuleIndex;
pub use self::rule::{
    Audience, Direction, KeyParts, Matcher, Mode, Refresh, Replicas, Rule, Source,
};
pub use self::tier::{OnFailure, Tier};
pub use self::values::{
    Glob, HeaderName, HeaderValue, HostPattern, Name, Path, Pattern, Rate, Share, Size, Span, Token,
};

const MAX_TEXT_LEN: usize = 4 << 20;
/// The YAML scanner's time is quadratic in the depth of brackets.
const MAX_NESTING: usize = 64;

/// Configuration of hotcache, an HTTP cache for Envoy and Istio.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Configs with one name share one store. Defaults to the plugin's name in Envoy.
    pub name: Option<Name>,
    /// Bounds everything the filter keeps, on all workers together. Defaults to 64MiB.
    pub memory: Size,
    /// Larger responses stream through. Defaults to 1MiB.
    pub max_object_size: Size,
    /// How long tombstones and the versions of evicted entries last. Defaults to 5m.
    pub version_memory: Span,
    /// The longest a request waits for another's fetch, and a callout's time-out. Defaults to 15s.
    pub fetch_timeout: Span,
    /// The most background refreshes under way at once. Defaults to 128.
    pub max_refreshes: u16,
    /// Without it there is no admin API.
    pub admin: Option<Admin>,
    pub tiers: BTreeMap<Name, Tier>,
    /// The first match wins. With none, every path follows the origin's headers.
    pub rules: Vec<Rule>,
    #[serde(skip)]
    index: RuleIndex,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: None,
            memory: Size(64 << 20),
            max_object_size: Size(1 << 20),
            version_memory: Span(Duration::from_secs(300)),
            fetch_timeout: Span(Duration::from_secs(15)),
            max_refreshes: 128,
            admin: None,
            tiers: BTreeMap::new(),
            rules: Vec::new(),
            index: RuleIndex::default(),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    pub token: Option<Token>,
    /// The environment variable that holds the token.
    pub token_env: Option<String>,
    /// Defaults to /_hotcache.
    pub path: Path,
    /// The hosts it answers on. Defaults to all.
    pub hosts: Vec<HostPattern>,
}

impl Default for Admin {
    fn default() -> Self {
        let path = Path(crate::admin::api::DEFAULT_PATH.into());
        Self { token: None, token_env: None, path, hosts: Vec::new() }
    }
}

impl Config {
    /// Reads YAML, and so JSON. `token_env` is left to [`Config::resolve_tokens`].
    pub fn parse(text: &[u8]) -> Result<Self, ConfigError> {
        check_limits(text)?;
        let text = str::from_utf8(text)
            .map_err(|_| ConfigError::new("", "not UTF-8; save the file as UTF-8"))?;
        let written: Option<Self> = read(text)?;
        read::<Option<NoBlanks>>(text)?;
        let mut config = written.unwrap_or_default();
        config.name_rules();
        validate::config(&config)?;
        config.index = RuleIndex::new(&config.rules);
        Ok(config)
    }

    /// Fills in each token that is given as `token_env`.
    pub fn resolve_tokens(
        &mut self,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<(), ConfigError> {
        let admin = self.admin.iter_mut().map(|a| ("admin".into(), &a.token_env, &mut a.token));
        let tiers = self.tiers.iter_mut();
        let tiers = tiers.map(|(name, t)| (format!("tiers.{name}"), &t.token_env, &mut t.token));
        for (section, variable, token) in admin.chain(tiers) {
            let Some(variable) = variable else { continue };
            let fail = |problem| ConfigError::new(format!("{section}.token_env"), problem);
            let value = environment(variable).ok_or_else(|| {
                fail("the variable is not set; pass it in the VM's environment variables".into())
            })?;
            *token = Some(value.trim().parse().map_err(fail)?);
        }
        Ok(())
    }

    fn name_rules(&mut self) {
        if self.rules.is_empty() {
            self.rules.push(Rule { name: Name("default".into()), ..Rule::default() });
        }
        for (index, rule) in self.rules.iter_mut().enumerate() {
            if rule.name.is_empty() {
                rule.name = Name(format!("rule{index}"));
            }
        }
    }
}

fn read<'de, T: Deserialize<'de>>(text: &'de str) -> Result<T, ConfigError> {
    let input = yaml_serde::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    serde_path_to_error::deserialize(input)
        .map_err(|error| ConfigError::from(error).with_cause_in(text))
}

fn check_limits(text: &[u8]) -> Result<(), ConfigError> {
    if text.len() > MAX_TEXT_LEN {
        return Err(ConfigError::new("", format!("larger than {} MiB", MAX_TEXT_LEN >> 20)));
    }
    check_nesting(text)
}

/// Refuses text that would take the YAML scanner too long.
pub fn check_nesting(text: &[u8]) -> Result<(), ConfigError> {
    let mut depths = text.iter().scan(0_usize, |depth, byte| {
        match byte {
            b'[' | b'{' => *depth += 1,
            b']' | b'}' => *depth = depth.saturating_sub(1),
            _ => {}
        }
        Some(*depth)
    });
    if depths.any(|depth| depth > MAX_NESTING) {
        return Err(ConfigError::new("", format!("nested more than {MAX_NESTING} deep")));
    }
    Ok(())
}
