//! Names a response among those for its URL, the same way in every proxy.
//!
//! The name depends on the response's `Vary`, which a proxy that holds nothing can only guess. The
//! tier corrects a wrong guess. Since the name covers the guess, one can never find a wrong answer.

use bytes::Bytes;

use super::VariantId;
use crate::digest::Parts;
use crate::message::{Headers, list_members};
use crate::request::Key;
use crate::semantics::vary::{Codings, Selector, digest_values};

/// Stands for the codings that a request accepts. No field has this name.
const CODINGS: &[u8] = b":codings";

/// What `selector` goes by, as the tier keeps it.
pub fn vary(selector: &Selector) -> Bytes {
    let codings = (selector.needs != Codings::NONE).then_some(CODINGS);
    bstr::join(",", selector.fields.iter().map(Vec::as_slice).chain(codings)).into()
}

pub fn id(key: &Key, request: &Headers, vary: &[u8]) -> VariantId {
    let fields: Vec<_> = list_members(vary).map(Vec::from).collect();
    let mut parts = Parts::from_iter([key.digest().0.as_slice(), vary]);
    parts.push_optional(digest_values(&fields, request).map(|digest| digest.0));
    parts.push_optional(fields.iter().any(|field| field == CODINGS).then_some([key.codings.0]));
    parts.digest().0.first_chunk().copied().unwrap_or_default()
}
