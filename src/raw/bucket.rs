//! A bucket: timers in insertion order, as a linked list of chunks of their indices.
//!
//! A list of the timers themselves would cost one cache miss after another to walk. A chunk names
//! many at once, so their misses overlap, and removing a timer only clears a bit.

use std::iter;
use std::num::NonZeroU32;

use super::arena::Arena;

/// Makes a chunk 128 bytes.
pub(super) const CHUNK_LEN: usize = 29;
const NONE: u32 = u32::MAX;
const UNSORTED: u64 = u64::MAX;

pub(super) type Chunks = Arena<Chunk>;

#[derive(Clone)]
#[repr(C)] // The header first: a removal then touches one cache line.
pub(crate) struct Chunk {
    /// A bit for each position in use. A chunk that empties is freed.
    live: NonZeroU32,
    prev: u32,
    next: u32,
    timers: [u32; CHUNK_LEN],
}

impl Chunk {
    /// A bit for each position in use, and the timer at each position.
    pub(super) fn contents(&self) -> (u32, [u32; CHUNK_LEN]) {
        (self.live.get(), self.timers)
    }

    /// Says which timers stand at the positions of a [run](super::run).
    pub(super) fn name(&mut self, timers: [u32; CHUNK_LEN]) {
        self.timers = timers;
    }

    #[inline]
    pub(super) fn timers(&self) -> impl Iterator<Item = u32> {
        self.timers_except(0)
    }

    #[inline]
    fn timers_except(&self, positions: u32) -> impl Iterator<Item = u32> {
        let mut live = self.live.get() & !positions;
        iter::from_fn(move || {
            let position = NonZeroU32::new(live)?.trailing_zeros();
            live &= live - 1;
            Some(self.timers[position as usize])
        })
    }
}

/// Where in its bucket a timer stands.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(Rust, packed)] // Five bytes, so that a `Place` fits in eight.
pub(crate) struct Spot {
    pub(super) chunk: u32,
    pub(super) position: u8,
}

#[derive(Clone)]
pub(super) struct Bucket {
    head: u32,
    tail: u32,
    len: u32,
    /// No deadline in here is earlier. A removal does not raise it.
    earliest: u64,
    /// The last deadline pushed, or [`UNSORTED`] once one has come after a later one.
    latest: u64,
}

impl Default for Bucket {
    #[inline]
    fn default() -> Self {
        Self { head: NONE, tail: NONE, len: 0, earliest: u64::MAX, latest: 0 }
    }
}

impl Bucket {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn earliest(&self) -> u64 {
        self.earliest
    }

    #[inline]
    pub(super) fn first(&self, chunks: &Chunks) -> Option<u32> {
        chunks.get(self.head)?.timers().next()
    }

    /// The deadline and index of the first timer among those with the least deadline.
    pub(super) fn find_earliest(
        &self,
        chunks: &Chunks,
        vacated_in: impl Fn(u32) -> u32,
        deadline_of: impl Fn(u32) -> u64,
    ) -> Option<(u64, u32)> {
        let at = |index| Some((index, chunks.get(index)?));
        let list = iter::successors(at(self.head), |(_, chunk)| at(chunk.next));
        let timers = list.flat_map(|(index, chunk)| chunk.timers_except(vacated_in(index)));
        let mut timers = timers.map(|timer| (deadline_of(timer), timer));
        let first = timers.next()?;
        if self.latest != UNSORTED || first.0 == self.earliest {
            return Some(first);
        }
        iter::once(first).chain(timers).min_by_key(|&(deadline, _)| deadline)
    }

