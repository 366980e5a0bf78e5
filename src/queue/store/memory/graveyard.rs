//! The memory store's dead letters.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::queue::types::{MessageId, Record};

pub(super) type Letter<T> = Record<Arc<T>>;

pub(super) struct Graveyard<T> {
    /// By rank, which is the order of arrival.
    letters: BTreeMap<u64, Letter<T>>,
    ranks: BTreeMap<MessageId, u64>,
    pub(super) last_rank: u64,
    pub(super) dropped: u64,
}

impl<T> Graveyard<T> {
    pub(super) fn new() -> Self {
        Self { letters: BTreeMap::new(), ranks: BTreeMap::new(), last_rank: 0, dropped: 0 }
    }

    #[inline]
    pub(super) fn len(&self) -> u64 {
        self.letters.len() as u64
    }

    pub(super) fn add(&mut self, letter: Letter<T>) {
        self.last_rank += 1;
        self.ranks.insert(letter.id, self.last_rank);
        self.letters.insert(self.last_rank, Letter { rank: self.last_rank, ..letter });
    }

    pub(super) fn get(&self, id: MessageId) -> Option<&Letter<T>> {
        self.letters.get(self.ranks.get(&id)?)
    }

    pub(super) fn get_mut(&mut self, id: MessageId) -> Option<&mut Letter<T>> {
        self.letters.get_mut(self.ranks.get(&id)?)
    }

    pub(super) fn remove(&mut self, id: MessageId) -> Option<Letter<T>> {
        self.letters.remove(&self.ranks.remove(&id)?)
    }

    /// Removes the oldest letter, unless its rank is above `newest`.
    pub(super) fn remove_oldest(&mut self, newest: u64) -> Option<Letter<T>> {
        let letter = self.letters.first_entry().filter(|first| *first.key() <= newest)?.remove();
        self.ranks.remove(&letter.id);
        Some(letter)
    }

    #[cfg(feature = "test-util")]
    pub(super) fn letters_mut(&mut self) -> impl Iterator<Item = &mut Letter<T>> {
        self.letters.values_mut()
    }

    pub(super) fn after(&self, rank: u64) -> impl Iterator<Item = &Letter<T>> {
        self.letters.range(rank + 1..).map(|(_, letter)| letter)
    }
}
