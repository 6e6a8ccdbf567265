//! The cache key. Two requests that differ in any keyed part never share an entry.

use std::cell::OnceCell;
use std::ops::Range;

use bstr::ByteSlice;

use super::{Fingerprint, identify};
use crate::config::{Glob, Rule};
use crate::digest::{Digest, Parts};
use crate::message::Headers;
use crate::semantics::cache_status::Detail;
use crate::semantics::vary::Codings;
use crate::surroundings::Surroundings;
use crate::url::{Url, parameters};

/// A key has three layers, each a prefix of the next:
///
/// 1. the *family*: the URL and the rule's keyed parts. Versions are compared within one.
/// 2. the *pushed* key, which adds the rule. It is all that an outside writer can know.
/// 3. the key proper, which adds scheme, route, cluster and the headers that origins reflect.
#[derive(Clone, Debug)]
pub struct Key {
    pub url: Url,
    parts: Parts,
    family_len: usize,
    pushed_len: usize,
    route_name: Range<usize>,
    cluster: Range<usize>,
    /// Whether the request has nothing keyed that an outside writer would not know of.
    pub takes_pushed: bool,
    /// Whether the family is narrower than the URL.
    pub is_per_caller: bool,
    /// Names the route and cluster.
    pub route: u64,
    pub codings: Codings,
    /// Of the family and of the whole. A hit on a hot copy needs neither.
    digests: OnceCell<(Digest, Digest)>,
}

impl Key {
    /// `url` is canonical; `headers` have been through [`strip_ignored`](super::strip_ignored).
    pub fn new(
        url: Url,
        headers: &Headers,
        rule: &Rule,
        fingerprint: Fingerprint,
        surroundings: &impl Surroundings,
    ) -> Result<Self, Detail> {
        if url.as_bytes().len() > Url::MAX_LEN {
            return Err(Detail::UnsafeUrl);
        }
        let mut parts = Parts::with_capacity(url.as_bytes().len() + 128);
        parts.push(url.as_bytes());
        let url_len = parts.as_bytes().len();
        push_caller_parts(&mut parts, headers, rule, surroundings)?;
        let family_len = parts.as_bytes().len();
        parts.push(fingerprint.0);
        let pushed_len = parts.as_bytes().len();

        let [route_name, cluster] = [surroundings.route(), surroundings.cluster()].map(|name| {
            parts.push(name);
            parts.as_bytes().len() - name.len()..parts.as_bytes().len()
        });
        let route = surroundings.route_id();
        let is_per_caller = family_len != url_len;
        let takes_pushed = push_reflected(&mut parts, headers, &url) && !is_per_caller;
        let codings = Codings::accepted_by(headers);
        Ok(Self {
            url,
            parts,
            family_len,
            pushed_len,
            route_name,
            cluster,
            takes_pushed,
            is_per_caller,
            route,
            codings,
            digests: OnceCell::new(),
        })
    }

    /// The key of a record that an outside writer supplies for `url`.
    pub fn pushed(url: Url, fingerprint: Fingerprint) -> Self {
        let mut parts = Parts::from_iter([url.as_bytes()]);
        let family_len = parts.as_bytes().len();
        parts.push(fingerprint.0);
        Self {
            url,
            pushed_len: parts.as_bytes().len(),
            parts,
            family_len,
            takes_pushed: true,
            is_per_caller: false,
            route_name: 0..0,
            cluster: 0..0,
            route: 0,
            codings: Codings::NONE,
            digests: OnceCell::new(),
        }
    }

    /// The whole key. It may hold credentials.
    pub fn as_bytes(&self) -> &[u8] {
        self.parts.as_bytes()
    }

    pub fn has_named_route(&self) -> bool {
        !self.route_name.is_empty()
    }

    pub fn cluster(&self) -> &[u8] {
        self.as_bytes().get(self.cluster.clone()).unwrap_or_default()
    }

