//! Server CPU per request, for several servers side by side.
//!
//! A machine's speed drifts, so the servers take turns in short slices, and a ratio is the median
//! of the ratios within each round. One process can also be luckier than the next, in memory
//! layout for one, so a full run starts them all afresh for each repeat.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use hotcache_kit::{Client, Origin, Request, Response, sleep_ms};

use crate::catalog::Catalog;
use crate::load::{Exchange, Pool, millis_since, send};
use crate::report::{Row, Target, Unit};
use crate::scenarios::Settings;
use crate::servers::{Server, Subject};
use crate::stats::{median, p99};
use crate::traffic::shuffled_passes;

const CONNECTIONS: usize = 32;
const ROUNDS: usize = 11;
const SLICE: Duration = Duration::from_millis(80);

/// What the measured requests must be. A measurement of anything else fails.
#[derive(Clone, Copy, PartialEq)]
pub enum Expect {
    Hits,
    /// Misses whose responses are stored.
    Fills,
    Forwards,
}

/// A server with one worker, its own origin, and the requests it is measured on.
pub struct Contender {
    pub server: Server,
    pub pool: Pool,
    origin: Origin,
    expect: Expect,
    requests: Box<dyn Iterator<Item = Exchange>>,
    cpu_after_last_slice: Duration,
}

impl Contender {
    pub async fn start(
        subject: Subject,
        origin: Origin,
        expect: Expect,
        requests: impl Iterator<Item = Exchange> + 'static,
    ) -> Result<Self> {
        let server = subject.start(&origin, 1).await?;
        let pool = Pool::connect(server.addr, CONNECTIONS).await;
        let requests = Box::new(requests);
        Ok(Self { server, pool, origin, expect, requests, cpu_after_last_slice: Duration::ZERO })
    }

    /// A cache that holds the first `keys` items of `catalog`, and is asked for each in turn.
    pub async fn holding(subject: Subject, catalog: &Catalog, keys: usize) -> Result<Self> {
        Self::holding_at(subject, catalog.serve().await, catalog, keys).await
    }

    /// The same, in front of an origin that does more than serve `catalog`.
    pub async fn holding_at(
        subject: Subject,
        origin: Origin,
        catalog: &Catalog,
        keys: usize,
    ) -> Result<Self> {
        let requests = catalog.exchanges(shuffled_passes(keys));
        Self::start(subject, origin, Expect::Hits, requests).await?.warm(keys).await
    }

    /// Sends the next `count` requests unmeasured.
    pub async fn warm(mut self, count: usize) -> Result<Self> {
        self.pool.perform(self.requests.by_ref().take(count)).await?;
        Ok(self)
    }

    /// Measures these requests from now on.
    pub fn asking(self, requests: impl Iterator<Item = Exchange> + 'static) -> Self {
        Self { requests: Box::new(requests), ..self }
    }

    /// A reference filter that answers `requests` with the headers and body of this server's next
    /// hit. Its configuration is text, so a binary body becomes text of the same length.
    pub async fn imitated_by(
        &mut self,
        filter: fn(Response) -> Subject,
        requests: impl Iterator<Item = Exchange> + 'static,
    ) -> Result<Self> {
        let exchange = self.requests.next().context("no request to imitate")?;
        let mut hit = send(Request::to(self.server.addr, "GET", &exchange.target)).await?;
        exchange.check(&hit)?;
        if str::from_utf8(&hit.body).is_err() {
            hit.body = Bytes::from(vec![b'x'; hit.body.len()]);
        }
        let body = hit.body.clone();
        let requests = requests.map(move |exchange| Exchange { body: body.clone(), ..exchange });
        let unused = Origin::start(|_| hotcache_kit::Reply::status(500)).await;
        Self::start(filter(hit), unused, Expect::Hits, requests).await
    }

