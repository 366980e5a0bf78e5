//! The memory store's dead letters.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use crate::queue::store::Record;
use crate::queue::time::Millis;
use crate::queue::{DeadReason, MessageId};

pub(super) struct Grave<T> {
    pub(super) record: Record<Arc<T>>,
    pub(super) time_to_live: Option<Duration>,
    pub(super) reason: DeadReason,
    pub(super) died: Millis,
}

pub(super) struct Graveyard<T> {
    /// By number, which is the order of arrival.
    graves: BTreeMap<u64, Grave<T>>,
    numbers: HashMap<MessageId, u64>,
    last_number: u64,
    dropped: u64,
}

impl<T> Graveyard<T> {
    pub(super) fn new() -> Self {
        Self { graves: BTreeMap::new(), numbers: HashMap::new(), last_number: 0, dropped: 0 }
    }

    pub(super) fn len(&self) -> u64 {
        self.graves.len() as u64
    }

    pub(super) fn dropped(&self) -> u64 {
        self.dropped
    }

    /// Returns the oldest, if that is now over the bound.
    pub(super) fn add(&mut self, grave: Grave<T>, max: u64) -> Option<Grave<T>> {
        self.last_number += 1;
        self.numbers.insert(grave.record.id, self.last_number);
        self.graves.insert(self.last_number, grave);
        if self.len() <= max {
            return None;
        }
        self.dropped += 1;
        self.remove_oldest()
    }

    pub(super) fn get(&self, id: MessageId) -> Option<&Grave<T>> {
        self.graves.get(self.numbers.get(&id)?)
    }

    pub(super) fn remove(&mut self, id: MessageId) -> Option<Grave<T>> {
        self.graves.remove(&self.numbers.remove(&id)?)
    }

    pub(super) fn remove_oldest(&mut self) -> Option<Grave<T>> {
        let (_, grave) = self.graves.pop_first()?;
        self.numbers.remove(&grave.record.id);
        Some(grave)
    }

    pub(super) fn after(&self, number: u64) -> impl Iterator<Item = (u64, &Grave<T>)> {
        self.graves.range(number + 1..).map(|(&number, grave)| (number, grave))
    }
}
