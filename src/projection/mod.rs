//! Many answers from one stored JSON document: some of its fields, or several documents at once.
//!
//! Nothing is ever re-encoded. An answer is made of slices of the origin's text, so numbers and
//! strings reach the caller exactly as they were written.

mod batch;
mod document;
mod ending;
mod fields;
mod ids;
mod memo;
mod representation;
mod select;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests;

pub use self::batch::{Outcome, assemble};
pub use self::document::{Document, MAX_DOCUMENT_LEN};
pub use self::ending::Ending;
pub use self::fields::Fields;
pub use self::ids::{Template, parse_ids};
pub use self::memo::Memo;
pub use self::representation::{Coding, is_projectable, projected_headers, strong_etag};
use crate::url::parameters;

/// Why a request's fields or ids are refused. Callers' text is never repeated.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("more than the limit of {} fields", fields::MAX_FIELDS)]
    TooManyFields,
    #[error("a field is deeper than the limit of {} levels", fields::MAX_DEPTH)]
    TooDeep,
    #[error("a field has an empty name; write it as in name.first")]
    EmptyName,
    #[error("more than the limit of {} ids", ids::MAX_IDS)]
    TooManyIds,
    #[error("id number {0} is longer than the limit of {max} bytes", max = ids::MAX_ID_LEN)]
    LongId(usize),
    #[error("id number {0} is not allowed by `batch.id_pattern`")]
    ForbiddenId(usize),
}

/// The decoded values of a query parameter, as one comma-separated list. `None` if it is absent.
pub fn listed(target: &[u8], name: &str) -> Option<Vec<u8>> {
    let mut list: Option<Vec<u8>> = None;
    for found in parameters(target).filter(|found| found.name == name.as_bytes()) {
        let list = list.get_or_insert_with(|| Vec::with_capacity(found.value.len() + 1));
        list.extend(percent_encoding::percent_decode(found.value).chain([b',']));
    }
    list
}

fn members(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}
