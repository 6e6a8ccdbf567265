//! What projecting does to a response's coding and headers.

use std::io::{Read, Write};

use bstr::ByteSlice;
use bytes::Bytes;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::{Document, Fields, MAX_DOCUMENT_LEN};
use crate::message::Headers;

/// The content codings that a document may arrive in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Coding {
    Identity,
    Gzip,
}

impl Coding {
    pub fn of(response: &Headers) -> Option<Self> {
        let mut names = response.list("content-encoding");
        match (names.next(), names.next()) {
            (None, _) => Some(Self::Identity),
            (Some(name), None) if name.eq_ignore_ascii_case(b"identity") => Some(Self::Identity),
            (Some(name), None) if name.eq_ignore_ascii_case(b"gzip") => Some(Self::Gzip),
            _ => None,
        }
    }

    pub fn open(self, body: &Bytes) -> Option<Document> {
        if self == Self::Identity {
            return Document::parse(body.clone());
        }
        let mut text = Vec::new();
        let inflater = MultiGzDecoder::new(body.as_ref());
        inflater.take(MAX_DOCUMENT_LEN as u64 + 1).read_to_end(&mut text).ok()?;
        text.shrink_to_fit();
        Document::parse(text.into())
    }

    pub fn apply(self, text: Vec<u8>) -> Option<Vec<u8>> {
        if self == Self::Identity {
            return Some(text);
        }
        let mut deflater = GzEncoder::new(Vec::new(), Compression::fast());
        deflater.write_all(&text).and_then(|()| deflater.finish()).ok()
    }
}

/// Whether a response says that it is a whole JSON document.
pub fn is_projectable(status: u16, headers: &Headers) -> bool {
    let media_type = headers.get("content-type").unwrap_or_default();
    let essence = media_type.split_once_str(";").map_or(media_type, |(essence, _)| essence);
    let ending = essence.trim_ascii().last_chunk::<5>();
    status == 200
        && ending
            .is_some_and(|end| [b"/json", b"+json"].iter().any(|e| end.eq_ignore_ascii_case(*e)))
}

/// Makes a document's headers into those of a projection of it.
///
/// The validator comes from the document's own, so that a miss can send it ahead of the body. It is
/// weak because a miss keeps the origin's coding and a hit does not.
pub fn projected_headers(headers: &mut Headers, fields: &Fields) {
    let etag = headers.get("etag").map(|etag| xxh3_128_with_seed(etag, fields.digest()));
    headers.retain(|name, _| {
        !(name.ends_with(b"digest")
            || matches!(name, b"accept-ranges" | b"content-length" | b"content-location")
            || matches!(name, b"content-md5" | b"etag"))
    });
    headers.extend(etag.map(|digest| ("etag", format!("W/\"{digest:032x}\""))));
}

pub fn strong_etag(body: &[u8]) -> String {
    format!("\"{:032x}\"", xxh3_128(body))
}
