//! The levels: which bucket a deadline belongs in, and which bucket opens next.
//!
//! A bucket of level `n` spans 64^n ticks, and 64 of them make a lap: one bucket of the level above.
//! A level's ring holds two laps, the cursor's and the next, so that the upper bucket which opens
//! next can be cascaded ahead of time.

use std::num::NonZeroU16;
use std::{iter, mem};

use super::bucket::{Bucket, Chunks};

const LEVEL_BITS: u32 = 6;
const LAP: usize = 1 << LEVEL_BITS;
const RING: usize = 2 * LAP;
/// Enough for every `u64`, so there is no overflow list.
const LEVELS: usize = u64::BITS.div_ceil(LEVEL_BITS) as usize;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct Level(u8);

impl Level {
    pub(super) const LOWEST: Self = Self(0);

    /// The level of the highest bit in which two unequal ticks differ.
    #[inline]
    fn separating(a: u64, b: u64) -> Self {
        Self((((a ^ b) | 1).ilog2() / LEVEL_BITS) as u8)
    }

    /// The ticks that one bucket spans.
    #[inline]
    pub(super) fn span(self) -> u64 {
        1 << self.shift()
    }

    /// The first tick of the bucket that holds `tick`.
    #[inline]
    pub(super) fn start(self, tick: u64) -> u64 {
        tick >> self.shift() << self.shift()
    }

    /// Whether `tick`, which is after the cursor, is in the bucket that follows the cursor's.
    #[inline]
    pub(super) fn opens_next(self, tick: u64, cursor: u64) -> bool {
        (tick >> self.shift()) - (cursor >> self.shift()) == 1
    }

    #[inline]
    fn shift(self) -> u32 {
        u32::from(self.0) * LEVEL_BITS
    }

    #[inline]
    pub(super) fn bucket_id(self, tick: u64) -> BucketId {
        BucketId(u16::from(self.0) * RING as u16 + (tick >> self.shift()) as u16 % RING as u16)
    }

    #[inline]
    fn index(self) -> usize {
        usize::from(self.0)
    }
}

/// Names a bucket: a level, and a place on its ring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BucketId(u16);

impl BucketId {
    /// For a timer that is due, whose bucket is never read.
    pub(super) const ANY: Self = Self(0);

    #[inline]
    pub(super) fn level(self) -> Level {
        Level((self.index() / RING) as u8)
    }

    #[inline]
    fn on_ring(self) -> usize {
        self.index() % RING
    }

    #[inline]
    fn index(self) -> usize {
        usize::from(self.0)
    }
}

/// The occupied bucket that opens first.
pub(super) struct Front {
    pub(super) level: Level,
    pub(super) start: u64,
    /// The last tick before a bucket of another level opens.
    pub(super) clear_until: u64,
}

#[derive(Clone, Default)]
pub(super) struct Levels {
    /// One for each level, or none until [`allocate`](Self::allocate).
    rings: Vec<Ring>,
    /// By id.
    buckets: Vec<Bucket>,
    /// A bit for each level that holds a timer, so that a sparse wheel skips the rest.
    active: u16,
}

#[derive(Clone, Default)]
struct Ring {
    /// A word for each lap, with a bit for each bucket that holds a timer.
    occupied: [u64; 2],
    /// The start of the first such bucket, if there is one.
    first: u64,
}

impl Levels {
    pub(super) fn allocate(&mut self) {
        self.rings.resize_with(LEVELS, Ring::default);
        self.buckets.resize_with(LEVELS * RING, Bucket::default);
    }

    #[inline]
    pub(super) fn first_of_lowest(&self) -> Option<u64> {
        (self.active & 1 == 1).then(|| self.first(Level::LOWEST))
    }

    /// The levels that hold timers, lowest first.
    #[inline]
    pub(super) fn active(&self) -> impl Iterator<Item = Level> + use<> {
        let mut active = self.active;
        iter::from_fn(move || {
            let level = NonZeroU16::new(active)?.trailing_zeros();
            active &= active - 1;
            Some(Level(level as u8))
        })
    }

    /// The start of an active level's first occupied bucket.
    #[inline]
    pub(super) fn first(&self, level: Level) -> u64 {
        self.rings[level.index()].first
    }

    /// Of buckets that open together, the highest comes first: it must empty into the others.
    #[inline]
    pub(super) fn front(&self) -> Option<Front> {
        let mut levels = self.active();
        let level = levels.next()?;
        let mut front = Front { level, start: self.first(level), clear_until: u64::MAX };
        for level in levels {
            let start = self.first(level);
            front.clear_until = front.clear_until.min(start.max(front.start) - 1);
            if start <= front.start {
                (front.level, front.start) = (level, start);
            }
        }
        Some(front)
    }

