//! The newest leases. Most are settled soon, and so never need a timer.

use crate::Key;
use crate::queue::rules::life::Lease;
use crate::queue::types::MAX_BATCH;
use crate::queue::types::time::{Millis, NEVER};

pub(super) struct Young {
    /// One that has ended leaves a gap, so that the others keep their positions.
    leases: Vec<Option<(Key, Lease)>>,
    pub(super) len: usize,
    /// No later than the first end of one.
    pub(super) floor: Millis,
}

impl Young {
    pub(super) const NONE: Self = Self { leases: Vec::new(), len: 0, floor: NEVER };

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.leases.len() == MAX_BATCH
    }

    /// Returns its position.
    #[inline(always)]
    pub(super) fn add(&mut self, key: Key, lease: Lease) -> u32 {
        (self.len, self.floor) = (self.len + 1, self.floor.min(lease.until));
        self.leases.push(Some((key, lease)));
        self.leases.len() as u32 - 1
    }

    #[inline(always)]
    pub(super) fn get(&self, position: u32) -> Option<Lease> {
        self.leases[position as usize].map(|(_, lease)| lease)
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, position: u32) {
        (self.leases[position as usize], self.len) = (None, self.len - 1);
        if self.len == 0 {
            self.leases.clear();
            self.floor = NEVER;
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        self.leases.iter().flatten().map(|&(key, _)| key)
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = (Key, Lease)> {
        (self.len, self.floor) = (0, NEVER);
        self.leases.drain(..).flatten()
    }
}
