//! HTTP messages. Header names are lower case; values are bytes and need not be UTF-8.

use std::fmt;

use bstr::ByteSlice;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// An ordered list of header fields, pseudo-headers included.
#[derive(Clone, Default)]
pub struct Headers {
    /// Holds `name\0value\0` for each field, so a buffer from the host is used as it arrives.
    bytes: Vec<u8>,
    fields: Vec<Span>,
}

#[derive(Clone, Copy)]
struct Span {
    start: usize,
    name_len: usize,
    value_len: usize,
}

impl Span {
    fn value_start(self) -> usize {
        self.start + self.name_len + 1
    }

    fn end(self) -> usize {
        self.value_start() + self.value_len + 1
    }
}

impl Headers {
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads proxy-wasm's encoding: a count, each field's two lengths, then the fields.
    pub fn decode(bytes: Vec<u8>) -> Option<Self> {
        let Some((count, rest)) = bytes.split_first_chunk() else {
            return bytes.is_empty().then(Self::new);
        };
        let count = u32::from_le_bytes(*count) as usize;
        let (lengths, _) = rest.get(..count.checked_mul(8)?)?.as_chunks::<8>();
        let mut start = 4 + count * 8;
        let mut fields = Vec::with_capacity(count);
        for &[a, b, c, d, e, f, g, h] in lengths {
            let name_len = u32::from_le_bytes([a, b, c, d]) as usize;
            let value_len = u32::from_le_bytes([e, f, g, h]) as usize;
            fields.push(Span { start, name_len, value_len });
            start = start.checked_add(name_len)?.checked_add(value_len)?.checked_add(2)?;
        }
        (start <= bytes.len()).then_some(Self { bytes, fields })
    }

    /// The inverse of [`Headers::decode`].
    pub fn encode(&self) -> Vec<u8> {
        let word = |n: usize| u32::try_from(n).unwrap_or(u32::MAX).to_le_bytes();
        let mut out = Vec::with_capacity(4 + self.fields.len() * 8 + self.bytes.len());
        out.extend_from_slice(&word(self.fields.len()));
        for span in &self.fields {
            out.extend_from_slice(&word(span.name_len));
            out.extend_from_slice(&word(span.value_len));
        }
        for run in self.fields.chunk_by(|span, next| span.end() == next.start) {
            let bounds = run.first().zip(run.last()).map(|(first, last)| first.start..last.end());
            out.extend_from_slice(
                bounds.and_then(|bounds| self.bytes.get(bounds)).unwrap_or_default(),
            );
        }
        out
    }

    /// A copy that can take this many more fields and bytes without growing.
    pub fn with_room(&self, fields: usize, bytes: usize) -> Self {
        let mut copy = Self {
            bytes: Vec::with_capacity(self.bytes.len() + bytes),
            fields: Vec::with_capacity(self.fields.len() + fields),
        };
        copy.bytes.extend_from_slice(&self.bytes);
        copy.fields.extend_from_slice(&self.fields);
        copy
    }

    pub fn len(&self) -> usize {
        self.fields.len()
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty()
    }

    /// The length of all names and values, which is how Envoy sizes a header map.
    pub fn byte_size(&self) -> usize {
        self.fields.iter().map(|span| span.name_len + span.value_len).sum()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> + Clone {
        self.fields.iter().map(|&span| field(&self.bytes, span))
    }

    /// The first value of `name`.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&[u8]> {
        self.all(name).next()
    }

    pub fn contains(&self, name: impl AsRef<[u8]>) -> bool {
        self.get(name).is_some()
    }

    /// The value of each field line called `name`.
    pub fn all(&self, name: impl AsRef<[u8]>) -> impl Iterator<Item = &[u8]> {
        self.fields.iter().filter_map(move |&span| {
            let name = name.as_ref();
            let (found, value) = (span.name_len == name.len()).then(|| field(&self.bytes, span))?;
            (found == name).then_some(value)
        })
    }

    /// The members of a comma-separated field, over all its lines.
    pub fn list(&self, name: impl AsRef<[u8]>) -> impl Iterator<Item = &[u8]> {
        self.all(name).flat_map(list_members)
    }

    /// All lines of `name` as one value (RFC 9110 §5.3).
    pub fn joined(&self, name: impl AsRef<[u8]> + Copy) -> Option<Vec<u8>> {
        self.contains(name).then(|| bstr::join(", ", self.all(name)))
    }

