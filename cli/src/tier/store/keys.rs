//! The names of things in Redis, and the cluster slots they fall in.

use std::sync::LazyLock;

use hotcache::tier::{HotCopy, VariantId};
use hotcache::url::Url;

use super::Store;

pub const SLOTS: u16 = 16384;
const MAX_COPIES: u16 = 256;

/// A key whose slot is known.
#[derive(Clone, Debug)]
pub struct Key {
    pub name: String,
    pub slot: u16,
}

impl Key {
    /// A key from elsewhere, which may have a `{hash tag}` of its own.
    pub fn new(name: String) -> Self {
        let tag = name.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
        let hashed = tag.map(|(tag, _)| tag).filter(|tag| !tag.is_empty());
        Self { slot: slot_of(hashed.unwrap_or(&name)), name }
    }

    /// The slot of a hot key's copy. Copies are spaced evenly around the slots, so each shard gets
    /// its share of them and resharding moves them like any other key.
    pub fn copy_slot(&self, copy: HotCopy) -> Option<u16> {
        let count = copy.count.clamp(1, MAX_COPIES);
        let index = copy.index % count;
        (index > 0).then(|| (self.slot + index * (SLOTS / count)) % SLOTS)
    }
}

impl Store {
    pub(super) fn entry_key(&self, url: &Url) -> Key {
        Key::new(format!("hotcache:{}:entry:{}", self.namespace, url_digest(url)))
    }

    pub(super) fn copy_key(&self, url: &Url, slot: u16) -> Key {
        let tag = TAG_OF_SLOT[usize::from(slot % SLOTS)];
        Key::new(format!("hotcache:{}:copy:{}:{{{tag}}}", self.namespace, url_digest(url)))
    }

    pub(super) fn part_key(&self, id: &str, index: usize) -> Key {
        Key::new(format!("hotcache:{}:part:{id}:{index}", self.namespace))
    }

    /// The keys of `stream.lua`, which share a slot.
    pub(super) fn stream_keys(&self) -> [Key; 3] {
        ["state", "purges", "marks"]
            .map(|name| Key::new(format!("hotcache:{0}:{name}:{{{0}}}", self.namespace)))
    }
}

/// How `entry.lua` names a variant.
pub fn variant_name(variant: Option<VariantId>) -> String {
    variant.map(hex).unwrap_or_default()
}

/// A version that sorts as text, or nothing.
pub fn version_text(version: Option<u64>) -> String {
    version.map(|version| format!("{version:020}")).unwrap_or_default()
}

fn url_digest(url: &Url) -> String {
    let mut digest = [0; 16];
    blake3::Hasher::new().update(url.as_bytes()).finalize_xof().fill(&mut digest);
    hex(digest)
}

fn hex(digest: [u8; 16]) -> String {
    format!("{:032x}", u128::from_be_bytes(digest))
}

fn slot_of(text: &str) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(text.as_bytes()) % SLOTS
}

/// For each slot, the least number that hashes to it.
static TAG_OF_SLOT: LazyLock<Vec<u32>> = LazyLock::new(|| {
    const ENOUGH_FOR_EVERY_SLOT: u32 = 110_000;
    let mut tags = vec![0; SLOTS.into()];
    for tag in (0..ENOUGH_FOR_EVERY_SLOT).rev() {
        tags[usize::from(slot_of(&tag.to_string()))] = tag;
    }
    tags
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_a_tag() {
        for (slot, tag) in (0..).zip(TAG_OF_SLOT.iter()) {
            assert_eq!(Key::new(format!("a:{{{tag}}}")).slot, slot);
        }
    }

    #[test]
    fn slots_agree_with_the_cluster_specification() {
        assert_eq!(Key::new("123456789".into()).slot, 0x31c3);
        assert_eq!(Key::new("a{123456789}{b}".into()).slot, 0x31c3);
    }
}