    /// For `x-hotcache-debug`: the parts by name, without the values that could be credentials.
    pub fn describe(&self, rule: &Rule, headers: &Headers) -> String {
        let part = |range: &Range<usize>| self.as_bytes().get(range.clone()).unwrap_or_default();
        let names =
            |globs: &[Glob]| globs.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
        let headers = rule.key.headers.iter().map(|name| &**name).chain(
            ["origin", "x-forwarded-host"].into_iter().filter(|name| headers.contains(name)),
        );
        let parts = [
            ("url", self.url.for_display()),
            ("route", part(&self.route_name).to_str_lossy().into()),
            ("cluster", self.cluster().to_str_lossy().into()),
            ("audience", <&str>::from(rule.audience()).into()),
            ("headers", headers.collect::<Vec<_>>().join(" ")),
            ("cookies", names(&rule.key.cookies)),
            ("generation", rule.key.generation.as_deref().unwrap_or_default().into()),
        ];
        let given = parts.iter().filter(|(_, value)| !value.is_empty());
        given
            .map(|(name, value)| format!("{name}=\"{}\"", value.escape_default()))
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub fn digest(&self) -> Digest {
        self.digests().1
    }

    pub fn family(&self) -> Digest {
        self.digests().0
    }

    /// Of the pushed key that may answer this request.
    pub fn pushed_digest(&self) -> Option<Digest> {
        self.takes_pushed.then(|| self.digest_up_to(self.pushed_len))
    }

    fn digests(&self) -> &(Digest, Digest) {
        self.digests.get_or_init(|| (self.digest_up_to(self.family_len), self.parts.digest()))
    }

    fn digest_up_to(&self, len: usize) -> Digest {
        Digest::of(self.as_bytes().get(..len).unwrap_or_default())
    }

    pub fn is_pushed(&self) -> bool {
        self.as_bytes().len() == self.pushed_len
    }

    /// The family of the requests for `url` that have no keyed part.
    pub fn family_of(url: &Url) -> Digest {
        Parts::from_iter([url.as_bytes()]).digest()
    }
}

/// Adds the headers that origins tend to build links from. Returns whether they tell of nothing but
/// the scheme, which a pushed record leaves open.
fn push_reflected(parts: &mut Parts, headers: &Headers, url: &Url) -> bool {
    let mut is_plain = true;
    for (name, value) in headers.iter() {
        match name {
            // The URL has no scheme and drops both default ports.
            b":scheme" | b"x-forwarded-proto" | b"x-forwarded-port" | b"x-forwarded-ssl" => {}
            b":authority" if value.len() != url.host().len() => {}
            b"origin"
            | b"x-forwarded-host"
            | b"x-forwarded-prefix"
            | b"x-forwarded-scheme"
            | b"x-host"
            | b"x-original-host"
            | b"x-envoy-original-dst-host" => is_plain = false,
            b"forwarded" => {
                for pair in forwarded_pairs(value) {
                    is_plain &= pair.starts_with(b"proto=");
                    parts.push(name);
                    parts.push(pair);
                }
                continue;
            }
            _ => continue,
        }
        parts.push(name);
        parts.push(value);
    }
    is_plain
}

/// What `Forwarded` (RFC 7239) says besides addresses, which would give each client its own entry.
fn forwarded_pairs(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    // Some origins find `host=` anywhere, as in `for=host=a`.
    let is_address = |pair: &[u8]| {
        pair.rsplit_once_str("=").is_some_and(|(name, _)| {
            name.eq_ignore_ascii_case(b"for") || name.eq_ignore_ascii_case(b"by")
        })
    };
    let pairs = value.split(|byte| matches!(byte, b',' | b';')).map(<[u8]>::trim_ascii);
    pairs.filter(move |pair| !is_address(pair))
}

fn push_caller_parts(
    parts: &mut Parts,
    headers: &Headers,
    rule: &Rule,
    surroundings: &impl Surroundings,
) -> Result<(), Detail> {
    let mut push = |kind: &str, name: &[u8], value: &[u8]| {
        [kind.as_bytes(), name, value].into_iter().for_each(|part| parts.push(part));
    };
    for source in &rule.identity {
        push("identity", b"", &identify(source, headers, surroundings).ok_or(Detail::NoIdentity)?);
    }
    for name in &rule.key.headers {
        headers.all(name).for_each(|value| push("header", name.as_ref(), value));
    }
    if !rule.key.cookies.is_empty() {
        let is_keyed = |(name, _): &(&[u8], _)| Glob::any_matches(&rule.key.cookies, name);
        let mut cookies: Vec<_> = headers.cookies().filter(is_keyed).collect();
        cookies.sort_by_key(|(name, _)| *name);
        cookies.into_iter().for_each(|(name, value)| push("cookie", name, value));
    }
    if !rule.credential_query.is_empty() {
        parameters(headers.get(":path").unwrap_or_default())
            .filter(|found| rule.is_credential_query(found.name))
            .for_each(|found| push("query", found.name, found.value));
    }
    Ok(())
}
