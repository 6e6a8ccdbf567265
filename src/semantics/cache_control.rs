//! `Cache-Control` (RFC 9111 §5.2, RFC 5861) and `CDN-Cache-Control` (RFC 9213).

use std::time::Duration;

use bstr::ByteSlice;
use sfv::{BareItem, Dictionary, ListEntry};

use crate::message::Headers;

/// What RFC 9111 §1.2.2 puts in place of any greater number of seconds.
pub const FOREVER: Duration = Duration::from_secs(1 << 31);

/// The directives of a request or a response. Where they conflict or are malformed, the reading
/// that caches less wins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Directives {
    pub max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
    pub max_stale: Option<Duration>,
    pub min_fresh: Option<Duration>,
    pub stale_while_revalidate: Option<Duration>,
    pub stale_if_error: Option<Duration>,
    pub no_store: bool,
    /// With a list of fields too, like `private`: the whole response is held to it.
    pub no_cache: bool,
    pub private: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub proxy_revalidate: bool,
    pub must_understand: bool,
    pub only_if_cached: bool,
    /// They came from `CDN-Cache-Control`, so `Expires` does not count.
    pub is_targeted: bool,
}

impl Directives {
    pub fn of_request(headers: &Headers) -> Self {
        let mut directives = Self::default();
        for directive in headers.list("cache-control").flat_map(directives_in) {
            let (name, argument) = match directive.split_once_str("=") {
                Some((name, argument)) => (name, Some(seconds(argument).unwrap_or_default())),
                None => (directive, None),
            };
            directives.add(&name.trim_ascii().to_ascii_lowercase(), argument);
        }
        directives
    }

    pub fn of_response(headers: &Headers) -> Self {
        Self::targeted(headers).unwrap_or_else(|| {
            let mut directives = Self::of_request(headers);
            directives.no_cache |= !headers.contains("cache-control")
                && headers.list("pragma").any(|pragma| pragma.eq_ignore_ascii_case(b"no-cache"));
            directives
        })
    }

    /// `None` if the field is absent, empty or malformed, which leaves `Cache-Control` in charge.
    fn targeted(headers: &Headers) -> Option<Self> {
        let field = headers.joined("cdn-cache-control")?.to_ascii_lowercase();
        let members: Dictionary = sfv::Parser::new(&field).parse().ok()?;
        let mut directives = Self { is_targeted: true, ..Self::default() };
        for (name, member) in &members {
            let (value, parameters) = match member {
                ListEntry::Item(item) => (Some(&item.bare_item), &item.params),
                ListEntry::InnerList(list) => (None, &list.params),
            };
            directives.add_targeted(name.as_str().as_bytes(), value)?;
            // The same slip as in `Cache-Control`.
            directives.private |= parameters.contains_key("private");
            directives.no_store |= parameters.contains_key("no-store");
            directives.no_cache |= parameters.contains_key("no-cache");
        }
        (!members.is_empty()).then_some(directives)
    }

    /// `None` if the value is of a type that makes the whole field malformed.
    fn add_targeted(&mut self, name: &[u8], value: Option<&BareItem>) -> Option<()> {
        match value {
            Some(&BareItem::Integer(number)) => {
                let seconds = u64::try_from(i64::from(number)).ok()?;
                self.add(name, Some(Duration::from_secs(seconds).min(FOREVER)));
            }
            _ if name == b"max-age" || name == b"s-maxage" => return None,
            Some(BareItem::Boolean(false)) => {}
            _ => self.add(name, None),
        }
        Some(())
    }

    fn add(&mut self, name: &[u8], argument: Option<Duration>) {
        let keep_least = |held: &mut Option<Duration>, if_bare: Duration| {
            let given = argument.unwrap_or(if_bare);
            *held = Some(held.map_or(given, |held| held.min(given)));
        };
        match name {
            b"max-age" => keep_least(&mut self.max_age, Duration::ZERO),
            b"s-maxage" => keep_least(&mut self.s_maxage, Duration::ZERO),
            b"max-stale" => keep_least(&mut self.max_stale, FOREVER),
            b"min-fresh" => self.min_fresh = self.min_fresh.max(argument),
            b"stale-while-revalidate" => {
                keep_least(&mut self.stale_while_revalidate, Duration::ZERO);
            }
            b"stale-if-error" => keep_least(&mut self.stale_if_error, Duration::ZERO),
            b"no-store" => self.no_store = true,
            b"no-cache" => self.no_cache = true,
            b"private" => self.private = true,
            b"public" => self.public = true,
            b"must-revalidate" => self.must_revalidate = true,
            b"proxy-revalidate" => self.proxy_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"only-if-cached" => self.only_if_cached = true,
            _ => {}
        }
    }
}

/// `max-age=60; private` and `no-store no-cache` are slips, but ignoring half of one would leak.
fn directives_in(member: &[u8]) -> impl Iterator<Item = &[u8]> {
    let separators: &[u8] = match member {
        _ if member.contains(&b'"') => b"",
        _ if member.windows(2).any(|pair| pair == b" =") => b";",
        _ => b"; ",
    };
    member.split(|byte| separators.contains(byte))
}

/// delta-seconds (RFC 9111 §1.2.2), quoted or not.
pub fn seconds(text: &[u8]) -> Option<Duration> {
    let digits = match text {
        [b'"', digits @ .., b'"'] => digits,
        digits => digits,
    };
    let total = digits.iter().try_fold(0_u64, |total, &byte| {
        let digit = char::from(byte).to_digit(10)?;
        Some(total.saturating_mul(10).saturating_add(digit.into()))
    })?;
    (!digits.is_empty()).then(|| Duration::from_secs(total).min(FOREVER))
}