    /// Each cookie's name and value. A cookie with no `=` has an empty name, as in browsers.
    pub fn cookies(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.all("cookie")
            .flat_map(|line| line.split(|&byte| byte == b';'))
            .map(<[u8]>::trim_ascii)
            .filter(|cookie| !cookie.is_empty())
            .map(|cookie| cookie.split_once_str("=").unwrap_or((b"", cookie)))
    }

    /// The `:status` pseudo-header.
    pub fn status(&self) -> Option<u16> {
        self.number(":status")?.try_into().ok()
    }

    /// The first value of `name`, if it is nothing but digits.
    pub fn number(&self, name: impl AsRef<[u8]>) -> Option<u64> {
        let digits = self.get(name).filter(|value| value.iter().all(u8::is_ascii_digit))?;
        digits.to_str().ok()?.parse().ok()
    }

    pub fn push(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (name, value) = (name.as_ref(), value.as_ref());
        let start = self.bytes.len();
        self.fields.push(Span { start, name_len: name.len(), value_len: value.len() });
        self.bytes.reserve(name.len() + value.len() + 2);
        for part in [name, value] {
            self.bytes.extend_from_slice(part);
            self.bytes.push(0);
        }
    }

    /// Replaces every line of `name`.
    pub fn set(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.remove(&name);
        self.push(name, value);
    }

    pub fn remove(&mut self, name: impl AsRef<[u8]>) {
        self.retain(|found, _| found != name.as_ref());
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&[u8], &[u8]) -> bool) {
        self.fields.retain(|&span| {
            let (name, value) = field(&self.bytes, span);
            keep(name, value)
        });
    }

    /// Whether every field is fit to send. Envoy checks nothing in a local reply, so fields that
    /// did not come through its codecs must pass this first.
    pub fn is_well_formed(&self) -> bool {
        self.iter().all(|(name, value)| is_field_name(name) && is_field_value(value))
    }
}

fn field(bytes: &[u8], span: Span) -> (&[u8], &[u8]) {
    let part = |start, len| bytes.get(start..start + len).unwrap_or_default();
    (part(span.start, span.name_len), part(span.value_start(), span.value_len))
}

/// A token (RFC 9110 §5.6.2) in lower case.
pub fn is_field_name(name: &[u8]) -> bool {
    let is_allowed = |byte: &u8| {
        byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"!#$%&'*+-.^_`|~".contains(byte)
    };
    !name.is_empty() && name.iter().all(is_allowed)
}

pub fn is_field_value(value: &[u8]) -> bool {
    value.iter().all(|&byte| byte == b'\t' || !byte.is_ascii_control())
}

/// Splits at commas outside quoted strings, and drops empty members (RFC 9110 §5.6.1).
pub fn list_members(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (mut quoted, mut escaped) = (false, false);
    let is_separator = move |&byte: &u8| {
        let is_literal = std::mem::take(&mut escaped);
        match byte {
            b'\\' if quoted && !is_literal => escaped = true,
            b'"' if !is_literal => quoted = !quoted,
            _ => {}
        }
        byte == b',' && !quoted
    };
    value.split(is_separator).map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> Extend<(N, V)> for Headers {
    fn extend<I: IntoIterator<Item = (N, V)>>(&mut self, fields: I) {
        fields.into_iter().for_each(|(name, value)| self.push(name, value));
    }
}

impl<N: AsRef<[u8]>, V: AsRef<[u8]>> FromIterator<(N, V)> for Headers {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(fields: I) -> Self {
        let mut headers = Self::new();
        headers.extend(fields);
        headers
    }
}

impl PartialEq for Headers {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Eq for Headers {}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(n, v)| (n.as_bstr(), v.as_bstr()))).finish()
    }
}

impl Serialize for Headers {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.encode())
    }
}

impl<'de> Deserialize<'de> for Headers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::decode(<&[u8]>::deserialize(deserializer)?.to_vec())
            .ok_or_else(|| de::Error::custom("malformed header list"))
    }
}

/// A complete response. `headers` holds no pseudo-header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    pub status: u16,
    pub headers: Headers,
    pub body: Bytes,
}

impl Response {
    /// One of the cache's own answers, which nothing downstream should keep.
    pub fn own(status: u16, content_type: &str, body: impl Into<Bytes>) -> Self {
        let headers = [
            ("content-type", content_type),
            ("cache-control", "no-store"),
            ("x-content-type-options", "nosniff"),
        ];
        Self { status, headers: headers.into_iter().collect(), body: body.into() }
    }

    pub fn text(status: u16, message: impl fmt::Display) -> Self {
        Self::own(status, "text/plain; charset=utf-8", format!("{message}\n"))
    }
}
