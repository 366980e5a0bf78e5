//! Timers that were inserted behind the cursor. They are rare, and arrive in any order.

use std::collections::BTreeMap;

use super::bucket::{Bucket, Chunks, Spot};

#[derive(Clone, Default)]
pub(super) struct Overdue(pub(super) BTreeMap<u64, Bucket>);

impl Overdue {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The deadline and index of the first timer.
    #[cold]
    pub(super) fn first(&self, chunks: &Chunks) -> Option<(u64, u32)> {
        let (&deadline, bucket) = self.0.first_key_value()?;
        Some((deadline, bucket.first(chunks)?))
    }

    #[cold]
    pub(super) fn push(&mut self, chunks: &mut Chunks, timer: u32, deadline: u64) -> Spot {
        self.0.entry(deadline).or_default().push(chunks, timer, deadline)
    }

    #[cold]
    pub(super) fn pop_if(
        &mut self,
        chunks: &mut Chunks,
        wanted: impl FnOnce(u32) -> bool,
    ) -> Option<u32> {
        let mut first = self.0.first_entry()?;
        let timer = first.get_mut().pop_if(chunks, wanted);
        if first.get().is_empty() {
            first.remove();
        }
        timer
    }

    #[cold]
    pub(super) fn remove(&mut self, chunks: &mut Chunks, spot: Spot, deadline: u64) {
        let bucket = self.0.entry(deadline).or_default();
        bucket.remove(chunks, spot);
        if bucket.is_empty() {
            self.0.remove(&deadline);
        }
    }
}
