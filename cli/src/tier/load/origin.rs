//! Fetching a URL from the service itself, to store its response for every caller.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use hotcache::config::{Rule, Span};
use hotcache::message::Headers;
use hotcache::semantics::cache_control::{Directives, seconds};
use hotcache::semantics::{is_origin_failure, storable, tags};
use hotcache::tier::Record;
use hotcache::url::Url;
use http::{HeaderName, HeaderValue, Request, Uri, header};

use super::TargetArgs;
use crate::client::{BodyTooLarge, Client};
use crate::tier::store::{Store, Write};

#[derive(clap::Args)]
pub struct OriginArgs {
    /// Fetch each URL from this server, such as http://profiles:8080, with the URL's host as Host
    #[arg(long, value_name = "URL", value_parser = parse_server)]
    origin: Option<Uri>,
    /// A header to send to the origin, as `name: value`
    #[arg(long = "header", value_name = "HEADER", requires = "origin")]
    headers: Vec<String>,
    /// The most requests to the origin at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: u16,
    /// How long the origin may take
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    timeout: Span,
}

pub struct Origin {
    client: Client,
    server: Uri,
    headers: Vec<(HeaderName, HeaderValue)>,
    pub concurrency: usize,
}

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Fetched {
    Storable(Write, Option<u64>),
    /// An answer, but not one for every caller.
    Unfit(String),
}

impl OriginArgs {
    pub fn open(&self) -> anyhow::Result<Option<Origin>> {
        let Some(server) = self.origin.clone() else { return Ok(None) };
        ensure!(
            server.authority().is_none_or(|server| !server.as_str().contains('@')),
            "--origin takes no user name or password; send them with --header"
        );
        let parse = |text: &String| {
            let (name, value) = text.split_once(':')?;
            Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
        };
        // It may be a credential, so the message does not quote it.
        let headers = self.headers.iter().map(parse).collect::<Option<_>>();
        Ok(Some(Origin {
            client: Client::new(self.timeout.0, Record::MAX_BODY),
            server,
            headers: headers.context("write each --header as `name: value`")?,
            concurrency: self.concurrency.into(),
        }))
    }
}

impl Origin {
    /// An error is worth a retry.
    pub async fn fetch(
        &self,
        store: &Store,
        target: &TargetArgs,
        url: &Url,
    ) -> anyhow::Result<Fetched> {
        let Ok(request) = self.request(url) else {
            return Ok(Fetched::Unfit("not a valid HTTP request target".into()));
        };
        let (asked, since) = tokio::try_join!(store.clock(url), store.position())?;
        let (head, body) = match self.client.send(request).await {
            Err(error) if error.is::<BodyTooLarge>() => {
                return Ok(Fetched::Unfit(error.to_string()));
            }
            response => response?.into_parts(),
        };
        let status = head.status.as_u16();
        if is_origin_failure(status) {
            bail!("the origin answered {status}");
        }
        let headers: Headers =
            head.headers.iter().map(|(name, value)| (name.as_str(), value)).collect();
        let tags = match check(status, &headers) {
            Ok(tags) => tags,
            Err(reason) => return Ok(Fetched::Unfit(reason)),
        };
        let version = target.version_header.as_ref().and_then(|name| headers.number(name));
        let record = Record {
            version,
            initial_age: headers.list("age").next().and_then(seconds).unwrap_or(Duration::ZERO),
            is_credentialed: self.is_credentialed(),
            tags,
            headers: storable::kept_fields(&headers),
            body,
            ..target.blank(url.clone(), since)
        };
        Ok(Fetched::Storable(Write::Fetched(record, asked), version))
    }

    /// A rule can name any header as a credential, so all but the plainest are taken for one.
    fn is_credentialed(&self) -> bool {
        let is_plain = |name: &str| name.starts_with("accept") || name == "user-agent";
        !self.headers.iter().all(|(name, _)| is_plain(name.as_str()))
    }

    fn request(&self, url: &Url) -> anyhow::Result<Request<Bytes>> {
        let mut uri = self.server.clone().into_parts();
        uri.path_and_query = Some(url.target().try_into()?);
        let mut request = Request::get(Uri::from_parts(uri)?)
            .header(header::HOST, url.host())
            .body(Bytes::new())?;
        request.headers_mut().extend(self.headers.iter().cloned());
        Ok(request)
    }
}

/// The tags of a response that can answer any request for its URL.
fn check(status: u16, headers: &Headers) -> Result<Vec<Bytes>, String> {
    if status != 200 {
        return Err(format!("the origin answered {status}"));
    }
    if headers.contains("content-encoding")
        || !headers.list("vary").all(|name| name.eq_ignore_ascii_case(b"accept-encoding"))
    {
        return Err("the response varies by request".into());
    }
    storable::check(status, headers, &Directives::of_response(headers), &Rule::default())
        .and_then(|()| tags::of_response(headers))
        .map(|tags| tags.into_iter().map(Bytes::from).collect())
        .map_err(|detail| format!("the response may not be stored ({})", <&str>::from(detail)))
}

fn parse_server(text: &str) -> Result<Uri, &'static str> {
    let is_server = |uri: &Uri| {
        matches!(uri.scheme_str(), Some("http" | "https"))
            && uri.path() == "/"
            && uri.query().is_none()
    };
    text.parse()
        .ok()
        .filter(is_server)
        .ok_or("write a scheme, host and port, as in http://profiles:8080")
}
