//! The front: the first chunk of a long line of due timers, taken out of the layout.
//!
//! To find a chunk costs several loads, one after another. Here a burst pays them once for all the
//! timers of the chunk.

use super::bucket::{CHUNK_LEN, Chunk, Spot};

#[derive(Default)]
pub(super) struct FrontChunk {
    /// A bit for each position in use.
    live: u32,
    timers: [u32; CHUNK_LEN],
    /// Whether the layout may have an overdue timer that goes first.
    pub(super) is_contested: bool,
}

impl FrontChunk {
    pub(super) fn of(chunk: &Chunk) -> Self {
        let (live, timers) = chunk.contents();
        Self { live, timers, is_contested: false }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.live.count_ones() as usize
    }

    #[inline(always)]
    pub(super) fn first(&self) -> Option<u32> {
        self.timers.get(self.live.trailing_zeros() as usize).copied()
    }

    /// The front must not be empty.
    #[inline(always)]
    pub(super) fn remove_first(&mut self) {
        self.live &= self.live - 1;
    }

    /// Returns whether the timer was here. It still has the spot that it had in the layout.
    #[inline(always)]
    pub(super) fn remove(&mut self, timer: u32, spot: Spot) -> bool {
        let bit = 1 << spot.position;
        let is_here = self.live & bit != 0 && self.timers[usize::from(spot.position)] == timer;
        if is_here {
            self.live &= !bit;
        }
        is_here
    }
}
