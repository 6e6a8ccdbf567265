//! A list such as `id,name.first,jobs.title`, as a tree.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Malformed, members};

pub(super) const MAX_FIELDS: usize = 512;
pub(super) const MAX_DEPTH: usize = 32;

/// The members wanted of an object. With none, all of it is wanted.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Fields {
    /// Sorted by length and then by name.
    members: Vec<(Box<[u8]>, Fields)>,
    /// A bit for each name's length, which rules most keys out without reading them.
    lengths: u64,
}

fn length_bit(len: usize) -> u64 {
    1 << (len % 64)
}

impl Fields {
    pub fn parse(list: &[u8]) -> Result<Self, Malformed> {
        let mut fields = Self::default();
        for (count, path) in members(list).enumerate() {
            let names = || path.split(|&byte| byte == b'.');
            if count >= MAX_FIELDS {
                return Err(Malformed::TooManyFields);
            } else if names().count() > MAX_DEPTH {
                return Err(Malformed::TooDeep);
            } else if names().any(<[u8]>::is_empty) {
                return Err(Malformed::EmptyName);
            }
            fields.add(&mut names());
        }
        Ok(fields)
    }

    fn add<'a>(&mut self, path: &mut impl Iterator<Item = &'a [u8]>) {
        let Some(name) = path.next() else {
            *self = Self::default();
            return;
        };
        match self.position(name) {
            Ok(at) => {
                let known = self.members.get_mut(at).filter(|(_, within)| !within.is_whole());
                known.into_iter().for_each(|(_, within)| within.add(path));
            }
            Err(at) => {
                let mut within = Self::default();
                within.add(path);
                self.members.insert(at, (name.into(), within));
                self.lengths |= length_bit(name.len());
            }
        }
    }

    fn position(&self, name: &[u8]) -> Result<usize, usize> {
        // Names are short, and comparing them in line is quicker than a call to `memcmp`.
        self.members.binary_search_by(|(known, _)| {
            known.len().cmp(&name.len()).then_with(|| known.iter().cmp(name))
        })
    }

    pub fn is_whole(&self) -> bool {
        self.members.is_empty()
    }

    pub(super) fn has_name_of_length(&self, len: usize) -> bool {
        self.lengths & length_bit(len) != 0
    }

    /// What is wanted of the member called `name`.
    pub(super) fn within(&self, name: &[u8]) -> Option<&Self> {
        self.members.get(self.position(name).ok()?).map(|(_, within)| within)
    }

    /// The same for lists that select the same, in every proxy.
    pub(super) fn digest(&self) -> u64 {
        self.members.iter().fold(0, |digest, (name, within)| {
            xxh3_64_with_seed(&within.digest().to_le_bytes(), xxh3_64_with_seed(name, digest))
        })
    }
}
