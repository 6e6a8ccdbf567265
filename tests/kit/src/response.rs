//! A response, and what its `Cache-Status` says.

use std::fmt;

use bytes::Bytes;
use hyper::HeaderMap;
use serde_json::Value;

#[derive(Clone)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl Response {
    /// The first value of a header. For one that is not text, use `headers`.
    pub fn header(&self, name: &str) -> Option<&str> {
        text_field(&self.headers, name)
    }

    /// Every value of a header, whether repeated or joined with commas.
    pub fn list(&self, name: &str) -> Vec<&str> {
        let lines = self.headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
        lines.flat_map(|line| line.split(',')).map(str::trim).collect()
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("the body is not UTF-8")
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    pub fn age(&self) -> Option<u64> {
        self.header("age")?.parse().ok()
    }

    /// The member of `Cache-Status` added by the cache nearest the client; empty if there is none.
    pub fn cache_status(&self) -> &str {
        self.list("cache-status")
            .into_iter()
            .rfind(|member| member.starts_with("hotcache"))
            .unwrap_or("")
    }

    /// A parameter of `Cache-Status`, such as `fwd` or `detail`. A flag gives `Some("")`.
    pub fn cache_param(&self, name: &str) -> Option<&str> {
        self.cache_status().split(';').skip(1).map(str::trim).find_map(|parameter| {
            let (key, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            (key == name).then_some(value.trim_matches('"'))
        })
    }

    /// Answered from the store without asking the origin, fresh or stale.
    pub fn is_hit(&self) -> bool {
        self.cache_param("hit").is_some()
    }

    pub fn is_stored(&self) -> bool {
        self.cache_param("stored").is_some()
    }

    pub fn is_collapsed(&self) -> bool {
        self.cache_param("collapsed").is_some()
    }

    pub fn detail(&self) -> Option<&str> {
        self.cache_param("detail")
    }

    #[track_caller]
    pub fn assert_status(&self, status: u16) -> &Self {
        self.check(self.status == status, format_args!("status {status}"))
    }

    #[track_caller]
    pub fn assert_body(&self, body: impl AsRef<[u8]>) -> &Self {
        self.check(self.body == body.as_ref(), format_args!("the body {}", excerpt(body.as_ref())))
    }

    /// The header appears exactly once, with this value.
    #[track_caller]
    pub fn assert_header(&self, name: &str, value: impl AsRef<[u8]>) -> &Self {
        let matches =
            self.headers.get_all(name).iter().map(|found| found.as_bytes()).eq([value.as_ref()]);
        self.check(matches, format_args!("one `{name}` of {}", excerpt(value.as_ref())))
    }

    #[track_caller]
    pub fn assert_no_header(&self, name: &str) -> &Self {
        self.check(!self.headers.contains_key(name), format_args!("no `{name}`"))
    }

    #[track_caller]
    pub fn assert_hit(&self) -> &Self {
        self.check(self.is_hit(), format_args!("a hit"))
    }

    /// Anything but a hit: a miss, a revalidation or a bypass.
    #[track_caller]
    pub fn assert_forwarded(&self) -> &Self {
        self.check(self.cache_param("fwd").is_some(), format_args!("a forwarded request"))
    }

    #[track_caller]
    pub fn assert_stored(&self) -> &Self {
        self.assert_forwarded().check(self.is_stored(), format_args!("the response to be stored"))
    }

    #[track_caller]
    pub fn assert_not_stored(&self) -> &Self {
        self.assert_forwarded()
            .check(!self.is_stored(), format_args!("the response not to be stored"))
    }

    #[track_caller]
    pub fn assert_fwd(&self, reason: &str) -> &Self {
        self.check(self.cache_param("fwd") == Some(reason), format_args!("fwd={reason}"))
    }

    #[track_caller]
    pub fn assert_detail(&self, detail: &str) -> &Self {
        self.check(self.detail() == Some(detail), format_args!("detail={detail}"))
    }

    #[track_caller]
    fn check(&self, holds: bool, expected: fmt::Arguments) -> &Self {
        assert!(holds, "expected {expected}, got {self:?}");
        self
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {:?} {}", self.status, self.headers, excerpt(&self.body))
    }
}

fn excerpt(bytes: &[u8]) -> String {
    format!("\"{}\" ({} bytes)", bytes[..bytes.len().min(300)].escape_ascii(), bytes.len())
}

pub(crate) fn text_field<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
