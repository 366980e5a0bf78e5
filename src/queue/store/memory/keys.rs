//! The live messages by key.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use crate::Key;

/// One map would stop the queue each time it grew. Each of these is a 512th of that work.
const PARTS: usize = 512;

type Part = HashMap<Arc<str>, Key>;

#[derive(Default)]
pub(super) struct Keys {
    hasher: RandomState,
    /// Empty until the first key.
    parts: Vec<Part>,
}

impl Keys {
    pub(super) fn get(&self, name: &str) -> Option<Key> {
        self.parts.get(self.part_of(name))?.get(name).copied()
    }

    pub(super) fn insert(&mut self, name: Arc<str>, key: Key) {
        self.parts.resize_with(PARTS, Part::new);
        let part = self.part_of(&name);
        self.parts[part].insert(name, key);
    }

    pub(super) fn remove(&mut self, name: &str) {
        let part = self.part_of(name);
        let part = &mut self.parts[part];
        part.remove(name);
        if part.capacity() > 8 * part.len().max(1) {
            part.shrink_to(2 * part.len());
        }
    }

    fn part_of(&self, name: &str) -> usize {
        self.hasher.hash_one(name) as usize % PARTS
    }
}
