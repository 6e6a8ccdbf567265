//! Zipf traffic with projections and batches. The origin has both features too, so Varnish, which
//! goes by the URL, gives the same answers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use hotcache_kit::{Client, Origin, Reply, Seen, Value};

use super::{Settings, batch, projection};
use crate::catalog::{Catalog, LONG_LIFETIME, cacheable, requested_id};
use crate::chart::{Chart, Plot};
use crate::documents::{project, random_fields};
use crate::latency::Backend;
use crate::load::{Pace, Pool, get, millis_since, paced, send};
use crate::report::{Report, Row, Target, Unit};
use crate::servers::{Subject, Tuning};
use crate::stats::p99;
use crate::traffic::Zipf;

const KEYS: usize = 5_000;
/// Callers have this many sets of fields between them, some far more common than others.
const FIELD_SETS: usize = 30;
const BATCH_SHARE: f64 = 0.2;
const BATCH_IDS: usize = 20;
const WARM_UP_REQUESTS: usize = 30_000;
const REQUESTS_PER_SECOND: usize = 1_000;
/// Ample: nothing queues, and a batch takes as long as the slowest of its lookups.
const ORIGIN_SLOTS: usize = 256;
const ORIGIN_MEDIAN: Duration = Duration::from_millis(5);

/// One id asks for a document, and more for a batch.
#[derive(Clone)]
struct Query {
    ids: Vec<usize>,
    fields: Option<String>,
}

impl Query {
    fn parse(request: &Seen) -> Option<Self> {
        let ids = match request.query("ids") {
            Some(ids) => ids.split(',').map(|id| id.parse().ok()).collect::<Option<_>>()?,
            None => vec![requested_id(request)?],
        };
        Some(Self { ids, fields: request.query("fields").map(String::from) })
    }

    fn target(&self) -> String {
        let (target, separator) = match self.ids[..] {
            [id] => (format!("/items/{id}"), '?'),
            _ => (batch::target(&self.ids), '&'),
        };
        match &self.fields {
            Some(fields) => format!("{target}{separator}fields={fields}"),
            None => target,
        }
    }

    fn answer(&self, documents: &[Value]) -> Value {
        let item = |id: usize| match &self.fields {
            Some(fields) => project(&documents[id], fields),
            None => documents[id].clone(),
        };
        match self.ids[..] {
            [id] => item(id),
            _ => batch::answer(&self.ids, item),
        }
    }
}

struct Outcome {
    origin_requests: f64,
    batch_p99_millis: f64,
}

pub async fn run(settings: &Settings, report: &mut Report) -> Result<()> {
    let documents: Arc<[Value]> = batch::parse_all(&Catalog::varied_products(KEYS), KEYS)?.into();
    let seconds = if settings.quick { 4 } else { 10 };
    let queries = queries(WARM_UP_REQUESTS + seconds * REQUESTS_PER_SECOND);
    let hotcache = projection::hotcache();
    let varnish = Subject::Varnish(Tuning { gzip: true, exact_lru: true, ..Tuning::default() });
    let ours = serve(&hotcache, &documents, &queries).await?;
    let theirs = serve(&varnish, &documents, &queries).await?;

    let figures = [
        ("origin requests", ours.origin_requests, theirs.origin_requests),
        ("batch p99 in ms", ours.batch_p99_millis, theirs.batch_p99_millis),
    ];
    let mut groups = Vec::new();
    for (what, ours, theirs) in figures {
        let measure = format!("Mixed projections and batches: {what}, against Varnish");
        let row = Row::check(measure, ours / theirs, Unit::Times, Target::AtMost(0.5));
        report.add(row.from(format_args!("{} against {}", tenths(ours), tenths(theirs))));
        groups.push((
            what.into(),
            vec![(hotcache.name().into(), ours), (varnish.name().into(), theirs)],
        ));
    }
    let title = "Zipf traffic with projections and batches (less is better)".into();
    report.draw(Chart { name: "mixed", title, plot: Plot::Bars(groups) });
    Ok(())
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

fn queries(count: usize) -> Vec<Query> {
    let mut rng = Rng::with_seed(9);
    let field_sets: Vec<_> = (0..FIELD_SETS).map(|_| random_fields(&mut rng)).collect();
    let (keys, callers) = (Zipf::new(KEYS, 1.0), Zipf::new(FIELD_SETS, 1.0));
    let query = |_| {
        let size = if rng.f64() < BATCH_SHARE { BATCH_IDS } else { 1 };
        // Sorted, which is the best case for a cache that goes by the URL.
        let mut ids = BTreeSet::new();
        while ids.len() < size {
            ids.insert(keys.sample(&mut rng));
        }
        let whole = size == 1 && rng.u8(..4) == 0;
        let fields = (!whole).then(|| field_sets[callers.sample(&mut rng)].clone());
        Query { ids: ids.into_iter().collect(), fields }
    };
    (0..count).map(query).collect()
}

async fn serve(subject: &Subject, documents: &Arc<[Value]>, queries: &[Query]) -> Result<Outcome> {
    let (warm_up, measured) = queries.split_at(WARM_UP_REQUESTS);
    let origin = Origin::start(handler(documents.clone(), None)).await;
    let server = subject.start(&origin, 2).await?;
    let ask = async |client: &Client, query: &Query| {
        let sent = Instant::now();
        let response = send(get(client, &query.target())).await?;
        ensure!(response.status == 200, "{} got {response:?}", query.target());
        Ok((query.clone(), response, millis_since(sent)))
    };
    let warm = async |client: &Client, query| ask(client, query).await.map(drop);
    Pool::connect(server.addr, 16).await.run(warm_up.iter(), warm).await?;

    origin.answer(handler(documents.clone(), Some(Backend::new(ORIGIN_SLOTS, ORIGIN_MEDIAN))));
    let fetched_before = origin.count();
    let answers =
        paced(server.addr, Pace::unrelenting(REQUESTS_PER_SECOND), measured.iter(), ask).await;
    // Checked only now, because parsing would delay the requests still being timed.
    let mut batch_millis = Vec::new();
    for answer in answers {
        let (query, response, millis) = answer?;
        let right = serde_json::from_slice::<Value>(&response.body)? == query.answer(documents);
        ensure!(right, "wrong answer for {}: {response:?}", query.target());
        batch_millis.extend((query.ids.len() > 1).then_some(millis));
    }
    let origin_requests = (origin.count() - fetched_before) as f64;
    Ok(Outcome { origin_requests, batch_p99_millis: p99(batch_millis) })
}

fn handler(documents: Arc<[Value]>, mut backend: Option<Backend>) -> impl FnMut(&Seen) -> Reply {
    move |request| {
        let Some(query) = Query::parse(request) else { return Reply::status(404) };
        let reply =
            cacheable(query.answer(&documents).to_string(), "application/json", LONG_LIFETIME);
        match &mut backend {
            Some(backend) => reply.delay_ms(backend.look_up(query.ids.len())),
            None => reply,
        }
    }
}
