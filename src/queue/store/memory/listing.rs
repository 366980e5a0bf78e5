//! A pile in the order of its listing. The wheel keeps no such order, so this is built when somebody
//! first lists, kept up while they go on, and dropped once that has cost more than building it anew.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Unbounded};

use crate::queue::rules::life::{Kind, Life};
use crate::queue::store::Pile;
use crate::queue::types::{Cursor, MessageId};

/// A small listing is kept for at least this many changes.
const LEAST_CHANGES: usize = 1024;

pub(super) struct Listing {
    pub(super) pile: Pile,
    places: BTreeSet<(u64, MessageId)>,
    /// The pages of messages below this one have yet to be read into it.
    pub(super) unread_pages: usize,
    /// Since it was last asked.
    pub(super) changes: usize,
}

impl Listing {
    pub(super) fn new(pile: Pile, pages: usize) -> Self {
        Self { pile, places: BTreeSet::new(), unread_pages: pages, changes: 0 }
    }

    /// Notes a message's change from one life to another.
    pub(super) fn note(&mut self, id: MessageId, old: Option<&Life>, new: Option<&Life>) {
        self.changes += 1;
        if let Some(rank) = old.and_then(|life| self.rank(life)) {
            self.places.remove(&(rank, id));
        }
        if let Some(rank) = new.and_then(|life| self.rank(life)) {
            self.places.insert((rank, id));
        }
    }

    fn rank(&self, life: &Life) -> Option<u64> {
        match self.pile {
            Pile::Waiting => life.lease.is_none().then_some(life.due),
            Pile::Leased => life.lease.map(|lease| lease.until),
            Pile::Series => (life.kind != Kind::Single).then_some(0),
            Pile::Dead => None,
        }
    }

    /// One that is being built is wanted, however busy the queue.
    pub(super) fn is_abandoned(&self) -> bool {
        self.unread_pages == 0 && self.changes > self.places.len().max(LEAST_CHANGES)
    }

    pub(super) fn after(&self, cursor: Option<Cursor>) -> impl Iterator<Item = (u64, MessageId)> {
        let start = cursor.map_or(Unbounded, |cursor| Excluded((cursor.rank, cursor.id)));
        self.places.range((start, Unbounded)).copied()
    }
}
