//! Entries that were filled together expire together: the wave that this sends to the origin.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hotcache_kit::{Client, Origin, json};

use super::Settings;
use crate::KIB;
use crate::catalog::Catalog;
use crate::chart::{Chart, Plot};
use crate::load::{Exchange, Pace, Pool, paced};
use crate::report::{Report, Row, Target, Unit};
use crate::servers::{Server, Subject, Tuning};
use crate::traffic::shuffled_passes;

const KEYS: usize = 10_000;
const LIFETIME: u64 = 30;
/// No latency is measured here, so a stall need not open thousands of connections.
const PACE: Pace = Pace { per_second: 5_000, most_open: 200 };
const SECONDS: usize = 40;
const ORIGIN_DELAY_MS: u64 = 20;
/// The origin says in this header when it was asked, in seconds since the scenario began.
const ASKED_AT: &str = "x-asked-at";

pub async fn run(_: &Settings, report: &mut Report) -> Result<()> {
    let rule = json!({
        "name": "items",
        "audience": "everyone",
        "override_ttl": format!("{LIFETIME}s"),
        "stale_while_revalidate": "1h",
    });
    let hotcache = Subject::Hotcache(json!({"rules": [rule]}));
    let varnish =
        Subject::Varnish(Tuning { grace: Duration::from_secs(3600), ..Tuning::default() });
    // Each has the machine to itself while it fills. The reads are light enough to share it.
    let ours = Wave::fill(&hotcache).await?;
    let (ours, theirs) =
        tokio::try_join!(ours.read(), async { Wave::fill(&varnish).await?.read().await })?;

    let measure =
        "Peak origin requests a second as 10,000 entries expire, against Varnish with grace";
    let row = Row::check(measure, ours.peak() / theirs.peak(), Unit::Times, Target::AtMost(0.5));
    report.add(row.from(format_args!(
        "{} against {}; filled in {:.1} s and {:.1} s",
        ours.peak(),
        theirs.peak(),
        ours.fill_seconds,
        theirs.fill_seconds
    )));
    let measure = "Clients that waited on the origin meanwhile";
    report.add(Row::check(measure, ours.waited as f64, Unit::Count, Target::AtMost(0.0)));
    let row =
        Row::check("Oldest answer meanwhile", ours.oldest, Unit::Seconds, Target::AtMost(36.0));
    report.add(row.from(format_args!("Varnish {:.1} s", theirs.oldest)));

    let series = vec![
        (hotcache.name().into(), ours.by_second()),
        (varnish.name().into(), theirs.by_second()),
    ];
    let title = "Origin requests a second after 10,000 entries are filled together".into();
    report.draw(Chart { name: "expiry", title, plot: Plot::Timeline(series) });
    Ok(())
}

struct Wave {
    catalog: Catalog,
    origin: Origin,
    server: Server,
    began: Instant,
}

struct Outcome {
    fill_seconds: f64,
    /// When each origin request after the fill arrived, in seconds and in order.
    refreshes: Vec<f64>,
    /// Counts only for hotcache, since it goes by `Cache-Status`.
    waited: usize,
    oldest: f64,
}

impl Wave {
    async fn fill(subject: &Subject) -> Result<Self> {
        let catalog = Catalog::Noise(KIB);
        let origin = catalog.serve().await;
        let server = subject.start(&origin, 2).await?;
        let pool = Pool::connect(server.addr, 32).await;
        let wave = Self { catalog, origin, server, began: Instant::now() };
        wave.answer_after(None);
        pool.perform(wave.catalog.exchanges(0..KEYS)).await?;
        Ok(wave)
    }

    async fn read(self) -> Result<Outcome> {
        let fill_seconds = self.began.elapsed().as_secs_f64();
        let arrivals = self.answer_after(Some(ORIGIN_DELAY_MS));
        let reads = self.catalog.exchanges(shuffled_passes(KEYS).take(SECONDS * PACE.per_second));
        let read = async |client: &Client, exchange: Exchange| {
            let response = exchange.perform(client).await?;
            let asked_at: f64 = response.header(ASKED_AT).context("a header was lost")?.parse()?;
            Ok((response.is_hit(), self.began.elapsed().as_secs_f64() - asked_at))
        };
        let answers = paced(self.server.addr, PACE, reads, read).await;
        let answers = answers.into_iter().collect::<Result<Vec<_>>>()?;
        let took = self.began.elapsed().as_secs_f64() - fill_seconds;
        ensure!(
            took < 1.05 * SECONDS as f64,
            "{SECONDS} s of reads took {took:.0} s: is the machine busy?"
        );
        Ok(Outcome {
            fill_seconds,
            refreshes: arrivals.lock().expect("the origin is running").clone(),
            waited: answers.iter().filter(|(hit, _)| !hit).count(),
            oldest: answers.iter().map(|(_, age)| *age).fold(0.0, f64::max),
        })
    }

    /// Sets the origin's delay, and gives the list of its requests' arrivals from now on.
    fn answer_after(&self, delay_ms: Option<u64>) -> Arc<Mutex<Vec<f64>>> {
        let arrivals = Arc::<Mutex<Vec<f64>>>::default();
        let (catalog, began, log) = (self.catalog.clone(), self.began, arrivals.clone());
        self.origin.answer(move |request| {
            let now = began.elapsed().as_secs_f64();
            log.lock().expect("the scenario is running").push(now);
            let reply = catalog.reply(request, LIFETIME).header(ASKED_AT, format!("{now:.3}"));
            match delay_ms {
                Some(delay) => reply.delay_ms(delay),
                None => reply,
            }
        });
        arrivals
    }
}

impl Outcome {
    /// The most requests in any one second, wherever it starts.
    fn peak(&self) -> f64 {
        self.refreshes.iter().map(|&start| self.in_second_from(start)).fold(0.0, f64::max)
    }

    fn by_second(&self) -> Vec<f64> {
        (0..=SECONDS).map(|second| self.in_second_from(second as f64)).collect()
    }

    fn in_second_from(&self, start: f64) -> f64 {
        let before = |time: f64| self.refreshes.partition_point(|&arrival| arrival < time);
        (before(start + 1.0) - before(start)) as f64
    }
}
