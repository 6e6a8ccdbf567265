//! The HTTP client that every subcommand shares. Each exchange is bounded in time and in size.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use http::uri::Authority;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper_rustls::{
    DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder,
    ResolveServerName,
};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::{ClientConfig, RootCertStore};

static TLS: LazyLock<ClientConfig> = LazyLock::new(|| {
    // A machine with no certificates can still speak plain HTTP.
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is quick to build")]
    ClientConfig::builder().with_root_certificates(roots).with_no_client_auth()
});

/// A pooled HTTP/1.1 client for `http` and `https` URLs. Clones share the pool.
///
/// It follows no redirects, so a token goes only where it was aimed. It trusts the system's certificate
/// authorities, or those in `SSL_CERT_FILE`.
#[derive(Clone)]
pub struct Client {
    pool: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    timeout: Duration,
    max_body: usize,
}

impl Client {
    /// `timeout` covers a whole exchange, from connecting to the last byte of a body of at most `max_body` bytes.
    pub fn new(timeout: Duration, max_body: usize) -> Self {
        Self::naming_servers_by(DefaultServerNameResolver::default(), timeout, max_body)
    }

    /// A client that expects the certificate of `host`, whichever address a request goes to.
    pub fn for_host(host: &Authority, timeout: Duration, max_body: usize) -> anyhow::Result<Self> {
        let name = bare_host(host)
            .to_owned()
            .try_into()
            .with_context(|| format!("{host} is not a host name"))?;
        Ok(Self::naming_servers_by(FixedServerNameResolver::new(name), timeout, max_body))
    }

    fn naming_servers_by(
        names: impl ResolveServerName + Send + Sync + 'static,
        timeout: Duration,
        max_body: usize,
    ) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let tls = HttpsConnectorBuilder::new().with_tls_config(TLS.clone()).https_or_http();
        let connector = tls.with_server_name_resolver(names).enable_http1().wrap_connector(tcp);
        Self {
            pool: legacy::Client::builder(TokioExecutor::new()).build(connector),
            timeout,
            max_body,
        }
    }

    /// Sends a request and reads its whole response, whatever the status. Errors never quote the request.
    pub async fn send(&self, request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        tokio::time::timeout(self.timeout, self.exchange(request))
            .await
            .map_err(|_| anyhow!("no answer within {}", humantime::format_duration(self.timeout)))?
    }

    async fn exchange(&self, request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        let response = self.pool.request(request.map(Full::new)).await.map_err(|error| {
            let stage = if error.is_connect() { "cannot connect" } else { "the request failed" };
            anyhow!("{stage}: {}", anyhow::Error::from(error).root_cause())
        })?;
        let (head, body) = response.into_parts();
        match Limited::new(body, self.max_body).collect().await {
            Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => {
                Err(BodyTooLarge { limit: self.max_body }.into())
            }
            Err(error) => {
                Err(anyhow::Error::from_boxed(error)).context("the response was cut short")
            }
        }
    }
}

/// A host name or address, without the brackets that a URL puts around IPv6.
pub fn bare_host(authority: &Authority) -> &str {
    authority.host().trim_matches(['[', ']'])
}

/// The one failure of [`Client::send`] that trying again cannot cure.
#[derive(Debug, thiserror::Error)]
#[error("the response is larger than {limit} bytes")]
pub struct BodyTooLarge {
    limit: usize,
}
