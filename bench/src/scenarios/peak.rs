//! A holiday peak: more documents than fit, one key with 30% of the traffic, entries that expire in
//! waves, an origin of limited capacity, and at the end an outage.

use std::cell::RefCell;
use std::iter::repeat_with;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use hotcache_kit::{Client, Reply, json};
use tokio::time::{interval, sleep, timeout};

use super::Settings;
use crate::MIB;
use crate::catalog::Catalog;
use crate::chart::{Chart, Plot};
use crate::latency::Backend;
use crate::load::{Pace, Pool, get, millis_since, paced, send};
use crate::report::{Report, Row, Target, Unit};
use crate::servers::{Subject, Tuning};
use crate::stats::p99;
use crate::traffic::Zipf;

const KEYS: usize = 20_000;
const MEMORY_MIB: usize = 32;
const LIFETIME: u64 = 10;
const REQUESTS_PER_SECOND: usize = 3_000;
/// The cache fills in four seconds, so its entries expire in waves.
const WARM_UP_STEPS: usize = 40;
const WARM_UP_STEP: Duration = Duration::from_millis(100);
const WARM_UP_STEP_REQUESTS: usize = 1_200;
/// 440 requests a second: a little more than Varnish needs on average, and less than in a wave.
const ORIGIN_SLOTS: usize = 10;
const ORIGIN_MEDIAN: Duration = Duration::from_millis(20);
const SECONDS_UP: u64 = 15;
/// A whole lifetime, so that every entry expires during the outage.
const SECONDS_DOWN: u64 = LIFETIME;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(2);
/// Keys this popular are asked for several times a second, so every cache holds them.
const SURELY_HELD: usize = 100;

struct Outcome {
    name: &'static str,
    p99_millis: f64,
    origin_rate: usize,
    errors: usize,
    errors_for_held_keys: usize,
}

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let catalog = Catalog::varied_products(KEYS);
    let rule = json!({
        "name": "items",
        "audience": "everyone",
        "override_ttl": format!("{LIFETIME}s"),
        "stale_while_revalidate": "1h",
        "stale_if_error": "1h",
    });
    let hotcache =
        Subject::Hotcache(json!({"memory": format!("{MEMORY_MIB}MiB"), "rules": [rule]}));
    let tuning = Tuning {
        memory: MEMORY_MIB * MIB,
        grace: Duration::from_secs(3600),
        gzip: true,
        exact_lru: true,
    };
    let ours = endure(&hotcache, &catalog).await?;
    let mut peers = Vec::new();
    let subjects = [Subject::Varnish(tuning), Subject::Nginx(tuning), Subject::CacheV2];
    for peer in if settings.quick { &subjects[..1] } else { &subjects } {
        peers.push(endure(peer, &catalog).await?);
    }

    let best = peers.iter().min_by(|a, b| a.p99_millis.total_cmp(&b.p99_millis));
    let best = best.context("no peer ran")?;
    let all = || [&ours].into_iter().chain(&peers);
    let list = |figure: fn(&Outcome) -> String| {
        all().map(|run| format!("{} {}", run.name, figure(run))).collect::<Vec<_>>().join(", ")
    };
    let measure = "Holiday peak: client p99 against the best peer's";
    let row =
        Row::check(measure, ours.p99_millis / best.p99_millis, Unit::Times, Target::AtMost(0.5));
    report.add(row.from(list(|run| format!("{:.1} ms", run.p99_millis))));
    let measure = "Holiday peak: errors for held keys";
    let row =
        Row::check(measure, ours.errors_for_held_keys as f64, Unit::Count, Target::AtMost(0.0));
    report.add(row.from(list(|run| run.errors_for_held_keys.to_string())));
    report.add(Row::note(
        "Holiday peak: errors and time-outs for any key",
        list(|run| run.errors.to_string()),
    ));
    report.add(Row::note(
        "Holiday peak: origin requests a second before the outage",
        list(|run| run.origin_rate.to_string()),
    ));

    let bars = all().map(|run| (run.name.into(), run.p99_millis)).collect();
    let caption = format!("Clients give up after {} ms", CLIENT_TIMEOUT.as_millis());
    let title = "Client p99 at a holiday peak, ms (less is better)".into();
    report.draw(Chart { name: "peak", title, plot: Plot::Bars(vec![(caption, bars)]) });
    Ok(())
}

async fn endure(subject: &Subject, catalog: &Catalog) -> Result<Outcome> {
    let (popularity, mut rng) = (Zipf::new(KEYS - 1, 1.0), Rng::with_seed(6));
    let mut keys =
        repeat_with(|| if rng.f64() < 0.3 { 0 } else { 1 + popularity.sample(&mut rng) });

    let origin = catalog.serve().await;
    let served = catalog.clone();
    origin.answer(move |request| served.reply(request, LIFETIME));
    let server = subject.start(&origin, 2).await?;
    // At one pace for all, or the quickest to fill would get the sharpest wave.
    let (pool, mut steps) = (Pool::connect(server.addr, 32).await, interval(WARM_UP_STEP));
    for _ in 0..WARM_UP_STEPS {
        steps.tick().await;
        pool.perform(catalog.exchanges(keys.by_ref().take(WARM_UP_STEP_REQUESTS))).await?;
    }

    let (served, mut backend) = (catalog.clone(), Backend::new(ORIGIN_SLOTS, ORIGIN_MEDIAN));
    origin.answer(move |request| served.reply(request, LIFETIME).delay_ms(backend.look_up(1)));
    let fetched_before = origin.count();
    let outage = async {
        sleep(Duration::from_secs(SECONDS_UP)).await;
        origin.answer(|_| Reply::status(503));
        (origin.count() - fetched_before) / SECONDS_UP as usize
    };
    let keys: Vec<_> =
        keys.take((SECONDS_UP + SECONDS_DOWN) as usize * REQUESTS_PER_SECOND).collect();
    let visits = RefCell::new(Vec::new());
    let visit = async |client: &Client, key: usize| {
        let (exchange, sent) = (catalog.exchange(key), Instant::now());
        let answer = timeout(CLIENT_TIMEOUT, send(get(client, &exchange.target))).await;
        let verdict = match &answer {
            Ok(Ok(response)) if response.status < 500 => Some(exchange.check(response)),
            _ => None,
        };
        visits.borrow_mut().push(Visit { key, millis: millis_since(sent), verdict });
        answer?.map(drop)
    };
    let (origin_rate, _) = tokio::join!(
        outage,
        paced(server.addr, Pace::unrelenting(REQUESTS_PER_SECOND), keys.into_iter(), visit)
    );

    let visits = visits.take();
    let errors = || visits.iter().filter(|visit| visit.verdict.is_none());
    let outcome = Outcome {
        name: server.name,
        p99_millis: p99(visits.iter().map(|visit| visit.millis)),
        origin_rate,
        errors: errors().count(),
        errors_for_held_keys: errors().filter(|visit| visit.key < SURELY_HELD).count(),
    };
    let late = outcome.p99_millis > 1.25e3 * CLIENT_TIMEOUT.as_secs_f64();
    ensure!(!late, "the clients could not keep their own deadlines: is the machine busy?");
    visits.into_iter().filter_map(|visit| visit.verdict).collect::<Result<()>>()?;
    Ok(outcome)
}

struct Visit {
    key: usize,
    millis: f64,
    /// Whether the answer was right; `None` for a 5xx, a time-out or a broken connection.
    verdict: Option<Result<()>>,
}
