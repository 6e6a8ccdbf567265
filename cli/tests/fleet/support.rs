//! A caller that speaks to a gateway as the filter does, input for `feed`, and fleets.

use std::io::Write;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use hotcache::admin::api::TOKEN_HEADER;
use hotcache::tier::*;
use hotcache::url::Url;
use hotcache_fleet::{Fleet, Gateway, NAMESPACE, Process, Redis, TIER_TOKEN};
use hotcache_kit::{Bytes, Client, Envoy, HOST, Origin, Response, Value, eventually, json, until};

pub const HOTCACHE: &str = env!("CARGO_BIN_EXE_hotcache");
pub const HOUR: Duration = Duration::from_hours(1);
pub const FRESH: &str = "max-age=3600";
pub const TEMPLATE: &str = "http://app.test/p/{id}";

/// A gateway on a single Redis, and a caller.
pub async fn single() -> (Redis, Gateway, Caller) {
    behind_gateway(Redis::single().await).await
}

pub async fn behind_gateway(redis: Redis) -> (Redis, Gateway, Caller) {
    let gateway = Gateway::start(HOTCACHE, &redis.urls()).await;
    let caller = Caller::of(&gateway).await;
    (redis, gateway, caller)
}

pub fn url(path: &str) -> Url {
    Url::new(HOST.as_bytes(), path.as_bytes())
}

pub fn want(path: &str) -> Want {
    Want {
        url: url(path),
        variant: [1; 16],
        vary: Bytes::new(),
        takes_pushed: true,
        max_age: None,
        lease: None,
        copy: None,
    }
}

pub fn leased(path: &str) -> Want {
    leased_for(path, MAX_WAIT)
}

pub fn leased_for(path: &str, span: Duration) -> Want {
    let lease = Lease { variant: [1; 16], holder: fastrand::u64(..) };
    Want { lease: Some(Bid { lease, span }), ..want(path) }
}

/// The variant that [`want`] asks for.
pub fn record(path: &str, body: impl Into<Bytes>) -> Record {
    Record {
        url: url(path),
        variant: Some([1; 16]),
        version: None,
        since: Position::default(),
        initial_age: Duration::ZERO,
        fresh_for: HOUR,
        keep_for: HOUR,
        is_credentialed: false,
        is_bare: false,
        tags: vec![Bytes::from_static(b"tag")],
        status: 200,
        headers: [("content-type", "text/plain")].into_iter().collect(),
        body: body.into(),
    }
}

pub fn by_url(path: &str, version: Option<u64>) -> Selector {
    Selector::Url { url: url(path), version, remember: HOUR }
}

#[derive(Clone)]
pub struct Caller {
    client: Client,
    pub namespace: &'static str,
    /// How long Redis may take.
    pub timeout: Duration,
}

impl Caller {
    pub async fn of(gateway: &Gateway) -> Self {
        Self { client: Client::http2(gateway.addr()).await, namespace: NAMESPACE, timeout: HOUR }
    }

    /// The error is the gateway's explanation.
    pub async fn try_call(&self, request: Request) -> Result<Reply, String> {
        let call = encode(&Call { namespace: self.namespace.into(), request });
        let response = self
            .client
            .request("POST", CALL_PATH)
            .header(TOKEN_HEADER, TIER_TOKEN)
            .body(call)
            .await;
        decode(&response.body).map_err(|_| response.text().into())
    }

    pub async fn call(&self, request: Request) -> Reply {
        self.try_call(request).await.unwrap()
    }

    pub async fn lookup_all(
        &self,
        after: Option<Position>,
        wait: Duration,
        keys: Vec<Want>,
    ) -> Vec<Answer> {
        match self.call(Request::Lookup(Lookup { after, timeout: self.timeout, wait, keys })).await
        {
            Reply::Answers(answers) => answers,
            other => panic!("{other:?}"),
        }
    }

    pub async fn lookup(&self, want: Want) -> Answer {
        self.lookup_all(None, Duration::ZERO, vec![want]).await.remove(0)
    }

    /// The record that would be served for `path`.
    pub async fn served(&self, path: &str) -> Option<Record> {
        served(self.lookup(want(path)).await)
    }

    pub async fn body(&self, path: &str) -> Option<String> {
        self.served(path).await.map(|record| String::from_utf8_lossy(&record.body).into())
    }

    /// Begins a fetch, whatever the tier holds.
    pub async fn ticket(&self, path: &str) -> Ticket {
        ticket(self.lookup(Want { max_age: Some(Duration::ZERO), ..want(path) }).await)
    }

    pub async fn finish(&self, ticket: Ticket, record: Record) {
        self.call(Request::Fill(record.into(), Fill { ticket, vary: Bytes::new() })).await;
    }

