//! The script for one answer of the origin.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::channel::{Channel, Sender};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, StatusCode};
use serde_json::Value;

use crate::{Error, Gate};

/// An answer, with the points at which it waits or fails.
#[derive(Clone, Debug)]
pub struct Reply {
    status: StatusCode,
    headers: HeaderMap,
    before_headers: Vec<Step>,
    body: Bytes,
    /// Played after `body`. A reply with any step here is chunked, unless it states a length.
    rest: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    Wait(Gate),
    Sleep(Duration),
    Chunk(Bytes),
    Trailers(HeaderMap),
    Abort,
}

impl Reply {
    /// An empty answer. A 101 goes on to echo whatever the upgraded connection sends.
    pub fn status(status: u16) -> Self {
        Self {
            status: StatusCode::from_u16(status).expect("a valid status"),
            headers: HeaderMap::new(),
            before_headers: Vec::new(),
            body: Bytes::new(),
            rest: Vec::new(),
        }
    }

    /// A 200 with this body and no headers.
    pub fn ok(body: impl Into<Bytes>) -> Self {
        Self::status(200).body(body)
    }

    pub fn json(document: &Value) -> Self {
        Self::ok(document.to_string()).header("content-type", "application/json")
    }

    /// Closes the connection without answering.
    pub fn reset() -> Self {
        Self { before_headers: vec![Step::Abort], ..Self::status(500) }
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Adds a header, keeping earlier ones of that name.
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        append_field(&mut self.headers, name, value.as_ref());
        self
    }

    pub fn cache_control(self, directives: &str) -> Self {
        self.header("cache-control", directives)
    }

    pub fn max_age(self, seconds: u64) -> Self {
        self.cache_control(&format!("max-age={seconds}"))
    }

    /// Sends nothing until the gate is open.
    pub fn after(mut self, gate: &Gate) -> Self {
        self.before_headers.push(Step::Wait(gate.clone()));
        self
    }

    /// Sends nothing for this long.
    pub fn delay_ms(mut self, milliseconds: u64) -> Self {
        self.before_headers.push(Step::Sleep(Duration::from_millis(milliseconds)));
        self
    }

    /// Streams more body.
    pub fn then_chunk(self, chunk: impl Into<Bytes>) -> Self {
        self.then(Step::Chunk(chunk.into()))
    }

    /// Stalls the body until the gate is open.
    pub fn then_wait(self, gate: &Gate) -> Self {
        self.then(Step::Wait(gate.clone()))
    }

    /// Breaks the connection before the body is complete.
    pub fn then_abort(self) -> Self {
        // The pause lets hyper flush what came before.
        self.then(Step::Sleep(Duration::from_millis(20))).then(Step::Abort)
    }

    /// Ends the body with a trailer. Over HTTP/1.1 the request must have had `te: trailers`.
    pub fn then_trailer(self, name: &str, value: &str) -> Self {
        let mut trailers = HeaderMap::new();
        append_field(&mut trailers, name, value.as_bytes());
        self.header("trailer", name).then(Step::Trailers(trailers))
    }

    fn then(mut self, step: Step) -> Self {
        self.rest.push(step);
        self
    }

    pub(crate) async fn play(self) -> Result<hyper::Response<BoxBody<Bytes, Error>>, Error> {
        for step in self.before_headers {
            match step {
                Step::Wait(gate) => gate.wait().await,
                Step::Sleep(pause) => tokio::time::sleep(pause).await,
                _ => return Err("scripted reset".into()),
            }
        }
        let body = if self.rest.is_empty() {
            Full::new(self.body).map_err(Error::from).boxed()
        } else {
            let (sender, body) = Channel::new(1);
            tokio::spawn(stream(sender, [vec![Step::Chunk(self.body)], self.rest].concat()));
            body.boxed()
        };
        let mut response = hyper::Response::new(body);
        *response.status_mut() = self.status;
        *response.headers_mut() = self.headers;
        Ok(response)
    }
}

async fn stream(mut sender: Sender<Bytes, Error>, steps: Vec<Step>) -> Result<(), Error> {
    for step in steps {
        match step {
            Step::Wait(gate) => gate.wait().await,
            Step::Sleep(pause) => tokio::time::sleep(pause).await,
            Step::Chunk(chunk) => sender.send_data(chunk).await?,
            Step::Trailers(trailers) => sender.send_trailers(trailers).await?,
            Step::Abort => {
                sender.abort("scripted truncation".into());
                break;
            }
        }
    }
    Ok(())
}

pub(crate) fn append_field(headers: &mut HeaderMap, name: &str, value: &[u8]) {
    let name = HeaderName::try_from(name).expect("a valid header name");
    headers.append(name, HeaderValue::from_bytes(value).expect("a valid header value"));
}
