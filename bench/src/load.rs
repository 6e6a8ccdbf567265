//! Load on a loopback server: as fast as it answers, or at a fixed rate.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::{join_all, try_join_all};
use futures_util::stream::FuturesUnordered;
use hotcache_kit::{ADMIN_TOKEN, Client, Request, Response};

/// How fast [`paced`] starts jobs.
pub struct Pace {
    pub per_second: usize,
    /// Jobs wait while this many are open.
    pub most_open: usize,
}

impl Pace {
    /// Holds nothing back unless answers take over two seconds, so that queues show as latency.
    pub fn unrelenting(per_second: usize) -> Self {
        Self { per_second, most_open: 2 * per_second }
    }
}

/// A request, and the body that must come back.
#[derive(Clone)]
pub struct Exchange {
    pub target: String,
    pub body: Bytes,
}

impl Exchange {
    pub async fn perform(&self, client: &Client) -> Result<Response> {
        let response = send(get(client, &self.target)).await?;
        self.check(&response)?;
        Ok(response)
    }

    pub fn check(&self, response: &Response) -> Result<()> {
        let right = response.status == 200 && response.body == self.body;
        ensure!(right, "wrong answer for {}: {response:?}", self.target);
        Ok(())
    }
}

/// A GET as a service's HTTP client sends it. It takes no compressed answer.
pub fn get(client: &Client, target: &str) -> Request {
    client.get(target).header("user-agent", "hotcache-bench").header("accept", "*/*")
}

pub async fn send(request: Request) -> Result<Response> {
    request.try_send().await.map_err(|error| anyhow!(error))
}

/// Purges what `selector`, such as `tag=a`, selects.
pub async fn purge(client: &Client, selector: String) -> Result<()> {
    let request = client.request("POST", &format!("/_hotcache/purge?{selector}"));
    let response = send(request.header("x-hotcache-token", ADMIN_TOKEN)).await?;
    ensure!(response.status == 200, "the purge of {selector} got {response:?}");
    Ok(())
}

/// Open connections, each of which sends its next request when the last is answered.
pub struct Pool(Vec<Client>);

impl Pool {
    pub async fn connect(addr: SocketAddr, connections: usize) -> Self {
        Self(join_all((0..connections).map(|_| Client::http1(addr))).await)
    }

    /// Does every job, and stops at the first error. The results are in no particular order.
    pub async fn run<J, R>(
        &self,
        jobs: impl Iterator<Item = J>,
        work: impl AsyncFn(&Client, J) -> Result<R>,
    ) -> Result<Vec<R>> {
        let jobs = RefCell::new(jobs);
        let next = || jobs.borrow_mut().next();
        let drain = async |client| {
            let mut results = Vec::new();
            while let Some(job) = next() {
                results.push(work(client, job).await?);
            }
            anyhow::Ok(results)
        };
        Ok(try_join_all(self.0.iter().map(drain)).await?.into_iter().flatten().collect())
    }

    pub async fn perform(&self, exchanges: impl Iterator<Item = Exchange>) -> Result<()> {
        let perform =
            async |client: &Client, exchange: Exchange| exchange.perform(client).await.map(drop);
        self.run(exchanges, perform).await.map(drop)
    }

    /// How many of these the cache holds. Asking does not make it fetch the rest.
    pub async fn count_held(&self, exchanges: impl Iterator<Item = Exchange>) -> Result<usize> {
        let is_held = async |client: &Client, exchange: Exchange| {
            let request = get(client, &exchange.target).header("cache-control", "only-if-cached");
            match send(request).await? {
                response if response.status == 504 => Ok(0),
                response => exchange.check(&response).map(|()| usize::from(response.is_hit())),
            }
        };
        Ok(self.run(exchanges, is_held).await?.into_iter().sum())
    }
}

/// Starts jobs at a fixed rate however slowly the server answers, as independent users do, and
/// opens a connection whenever none is idle. A job that fails gives up its connection.
pub async fn paced<J, R>(
    addr: SocketAddr,
    pace: Pace,
    jobs: impl Iterator<Item = J>,
    work: impl AsyncFn(&Client, J) -> Result<R>,
) -> Vec<Result<R>> {
    let mut idle = Pool::connect(addr, 64).await.0;
    let start = async |client: Option<Client>, job| {
        let client = match client {
            Some(client) => client,
            None => Client::http1(addr).await,
        };
        (work(&client, job).await, client)
    };
    let (mut jobs, mut running) = (jobs.peekable(), FuturesUnordered::new());
    let (began, mut results) = (Instant::now(), Vec::new());
    let mut ticks = tokio::time::interval(Duration::from_millis(1));
    while jobs.peek().is_some() || !running.is_empty() {
        tokio::select! {
            _ = ticks.tick() => {
                let due = (began.elapsed().as_secs_f64() * pace.per_second as f64) as usize;
                let late = due.saturating_sub(results.len() + running.len());
                let room = pace.most_open - running.len();
                running.extend(jobs.by_ref().take(late.min(room)).map(|job| start(idle.pop(), job)));
            }
            Some((result, client)) = running.next() => {
                idle.extend(result.is_ok().then_some(client));
                results.push(result);
            }
        }
    }
    results
}

pub fn millis_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}
