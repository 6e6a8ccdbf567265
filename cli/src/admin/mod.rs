//! Calls the admin API of one proxy or of a whole fleet.

mod endpoint;
pub mod summary;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use hotcache::admin::api::{Failure, Reply, TOKEN_HEADER};
use hotcache::config::Token;
use http::header::HOST;
use http::uri::Authority;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::endpoint::Endpoint;
use crate::client::Client;

const TOKEN_VARIABLE: &str = "HOTCACHE_TOKEN";
const MAX_REPLY: usize = 16 << 20;
const MAX_CALLS_AT_ONCE: usize = 64;

/// The proxies to talk to.
#[derive(clap::Args)]
#[command(next_help_heading = "Proxies")]
pub struct Targets {
    /// A proxy's data port, as in localhost:10000 or https://edge-1.example.com/_hotcache
    #[arg(value_name = "ENDPOINT", required_unless_present = "fleet")]
    endpoints: Vec<Endpoint>,
    /// An endpoint whose name stands for many proxies, such as a headless Service: call every address
    #[arg(long, value_name = "ENDPOINT")]
    fleet: Vec<Endpoint>,
    /// The Host header and TLS server name to send, where the admin API answers only on certain hosts
    #[arg(long, value_name = "NAME")]
    host: Option<Authority>,
    /// Read the admin token from this file instead of HOTCACHE_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// How long each proxy has to answer
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Targets {
    pub fn fleet(self) -> anyhow::Result<Fleet> {
        let token = self.token()?;
        let singles = self.endpoints.iter().map(|endpoint| (endpoint, false));
        let members = singles.chain(self.fleet.iter().map(|endpoint| (endpoint, true)));
        let members = members.map(|(endpoint, is_many)| {
            let host = self.host.as_ref().unwrap_or(endpoint.authority());
            Ok(Member {
                endpoint: endpoint.clone(),
                is_many,
                host: host.clone(),
                client: Client::for_host(host, self.timeout, MAX_REPLY)?,
            })
        });
        Ok(Fleet { members: members.collect::<anyhow::Result<_>>()?, token, timeout: self.timeout })
    }

    fn token(&self) -> anyhow::Result<HeaderValue> {
        let text = match &self.token_file {
            Some(path) => std::fs::read_to_string(path)
                .with_context(|| format!("cannot read {}", path.display()))?,
            None => std::env::var(TOKEN_VARIABLE).map_err(|_| {
                anyhow!("no admin token: set {TOKEN_VARIABLE} or give --token-file")
            })?,
        };
        let token: Token =
            text.trim_start_matches('\u{feff}').trim().parse().map_err(anyhow::Error::msg)?;
        let mut header = HeaderValue::from_str(token.expose())?;
        header.set_sensitive(true);
        Ok(header)
    }
}

pub struct Fleet {
    members: Vec<Member>,
    token: HeaderValue,
    timeout: Duration,
}

struct Member {
    endpoint: Endpoint,
    is_many: bool,
    host: Authority,
    client: Client,
}

/// What one proxy said, or why it said nothing.
#[derive(Serialize)]
pub struct Answer<T> {
    pub endpoint: String,
    #[serde(flatten)]
    pub outcome: Outcome<T>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome<T> {
    Replied(Reply<T>),
    Failed(Failure),
}

impl<T> Answer<T> {
    fn new(endpoint: &Endpoint, result: anyhow::Result<Reply<T>>) -> Self {
        let failed = |error| Outcome::Failed(Failure { error: format!("{error:#}") });
        Self {
            endpoint: endpoint.to_string(),
            outcome: result.map_or_else(failed, Outcome::Replied),
        }
    }

    pub fn reply(&self) -> Option<&Reply<T>> {
        match &self.outcome {
            Outcome::Replied(reply) => Some(reply),
            Outcome::Failed(_) => None,
        }
    }

    /// The endpoint and what went wrong with it.
    pub fn failure(&self) -> Option<String> {
        match &self.outcome {
            Outcome::Replied(_) => None,
            Outcome::Failed(failure) => Some(format!("{}: {}", self.endpoint, failure.error)),
        }
    }
}

impl Fleet {
    /// Makes one call on every proxy. Names are resolved anew each time, since pods come and go.
    pub async fn call<T: DeserializeOwned>(&self, method: Method, call: &str) -> Vec<Answer<T>> {
        let call = Call { method, path: call, token: &self.token };
        let call_member = async |member: &Member| {
            if !member.is_many {
                return vec![call.on(member, &member.endpoint).await];
            }
            match member.endpoint.addresses(self.timeout).await {
                Ok(addresses) => call.on_each(member, &addresses).await,
                Err(error) => vec![Answer::new(&member.endpoint, Err(error))],
            }
        };
        stream::iter(&self.members).map(call_member).buffered(MAX_CALLS_AT_ONCE).concat().await
    }
}

struct Call<'a> {
    method: Method,
    path: &'a str,
    token: &'a HeaderValue,
}

impl Call<'_> {
    async fn on<T: DeserializeOwned>(&self, member: &Member, endpoint: &Endpoint) -> Answer<T> {
        let exchange = async {
            let request = Request::builder()
                .method(&self.method)
                .uri(format!("{endpoint}{}", self.path))
                .header(HOST, member.host.as_str())
                .header(TOKEN_HEADER, self.token)
                .body(Bytes::new())?;
            read_reply(&member.client.send(request).await?)
        };
        Answer::new(endpoint, exchange.await)
    }

    async fn on_each<T: DeserializeOwned>(
        &self,
        member: &Member,
        addresses: &[IpAddr],
    ) -> Vec<Answer<T>> {
        let call = async |address: &IpAddr| self.on(member, &member.endpoint.at(*address)).await;
        let mut answers: Vec<_> =
            stream::iter(addresses).map(call).buffered(MAX_CALLS_AT_ONCE).collect().await;

        // A pod has one address in each family. Two that one instance answers mean that something on the way
        // balanced the calls, and so that some pod heard nothing.
        let mut first_seen = HashMap::new();
        for (answer, address) in answers.iter_mut().zip(addresses) {
            let Some(reply) = answer.reply() else { continue };
            let first =
                *first_seen.entry((reply.instance.clone(), address.is_ipv4())).or_insert(address);
            if first != address {
                let error = format!(
                    "answered by the same proxy as {first}; is a load balancer in the way?"
                );
                answer.outcome = Outcome::Failed(Failure { error });
            }
        }
        answers
    }
}

/// Only hotcache's own reply counts: where the admin API is off, the origin answers, perhaps with a 200.
fn read_reply<T: DeserializeOwned>(response: &Response<Bytes>) -> anyhow::Result<Reply<T>> {
    let status = response.status();
    if let (StatusCode::OK, Ok(reply)) = (status, serde_json::from_slice(response.body())) {
        return Ok(reply);
    }
    match serde_json::from_slice::<Reply<Failure>>(response.body()) {
        Ok(refusal) => bail!("{status}: {}", refusal.body.error),
        Err(_) => bail!(
            "{status}, but not from hotcache's admin API; check the port, `admin.path` and --host"
        ),
    }
}

#[cfg(test)]
mod tests;
