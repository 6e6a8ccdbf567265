//! `--url`: the rule and key that a request gets, worked out by the filter's own code.

use anyhow::{Context, ensure};
use hotcache::config::{Audience, Config, Direction, Mode, Rule, Source};
use hotcache::message::{Headers, is_field_name};
use hotcache::request::{self, Fingerprint, Glance, Key};
use hotcache::semantics::cache_status::Detail;
use hotcache::semantics::freshness::Credentials;
use hotcache::surroundings::Known;
use hotcache::url::Url;
use serde::Serialize;

#[derive(clap::Args)]
#[command(next_help_heading = "Explaining a request")]
pub struct Options {
    /// Say which rule and key a GET of this URL gets
    #[arg(long, value_parser = |text: &str| Url::parse(text))]
    url: Option<Url>,
    /// One of its headers
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE", requires = "url")]
    headers: Vec<String>,
    /// One of its verified JWT claims
    #[arg(long = "claim", value_name = "NAME=VALUE", requires = "url")]
    claims: Vec<String>,
    /// The Envoy cluster that it is routed to
    #[arg(long, value_name = "NAME", requires = "url")]
    cluster: Option<String>,
    /// The direction of the listener that it arrives on
    #[arg(long, value_parser = ["inbound", "outbound"], requires = "url")]
    direction: Option<String>,
}

/// A request as the filter would see it.
pub struct Probe {
    headers: Headers,
    surroundings: Known,
}

impl Options {
    /// Headers and claims are read here, not by clap, whose errors would quote a credential.
    pub fn probe(&self) -> anyhow::Result<Option<Probe>> {
        let Some(url) = &self.url else { return Ok(None) };
        let mut headers = Headers::from_iter([
            (":method", &b"GET"[..]),
            (":authority", url.host()),
            (":path", url.target()),
        ]);
        for header in &self.headers {
            let (name, value) =
                header.split_once(':').context("write a header as in -H 'x-tenant: acme'")?;
            let name = name.trim().to_ascii_lowercase();
            ensure!(
                is_field_name(name.as_bytes()),
                "-H has something other than a header name before its colon"
            );
            headers.push(name, value.trim());
        }
        let claims = self
            .claims
            .iter()
            .map(|claim| claim.split_once('=').map(|(name, value)| (name.into(), value.into())));
        let surroundings = Known {
            cluster: self.cluster.clone().unwrap_or_default().into(),
            direction: self.direction.as_ref().map(|side| {
                if side == "inbound" { Direction::Inbound } else { Direction::Outbound }
            }),
            jwt_claims: claims
                .collect::<Option<_>>()
                .context("write a claim as in --claim sub=ann")?,
            ..Known::default()
        };
        Ok(Some(Probe { headers, surroundings }))
    }
}

#[derive(Default, Serialize)]
pub struct Explanation {
    rule: Option<String>,
    audience: Option<&'static str>,
    /// The URL that the entry goes by, which is also the one to purge.
    key: Option<String>,
    /// What else the rule keys on, by name. The values may be credentials.
    keyed_by: Vec<String>,
    credentialed: bool,
    shadow: bool,
    /// The `detail` that `Cache-Status` would give.
    not_cached: Option<&'static str>,
}

impl Probe {
    pub fn explain(&self, config: &Config) -> Explanation {
        let Self { headers, surroundings } = self;
        let glance = Glance::at(headers);
        let Some((_, rule)) = config.rule_for(&glance.url, headers, surroundings) else {
            return Explanation {
                not_cached: Some(Detail::NoRule.into()),
                ..Explanation::default()
            };
        };
        let url = request::canonical_url(&glance.url, rule);
        let key = match glance.obstacle {
            _ if rule.mode == Mode::Bypass => Err(Detail::ModeBypass),
            Some(obstacle) => Err(obstacle),
            None => Key::new(url, headers, rule, Fingerprint::of(rule), surroundings),
        };
        Explanation {
            rule: Some(rule.name.to_string()),
            audience: Some(rule.audience().into()),
            key: key.as_ref().ok().map(|key| key.url.to_string()),
            keyed_by: keyed_parts(rule),
            credentialed: request::credentials(&glance, headers, rule, surroundings)
                != Credentials::None,
            shadow: rule.mode == Mode::Shadow,
            not_cached: key.err().map(Into::into),
        }
    }
}

fn keyed_parts(rule: &Rule) -> Vec<String> {
    let identity = rule.identity.iter().map(|source| match source {
        Source { header: Some(name), .. } => format!("header {name}"),
        Source { cookie: Some(name), .. } => format!("cookie {name}"),
        Source { query: Some(name), .. } => format!("parameter {name}"),
        Source { jwt_claim, .. } => format!("claim {}", jwt_claim.as_deref().unwrap_or_default()),
    });
    identity
        .chain(rule.key.headers.iter().map(|name| format!("header {name}")))
        .chain(rule.key.cookies.iter().map(|name| format!("cookie {name}")))
        .chain(rule.credential_query.iter().map(|name| format!("parameter {name}")))
        .collect()
}

impl Explanation {
    pub fn lines(&self) -> Vec<String> {
        let is_restricted = self.credentialed && self.audience == Some(Audience::Anonymous.into());
        let facts = [
            ("rule", Some(self.rule.as_deref().unwrap_or("none"))),
            ("mode", self.shadow.then_some("shadow")),
            ("audience", self.audience),
            ("key", self.key.as_deref()),
            ("keyed by", (!self.keyed_by.is_empty()).then_some(&*self.keyed_by.join(", "))),
            (
                "caller",
                is_restricted
                    .then_some("credentialed, so it shares only what the origin marks as shared"),
            ),
            ("not cached", self.not_cached),
        ]
        .map(|(name, value)| Some(format!("{name:<12}{}", value?)));
        facts.into_iter().flatten().collect()
    }
}

/// Whether a request that has this header counts as credentialed under `rule`.
pub fn is_credential(header: &str, rule: &Rule) -> bool {
    let headers = Headers::from_iter([(header, "name=value")]);
    request::credentials(&Glance::at(&headers), &headers, rule, &Known::default())
        != Credentials::None
}