    async fn slice(&mut self) -> Result<Slice> {
        // Work that a fill puts off until the server is idle is still part of its cost.
        let cpu_before = match self.expect {
            Expect::Fills => self.cpu_after_last_slice,
            _ => self.server.usage.cpu(),
        };
        let (fetched_before, end) = (self.origin.count(), Instant::now() + SLICE);
        let timed = async |client: &Client, exchange: Exchange| {
            let sent = Instant::now();
            let response = exchange.perform(client).await?;
            Ok((millis_since(sent), self.expect == Expect::Fills && response.is_stored()))
        };
        let requests = self.requests.by_ref().take_while(|_| Instant::now() < end);
        let answers = self.pool.run(requests, timed).await?;
        sleep_ms(1).await;
        self.cpu_after_last_slice = self.server.usage.cpu();

        let fetched = self.origin.count() - fetched_before;
        let cpu = self.cpu_after_last_slice.saturating_sub(cpu_before);
        Ok(Slice {
            requests: answers.len(),
            unexpected: match self.expect {
                Expect::Hits => fetched,
                Expect::Fills => answers.iter().filter(|(_, stored)| !stored).count(),
                Expect::Forwards => answers.len().saturating_sub(fetched),
            },
            cpu_micros: cpu.as_secs_f64() * 1e6 / answers.len() as f64,
            p99_millis: p99(answers.iter().map(|(millis, _)| *millis)),
        })
    }
}

struct Slice {
    requests: usize,
    unexpected: usize,
    cpu_micros: f64,
    p99_millis: f64,
}

#[derive(Default)]
pub struct Cost {
    pub name: &'static str,
    slices: Vec<Slice>,
}

impl Cost {
    pub fn cpu_micros(&self) -> f64 {
        median(self.slices.iter().map(|slice| slice.cpu_micros))
    }

    pub fn p99_millis(&self) -> f64 {
        median(self.slices.iter().map(|slice| slice.p99_millis))
    }

    pub fn relative_to(&self, baseline: &Self) -> f64 {
        let rounds = self.slices.iter().zip(&baseline.slices);
        median(rounds.map(|(ours, theirs)| ours.cpu_micros / theirs.cpu_micros))
    }

    /// A row for the target that this cost is at most `limit` times `baseline`.
    pub fn at_most(&self, limit: f64, baseline: &Self, measure: impl Into<String>) -> Row {
        Row::check(measure, self.relative_to(baseline), Unit::Times, Target::AtMost(limit))
            .from(format_args!("{self} against {baseline}"))
    }

    /// A row for a ratio that has no target.
    pub fn against(&self, baseline: &Self, measure: impl Into<String>) -> Row {
        let ratio = self.relative_to(baseline);
        Row::note(measure, format!("{ratio:.2}× ({self} against {baseline})"))
    }

    fn ensure_as_expected(&self) -> Result<()> {
        let requests: usize = self.slices.iter().map(|slice| slice.requests).sum();
        let unexpected: usize = self.slices.iter().map(|slice| slice.unexpected).sum();
        ensure!(
            unexpected <= requests / 100,
            "{unexpected} of {requests} requests to {} were not the hits, fills or forwards that \
             the scenario measures",
            self.name
        );
        Ok(())
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} µs", self.cpu_micros())
    }
}

/// Measures the contenders that `launch` starts, and gives their costs in the same order.
pub async fn compare<const N: usize>(
    settings: &Settings,
    mut launch: impl AsyncFnMut() -> Result<[Contender; N]>,
) -> Result<[Cost; N]> {
    let mut costs = std::array::from_fn(|_| Cost::default());
    for _ in 0..settings.repeats() {
        let mut contenders = launch().await?;
        for contender in &mut contenders {
            contender.slice().await?;
        }
        for round in 0..ROUNDS {
            for turn in (0..N).map(|turn| (turn + round) % N) {
                costs[turn].name = contenders[turn].server.name;
                costs[turn].slices.push(contenders[turn].slice().await?);
            }
        }
    }
    costs.iter().try_for_each(Cost::ensure_as_expected)?;
    Ok(costs)
}
