//! A place in a file where hotcache is configured, and what the file says about that place.

use hotcache::config::{Audience, Config, ConfigError, Mode, Rule};

use super::explain::is_credential;
use super::finding::{Code, Finding};

#[derive(Default, PartialEq)]
pub struct Site {
    /// As in `WasmPlugin shop/hotcache`; absent if the whole file is the config.
    pub place: Option<String>,
    /// What the filter would be handed.
    pub config: Vec<u8>,
    /// Faults that hold whatever the config says.
    pub findings: Vec<Finding>,
    /// The variables that the VM gets, if the file says.
    pub environment: Option<Vec<String>>,
    /// All of Envoy's clusters, if the file says.
    pub clusters: Option<Vec<String>>,
    /// Those of the `jwt_authn` filters before the cache.
    pub jwt_providers: Vec<JwtProvider>,
    pub is_manifest: bool,
    pub is_outbound: bool,
}

#[derive(PartialEq)]
pub struct JwtProvider {
    pub name: String,
    pub leaves_metadata: bool,
    /// For each place that a token may come from, the request headers that remain to show the caller.
    pub traces: Vec<Vec<String>>,
}

impl Site {
    /// The loader counts lines in what it was handed, which is not always the file.
    pub fn invalid(&self, error: ConfigError) -> Finding {
        let line = error.line.filter(|_| self.place.is_none());
        Code::Invalid.because(ConfigError { line, ..error })
    }

    /// Faults in how `config` and its surroundings fit together.
    pub fn misfits(&self, config: &Config) -> Vec<Finding> {
        let mut findings = self.token_misfits(config);
        findings.extend(self.jwt_providers.iter().flat_map(|provider| provider.misfits(config)));
        for (tier, cluster) in config
            .tiers
            .iter()
            .flat_map(|(name, tier)| tier.clusters.iter().map(move |c| (name, c)))
        {
            if self.clusters.as_ref().is_some_and(|known| !known.contains(cluster)) {
                findings.push(
                    Code::UnknownCluster.because(format!(
                        "tiers.{tier}.clusters: Envoy has no cluster `{cluster}`"
                    )),
                );
            }
        }
        if self.is_outbound && config.admin.is_some() {
            findings.push(
                Code::AdminUnreachable
                    .because("outbound listeners have no admin API; purge through a tier"),
            );
        }
        findings
    }

    fn token_misfits(&self, config: &Config) -> Vec<Finding> {
        let admin =
            config.admin.iter().map(|admin| ("admin".to_owned(), &admin.token, &admin.token_env));
        let tiers = config
            .tiers
            .iter()
            .map(|(name, tier)| (format!("tiers.{name}"), &tier.token, &tier.token_env));
        let is_missing =
            |variable| self.environment.as_ref().is_some_and(|passed| !passed.contains(variable));
        let misfits = admin.chain(tiers).filter_map(|section| match section {
            (section, Some(_), _) if self.is_manifest => Some(Code::TokenInManifest.because(format!(
                "{section}.token can be read by anyone who can read the manifest; use `token_env`"
            ))),
            (section, _, Some(variable)) if is_missing(variable) => Some(Code::TokenNotPassed.because(format!(
                "{section}.token_env: the variable is not among those passed to the VM"
            ))),
            _ => None,
        });
        misfits.collect()
    }
}

impl JwtProvider {
    fn misfits(&self, config: &Config) -> Vec<Finding> {
        if self.leaves_metadata {
            return Vec::new();
        }
        let name = &self.name;
        let rules = || config.rules.iter().filter(|rule| rule.mode != Mode::Bypass);
        let fooled = rules().find(|rule| rule.audience() == Audience::Anonymous && !self.is_seen_by(rule)).map(|rule| {
            Code::JwtLeavesNoTrace.because(format!(
                "JWT provider `{name}` removes the token and leaves nothing in its place, so rule `{}` would share \
                 signed-in callers' responses; set `payload_in_metadata` on the provider",
                rule.name
            ))
        });
        let starved = rules().find(|rule| rule.identity.iter().any(|part| part.jwt_claim.is_some())).map(|rule| {
            Code::ClaimUnavailable.because(format!(
                "rule `{}` needs a claim, so it caches nothing for JWT provider `{name}`; set `payload_in_metadata` on the provider",
                rule.name
            ))
        });
        fooled.into_iter().chain(starved).collect()
    }

    fn is_seen_by(&self, rule: &Rule) -> bool {
        self.traces.iter().all(|headers| headers.iter().any(|header| is_credential(header, rule)))
    }
}
