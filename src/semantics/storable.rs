//! Which responses may be kept, and which of their fields (RFC 9111 §3).

use bstr::ByteSlice;

use super::cache_control::Directives;
use super::cache_status::Detail;
use crate::config::{Audience, Glob, Rule};
use crate::message::Headers;

/// The reasons to refuse a response that need no arithmetic.
pub fn check(
    status: u16,
    headers: &Headers,
    given: &Directives,
    rule: &Rule,
) -> Result<(), Detail> {
    // These answer one caller or one request, whatever lifetime they claim.
    let is_about_request = matches!(status, 206 | 304 | 401 | 403 | 407 | 408 | 412 | 416 | 429);
    let is_understood =
        matches!(status, 200..=205 | 300..=303 | 307 | 308 | 400..=417 | 421 | 422 | 500..=505);
    let is_stripped = |cookie: &[u8]| {
        let name = cookie.split_once_str("=").map_or(b"".as_slice(), |(name, _)| name);
        Glob::any_matches(&rule.strip_set_cookie, name.trim_ascii())
    };
    let refusal = if status < 200 || is_about_request || given.must_understand && !is_understood {
        Detail::Status
    } else if given.no_store && !given.must_understand {
        Detail::NoStore
    } else if given.private && rule.audience() != Audience::User {
        Detail::Private
    } else if !headers.all("set-cookie").all(is_stripped) || headers.contains("set-cookie2") {
        Detail::SetCookie
    } else if headers.get("content-type").is_some_and(is_stream_type) {
        Detail::Streaming
    } else if headers.contains("trailer") {
        Detail::Trailers
    } else if ends_by_closing(status, headers) {
        Detail::Unframed
    } else {
        return Ok(());
    };
    Err(refusal)
}

/// A body that ends when its connection does looks complete even if it was cut short.
fn ends_by_closing(status: u16, headers: &Headers) -> bool {
    let framing = ["content-length", "transfer-encoding"];
    status != 204
        && headers.list("connection").any(|option| option.eq_ignore_ascii_case(b"close"))
        && !framing.iter().any(|name| headers.contains(name))
}

/// Whether a media type is of something that never ends, or ends in trailers.
pub fn is_stream_type(media_type: &[u8]) -> bool {
    ["text/event-stream", "application/grpc", "multipart/x-mixed-replace"].iter().any(|kind| {
        let start = media_type.get(..kind.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(kind.as_bytes()))
    })
}

/// RFC 9110 §7.6.1 and RFC 9111 §3.1.
pub fn is_hop_by_hop(name: &[u8]) -> bool {
    matches!(
        name,
        b"connection"
            | b"keep-alive"
            | b"proxy-authenticate"
            | b"proxy-authentication-info"
            | b"proxy-authorization"
            | b"proxy-connection"
            | b"te"
            | b"transfer-encoding"
            | b"upgrade"
    )
}

/// A test for the fields that are about the connection on which `headers` came.
pub fn connection_fields(headers: &Headers) -> impl Fn(&[u8]) -> bool {
    let named: Vec<_> = headers.list("connection").collect();
    move |name| is_hop_by_hop(name) || named.iter().any(|named| named.eq_ignore_ascii_case(name))
}

/// The fields that belong to the response itself, not to the exchange that fetched it.
pub fn kept_fields(headers: &Headers) -> Headers {
    let is_connections = connection_fields(headers);
    let is_kept = |name: &[u8]| {
        !(name.starts_with(b":")
            || name.starts_with(b"x-envoy-")
            || matches!(name, b"age" | b"content-length" | b"set-cookie" | b"x-request-id")
            || is_connections(name))
    };
    headers.iter().filter(|(name, _)| is_kept(name)).collect()
}

/// Whether a field decides how a response is cached or checked.
pub fn is_about_caching(name: &[u8]) -> bool {
    matches!(
        name,
        b"age"
            | b"cache-control"
            | b"cdn-cache-control"
            | b"date"
            | b"etag"
            | b"expires"
            | b"last-modified"
            | b"pragma"
            | b"vary"
    ) || super::tags::is_tag_field(name)
}
