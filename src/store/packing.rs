//! Compression. Entries are deflated only as the store nears its limit, so memory that is free
//! buys speed, and hot copies stay ready to send either way.
//!
//! Responses from one endpoint share most of their text, so each of a few groups gets a preset
//! dictionary made of the first entries packed in it. A dictionary never changes.

use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress, Status};

use super::shared::signed;
use super::{Cas, Entry, SharedMemory, Store, StoreError, Table};

const GROUPS: usize = 8;
/// Deflate looks back 32 KiB; the rest is left to the entry itself.
const DICTIONARY_LEN: usize = 24 << 10;
const SAMPLE_LEN: usize = 4 << 10;
/// Below this, the dictionaries would cost more than they save.
const MIN_MEMORY_FOR_DICTIONARIES: u64 = 4 << 20;
/// A dictionary does little for anything longer.
const MAX_LEN_FOR_DICTIONARY: usize = 64 << 10;
const MAX_PACKED_LEN: usize = 320 << 10;
/// The longest payload for each level of deflate, so that none takes much over a millisecond.
const LEVELS: [(usize, u32); 4] =
    [(16 << 10, 6), (64 << 10, 4), (160 << 10, 2), (MAX_PACKED_LEN, 1)];
/// Setting deflate up takes longer than a whole miss, which a smaller entry could not repay.
const MIN_PACKED_LEN: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packing {
    None,
    Deflate,
    Dictionary(u16),
}

impl From<u16> for Packing {
    fn from(code: u16) -> Self {
        match code {
            0 => Self::None,
            1 => Self::Deflate,
            _ => Self::Dictionary(code - 2),
        }
    }
}

impl From<Packing> for u16 {
    fn from(packing: Packing) -> Self {
        match packing {
            Packing::None => 0,
            Packing::Deflate => 1,
            Packing::Dictionary(group) => group + 2,
        }
    }
}

#[derive(Default)]
pub(super) struct Packer {
    deflater: Option<Compress>,
    inflater: Option<Decompress>,
    groups: [Group; GROUPS],
}

#[derive(Default)]
struct Group {
    /// Empty until one is published.
    dictionary: Vec<u8>,
    samples: Vec<u8>,
}

impl Packer {
    pub fn weight(&self) -> usize {
        self.groups.iter().map(|group| group.dictionary.len() + group.samples.len()).sum()
    }
}

impl<M: SharedMemory> Store<M> {
    /// Appends `payload`, deflated, to `out`; `None` if that would not be worth unpacking.
    pub(super) fn pack(
        &mut self,
        entry: &Entry,
        payload: &[u8],
        mut out: Vec<u8>,
    ) -> Option<(Packing, Vec<u8>)> {
        let (_, level) = LEVELS.into_iter().find(|&(longest, _)| payload.len() <= longest)?;
        if !may_pay(entry) {
            return None;
        }
        let is_short = payload.len() <= MAX_LEN_FOR_DICTIONARY;
        let group = self.group_of(entry).filter(|&group| is_short && self.train(group, payload));
        let Packer { deflater, groups, .. } = &mut self.packer;
        let deflater = deflater.get_or_insert_with(|| Compress::new(Compression::default(), false));
        deflater.reset();
        deflater.set_level(Compression::new(level)).ok()?;
        if let Some(group) = group {
            deflater.set_dictionary(&groups.get(usize::from(group))?.dictionary).ok()?;
        }
        out.reserve_exact(payload.len() - payload.len() / 8);
        let status = deflater.compress_vec(payload, &mut out, FlushCompress::Finish).ok()?;
        (status == Status::StreamEnd)
            .then(|| (group.map_or(Packing::Deflate, Packing::Dictionary), out))
    }

    pub(super) fn unpack(
        &mut self,
        packing: Packing,
        packed: &[u8],
        len: usize,
    ) -> Result<Vec<u8>, StoreError> {
        if let Packing::Dictionary(group) = packing {
            self.load_dictionary(group);
        }
        let Packer { inflater, groups, .. } = &mut self.packer;
        let inflater = inflater.get_or_insert_with(|| Decompress::new(false));
        inflater.reset(false);
        if let Packing::Dictionary(group) = packing {
            let group = groups.get(usize::from(group)).ok_or(StoreError::Corrupt)?;
            inflater.set_dictionary(&group.dictionary).map_err(|_| StoreError::Corrupt)?;
        }
        // The spare room keeps the decoder in its fast loop to the end.
        let mut out = Vec::with_capacity(len.min(MAX_PACKED_LEN) + 320);
        match inflater.decompress_vec(packed, &mut out, FlushDecompress::Finish) {
            Ok(Status::StreamEnd) if out.len() == len => Ok(out),
            _ => Err(StoreError::Corrupt),
        }
    }

    /// One caller's data never goes into a dictionary, which outlives every purge.
    fn group_of(&self, entry: &Entry) -> Option<u16> {
        if entry.meta.is_per_caller || self.budget.memory < MIN_MEMORY_FOR_DICTIONARIES {
            return None;
        }
        let url = &entry.meta.url;
        let mut segments = url.path().split(|&byte| byte == b'/').skip(1);
        let section = segments.next().filter(|_| segments.next().is_some()).unwrap_or_default();
        let media_type = entry.response.headers.get("content-type").unwrap_or_default();
        let hash = self.hash(&[url.host(), section, media_type].concat());
        u16::try_from(hash % GROUPS as u64).ok()
    }

    /// Whether `group` has its dictionary. Until then, `payload` goes towards one.
    fn train(&mut self, index: u16, payload: &[u8]) -> bool {
        if self.load_dictionary(index) {
            return true;
        }
        let Some(group) = self.packer.groups.get_mut(usize::from(index)) else { return false };
        group.samples.extend(payload.iter().take(SAMPLE_LEN));
        if let Some(dictionary) = group.samples.get(..DICTIONARY_LEN)
            && self.shared.set(Table::Dictionary, index.into(), dictionary, Cas::ABSENT)
        {
            self.shared.grow(signed(DICTIONARY_LEN));
        }
        false
    }

    fn load_dictionary(&mut self, index: u16) -> bool {
        let Some(group) = self.packer.groups.get_mut(usize::from(index)) else { return false };
        if group.dictionary.is_empty() {
            let (dictionary, _) = self.shared.get(Table::Dictionary, index.into());
            if !dictionary.is_empty() {
                *group = Group { dictionary, samples: Vec::new() };
            }
        }
        !group.dictionary.is_empty()
    }
}

pub(super) fn may_pay(entry: &Entry) -> bool {
    let body = &entry.response.body;
    (MIN_PACKED_LEN..=MAX_PACKED_LEN).contains(&body.len()) && !looks_random(body)
}

/// Compressed and encrypted data show nearly every byte value even in a small sample.
fn looks_random(body: &[u8]) -> bool {
    const SAMPLES: usize = 256;
    /// Random bytes give about 162; text stays under 100.
    const DISTINCT_IF_RANDOM: u32 = 135;
    let mut seen = [0_u128; 2];
    for &byte in body.iter().step_by((body.len() / SAMPLES).max(1)).take(SAMPLES) {
        seen.get_mut(usize::from(byte >> 7))
            .into_iter()
            .for_each(|half| *half |= 1 << (byte & 127));
    }
    seen.iter().map(|half| half.count_ones()).sum::<u32>() > DISTINCT_IF_RANDOM
}