    /// The level for a deadline that is after the cursor.
    ///
    /// A timer sinks past a bucket that opens next only if that bucket is empty. Equal deadlines
    /// thus never overtake each other, even in a half-finished cascade.
    #[inline]
    pub(super) fn level_for(&self, deadline: u64, cursor: u64, leaving: Option<Level>) -> Level {
        let mut level = Level::separating(deadline, cursor);
        if let Some(leaving) = leaving {
            level.0 = level.0.min(leaving.0 - 1);
        }
        while level.opens_next(deadline, cursor)
            && level > Level::LOWEST
            && self.bucket(level, deadline).is_empty()
        {
            level.0 -= 1;
        }
        level
    }

    /// The bucket that holds `tick`.
    #[inline]
    pub(super) fn bucket(&self, level: Level, tick: u64) -> &Bucket {
        &self.buckets[level.bucket_id(tick).index()]
    }

    /// A caller who starts the bucket must then [mark](Self::mark_occupied) it, and one who empties
    /// it must [`take`](Self::take) it.
    #[inline]
    pub(super) fn bucket_mut(&mut self, id: BucketId) -> &mut Bucket {
        &mut self.buckets[id.index()]
    }

    /// An active level's buckets, in order from its first occupied one.
    pub(super) fn buckets(&self, level: Level) -> impl Iterator<Item = &Bucket> {
        let (before, from_first) =
            self.ring(level).split_at(level.bucket_id(self.first(level)).on_ring());
        from_first.iter().chain(before)
    }

    fn ring(&self, level: Level) -> &[Bucket] {
        &self.buckets[level.index() * RING..][..RING]
    }

    #[inline(always)]
    pub(super) fn remove_all(
        &mut self,
        chunks: &mut Chunks,
        id: BucketId,
        chunk: u32,
        positions: u32,
    ) {
        let bucket = self.bucket_mut(id);
        bucket.remove_all(chunks, chunk, positions);
        if bucket.is_empty() {
            let (level, earliest) = (id.level(), bucket.earliest());
            self.take(level, level.start(earliest));
        }
    }

    #[inline]
    pub(super) fn mark_occupied(&mut self, level: Level, start: u64) {
        let (ring, slot) = (&mut self.rings[level.index()], level.bucket_id(start).on_ring());
        ring.first = if ring.occupied == [0; 2] { start } else { ring.first.min(start) };
        ring.occupied[slot / LAP] |= 1 << (slot % LAP);
        self.active |= 1 << level.index();
    }

    /// Takes an occupied bucket off its ring.
    #[inline]
    pub(super) fn take(&mut self, level: Level, start: u64) -> Bucket {
        let (ring, slot) = (&mut self.rings[level.index()], level.bucket_id(start).on_ring());
        let (this_lap, next_lap) =
            (ring.occupied[slot / LAP] & !(1 << (slot % LAP)), ring.occupied[1 - slot / LAP]);
        ring.occupied[slot / LAP] = this_lap;
        if this_lap | next_lap == 0 {
            self.active &= !(1 << level.index());
        } else if ring.first == start {
            let next = (u128::from(next_lap) << LAP | u128::from(this_lap)).trailing_zeros();
            ring.first += (u64::from(next) - (slot % LAP) as u64) << level.shift();
        }
        mem::take(self.bucket_mut(level.bucket_id(start)))
    }

    /// Every occupied bucket, highest level first, with the summaries checked on the way.
    #[cfg(all(test, not(tickwheel_loom)))]
    pub(super) fn walk(&self) -> Vec<(Level, u64, &Bucket)> {
        let mut found = Vec::new();
        for (index, ring) in self.rings.iter().enumerate().rev() {
            let level = Level(index as u8);
            let mut first = None;
            for (slot, bucket) in self.ring(level).iter().enumerate() {
                assert_eq!(ring.occupied[slot / LAP] >> (slot % LAP) & 1 == 0, bucket.is_empty());
                if !bucket.is_empty() {
                    let start = level.start(bucket.earliest());
                    assert_eq!(level.bucket_id(start).on_ring(), slot);
                    first = Some(start.min(first.unwrap_or(start)));
                    found.push((level, start, bucket));
                }
            }
            let active = self.active >> index & 1 == 1;
            assert_eq!(active.then(|| self.first(level)), first);
        }
        found
    }
}
