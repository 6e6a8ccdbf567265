//! A small table that forgets what was used least recently.

use foldhash::fast::FixedState;
use lru::LruCache;

/// Keyed by a hash, and allocated only as it fills.
pub struct Recent<V, const CAPACITY: usize>(LruCache<u64, V, FixedState>);

impl<V, const CAPACITY: usize> Default for Recent<V, CAPACITY> {
    fn default() -> Self {
        Self(LruCache::unbounded_with_hasher(FixedState::default()))
    }
}

impl<V, const CAPACITY: usize> Recent<V, CAPACITY> {
    pub fn get(&self, key: u64) -> Option<&V> {
        self.0.peek(&key)
    }

    pub fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        self.0.get_mut(&key)
    }

    pub fn get_or_insert_with(&mut self, key: u64, make: impl FnOnce() -> V) -> &mut V {
        if self.0.len() >= CAPACITY && !self.0.contains(&key) {
            self.0.pop_lru();
        }
        self.0.get_or_insert_mut(key, make)
    }

    pub fn insert(&mut self, key: u64, value: V) {
        self.0.put(key, value);
        if self.0.len() > CAPACITY {
            self.0.pop_lru();
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.iter().map(|(_, value)| value)
    }
}
