//! A callout goes straight to a cluster, past the route's rewrites and every later filter. So the
//! cache notes what those did to a fill, and does the same to the callout that refreshes it.

use std::time::Duration;

use bstr::ByteSlice;

use crate::digest::Parts;
use crate::hot::replica::SHARD_HEADER;
use crate::message::Headers;
use crate::semantics::conditional::NARROWING_FIELDS;
use crate::semantics::demand::BOUND_HEADER;
use crate::semantics::storable::is_hop_by_hop;
use crate::store::{Meta, Rewrite};
use crate::url::split_before_query;

/// Whether a request field belongs to one exchange, so is neither compared nor replayed.
fn is_incidental(name: &[u8]) -> bool {
    const PREFIXES: [&[u8]; 5] = [b":", b"x-envoy-", b"x-b3-", b"x-datadog-", b"ot-"];
    matches!(
        name,
        b"b3"
            | b"baggage"
            | b"content-length"
            | b"grpc-trace-bin"
            | b"sw8"
            | b"traceparent"
            | b"tracestate"
            | b"uber-trace-id"
            | b"x-amzn-trace-id"
            | b"x-client-trace-id"
            | b"x-cloud-trace-context"
            | b"x-ot-span-context"
            | b"x-request-id"
    ) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || NARROWING_FIELDS.iter().any(|field| field.as_bytes() == name)
        || name == SHARD_HEADER.as_bytes()
        || is_hop_by_hop(name) && name != b"proxy-authorization"
}

pub fn lasting(headers: &Headers) -> impl Iterator<Item = (&[u8], &[u8])> {
    headers.iter().filter(|(name, _)| !is_incidental(name))
}

/// Another cache behind this one must keep to the caller's bound too, so these always go along.
pub fn is_demand(name: &[u8]) -> bool {
    name == BOUND_HEADER.as_bytes() || name == b"cache-control"
}

/// A short hash of a field's name.
pub type NameHash = [u8; 4];

pub fn name_hash(seed: u64, name: &[u8]) -> NameHash {
    let [a, b, c, d, ..] = xxhash_rust::xxh3::xxh3_64_with_seed(name, seed).to_le_bytes();
    [a, b, c, d]
}

/// For [`Meta::sent`].
pub fn names_sent(request: &Headers, seed: u64) -> Vec<NameHash> {
    lasting(request).map(|(name, _)| name_hash(seed, name)).collect()
}

/// The difference between a request as it left this filter and as it left Envoy.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub rewrite: Rewrite,
    pub set: Headers,
    pub removed: Vec<Vec<u8>>,
    pub timeout: Option<Duration>,
}

impl Trace {
    /// `None` if no GET could do what the request finally did.
    pub fn between(before: &Headers, after: &Headers) -> Option<Self> {
        let changed = |before: &[u8], after: &[u8]| (before != after).then(|| after.to_vec());
        let (old_path, old_query) = split_before_query(before.get(":path")?);
        let (new_path, new_query) = split_before_query(after.get(":path")?);
        let sets_own_timeout = before
            .iter()
            .any(|(name, _)| name.starts_with(b"x-envoy-") && name.ends_with(b"-timeout-ms"));
        let mut trace = Self {
            rewrite: Rewrite {
                authority: changed(before.get(":authority")?, after.get(":authority")?),
                path: changed(old_path, new_path),
                query: changed(old_query, new_query),
                edits: None,
            },
            timeout: after
                .number("x-envoy-expected-rq-timeout-ms")
                .filter(|_| !sets_own_timeout)
                .map(Duration::from_millis),
            ..Self::default()
        };
        if !lasting(before).eq(lasting(after)) {
            trace.set =
                lasting(after).filter(|(name, _)| !before.all(name).eq(after.all(name))).collect();
            let removed = lasting(before).filter(|(name, _)| !after.contains(name));
            trace.removed = removed.map(|(name, _)| name.into()).collect();
            let edits: Parts = trace.set.iter().flat_map(|(name, value)| [name, value]).collect();
            trace.rewrite.edits = (!trace.set.is_empty()).then(|| edits.digest().short());
        }
        (after.get(":method")? == b"GET").then_some(trace)
    }
}

impl Rewrite {
    /// Whether two fills of one key asked for different resources.
    pub fn contradicts(&self, other: &Self) -> bool {
        self.path != other.path || self.authority != other.authority
    }
}

/// `trigger` as a plain GET with only the fields that the entry's fill is known to have got through.
pub fn plain_get(trigger: &Headers, meta: &Meta, seed: u64) -> Headers {
    let gets_through = |name: &[u8]| is_demand(name) || meta.sent.contains(&name_hash(seed, name));
    get_with(trigger, lasting(trigger).filter(|(name, _)| gets_through(name)))
}

/// A GET for the URL of `request`, with only these fields.
pub fn get_with<'a>(
    request: &'a Headers,
    fields: impl Iterator<Item = (&'a [u8], &'a [u8])>,
) -> Headers {
    let url =
        request.iter().filter(|(name, _)| matches!(*name, b":authority" | b":path" | b":scheme"));
    let mut get = Headers::from_iter([(":method", "GET")]);
    get.extend(url.chain(fields));
    get
}

/// The SDK sends no other callout.
pub fn is_text(request: &Headers) -> bool {
    request.iter().all(|(_, value)| value.is_utf8())
}

/// Does to `request` what Envoy did to the fill. `set` is what [`Rewrite::edits`] names.
pub fn apply(mut request: Headers, rewrite: &Rewrite, set: &Headers) -> Headers {
    if let Some(authority) = &rewrite.authority {
        request.set(":authority", authority);
    }
    if rewrite.path.is_some() || rewrite.query.is_some() {
        let (path, query) = split_before_query(request.get(":path").unwrap_or_default());
        let target =
            [rewrite.path.as_deref().unwrap_or(path), rewrite.query.as_deref().unwrap_or(query)];
        request.set(":path", target.concat());
    }
    request.retain(|name, _| !set.contains(name));
    request.extend(set.iter());
    request
}

/// Envoy hashes a callout on its `:authority` alone, which would send every refresh to one host of a
/// hash-balanced cluster. Trailing blanks change that hash, and HTTP/1.1 origins never see them.
pub fn scatter(request: &mut Headers, spread: u64) {
    let blanks = (0..12).map(|bit| if spread >> bit & 1 == 0 { b' ' } else { b'\t' });
    let authority = request.get(":authority").unwrap_or_default().iter().copied();
    request.set(":authority", authority.chain(blanks).collect::<Vec<u8>>());
}
