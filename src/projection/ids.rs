//! A batch's ids, and the paths that they stand for.

use std::collections::HashSet;
use std::str::FromStr;

use bstr::ByteSlice;
use foldhash::fast::FixedState;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::{Deserialize, Serialize};

use super::{Malformed, members};
use crate::config::{Path, Pattern};

pub(super) const MAX_IDS: usize = 1000;
pub(super) const MAX_ID_LEN: usize = 256;
/// What clients leave as it is in a path, so that an item is named as its single request would be.
const ENCODED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b':').remove(b'@');

/// The distinct ids in `list`, in order.
pub fn parse_ids<'a>(list: &'a [u8], pattern: Option<&Pattern>) -> Result<Vec<&'a str>, Malformed> {
    let mut ids = Vec::new();
    let mut seen = HashSet::with_capacity_and_hasher(64, FixedState::default());
    for (number, id) in (1..).zip(members(list)) {
        if number > MAX_IDS {
            return Err(Malformed::TooManyIds);
        } else if id.len() > MAX_ID_LEN {
            return Err(Malformed::LongId(number));
        }
        let text = id.to_str().ok().filter(|_| is_allowed(id, pattern));
        let text = text.ok_or(Malformed::ForbiddenId(number))?;
        ids.extend(seen.insert(text).then_some(text));
    }
    Ok(ids)
}

fn is_allowed(id: &[u8], pattern: Option<&Pattern>) -> bool {
    let Some(pattern) = pattern else {
        return id.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_:-".contains(byte));
    };
    // Encoding is not enough for these: origins decode a path before they resolve it, some twice.
    let could_leave = |byte: &u8| b"/\\;%?#".contains(byte) || byte.is_ascii_control();
    !id.iter().any(could_leave) && !id.iter().all(|&byte| byte == b'.') && pattern.matches(id)
}

/// A path with one `{id}` in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template {
    before: Vec<u8>,
    after: Vec<u8>,
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_path = |(before, after): &(&str, &str)| {
            before.starts_with('/') && format!("{before}x{after}").parse::<Path>().is_ok()
        };
        let (before, after) = (text.split_once("{id}").filter(is_path))
            .ok_or("not a path with one `{id}` and no query, such as /profiles/{id}")?;
        Ok(Self { before: before.into(), after: after.into() })
    }
}

impl Template {
    /// The path for an id as the caller gave it.
    pub fn path_for(&self, id: &str) -> Vec<u8> {
        let encoded: std::borrow::Cow<'_, str> = percent_encode(id.as_bytes(), ENCODED).into();
        self.fill(encoded.as_bytes())
    }

    /// The path for an id as it stands in another path.
    pub fn fill(&self, id: &[u8]) -> Vec<u8> {
        [&self.before, id, &self.after].concat()
    }

    /// The inverse of [`Template::fill`].
    pub fn id_in<'a>(&self, path: &'a [u8]) -> Option<&'a [u8]> {
        let id = path.strip_prefix(self.before.as_slice())?.strip_suffix(self.after.as_slice())?;
        (!id.is_empty() && !id.contains(&b'/')).then_some(id)
    }

    /// What a route makes of this template, given that it made `rewritten` of the path for `id`.
    /// `None` if that one example could be read in more than one way.
    pub fn rewritten_as(&self, id: &[u8], rewritten: &[u8]) -> Option<Self> {
        if self.fill(id) == rewritten {
            return Some(self.clone());
        }
        let is_boundary = |byte: Option<&u8>| !byte.is_some_and(u8::is_ascii_alphanumeric);
        let splits = rewritten.find_iter(id).filter_map(|at| {
            let (before, rest) = rewritten.split_at_checked(at)?;
            Some((before, rest.get(id.len()..)?))
        });
        let mut splits = splits
            .filter(|(before, after)| is_boundary(before.last()) && is_boundary(after.first()));
        let (before, after) = splits.next().filter(|_| splits.next().is_none())?;
        // As in /shards/4/42, where the route took the shard from the id.
        let has_piece_of_id = [before, after].iter().any(|text| {
            let mut words = text.split(|byte| !byte.is_ascii_alphanumeric());
            words.any(|word| !word.is_empty() && id.contains_str(word))
        });
        (!has_piece_of_id).then(|| Self { before: before.into(), after: after.into() })
    }
}
