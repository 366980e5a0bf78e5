//! The levels: which bucket a deadline belongs in, and which bucket opens next.
//!
//! A bucket of level `n` spans 64^n ticks, and 64 of them make a lap: one bucket of the level above.
//! A level's ring holds two laps, the cursor's and the next, so that the upper bucket which opens
//! next can be cascaded ahead of time.

use std::iter;
use std::mem;
use std::num::NonZeroU16;

use super::bucket::Bucket;

const LEVEL_BITS: u32 = 6;
const RING: usize = 2 << LEVEL_BITS;
/// Enough for every `u64`, so there is no overflow list.
const LEVELS: usize = u64::BITS.div_ceil(LEVEL_BITS) as usize;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Level(u8);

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
    fn slot(self, tick: u64) -> usize {
        (tick >> self.shift()) as usize % RING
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
    /// Ring after ring, as far up as any timer has needed.
    buckets: Vec<Bucket>,
    /// A bit for each level that holds a timer, so that a sparse wheel skips the rest.
    active: u16,
    /// For each level, a bit for each bucket that holds a timer.
    occupied: [u128; LEVELS],
    /// For each active level, the start of its first occupied bucket.
    first: [u64; LEVELS],
}

impl Levels {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.active == 0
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
        self.first[level.index()]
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
            && self.len(level, deadline) == 0
        {
            level.0 -= 1;
        }
        level
    }

    /// The number of timers in the bucket that holds `tick`.
    #[inline]
    pub(super) fn len(&self, level: Level, tick: u64) -> usize {
        let bucket = self.buckets.get(level.index() * RING + level.slot(tick));
        bucket.map_or(0, Bucket::len)
    }

    /// An occupied bucket. If the caller empties it, it must then [`take`](Self::take) it.
    #[inline]
    pub(super) fn bucket(&mut self, level: Level, tick: u64) -> &mut Bucket {
        &mut self.buckets[level.index() * RING + level.slot(tick)]
    }

    /// A bucket that the caller is about to add to.
    #[inline]
    pub(super) fn occupy(&mut self, level: Level, tick: u64) -> &mut Bucket {
        if self.len(level, tick) == 0 {
            self.mark_occupied(level, tick);
        }
        self.bucket(level, tick)
    }

    #[inline]
    fn mark_occupied(&mut self, level: Level, tick: u64) {
        let (index, start) = (level.index(), level.start(tick));
        if self.buckets.len() <= index * RING {
            self.add_rings(index + 1);
        }
        if self.occupied[index] == 0 || start < self.first[index] {
            self.first[index] = start;
        }
        self.occupied[index] |= 1 << level.slot(tick);
        self.active |= 1 << index;
    }

    #[cold]
    fn add_rings(&mut self, total: usize) {
        self.buckets.reserve_exact(total * RING - self.buckets.len());
        self.buckets.resize(total * RING, Bucket::default());
    }

    /// Takes an occupied bucket off its ring.
    #[inline]
    pub(super) fn take(&mut self, level: Level, tick: u64) -> Bucket {
        let (index, slot) = (level.index(), level.slot(tick));
        let occupied = &mut self.occupied[index];
        *occupied &= !(1 << slot);
        if *occupied == 0 {
            self.active &= !(1 << index);
        } else if self.first[index] == level.start(tick) {
            let gap = occupied.rotate_right(slot as u32).trailing_zeros();
            self.first[index] += u64::from(gap) << level.shift();
        }
        mem::take(self.bucket(level, tick))
    }

    /// Every occupied bucket, highest level first, with the summaries checked on the way.
    #[cfg(test)]
    pub(super) fn walk(&self) -> Vec<(Level, u64, &Bucket)> {
        let mut found = Vec::new();
        for (index, ring) in self.buckets.chunks(RING).enumerate().rev() {
            let level = Level(index as u8);
            let mut first = None;
            for (slot, bucket) in ring.iter().enumerate() {
                assert_eq!(self.occupied[index] >> slot & 1 == 0, bucket.is_empty());
                if !bucket.is_empty() {
                    let start = level.start(bucket.earliest());
                    assert_eq!(level.slot(start), slot);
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
