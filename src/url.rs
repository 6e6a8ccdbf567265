//! A URL as the cache names it: host, path and query, with no scheme. Purges, versions and tier
//! records go by this name, because an outside writer knows nothing else about an entry.

use std::borrow::Cow;
use std::fmt;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

/// `host/path?query`, with the host in lower case and no default port. The rest is kept byte for
/// byte: decoding would let two different resources share a name.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Url(Vec<u8>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("must be absolute, as in http://host/path")]
    NotAbsolute,
    #[error("must not hold a user name, a space or a control character")]
    ForbiddenCharacter,
    #[error("is longer than {} bytes", Url::MAX_LEN)]
    TooLong,
}

impl Url {
    /// Longer URLs are not cached.
    pub const MAX_LEN: usize = 8192;

    /// From a request's `:authority` and `:path`.
    pub fn new(authority: &[u8], target: &[u8]) -> Self {
        let host = authority
            .strip_suffix(b":80")
            .or_else(|| authority.strip_suffix(b":443"))
            .unwrap_or(authority);
        let mut bytes = Vec::with_capacity(host.len() + target.len());
        bytes.extend(host.iter().map(u8::to_ascii_lowercase));
        bytes.extend_from_slice(target);
        Self(bytes)
    }

    /// Reads an absolute `http` or `https` URL.
    pub fn parse(text: impl AsRef<[u8]>) -> Result<Self, UrlError> {
        let (scheme, rest) = text.as_ref().split_once_str("://").ok_or(UrlError::NotAbsolute)?;
        let rest = rest.split_once_str("#").map_or(rest, |(rest, _fragment)| rest);
        let (authority, target) = rest.split_at(rest.find_byteset("/?").unwrap_or(rest.len()));
        let is_http = scheme.eq_ignore_ascii_case(b"http") || scheme.eq_ignore_ascii_case(b"https");
        if !is_http || authority.is_empty() {
            return Err(UrlError::NotAbsolute);
        }
        if authority.contains(&b'@') || rest.iter().any(|&b| b == b' ' || b.is_ascii_control()) {
            return Err(UrlError::ForbiddenCharacter);
        }
        if rest.len() > Self::MAX_LEN {
            return Err(UrlError::TooLong);
        }
        let root: &[u8] = if target.starts_with(b"/") { b"" } else { b"/" };
        Ok(Self::new(authority, &[root, target].concat()))
    }

    /// Resolves a `Location` against this URL. Dot segments are left as they are.
    pub fn join(&self, reference: &[u8]) -> Option<Self> {
        let base = match reference {
            [b'/', b'/', ..] => return Self::parse([b"http:", reference].concat()).ok(),
            [b'/', ..] => b"".as_slice(),
            [] | [b'#', ..] => self.target(),
            [b'?', ..] => self.path(),
            _ => match Self::parse(reference) {
                Ok(absolute) => return Some(absolute),
                Err(_) => self.path().get(..=self.path().rfind_byte(b'/')?)?,
            },
        };
        Self::parse([b"http://", self.host(), base, reference].concat()).ok()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// With its port, unless that is 80 or 443.
    pub fn host(&self) -> &[u8] {
        self.split().0
    }

    /// Path and query.
    pub fn target(&self) -> &[u8] {
        self.split().1
    }

    pub fn path(&self) -> &[u8] {
        split_target(self.target()).0
    }

    pub fn with_target(&self, target: &[u8]) -> Self {
        Self([self.host(), target].concat())
    }

    /// For status output: shortened, and without the values of parameters that look like secrets.
    pub fn for_display(&self) -> String {
        let mut pieces = self.path().split(|&byte| byte == b';');
        let start = pieces.next().map(Vec::from);
        let path = bstr::join(";", start.into_iter().chain(pieces.map(masked)));
        let query = parameters(self.target()).map(|found| masked(found.text));
        self.with_target(&with_query(&path, query)).0.chars().take(200).collect()
    }

    fn split(&self) -> (&[u8], &[u8]) {
        self.0.split_at(self.0.iter().position(|&byte| byte == b'/').unwrap_or(self.0.len()))
    }
}

/// `name=value`, less the value if the name looks like a secret's.
fn masked(parameter: &[u8]) -> Vec<u8> {
    const HINTS: [&str; 10] =
        ["auth", "code", "credential", "jwt", "key", "pass", "secret", "session", "sig", "token"];
    let name = parameter.split_once_str("=").map_or(parameter, |(name, _)| name);
    let lower_case = name.to_ascii_lowercase();
    match HINTS.iter().any(|hint| lower_case.contains_str(hint)) {
        true => [name, b"=***"].concat(),
        false => parameter.into(),
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_bstr().fmt(f)
    }
}

impl fmt::Debug for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.0.as_bstr(), f)
    }
}

/// Splits a request target into its path and its query.
pub fn split_target(target: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut parts = target.splitn(2, |&byte| byte == b'?');
    (parts.next().unwrap_or_default(), parts.next())
}

/// Like [`split_target`], but the query keeps its `?`, so that the two parts make the whole.
pub fn split_before_query(target: &[u8]) -> (&[u8], &[u8]) {
    target.split_at(split_target(target).0.len())
}

/// One `name=value` of a query, undecoded.
#[derive(Clone, Copy)]
pub struct Parameter<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    pub text: &'a [u8],
}

pub fn parameters(target: &[u8]) -> impl Iterator<Item = Parameter<'_>> {
    split_target(target).1.into_iter().flat_map(|query| query.split(|&byte| byte == b'&')).map(
        |text| {
            let (name, value) = text.split_once_str("=").unwrap_or((text, b""));
            Parameter { name, value, text }
        },
    )
}

/// `target` with `parameters` as its query.
pub fn with_query<P: AsRef<[u8]>>(
    target: &[u8],
    parameters: impl IntoIterator<Item = P>,
) -> Vec<u8> {
    let mut out = split_target(target).0.to_vec();
    for (index, parameter) in parameters.into_iter().enumerate() {
        out.push(if index == 0 { b'?' } else { b'&' });
        out.extend_from_slice(parameter.as_ref());
    }
    out
}

/// Whether an origin might resolve `path` to somewhere outside the prefix it starts with, as in
/// `/public/..%2Fprivate`. A rule's audience must not follow it there.
pub fn can_climb(path: &[u8]) -> bool {
    if !path.iter().any(|&byte| byte == b'.' || byte == b'%') {
        return false;
    }
    Cow::from(percent_encoding::percent_decode(path))
        .split(|byte| b"/\\;".contains(byte))
        .any(|segment| segment == b"..")
}
