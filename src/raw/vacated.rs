//! Timers that have left the wheel, but are still listed in their buckets.
//!
//! In a large wheel a removal would wait for two cache misses in a row: the timer's, then its chunk's.
//! So it touches only the timer, and the chunks are updated in groups, whose misses overlap.

use std::hint::black_box;

use super::bucket::{Chunks, Spot};
use super::levels::{BucketId, Levels};

const GROUP: usize = 32;
/// Fewer chunks than this stay in the cache. Tests reach both sides of the limit with small wheels.
const MANY_CHUNKS: usize = if cfg!(test) { 8 } else { 2_048 };

/// Where each stood. The wheel has not been turned since they left.
#[derive(Clone, Default)]
pub(super) struct Vacated(Vec<(Spot, BucketId)>);

impl Vacated {
    /// Takes a timer out of its bucket, now or with the next [`flush`](Self::flush).
    #[inline(always)]
    pub(super) fn remove(
        &mut self,
        levels: &mut Levels,
        chunks: &mut Chunks,
        bucket_id: BucketId,
        spot: Spot,
    ) {
        if chunks.len() < MANY_CHUNKS && self.0.is_empty() {
            return levels.remove_all(chunks, bucket_id, spot.chunk, 1 << spot.position);
        }
        self.0.push((spot, bucket_id));
        if self.0.len() == GROUP {
            self.remove_group(levels, chunks);
        }
    }

    #[inline]
    pub(super) fn flush(&mut self, levels: &mut Levels, chunks: &mut Chunks) {
        if !self.0.is_empty() {
            self.remove_group(levels, chunks);
        }
    }

    /// A bit for each position of `chunk` whose timer has left.
    pub(super) fn positions(&self, chunk: u32) -> u32 {
        let spots = self.0.iter().filter(|(spot, ..)| spot.chunk == chunk);
        spots.fold(0, |bits, (spot, ..)| bits | 1 << spot.position)
    }

    #[inline(never)]
    fn remove_group(&mut self, levels: &mut Levels, chunks: &mut Chunks) {
        black_box(self.0.iter().filter(|(spot, ..)| chunks.get(spot.chunk).is_some()).count());
        for (spot, bucket_id) in self.0.drain(..) {
            levels.remove_all(chunks, bucket_id, spot.chunk, 1 << spot.position);
        }
    }
}
