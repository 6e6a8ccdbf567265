//! `hotcache check`: loads a config as the filter would, and judges the place that it is put in.

mod chain;
mod envoy;
mod explain;
mod finding;
mod manifest;
mod routes;
mod rules;
mod site;
mod source;
mod tree;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use hotcache::config::Config;
use serde::Serialize;

use self::explain::{Explanation, Probe};
use self::finding::{Code, Finding, Severity};
use self::site::Site;
use crate::output::{Output, Report};
use crate::text::counted;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hotcache check envoy.yaml
  kubectl get wasmplugins --all-namespaces -o yaml | hotcache check -
  hotcache check cache.yaml --url 'https://shop.example.com/prices/7?utm_source=mail' -H 'x-tenant: acme'

Exits with 1 if any file has an error. It does not read the variables that `token_env` names.")]
pub struct Args {
    /// A hotcache config, an Envoy file, or Istio or Envoy Gateway manifests; YAML or JSON; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Accept a finding that is deliberate
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    allow: Vec<Code>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Of the wasm plugins in a file, check those with this in their name or their module's
    #[arg(long, value_name = "TEXT", default_value = "hotcache")]
    plugin: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    request: explain::Options,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let probe = args.request.probe()?;
    let configs: Vec<_> =
        args.files.iter().flat_map(|file| args.check_file(file, probe.as_ref())).collect();
    args.output.print(&Verdicts { ok: configs.iter().all(|verdict| verdict.ok), configs })
}

impl Args {
    fn check_file(&self, file: &Path, probe: Option<&Probe>) -> Vec<Verdict> {
        let sites = source::sites(file, &self.plugin).unwrap_or_else(|error| {
            vec![Site {
                findings: vec![Code::Invalid.because(format!("{error:#}"))],
                ..Site::default()
            }]
        });
        sites.into_iter().map(|site| self.check_site(file, site, probe)).collect()
    }

    fn check_site(&self, file: &Path, site: Site, probe: Option<&Probe>) -> Verdict {
        let mut findings = site.findings.clone();
        let is_readable = findings.iter().all(|finding| finding.code != Code::Invalid);
        let parsed = is_readable.then(|| Config::parse(&site.config));
        let config = parsed
            .and_then(|parsed| parsed.map_err(|error| findings.push(site.invalid(error))).ok());
        findings.extend(config.iter().flat_map(|config| site.misfits(config)));
        findings.extend(config.iter().flat_map(rules::unreachable));
        findings.retain(|finding| !self.allow.contains(&finding.code));
        Verdict {
            file: file.display().to_string(),
            ok: findings
                .iter()
                .all(|finding| finding.severity == Severity::Warning && !self.strict),
            rules: config
                .iter()
                .flat_map(|config| &config.rules)
                .map(|rule| rule.name.to_string())
                .collect(),
            request: probe.zip(config).map(|(probe, config)| probe.explain(&config)),
            place: site.place,
            findings,
        }
    }
}

#[derive(Serialize)]
struct Verdicts {
    ok: bool,
    configs: Vec<Verdict>,
}

#[derive(Serialize)]
struct Verdict {
    file: String,
    place: Option<String>,
    ok: bool,
    rules: Vec<String>,
    findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<Explanation>,
}

impl Verdict {
    fn lines(&self) -> Vec<String> {
        let place = self.place.as_ref().map(|place| format!(" ({place})")).unwrap_or_default();
        let outcome = if self.ok {
            format!("ok, {}", counted(self.rules.len(), "rule", "rules"))
        } else {
            "FAILED".into()
        };
        let findings = self
            .findings
            .iter()
            .map(|Finding { severity, code, message }| format!("{severity}[{code}]: {message}"));
        let details = findings.chain(self.request.iter().flat_map(Explanation::lines));
        [format!("{}{place}: {outcome}", self.file)]
            .into_iter()
            .chain(details.map(|line| format!("  {line}")))
            .collect()
    }
}

impl Report for Verdicts {
    fn succeeded(&self) -> bool {
        self.ok
    }

    fn lines(&self) -> Vec<String> {
        self.configs.iter().flat_map(Verdict::lines).collect()
    }
}
