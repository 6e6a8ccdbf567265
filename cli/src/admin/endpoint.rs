//! Where a proxy's admin API is.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, ensure};
use hotcache::admin::api::DEFAULT_PATH;
use http::Uri;
use http::uri::{Authority, Scheme};

use crate::client::bare_host;

/// `[scheme://]host[:port][/admin-path]`.
#[derive(Clone, Debug)]
pub struct Endpoint {
    scheme: Scheme,
    authority: Authority,
    /// Where to connect, if not wherever the authority leads.
    address: Option<IpAddr>,
    path: String,
}

impl FromStr for Endpoint {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        const EXPECTED: &str =
            "expected host:port, or an http or https URL with no user name or query";
        let scheme = if text.contains("://") { "" } else { "http://" };
        let uri: Uri = format!("{scheme}{text}").parse().ok().context(EXPECTED)?;
        let scheme =
            uri.scheme().filter(|&scheme| *scheme == Scheme::HTTP || *scheme == Scheme::HTTPS);
        let (scheme, authority) = scheme.zip(uri.authority()).context(EXPECTED)?;
        // `Uri` reads a port that is out of range as no port, which would aim the token at port 80.
        let has_sound_port = authority.port().is_some() || authority.host() == authority.as_str();
        let is_plain = uri.query().is_none() && !authority.as_str().contains('@');
        ensure!(has_sound_port && is_plain && !authority.host().is_empty(), EXPECTED);
        let path = Some(uri.path().trim_end_matches('/'))
            .filter(|path| !path.is_empty())
            .unwrap_or(DEFAULT_PATH);
        Ok(Self {
            scheme: scheme.clone(),
            authority: authority.clone(),
            address: None,
            path: path.into(),
        })
    }
}

impl Endpoint {
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    pub fn at(&self, address: IpAddr) -> Self {
        Self { address: Some(address), ..self.clone() }
    }

    /// Every address of the host's name, in order; never none.
    pub async fn addresses(&self, timeout: Duration) -> anyhow::Result<Vec<IpAddr>> {
        let lookup = tokio::net::lookup_host((bare_host(&self.authority), self.port()));
        let found = tokio::time::timeout(timeout, lookup).await.context("no answer from DNS")?;
        let addresses: BTreeSet<_> =
            found.context("cannot resolve the name")?.map(|found| found.ip()).collect();
        ensure!(!addresses.is_empty(), "the name has no addresses");
        Ok(addresses.into_iter().collect())
    }

    fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.scheme == Scheme::HTTPS { 443 } else { 80 })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { scheme, authority, address, path } = self;
        match address {
            Some(address) => {
                write!(f, "{scheme}://{}{path}", SocketAddr::new(*address, self.port()))
            }
            None => write!(f, "{scheme}://{authority}{path}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn endpoint(text: &str) -> Endpoint {
        text.parse().unwrap()
    }

    #[test]
    fn the_scheme_and_the_admin_path_have_defaults() {
        assert_eq!(endpoint("edge:8080").to_string(), "http://edge:8080/_hotcache");
        assert_eq!(endpoint("https://[::1]/ops/").to_string(), "https://[::1]/ops");
    }

    #[test]
    fn an_address_replaces_the_name_and_keeps_the_port() {
        assert_eq!(
            endpoint("https://edge").at("::1".parse().unwrap()).to_string(),
            "https://[::1]:443/_hotcache"
        );
    }

    #[test]
    fn anything_but_a_plain_http_address_is_refused() {
        for text in
            ["", ":80", "ftp://edge", "edge:99999", "me:secret@edge:80", "edge/?a=1", "two words"]
        {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