    pub async fn fill(&self, record: Record) {
        let ticket = self.ticket(str::from_utf8(record.url.target()).unwrap()).await;
        self.finish(ticket, record).await;
    }

    pub async fn push(&self, path: &str, version: u64) -> Reply {
        let record =
            Record { variant: None, version: Some(version), ..record(path, format!("v{version}")) };
        self.call(Request::Push(record.into())).await
    }

    pub async fn try_purge(&self, selector: Selector, soft: bool) -> Result<Position, String> {
        match self.try_call(Request::Purge(vec![Purge { selector, soft }])).await? {
            Reply::Committed(position) => Ok(position),
            other => panic!("{other:?}"),
        }
    }

    pub async fn purge(&self, selector: Selector) -> Position {
        self.try_purge(selector, false).await.unwrap()
    }

    pub async fn watch(&self, after: Option<Position>, wait: Duration) -> Changes {
        match self.call(Request::Watch { after, wait }).await {
            Reply::Changes(changes) => changes,
            other => panic!("{other:?}"),
        }
    }

    pub async fn position(&self) -> Position {
        self.watch(None, Duration::ZERO).await.position
    }
}

pub fn served(answer: Answer) -> Option<Record> {
    assert_ne!(answer.next, Next::Failed);
    answer.held.filter(|_| answer.next == Next::Serve).map(|held| held.record)
}

#[track_caller]
pub fn ticket(answer: Answer) -> Ticket {
    match answer.next {
        Next::Fetch(ticket) => ticket,
        other => panic!("expected a miss, got {other:?}"),
    }
}

pub fn row(id: u64, version: u64) -> Value {
    json!({"id": id, "version": version})
}

pub fn upsert(id: u64, lsn: u64) -> Value {
    json!({"op": "u", "before": null, "after": row(id, lsn), "source": {"table": "people", "lsn": lsn}})
}

pub fn delete(id: u64, lsn: u64) -> Value {
    json!({"op": "d", "before": {"id": id}, "after": null, "source": {"table": "people", "lsn": lsn}})
}

pub fn lines(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string() + "\n").collect()
}

pub fn file(content: &str) -> tempfile::TempPath {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(content.as_bytes()).unwrap();
    file.into_temp_path()
}

/// Starts `feed` or `bootstrap`.
pub fn start(subcommand: &str, redis: &Redis, args: &[&str]) -> Process {
    let mut command = Command::new(HOTCACHE);
    Process::spawn(
        command.args([subcommand, "--redis", &redis.urls(), "--namespace", NAMESPACE]).args(args),
    )
}

/// Whether it succeeded, and what it printed.
pub async fn outcome(mut process: Process) -> (bool, String) {
    (process.exit().await.success(), process.log())
}

/// Runs `feed` for [`TEMPLATE`] to the end of `input`.
pub async fn feed(redis: &Redis, args: &[&str], input: String) -> (bool, String) {
    let mut process = start("feed", redis, &[&["--url", TEMPLATE], args].concat());
    let mut stdin = process.stdin();
    std::thread::spawn(move || stdin.write_all(input.as_bytes()));
    outcome(process).await
}

/// `count` Envoys on a single Redis. `tier` and `rule` are laid over their usual settings.
pub async fn fleet(count: usize, origin: &Origin, tier: Value, rule: Value) -> Fleet {
    fleet_on(Redis::single().await, count, origin, tier, rule).await
}

pub async fn fleet_on(
    redis: Redis,
    count: usize,
    origin: &Origin,
    tier: Value,
    rule: Value,
) -> Fleet {
    let mut fleet = Fleet::new(HOTCACHE, redis).await;
    fleet.grow(count, origin, &Fleet::config(tier, rule)).await;
    fleet
}

/// Waits until the fleet has written back this many responses in all.
pub async fn written(fleet: &Fleet, count: u64) {
    until("the write-back ends", async || fleet.metric("hotcache_tier_writes").await >= count)
        .await;
}

/// An origin whose every answer is `v<the number held>`, with that number as `x-scn`.
pub async fn versioned(cache_control: &'static str) -> (Origin, Arc<AtomicU64>) {
    let version = Arc::new(AtomicU64::new(1));
    let current = Arc::clone(&version);
    let origin = Origin::start(move |_| {
        let number = current.load(SeqCst).to_string();
        let reply = hotcache_kit::Reply::ok(format!("v{number}")).header("x-scn", number);
        reply.cache_control(cache_control).header("surrogate-key", "tag")
    });
    (origin.await, version)
}

/// Repeats a GET until it has this body.
pub async fn until_body(envoy: &Envoy, path: &str, body: &str) -> Response {
    let probe = async || Some(envoy.get(path).await).filter(|response| response.body == body);
    eventually(&format!("{path} is `{body}`"), probe).await
}
