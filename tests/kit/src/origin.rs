//! A service that answers from a closure and remembers what it was asked.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{JoinHandle, JoinSet};

use crate::response::text_field;
use crate::{Error, Port, Reply, until};

/// Only this many of the latest requests are remembered, so that load runs stay small.
const REMEMBERED: usize = 20_000;

/// A request as the origin received it.
#[derive(Clone, Debug)]
pub struct Seen {
    /// 1 for the origin's first request, and so on.
    pub number: usize,
    pub method: String,
    pub host: String,
    /// Path and query.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Seen {
    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// The raw value of a query parameter.
    pub fn query(&self, name: &str) -> Option<&str> {
        let (_, query) = self.target.split_once('?')?;
        query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        text_field(&self.headers, name)
    }

    /// Whether a filter's callout sent this, and not a client's request.
    pub fn is_callout(&self) -> bool {
        self.headers.contains_key("x-envoy-internal") && !self.headers.contains_key("x-request-id")
    }
}

/// An HTTP/1.1 and cleartext HTTP/2 server.
pub struct Origin {
    port: Port,
    state: Shared,
    server: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Clone)]
struct Shared(Arc<Mutex<State>>);

struct State {
    handler: Box<dyn FnMut(&Seen) -> Reply + Send>,
    seen: VecDeque<Seen>,
    count: usize,
}

impl Origin {
    pub async fn start(handler: impl FnMut(&Seen) -> Reply + Send + 'static) -> Self {
        let state = State { handler: Box::new(handler), seen: VecDeque::new(), count: 0 };
        let state = Shared(Arc::new(Mutex::new(state)));
        let origin = Self { port: Port::reserve(), state, server: Mutex::default() };
        origin.restart().await;
        origin
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// Replaces the handler for requests that arrive from now on.
    pub fn answer(&self, handler: impl FnMut(&Seen) -> Reply + Send + 'static) {
        self.state.lock().handler = Box::new(handler);
    }

    /// Closes every connection and refuses new ones.
    pub async fn stop(&self) {
        let server = self.server.lock().unwrap().take();
        if let Some(server) = server {
            server.abort();
            server.await.expect_err("the server runs until it is aborted");
        }
    }

    /// Listens again, on the same port.
    pub async fn restart(&self) {
        self.stop().await;
        let socket = TcpSocket::new_v4().expect("open a socket");
        socket.set_reuseaddr(true).expect("set SO_REUSEADDR");
        socket.bind(self.addr()).expect("bind the reserved port");
        let listener = socket.listen(4096).expect("listen on the reserved port");
        *self.server.lock().unwrap() = Some(tokio::spawn(serve(listener, self.state.clone())));
    }

    /// How many requests have arrived, answered or not.
    pub fn count(&self) -> usize {
        self.state.lock().count
    }

    /// The latest requests, oldest first.
    pub fn requests(&self) -> Vec<Seen> {
        self.state.lock().seen.iter().cloned().collect()
    }

    /// The latest requests for a path, whatever their query.
    pub fn requests_for(&self, path: &str) -> Vec<Seen> {
        self.state.lock().seen.iter().filter(|seen| seen.path() == path).cloned().collect()
    }

    pub fn count_for(&self, path: &str) -> usize {
        self.state.lock().seen.iter().filter(|seen| seen.path() == path).count()
    }

    pub fn last(&self) -> Seen {
        self.state.lock().seen.back().expect("the origin has had no request").clone()
    }

    /// Waits until at least `count` requests have arrived in all.
    pub async fn wait_for(&self, count: usize) {
        until(&format!("the origin has had {count} requests"), async || self.count() >= count).await
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        if let Ok(Some(server)) = self.server.get_mut() {
            server.abort();
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("the origin's handler panicked")
    }

    async fn respond(
        self,
        mut request: hyper::Request<Incoming>,
    ) -> Result<hyper::Response<BoxBody<Bytes, Error>>, Error> {
        let upgrade = hyper::upgrade::on(&mut request);
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let response = self.record(head, body).play().await?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            tokio::spawn(echo(upgrade));
        }
        Ok(response)
    }

    fn record(&self, head: hyper::http::request::Parts, body: Bytes) -> Reply {
        let mut state = self.lock();
        state.count += 1;
        let authority = head.uri.authority().map(|authority| authority.as_str());
        let seen = Seen {
            number: state.count,
            method: head.method.to_string(),
            host: authority.or(text_field(&head.headers, "host")).unwrap_or_default().to_owned(),
            target: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
            headers: head.headers,
            body,
        };
        let reply = (state.handler)(&seen);
        if state.seen.len() == REMEMBERED {
            state.seen.pop_front();
        }
        state.seen.push_back(seen);
        reply
    }
}

async fn serve(listener: TcpListener, state: Shared) {
    // Dropping the set, when this task is aborted, closes every connection.
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = listener.accept().await.expect("accept a connection");
        stream.set_nodelay(true).ok();
        let state = state.clone();
        let service = service_fn(move |request| state.clone().respond(request));
        connections.spawn(async move {
            let mut server = auto::Builder::new(TokioExecutor::new());
            // A `Date` in whole seconds would age each answer by a random part of one.
            server.http1().auto_date_header(false).http2().auto_date_header(false);
            server.serve_connection_with_upgrades(TokioIo::new(stream), service).await
        });
        while connections.try_join_next().is_some() {}
    }
}

async fn echo(upgrade: OnUpgrade) -> Result<u64, Error> {
    let (mut reader, mut writer) = tokio::io::split(TokioIo::new(upgrade.await?));
    Ok(tokio::io::copy(&mut reader, &mut writer).await?)
}
