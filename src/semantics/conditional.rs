//! Validators, conditions and ranges (RFC 9110 §13 and §14, RFC 9111 §4.3).

use bstr::ByteSlice;
use bytes::Bytes;

use super::date;
use super::storable::connection_fields;
use crate::message::{Headers, Response};

/// The request fields that make an origin answer with less than the whole response.
pub const NARROWING_FIELDS: [&str; 4] = ["if-none-match", "if-modified-since", "range", "if-range"];

/// The conditions that ask the origin whether `stored` is still current.
pub fn validators(stored: &Response) -> impl Iterator<Item = (&'static str, &[u8])> {
    [("if-none-match", "etag"), ("if-modified-since", "last-modified")]
        .into_iter()
        .filter(|_| stored.status == 200)
        .filter_map(|(condition, field)| Some((condition, stored.headers.get(field)?)))
}

pub fn has_validators(stored: &Response) -> bool {
    validators(stored).next().is_some()
}

fn without_weakness(etag: &[u8]) -> &[u8] {
    etag.strip_prefix(b"W/").unwrap_or(etag)
}

/// Whether a 304 speaks of the response that has `stored` headers (RFC 9111 §4.3.4).
pub fn confirms(not_modified: &Headers, stored: &Headers) -> bool {
    match (not_modified.get("etag"), stored.get("etag")) {
        (Some(given), Some(held)) => without_weakness(given) == without_weakness(held),
        _ => true,
    }
}

/// `stored`, updated by a 304 (RFC 9111 §3.2). What describes the stored bytes stays as it is.
pub fn freshen(stored: &Headers, not_modified: &Headers) -> Headers {
    let describes_bytes = |name: &[u8]| {
        matches!(
            name,
            b"content-length" | b"content-encoding" | b"content-range" | b"content-type" | b"etag"
        ) && (name != b"etag" || stored.contains(name))
    };
    let is_connections = connection_fields(not_modified);
    let is_updated = |name: &[u8]| {
        not_modified.contains(name) && !describes_bytes(name) && !is_connections(name)
    };
    // An old `Date` would age the response that was just confirmed.
    let kept = stored.iter().filter(|(name, _)| !is_updated(name) && *name != b"date");
    kept.chain(not_modified.iter().filter(|(name, _)| is_updated(name))).collect()
}

/// Whether the caller already has the 200 that has these headers (RFC 9111 §4.3.2).
pub fn caller_is_current(request: &Headers, response: &Headers) -> bool {
    if request.contains("if-none-match") {
        let etag = response.get("etag").map(without_weakness);
        return request
            .list("if-none-match")
            .any(|tag| tag == b"*" || Some(without_weakness(tag)) == etag);
    }
    let changed = || date::header(response, "last-modified").or(date::header(response, "date"));
    date::header(request, "if-modified-since")
        .is_some_and(|since| changed().is_some_and(|at| at <= since))
}

/// A 200's fields, less those that describe a body that a 304 does not have.
pub fn not_modified_fields(headers: &Headers) -> Headers {
    let is_kept =
        |name: &[u8]| !matches!(name, b"content-type" | b"content-length" | b"content-encoding");
    headers.iter().filter(|(name, _)| is_kept(name)).collect()
}

/// What `request`'s conditions and range leave of a whole response.
pub fn narrow(request: &Headers, mut response: Response) -> Response {
    if response.status != 200 {
        return response;
    }
    if caller_is_current(request, &response.headers) {
        let headers = not_modified_fields(&response.headers);
        return Response { status: 304, headers, body: Bytes::new() };
    }
    let size = response.body.len();
    let Some(wanted) = single_range(request, &response.headers).filter(|_| size > 0) else {
        return response;
    };
    let range = wanted.validate(size as u64).ok().and_then(|ranges| {
        let range = ranges.first()?;
        let (first, last) =
            (usize::try_from(*range.start()).ok()?, usize::try_from(*range.end()).ok()?);
        (first <= last && last < size).then_some((first, last))
    });
    match range {
        Some((first, last)) => {
            response.headers.set("content-range", format!("bytes {first}-{last}/{size}"));
            Response { status: 206, body: response.body.slice(first..=last), ..response }
        }
        None => {
            let mut refusal = Response::text(416, "the range is not satisfiable");
            refusal.headers.push("content-range", format!("bytes */{size}"));
            refusal
        }
    }
}

/// Several ranges, or a malformed one, get the whole response, as §14.2 allows.
fn single_range(request: &Headers, stored: &Headers) -> Option<http_range_header::ParsedRanges> {
    let range = request.get("range").filter(|range| !range.contains(&b','))?;
    let still_applies = request.get("if-range").is_none_or(|validator| match validator {
        [b'"', ..] => stored.get("etag") == Some(validator),
        _ => stored.get("last-modified") == Some(validator),
    });
    let applies = still_applies && request.get(":method") != Some(b"HEAD");
    http_range_header::parse_range_header(range.to_str().ok().filter(|_| applies)?).ok()
}
