//! What the layers above need in order to run a wheel under a lock. Every call here does bounded
//! work, and hands large blocks of memory to its caller to free.

use std::mem;

use super::bucket::{Chunk, Chunks};
use super::cascade::SLICE;
use super::page::Page;
use super::{Key, Layout, RawWheel, Timer, TimerHeaders};

/// A wheel that has had room for more timers than this starts afresh when it empties.
pub(crate) const SPIKE: usize = 2_048;

/// Memory that is no longer used. Freeing it can make the allocator trim its heap, so drop it under
/// no lock.
pub(crate) struct Spare<T> {
    _timers: Option<Page<Timer<T>>>,
    _chunks: Option<Page<Chunk>>,
    _all: Option<Box<RawWheel<T>>>,
}

impl Default for Layout {
    fn default() -> Self {
        Self::new(0, Chunks::with_capacity(0))
    }
}

impl Layout {
    /// Moves time forward, but never more than a slice of timers. Returns how many timers have fallen
    /// due since the last call.
    pub(crate) fn advance_slice(&mut self, now: u64, timers: &mut impl TimerHeaders) -> usize {
        self.now = self.now.max(now);
        if self.needs_turn() {
            self.turn(SLICE, timers);
        } else if !self.uses_buckets() {
            // With the cursor up to date, the next timers start on a lower level.
            self.cursor = self.now;
        }
        mem::take(&mut self.arrivals)
    }

    /// The tick by which more timers may fall due, or `u64::MAX`. Those due already do not count.
    #[inline]
    pub(crate) fn next_turn(&self) -> u64 {
        self.wake.min(self.intake.sort_at)
    }

    /// No timer that has yet to fall due is earlier. Unlike the next turn, it rises with removals.
    pub(crate) fn floor(&self) -> u64 {
        let near = self.near.get(self.due_len).map(|(deadline, _)| deadline);
        let first = |level| self.levels.bucket(level, self.levels.first(level)).earliest();
        self.levels.active().map(first).chain(near).fold(self.intake.timers.earliest(), u64::min)
    }

    /// The tick up to which timers have been found due. It trails the time while a leap is made up.
    #[inline]
    pub(crate) fn reached(&self) -> u64 {
        self.cursor
    }

    /// What the next [`advance_slice`](Self::advance_slice) will return at the least.
    pub(crate) fn unreported_arrivals(&self) -> usize {
        self.arrivals
    }

    #[inline]
    pub(crate) fn has_spare(&self) -> bool {
        self.chunks.has_spare()
    }

    pub(crate) fn take_spare(&mut self) -> Option<Page<Chunk>> {
        self.chunks.take_spare()
    }

    /// A layout that holds no memory, to replace this one once it has no timers.
    pub(crate) fn afresh(&self) -> Self {
        Self { arrivals: self.arrivals, ..Self::new(self.now, Chunks::with_capacity(0)) }
    }
}

impl<T> RawWheel<T> {
    /// See [`Layout::advance_slice`].
    pub(crate) fn advance_slice(&mut self, now: u64) -> usize {
        self.layout.advance_slice(now, &mut self.timers)
    }

    /// See [`Layout::next_turn`].
    #[inline]
    pub(crate) fn next_turn(&self) -> u64 {
        self.layout.next_turn()
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.layout.is_behind()
    }

    pub(crate) fn due_len(&self) -> usize {
        self.layout.due_len
    }

    /// Like [`pop_entry`](Self::pop_entry), but does not look for timers that the cursor has yet to reach.
    #[inline(always)]
    pub(crate) fn pop_due(&mut self) -> Option<(Key, u64, T)> {
        let index = self.layout.pop_due_if(&self.timers, |_| true)?;
        let Timer { header, value } = self.timers.remove(index);
        Some((header.key(index), header.deadline, value))
    }

    /// Some of the due timers that are next in line, for a caller who wants them in the cache.
    #[inline]
    pub(crate) fn next_due(&self) -> impl Iterator<Item = (u64, &T)> {
        let timers =
            self.layout.reached.front(&self.layout.chunks).map(|index| &self.timers[index]);
        timers.map(|timer| (timer.header.deadline, &timer.value))
    }

    pub(crate) fn page_count(&self) -> usize {
        self.timers.page_count()
    }

    pub(crate) fn iter_page(&self, page: usize) -> impl Iterator<Item = (Key, u64, &T)> {
        self.timers.iter_page(page).map(|(index, timer)| timer.entry(index))
    }

    #[inline]
    pub(crate) fn has_spare(&self) -> bool {
        self.timers.has_spare() || self.layout.has_spare() || self.is_oversized()
    }

    pub(crate) fn take_spare(&mut self) -> Option<Spare<T>> {
        self.has_spare().then(|| Spare {
            _timers: self.timers.take_spare(),
            _chunks: self.layout.take_spare(),
            _all: self.is_oversized().then(|| Box::new(self.start_afresh())),
        })
    }

    /// Empty after a spike, so that even the pages kept for the next timers are too much.
    #[inline]
    fn is_oversized(&self) -> bool {
        self.is_empty() && self.timers.span() > SPIKE
    }

    fn start_afresh(&mut self) -> Self {
        let layout = self.layout.afresh();
        mem::replace(self, Self { layout, next_stamp: self.next_stamp, ..Self::new() })
    }
}

#[cfg(any(feature = "queue", all(test, not(tickwheel_loom))))]
impl<T> RawWheel<T> {
    /// Like [`peek`](Self::peek), but does not look for timers that the cursor has yet to reach.
    #[cfg(feature = "queue")]
    #[inline]
    pub(crate) fn first_due(&mut self) -> Option<(Key, u64, &mut T)> {
        let index = self.layout.first_due(&self.timers)?;
        let Timer { header, value } = &mut self.timers[index];
        Some((header.key(index), header.deadline, value))
    }

    #[cfg(feature = "queue")]
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.len() >= super::MAX_LEN
    }

    /// Takes a timer out of its bucket. It keeps its key and value, and is not due until reset.
    #[inline(always)]
    pub(crate) fn park(&mut self, key: Key) -> Option<&mut T> {
        let timer = self.timers.get_mut(key.index).filter(|it| it.header.stamp == key.stamp)?;
        self.layout.unlink(key.index, timer.header);
        timer.header.place = super::Place::Parked;
        Some(&mut timer.value)
    }
}
