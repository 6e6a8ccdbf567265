//! Which requests a stored response may answer (RFC 9111 §4.1).
//!
//! `Accept-Encoding` is not compared as text. A response answers every request that accepts its
//! coding, so browsers that list different codings share an entry.

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::cache_status::Detail;
use crate::digest::{Digest, Parts};
use crate::message::{Headers, list_members};

const MAX_FIELDS: usize = 32;
const CODINGS_FIELD: &[u8] = b"accept-encoding";
const KNOWN_CODINGS: [&[u8]; 4] = [b"gzip", b"br", b"zstd", b"deflate"];

/// A set of content codings, a bit for each of [`KNOWN_CODINGS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Codings(pub u8);

impl Codings {
    pub const NONE: Self = Self(0);
    pub const GZIP: Self = Self(1);
    const ALL_KNOWN: Self = Self(0b1111);
    /// Stands for "takes no gzip". What was fetched for such a caller may be uncompressed for that
    /// reason alone, and is not given to those who could have had it smaller.
    const PLAIN: Self = Self(0b1_0000);

    pub fn accepted_by(request: &Headers) -> Self {
        let (mut accepted, mut refused) = (0, 0);
        for member in request.list(CODINGS_FIELD) {
            let (name, weight) = member.split_once_str(";").unwrap_or((member, b""));
            let is_refused = !weight.is_empty() && !weight.iter().any(|b| matches!(b, b'1'..=b'9'));
            match (name.trim_ascii(), is_refused) {
                (b"*", false) => accepted |= Self::ALL_KNOWN.0,
                (name, false) => accepted |= Self::named(name).0,
                (name, true) => refused |= Self::named(name).0,
            }
        }
        let codings = Self(accepted & !refused);
        if codings.includes(Self::GZIP) { codings } else { Self(codings.0 | Self::PLAIN.0) }
    }

    fn named(name: &[u8]) -> Self {
        let position = KNOWN_CODINGS.iter().position(|known| name.eq_ignore_ascii_case(known));
        position.map_or(Self::NONE, |position| Self(1 << position))
    }

    pub fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// The requests that one response answers, among those that share its key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selector {
    /// Sorted and in lower case.
    pub fields: Vec<Vec<u8>>,
    /// Of those fields' values, which may be credentials. `None` if there are no fields.
    pub values: Option<Digest>,
    pub needs: Codings,
}

impl Selector {
    pub fn new(request: &Headers, response: &Headers) -> Result<Self, Detail> {
        let mut fields: Vec<_> = response.list("vary").map(<[u8]>::to_ascii_lowercase).collect();
        fields.sort_unstable();
        fields.dedup();
        if fields.len() > MAX_FIELDS || fields.iter().any(|field| field == b"*") {
            return Err(Detail::Vary);
        }
        let accepted = Codings::accepted_by(request);
        let varies_by_coding = fields.extract_if(.., |field| field == CODINGS_FIELD).count() > 0;
        let coding = response.joined("content-encoding").filter(|name| name != b"identity");
        let needs = match coding.map(|name| Codings::named(&name)) {
            None if varies_by_coding && accepted.includes(Codings::PLAIN) => Some(Codings::PLAIN),
            None => Some(Codings::NONE),
            // With or without `Vary`: origins forget it, and the result is unreadable.
            Some(known) if known != Codings::NONE && accepted.includes(known) => Some(known),
            Some(_) => None,
        };
        // A coding that is unknown, or was not asked for, goes only to those who ask in the same words.
        fields.extend(needs.is_none().then(|| CODINGS_FIELD.into()));
        fields.sort_unstable();
        let values = digest_values(&fields, request);
        Ok(Self { fields, values, needs: needs.unwrap_or(Codings::NONE) })
    }

    pub fn matches(&self, request: &Headers, accepted: Codings) -> bool {
        accepted.includes(self.needs) && self.values == digest_values(&self.fields, request)
    }
}

pub fn digest_values(fields: &[Vec<u8>], request: &Headers) -> Option<Digest> {
    if fields.is_empty() {
        return None;
    }
    let mut parts = Parts::default();
    for field in fields {
        parts.push(field);
        parts.push_optional(request.joined(field).map(|value| normalise(field, value)));
    }
    Some(parts.digest())
}

fn normalise(field: &[u8], value: Vec<u8>) -> Vec<u8> {
    match field {
        b"authorization" | b"cookie" | b"referer" | b"user-agent" => value,
        b"accept-language" | b"accept-charset" => {
            value.iter().filter(|b| !b.is_ascii_whitespace()).map(u8::to_ascii_lowercase).collect()
        }
        _ => bstr::join(",", list_members(&value)),
    }
}
