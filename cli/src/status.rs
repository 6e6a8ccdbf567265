//! `hotcache status`: totals since each proxy's store was created.

use std::process::ExitCode;

use hotcache::admin::api::Status;
use http::Method;
use serde::Serialize;

use crate::admin::{Answer, Fleet, Targets, summary};
use crate::output::{Output, Report};
use crate::text::{Table, percentage};

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 unless every proxy answers.")]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    targets: Targets,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let proxies = ask(&args.targets.fleet()?).await;
    let ok = proxies.iter().all(|answer| answer.reply().is_some());
    let total = summary::merge(summary::by_instance(&proxies).into_values());
    args.output.print(&Statuses { ok, total, proxies })
}

pub async fn ask(fleet: &Fleet) -> Vec<Answer<Status>> {
    fleet.call(Method::GET, "/status").await
}

#[derive(Serialize)]
struct Statuses {
    ok: bool,
    total: Status,
    proxies: Vec<Answer<Status>>,
}

impl Statuses {
    fn proxies(&self) -> Table {
        let rows = self.proxies.iter().filter_map(|answer| {
            let reply = answer.reply()?;
            let Status { version, memory, entries, traffic, .. } = &reply.body;
            Some([
                answer.endpoint.clone(),
                reply.instance.clone(),
                version.clone(),
                percentage(traffic.hit_ratio),
                entries.to_string(),
                summary::memory_text(*memory),
            ])
        });
        Table::new(["PROXY", "INSTANCE", "VERSION", "HIT RATIO", "ENTRIES", "MEMORY"], rows)
    }
}

impl Report for Statuses {
    fn succeeded(&self) -> bool {
        self.ok
    }

    fn lines(&self) -> Vec<String> {
        let tables = [
            ("Proxies", self.proxies()),
            ("Rules", summary::rules(&self.total, |count| count.to_string())),
        ];
        let tables = tables
            .into_iter()
            .chain(summary::keys(&self.total))
            .filter(|(_, table)| !table.is_empty());
        let sections = tables.map(|(title, table)| {
            [title.to_owned()]
                .into_iter()
                .chain(table.lines().map(|line| format!("  {line}")))
                .collect::<Vec<_>>()
        });
        let mut lines = sections.collect::<Vec<_>>().join(&String::new());
        lines.extend(
            self.proxies
                .iter()
                .filter_map(Answer::failure)
                .map(|failure| format!("FAILED  {failure}")),
        );
        lines
    }
}
