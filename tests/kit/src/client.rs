//! A client that adds nothing to a request but `Host`, and never retries.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::HeaderMap;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::header::HOST;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

use crate::reply::append_field;
use crate::{Error, PATIENCE, Response};

/// One connection, and so one Envoy worker. Clones share it; it closes with the last of them.
#[derive(Clone)]
pub struct Client(Connection);

#[derive(Clone)]
enum Connection {
    Http1(Arc<Mutex<http1::SendRequest<Full<Bytes>>>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Client {
    pub async fn http1(addr: SocketAddr) -> Self {
        Self::try_http1(addr).await.unwrap_or_else(|error| panic!("connect to {addr}: {error}"))
    }

    /// Cleartext HTTP/2, on which requests can overlap.
    pub async fn http2(addr: SocketAddr) -> Self {
        Self::try_http2(addr).await.unwrap_or_else(|error| panic!("connect to {addr}: {error}"))
    }

    pub fn get(&self, target: &str) -> Request {
        self.request("GET", target)
    }

    pub fn request(&self, method: &str, target: &str) -> Request {
        Request::via(Via::Open(self.clone()), method, target)
    }

    async fn try_http1(addr: SocketAddr) -> Result<Self, Error> {
        let (sender, connection) = http1::handshake(dial(addr).await?).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Self(Connection::Http1(Arc::new(Mutex::new(sender)))))
    }

    async fn try_http2(addr: SocketAddr) -> Result<Self, Error> {
        let (sender, connection) =
            http2::handshake(TokioExecutor::new(), dial(addr).await?).await?;
        tokio::spawn(connection);
        Ok(Self(Connection::Http2(sender)))
    }
}

async fn dial(addr: SocketAddr) -> Result<TokioIo<TcpStream>, Error> {
    let stream = TcpStream::connect(addr).await?;
    stream.set_nodelay(true)?;
    Ok(TokioIo::new(stream))
}

/// A request not yet sent. Await it for the whole [`Response`].
#[derive(Clone)]
#[must_use = "a request is sent when it is awaited"]
pub struct Request {
    via: Via,
    method: String,
    target: String,
    headers: HeaderMap,
    body: Bytes,
}

#[derive(Clone)]
enum Via {
    Open(Client),
    New(SocketAddr),
}

impl Request {
    /// A request on an HTTP/1.1 connection of its own.
    pub fn to(addr: SocketAddr, method: &str, target: &str) -> Self {
        Self::via(Via::New(addr), method, target)
    }

    fn via(via: Via, method: &str, target: &str) -> Self {
        let (method, target) = (method.to_owned(), target.to_owned());
        Self { via, method, target, headers: HeaderMap::new(), body: Bytes::new() }
    }

    /// Adds a header, keeping earlier ones of that name.
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        append_field(&mut self.headers, name, value.as_ref());
        self
    }

    pub fn host(self, host: &str) -> Self {
        self.header("host", host)
    }

    /// Sets `x-staleness-bound`.
    pub fn bound(self, bound: &str) -> Self {
        self.header("x-staleness-bound", bound)
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn json(self, document: &Value) -> Self {
        self.header("content-type", "application/json").body(document.to_string())
    }

    /// Sends the request now. Await the handle for the response, or abort it to hang up.
    pub fn spawn(self) -> tokio::task::JoinHandle<Response> {
        tokio::spawn(self.into_future())
    }

    /// The whole response, or why there is none.
    pub async fn try_send(self) -> Result<Response, Error> {
        self.try_stream().await?.try_finish().await
    }

    /// Returns as soon as the headers arrive. Dropping the result hangs up.
    pub async fn stream(self) -> Streaming {
        let what = format!("{} {}", self.method, self.target);
        self.try_stream().await.unwrap_or_else(|error| panic!("{what}: {error:?}"))
    }

    async fn try_stream(self) -> Result<Streaming, Error> {
        let response = timeout(PATIENCE, self.exchange()).await??;
        let head = Response {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: Bytes::new(),
            trailers: HeaderMap::new(),
        };
        Ok(Streaming { head, response })
    }

    async fn exchange(self) -> Result<hyper::Response<Incoming>, Error> {
        let client = match self.via {
            Via::Open(client) => client,
            Via::New(addr) => Client::try_http1(addr).await?,
        };
        let mut request = hyper::Request::new(Full::new(self.body));
        *request.method_mut() = self.method.parse()?;
        *request.headers_mut() = self.headers;
        let host = request.headers_mut().remove(HOST).unwrap_or(crate::HOST.parse()?);
        match client.0 {
            Connection::Http1(sender) => {
                *request.uri_mut() = self.target.parse()?;
                request.headers_mut().insert(HOST, host);
                let mut sender = sender.lock().await;
                sender.ready().await?;
                Ok(sender.send_request(request).await?)
            }
            Connection::Http2(mut sender) => {
                *request.uri_mut() = format!("http://{}{}", host.to_str()?, self.target).parse()?;
                sender.ready().await?;
                Ok(sender.send_request(request).await?)
            }
        }
    }
}

impl IntoFuture for Request {
    type Output = Response;
    type IntoFuture = Pin<Box<dyn Future<Output = Response> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let what = format!("{} {}", self.method, self.target);
        Box::pin(async move {
            self.try_send().await.unwrap_or_else(|error| panic!("{what}: {error:?}"))
        })
    }
}

/// A response whose body is still arriving.
pub struct Streaming {
    /// The status and headers.
    pub head: Response,
    response: hyper::Response<Incoming>,
}

impl Streaming {
    /// The next piece of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Option<Bytes> {
        let frame = timeout(PATIENCE, self.response.frame()).await.expect("the body stalled")?;
        frame.expect("the body broke off").into_data().ok()
    }

    /// The response, with the part of its body that [`Self::chunk`] has not returned.
    pub async fn finish(self) -> Response {
        self.try_finish().await.expect("the body broke off")
    }

    pub async fn try_finish(self) -> Result<Response, Error> {
        let rest = timeout(PATIENCE, self.response.into_body().collect()).await??;
        let trailers = rest.trailers().cloned().unwrap_or_default();
        Ok(Response { body: rest.to_bytes(), trailers, ..self.head })
    }

    /// The raw connection, after a 101.
    pub async fn upgraded(self) -> TokioIo<hyper::upgrade::Upgraded> {
        TokioIo::new(
            hyper::upgrade::on(self.response).await.expect("the connection was not upgraded"),
        )
    }
}
