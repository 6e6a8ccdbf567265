//! Purges by tag, by prefix and of everything, indexed so that judging a record costs the same however
//! many there have been.

use std::collections::{BTreeSet, HashMap};

use hotcache::tier::{Position, Purge, Record, Selector};

/// Past this many distinct tags and prefixes, the oldest purge becomes a purge of everything.
pub const MAX_MARKS: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Untouched,
    SoftPurged,
    Purged,
}

#[derive(Default)]
pub struct Marks {
    floor: Position,
    tags: HashMap<Vec<u8>, Mark>,
    groups: HashMap<Vec<u8>, Mark>,
    prefixes: HashMap<Vec<u8>, Mark>,
    prefix_lengths: BTreeSet<usize>,
}

#[derive(Clone, Copy, Default)]
struct Mark {
    hard: Position,
    soft: Position,
}

impl Marks {
    pub fn add(&mut self, purge: &Purge, position: Position) {
        let mark = match &purge.selector {
            Selector::Url { .. } => return,
            Selector::Tag(tag) => self.tags.entry(tag.to_vec()).or_default(),
            Selector::Prefix(prefix) => self.prefix(prefix.as_bytes()),
            Selector::All => self.prefix(b""),
            Selector::Group { host, tag } => self.groups.entry(group(host, tag)).or_default(),
        };
        let latest = if purge.soft { &mut mark.soft } else { &mut mark.hard };
        *latest = position.max(*latest);
    }

    pub fn raise_floor(&mut self, floor: Position) {
        self.floor = floor;
        if self.tags.len() + self.groups.len() + self.prefixes.len() > 2 * MAX_MARKS {
            for marks in [&mut self.tags, &mut self.groups, &mut self.prefixes] {
                marks.retain(|_, mark| mark.hard.max(mark.soft) > floor);
            }
        }
    }

    pub fn verdict(&self, record: &Record) -> Verdict {
        let url = record.url.as_bytes();
        let prefixes =
            self.prefix_lengths.range(..=url.len()).map(|&len| self.prefixes.get(&url[..len]));
        let tags = record.tags.iter().map(|tag| self.tags.get(&tag[..]));
        let groups = record.tags.iter().filter(|_| !self.groups.is_empty());
        let groups = groups.map(|tag| self.groups.get(&group(record.url.host(), tag)));
        let floor = Mark { hard: self.floor, ..Mark::default() };
        let verdicts = prefixes.chain(tags).chain(groups).flatten().chain([&floor]).map(|mark| {
            match record.since {
                since if since < mark.hard => Verdict::Purged,
                since if since < mark.soft => Verdict::SoftPurged,
                _ => Verdict::Untouched,
            }
        });
        verdicts.fold(Verdict::Untouched, Verdict::max)
    }

    fn prefix(&mut self, prefix: &[u8]) -> &mut Mark {
        self.prefix_lengths.insert(prefix.len());
        self.prefixes.entry(prefix.to_vec()).or_default()
    }
}

fn group(host: &[u8], tag: &[u8]) -> Vec<u8> {
    [host, b"/", tag].concat()
}
