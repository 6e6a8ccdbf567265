//! The gateway's HTTP side: the token, the limits, and draining.

use std::convert::Infallible;
use std::fmt::Display;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hotcache::admin::api::TOKEN_HEADER;
use hotcache::config::{Name, Token};
use hotcache::tier::{self, CALL_PATH, Call, MAX_KEYS, MAX_MESSAGE, Next, Reply};
use http::{Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::GracefulShutdown;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};

use super::gateway::Gateway;
use super::metrics;

/// What the calls in progress may add up to, so that a frozen Redis cannot fill the memory.
const MEMORY_FOR_CALLS: usize = 256 << 20;
const CALL_OVERHEAD: usize = 16 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

type Response = http::Response<Full<Bytes>>;

struct Server {
    gateway: Arc<Gateway>,
    token: Token,
    memory: Semaphore,
}

/// Why a call was not even tried.
struct Refusal {
    status: StatusCode,
    label: &'static str,
    message: String,
}

pub async fn serve(
    listener: TcpListener,
    gateway: Arc<Gateway>,
    token: Token,
    stop: impl Future<Output = ()>,
) {
    let server = Arc::new(Server { gateway, token, memory: Semaphore::new(MEMORY_FOR_CALLS) });
    let mut http = auto::Builder::new(TokioExecutor::new());
    // Longer than Envoy keeps an idle connection, so that it never sends on one that is closing.
    http.http1().timer(TokioTimer::new()).header_read_timeout(Duration::from_mins(70));
    let connections = GracefulShutdown::new();
    let mut stop = pin!(stop);
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            () = &mut stop => break,
        };
        let Ok((socket, _)) = accepted else {
            // Out of file descriptors, most likely. Others will close.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        socket.set_nodelay(true).ok();
        let server = Arc::clone(&server);
        let service = service_fn(move |request| {
            // A task of its own, so that a proxy which hangs up cannot leave a write half done.
            let answer = tokio::spawn(Arc::clone(&server).answer(request));
            async {
                Ok::<_, Infallible>(
                    answer
                        .await
                        .unwrap_or_else(|_| text(StatusCode::INTERNAL_SERVER_ERROR, "failed")),
                )
            }
        });
        tokio::spawn(
            connections.watch(http.serve_connection(TokioIo::new(socket), service).into_owned()),
        );
    }
    drop(listener);
    eprintln!("draining");
    server.gateway.drain();
    timeout(DRAIN_TIMEOUT, connections.shutdown()).await.ok();
}

impl Server {
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response {
        let gateway = &self.gateway;
        match (request.method(), request.uri().path()) {
            (&Method::POST, CALL_PATH) => self.call(request).await.unwrap_or_else(|refusal| {
                gateway.metrics.refused.get_or_create(&[("reason", refusal.label)]).inc();
                text(refusal.status, refusal.message)
            }),
            (&Method::GET, "/healthz") => text(StatusCode::OK, "ok"),
            (&Method::GET, "/readyz") => match gateway.readiness().await {
                Ok(()) => text(StatusCode::OK, "ok"),
                Err(error) => text(StatusCode::SERVICE_UNAVAILABLE, error),
            },
            (&Method::GET, "/metrics") => match gateway.metrics.render(gateway.mirrors()).await {
                Ok(page) => response(StatusCode::OK, metrics::CONTENT_TYPE, page),
                Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, error),
            },
            _ => text(StatusCode::NOT_FOUND, "try GET /healthz, /readyz or /metrics"),
        }
    }

    async fn call(&self, request: Request<Incoming>) -> Result<Response, Refusal> {
        let token = request.headers().get(TOKEN_HEADER);
        if !token.is_some_and(|token| self.token.accepts(token.as_bytes())) {
            return Err(refusal(
                StatusCode::UNAUTHORIZED,
                "token",
                "the token is missing or wrong",
            ));
        }
        let length = request.body().size_hint().upper().unwrap_or(MAX_MESSAGE as u64);
        if length > MAX_MESSAGE as u64 {
            let message = format!("a call takes at most {MAX_MESSAGE} bytes");
            return Err(refusal(StatusCode::PAYLOAD_TOO_LARGE, "malformed", message));
        }
        let _memory = self
            .memory
            .try_acquire_many((length as usize + CALL_OVERHEAD) as u32)
            .map_err(|_| {
                refusal(StatusCode::SERVICE_UNAVAILABLE, "overloaded", "too many calls in progress")
            })?;
        let (namespace, request) = read_call(request.into_body())
            .await
            .map_err(|error| refusal(StatusCode::BAD_REQUEST, "malformed", error))?;

        let (started, name) = (Instant::now(), call_name(&request));
        let reply = self.gateway.call(namespace, request).await;
        self.gateway.metrics.count_call(name, reply.as_ref().is_ok_and(is_complete));
        if name == "lookup" {
            self.gateway.metrics.lookup_seconds.observe(started.elapsed().as_secs_f64());
        }
        Ok(match reply {
            Ok(reply) => response(StatusCode::OK, "application/octet-stream", tier::encode(&reply)),
            Err(error) => text(StatusCode::SERVICE_UNAVAILABLE, error),
        })
    }
}

async fn read_call(body: Incoming) -> Result<(Name, tier::Request), String> {
    let body = timeout(BODY_TIMEOUT, Limited::new(body, MAX_MESSAGE).collect()).await;
    let body = body.ok().and_then(Result::ok).ok_or("the body did not arrive whole")?.to_bytes();
    let Call { namespace, request } =
        tier::decode(&body).map_err(|error| format!("the call is {error}"))?;
    match &request {
        tier::Request::Lookup(lookup) if lookup.keys.len() > MAX_KEYS => {
            Err(format!("a lookup takes at most {MAX_KEYS} keys"))
        }
        tier::Request::Purge(purges) if purges.len() > MAX_KEYS => {
            Err(format!("a call takes at most {MAX_KEYS} purges"))
        }
        tier::Request::Fill(record, _) | tier::Request::Push(record)
            if !record.is_well_formed() =>
        {
            Err("the record's status, headers or size are not valid".into())
        }
        _ => Ok((namespace.parse().map_err(|problem| format!("namespace: {problem}"))?, request)),
    }
}

/// A lookup is answered even when a shard is down.
fn is_complete(reply: &Reply) -> bool {
    !matches!(reply, Reply::Answers(answers) if answers.iter().any(|it| it.next == Next::Failed))
}

fn call_name(request: &tier::Request) -> &'static str {
    match request {
        tier::Request::Lookup(lookup) if lookup.wait.is_zero() => "lookup",
        tier::Request::Lookup(_) => "wait",
        tier::Request::Fill(..) => "fill",
        tier::Request::Release { .. } => "release",
        tier::Request::Push(_) => "push",
        tier::Request::Purge(_) => "purge",
        tier::Request::Watch { .. } => "watch",
    }
}

fn refusal(status: StatusCode, label: &'static str, message: impl Into<String>) -> Refusal {
    Refusal { status, label, message: message.into() }
}

fn text(status: StatusCode, message: impl Display) -> Response {
    response(status, "text/plain; charset=utf-8", format!("{message}\n"))
}

fn response(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}
