//! Timers that the cursor has reached, waiting to be popped.

use std::collections::BTreeMap;
use std::mem;

use super::bucket::{Bucket, Chunks, Spot};

#[derive(Clone, Default)]
pub(super) struct Due {
    /// In order, because the cursor only moves forward.
    reached: Bucket,
    /// Timers inserted behind the cursor, by deadline. They are rare, and arrive in any order.
    overdue: BTreeMap<u64, Bucket>,
    len: usize,
    /// How many have come in since the last [`take_arrivals`](Self::take_arrivals).
    arrivals: usize,
}

impl Due {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(super) fn has_reached(&self) -> bool {
        !self.reached.is_empty()
    }

    pub(super) fn take_arrivals(&mut self) -> usize {
        mem::take(&mut self.arrivals)
    }

    #[inline]
    fn count_in(&mut self, timers: usize) {
        self.len += timers;
        self.arrivals = self.arrivals.saturating_add(timers);
    }

    #[inline]
    pub(super) fn append(&mut self, chunks: &mut Chunks, bucket: Bucket) {
        self.count_in(bucket.len());
        self.reached.append(chunks, bucket);
    }

    #[inline]
    pub(super) fn push(&mut self, chunks: &mut Chunks, timer: u32, deadline: u64) -> Spot {
        self.count_in(1);
        self.reached.push(chunks, timer, deadline)
    }

    #[inline]
    pub(super) fn remove(&mut self, chunks: &mut Chunks, spot: Spot) {
        self.len -= 1;
        self.reached.remove(chunks, spot);
    }

    #[cold]
    pub(super) fn push_overdue(&mut self, chunks: &mut Chunks, timer: u32, deadline: u64) -> Spot {
        self.count_in(1);
        let bucket = self.overdue.entry(deadline).or_default();
        bucket.push(chunks, timer, deadline)
    }

    #[cold]
    pub(super) fn remove_overdue(&mut self, chunks: &mut Chunks, spot: Spot, deadline: u64) {
        self.len -= 1;
        let bucket = self.overdue.entry(deadline).or_default();
        bucket.remove(chunks, spot);
        if bucket.is_empty() {
            self.overdue.remove(&deadline);
        }
    }

    /// On a tie the reached timer wins: it was there before the cursor passed.
    #[inline]
    pub(super) fn first(&self, chunks: &Chunks, deadline_of: impl Fn(u32) -> u64) -> Option<u32> {
        let reached = self.reached.first(chunks);
        if self.overdue.is_empty() {
            return reached;
        }
        let (&deadline, overdue) = self.overdue.first_key_value()?;
        reached.filter(|&timer| deadline_of(timer) <= deadline).or_else(|| overdue.first(chunks))
    }

    #[cfg(test)]
    pub(super) fn parts(&self) -> (&Bucket, &BTreeMap<u64, Bucket>) {
        (&self.reached, &self.overdue)
    }
}
