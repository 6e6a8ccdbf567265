//! `hotcache purge`: one purge on every proxy, which succeeds only if each acknowledges it.

use std::process::ExitCode;

use hotcache::admin::api::{PurgeRequest, Purged};
use hotcache::url::{Url, UrlError};
use http::Method;
use serde::Serialize;

use crate::admin::{Answer, Outcome, Targets};
use crate::output::{Output, Report};
use crate::text::counted;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hotcache purge --url https://shop.example.com/prices/7 localhost:10000
  hotcache purge --tag products --soft --fleet catalogue-pods.shop.svc.cluster.local:8080

Exits with 1 unless every proxy acknowledges. A purge is safe to repeat.")]
pub struct Args {
    #[command(flatten)]
    selector: Selector,
    /// Mark entries stale instead of removing them: they keep answering until refreshed
    #[arg(long)]
    soft: bool,
    /// With --url: also refuse any response whose version is below this
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["prefix", "tag", "all"])]
    version: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    targets: Targets,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Selector {
    /// Every variant of one URL, under either scheme
    #[arg(long, value_parser = absolute_url)]
    url: Option<String>,
    /// Every URL that starts with this, as in https://shop.example.com/prices/
    #[arg(long, value_name = "URL", value_parser = absolute_url)]
    prefix: Option<String>,
    /// Every response that carried this in Cache-Groups, Surrogate-Key or Cache-Tag
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    tag: Option<String>,
    /// Everything
    #[arg(long)]
    all: bool,
}

fn absolute_url(text: &str) -> Result<String, UrlError> {
    Url::parse(text).map(|_| text.into())
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Selector { url, prefix, tag, all } = args.selector;
    let version = args.version.map(|version| version.to_string());
    // In the query, because under Istio the filter sees a body only after the origin has seen a request.
    let query = serde_urlencoded::to_string(PurgeRequest {
        url,
        prefix,
        tag,
        all,
        soft: args.soft,
        version,
    })?;
    let proxies = args.targets.fleet()?.call(Method::POST, &format!("/purge?{query}")).await;
    let acknowledged = proxies
        .iter()
        .filter_map(Answer::<Purged>::reply)
        .filter(|reply| reply.body.purged)
        .count();
    args.output.print(&Acknowledgements {
        ok: acknowledged == proxies.len(),
        acknowledged,
        proxies,
    })
}

#[derive(Serialize)]
struct Acknowledgements {
    ok: bool,
    acknowledged: usize,
    proxies: Vec<Answer<Purged>>,
}

impl Report for Acknowledgements {
    fn succeeded(&self) -> bool {
        self.ok
    }

    fn lines(&self) -> Vec<String> {
        let each = self.proxies.iter().map(|Answer { endpoint, outcome }| match outcome {
            Outcome::Replied(reply) if reply.body.purged => {
                format!("purged  {endpoint} ({})", reply.instance)
            }
            Outcome::Replied(_) => format!("FAILED  {endpoint}: nothing was purged"),
            Outcome::Failed(failure) => format!("FAILED  {endpoint}: {}", failure.error),
        });
        let total = format!(
            "{} of {} acknowledged",
            self.acknowledged,
            counted(self.proxies.len(), "proxy", "proxies")
        );
        each.chain([total]).collect()
    }
}