    /// The timers of the first chunk.
    #[inline]
    pub(super) fn front<'a>(&self, chunks: &'a Chunks) -> impl Iterator<Item = u32> + use<'a> {
        chunks.get(self.head).into_iter().flat_map(Chunk::timers)
    }

    #[inline(always)]
    pub(super) fn push(&mut self, chunks: &mut Chunks, timer: u32, deadline: u64) -> Spot {
        self.count_in(1, deadline);
        if let Some(tail) = chunks.get_mut(self.tail) {
            let position = tail.live.ilog2() + 1;
            if let Some(free) = tail.timers.get_mut(position as usize) {
                *free = timer;
                tail.live |= 1 << position;
                return Spot { chunk: self.tail, position: position as u8 };
            }
        }
        Spot { chunk: self.push_chunk(chunks, NonZeroU32::MIN, timer), position: 0 }
    }

    /// Adds a chunk with every position in use, for timers with this deadline.
    pub(super) fn push_full_chunk(&mut self, chunks: &mut Chunks, deadline: u64) -> u32 {
        self.count_in(CHUNK_LEN as u32, deadline);
        self.push_chunk(chunks, const { NonZeroU32::new((1 << CHUNK_LEN) - 1).unwrap() }, NONE)
    }

    #[inline(always)]
    fn count_in(&mut self, timers: u32, deadline: u64) {
        self.len += timers;
        self.earliest = self.earliest.min(deadline);
        self.latest = if deadline < self.latest { UNSORTED } else { deadline };
    }

    fn push_chunk(&mut self, chunks: &mut Chunks, live: NonZeroU32, timer: u32) -> u32 {
        let chunk = chunks.insert_with(|_| Chunk {
            live,
            prev: self.tail,
            next: NONE,
            timers: [timer; CHUNK_LEN],
        });
        match chunks.get_mut(self.tail) {
            Some(tail) => tail.next = chunk,
            None => self.head = chunk,
        }
        self.tail = chunk;
        chunk
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, chunks: &mut Chunks, spot: Spot) {
        self.remove_all(chunks, spot.chunk, 1 << spot.position);
    }

    /// `positions` has a bit for each timer that leaves.
    #[inline(always)]
    pub(super) fn remove_all(&mut self, chunks: &mut Chunks, index: u32, positions: u32) {
        self.len -= positions.count_ones();
        let chunk = &mut chunks[index];
        match NonZeroU32::new(chunk.live.get() & !positions) {
            Some(live) => chunk.live = live,
            None => self.unlink(chunks, index),
        }
    }

    /// Removes the first timer if `wanted` says so. It is quicker than a look and a removal.
    #[inline(always)]
    pub(super) fn pop_if(
        &mut self,
        chunks: &mut Chunks,
        wanted: impl FnOnce(u32) -> bool,
    ) -> Option<u32> {
        let chunk = chunks.get_mut(self.head)?;
        let timer = chunk.timers().next().filter(|&timer| wanted(timer))?;
        self.len -= 1;
        match NonZeroU32::new(chunk.live.get() & (chunk.live.get() - 1)) {
            Some(live) => chunk.live = live,
            None => self.unlink(chunks, self.head),
        }
        Some(timer)
    }

    /// Takes the first chunk off a bucket that is not empty.
    #[inline]
    pub(super) fn pop_chunk(&mut self, chunks: &mut Chunks) -> Chunk {
        let chunk = chunks[self.head].clone();
        self.unlink(chunks, self.head);
        self.len -= chunk.live.get().count_ones();
        chunk
    }

    fn unlink(&mut self, chunks: &mut Chunks, index: u32) {
        let Chunk { prev, next, .. } = chunks.remove(index);
        match chunks.get_mut(prev) {
            Some(before) => before.next = next,
            None => self.head = next,
        }
        match chunks.get_mut(next) {
            Some(after) => after.prev = prev,
            None => self.tail = prev,
        }
    }

    /// Joins a bucket that is not empty to the end of this one, in O(1). Spots stay valid.
    #[inline]
    pub(super) fn append(&mut self, chunks: &mut Chunks, other: Bucket) {
        match chunks.get_mut(self.tail) {
            Some(tail) => {
                tail.next = other.head;
                chunks[other.head].prev = self.tail;
            }
            None => self.head = other.head,
        }
        self.tail = other.tail;
        self.len += other.len;
        self.earliest = self.earliest.min(other.earliest);
        self.latest = UNSORTED;
    }

    /// Every timer in order, with the links checked on the way.
    #[cfg(all(test, not(tickwheel_loom)))]
    pub(super) fn walk(&self, chunks: &Chunks) -> Vec<(Spot, u32)> {
        let mut found = Vec::new();
        let (mut prev, mut index) = (NONE, self.head);
        while index != NONE {
            let chunk = &chunks[index];
            assert_eq!(chunk.prev, prev);
            let positions = (0..32).filter(|position| chunk.live.get() & (1 << position) != 0);
            let spots = positions.map(|position| Spot { chunk: index, position });
            found.extend(spots.zip(chunk.timers()));
            (prev, index) = (index, chunk.next);
        }
        assert_eq!((self.tail, self.len()), (prev, found.len()));
        found
    }
}
