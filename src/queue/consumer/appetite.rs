//! How many messages a steward asks for.
//!
//! A run may hold a lease for each handler, and `prefetch` more. Those are taken in halves, so that
//! claims are large, and one is under way while the handlers work off the other.

use super::options::Options;
use crate::queue::types::MAX_BATCH;

pub(super) struct Appetite {
    most_held: usize,
    largest_claim: usize,
    /// The room that ends a time of being sated.
    smallest_refill: usize,
    /// The room that there was when the last claim was made.
    room: usize,
    is_sated: bool,
}

impl Appetite {
    pub(super) fn new(&Options { concurrency, prefetch, .. }: &Options) -> Self {
        Self {
            most_held: concurrency + prefetch,
            largest_claim: concurrency + prefetch / 2,
            smallest_refill: prefetch.div_ceil(2).min(MAX_BATCH),
            room: 0,
            is_sated: false,
        }
    }

    pub(super) fn wanted(&self, held: usize) -> usize {
        let room = self.most_held.saturating_sub(held);
        if self.is_sated && room < self.smallest_refill { 0 } else { room.min(self.largest_claim) }
    }

    /// Call this whenever a claim may be made.
    pub(super) fn may_claim(&mut self, held: usize) {
        self.room = self.most_held.saturating_sub(held);
    }

    pub(super) fn claimed(&mut self, count: usize) {
        self.is_sated = count >= self.room;
    }
}
