//! A map from users' names, which grows and shrinks without a stall.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

/// One map would stop the queue each time it grew. Each of these is a 512th of that work.
const PARTS: usize = 512;

pub(super) struct ByName<V> {
    hasher: RandomState,
    /// Empty until the first name.
    parts: Vec<HashMap<Arc<str>, V>>,
}

impl<V> Default for ByName<V> {
    fn default() -> Self {
        Self { hasher: RandomState::new(), parts: Vec::new() }
    }
}

impl<V> ByName<V> {
    pub(super) fn get(&self, name: &str) -> Option<&V> {
        self.parts.get(self.part_of(name))?.get(name)
    }

    pub(super) fn get_mut(&mut self, name: &str) -> Option<&mut V> {
        let part = self.part_of(name);
        self.parts.get_mut(part)?.get_mut(name)
    }

    pub(super) fn insert(&mut self, name: Arc<str>, value: V) {
        self.parts.resize_with(PARTS, HashMap::new);
        let part = self.part_of(&name);
        self.parts[part].insert(name, value);
    }

    pub(super) fn remove(&mut self, name: &str) {
        let part = self.part_of(name);
        let part = &mut self.parts[part];
        part.remove(name);
        if part.capacity() > 8 * part.len().max(1) {
            part.shrink_to(2 * part.len());
        }
    }

    #[cfg(feature = "test-util")]
    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.parts.iter_mut().flat_map(HashMap::values_mut)
    }

    fn part_of(&self, name: &str) -> usize {
        self.hasher.hash_one(name) as usize % PARTS
    }
}
