//! The names by which a response asks to be purged.

use sfv::{List, ListEntry};

use super::cache_status::Detail;
use crate::message::Headers;

/// Each tag costs a shared read after a purge by tag.
pub const MAX_TAGS: usize = 256;
pub const MAX_TAG_LEN: usize = 1024;

pub type Tag = Vec<u8>;

pub fn is_tag_field(name: &[u8]) -> bool {
    matches!(name, b"cache-groups" | b"surrogate-key" | b"cache-tag")
}

/// Refuses a response whose tags do not all fit: dropping one would let it outlive a purge.
pub fn of_response(headers: &Headers) -> Result<Vec<Tag>, Detail> {
    let surrogate =
        headers.all("surrogate-key").flat_map(|keys| keys.split(u8::is_ascii_whitespace));
    let plain = surrogate.chain(headers.list("cache-tag")).filter(|tag| !tag.is_empty());
    let mut tags: Vec<Tag> = plain.map(Vec::from).chain(groups(headers, "cache-groups")).collect();
    tags.sort_unstable();
    tags.dedup();
    let fits = tags.len() <= MAX_TAGS && tags.iter().all(|tag| tag.len() <= MAX_TAG_LEN);
    fits.then_some(tags).ok_or(Detail::TooManyTags)
}

/// A list of strings (RFC 9875). Bare tokens are taken too, since that is the usual slip.
pub fn groups(headers: &Headers, field: &str) -> Vec<Tag> {
    let members =
        headers.joined(field).and_then(|text| sfv::Parser::new(&text).parse::<List>().ok());
    let name = |member: &ListEntry| {
        let ListEntry::Item(item) = member else { return None };
        let string = item.bare_item.as_string().map(|string| string.as_str());
        Some(string.or(item.bare_item.as_token().map(|token| token.as_str()))?.into())
    };
    members.iter().flatten().filter_map(name).collect()
}
