//! Moving the cursor forward, and timers down the levels.
//!
//! One rule keeps the wheel sound: the cursor enters an upper bucket only as that bucket empties.
//! One habit keeps it smooth: a crowded bucket is cascaded in slices while the cursor is still in the
//! bucket before, so that next to nothing is left to move when it opens.

use super::RawWheel;
use super::bucket::CHUNK_LEN;
use super::levels::{Front, Level};

/// The timers that one turn moves, give or take the rest of a chunk.
pub(super) const SLICE: usize = 512;
/// A bucket with more timers than this is cascaded early. A smaller one is not worth a wake-up.
pub(super) const CROWDED: usize = 64;
/// The timers per tick that an early cascade counts on moving. Half a slice leaves slack for
/// latecomers and for other levels.
const PACE: usize = SLICE / 2;

impl<T> RawWheel<T> {
    /// Moves the cursor towards `now` until it is there or `budget` is spent, and sets `wake`.
    pub(super) fn turn(&mut self, mut budget: usize) {
        while let Some(front) = self.levels.front().filter(|front| front.start <= self.now) {
            if budget == 0 {
                (self.wake, self.backlog) = (front.start, 0);
                return;
            }
            budget = budget.saturating_sub(self.open(&front, budget));
        }
        self.cursor = self.now;
        for level in self.levels.active() {
            let start = self.levels.first(level);
            if budget > 0 && self.is_crowded(level, start) && level.opens_next(start, self.cursor) {
                budget = budget.saturating_sub(self.cascade(level, start, budget));
            }
        }
        self.plan();
    }

    /// Brings the cursor to the front bucket and works on that. Returns the work done.
    #[inline]
    fn open(&mut self, front: &Front, budget: usize) -> usize {
        let Front { level, start, .. } = *front;
        if level == Level::LOWEST {
            self.cursor = start;
            let bucket = self.levels.take(level, start);
            self.due.append(&mut self.chunks, bucket);
            return 1;
        }
        let bucket = self.levels.bucket(level, start);
        self.cursor = if bucket.len() <= budget {
            // It empties in one go, so the cursor can leap to its first timer, which skips levels.
            bucket.earliest().min(self.now).min(front.clear_until)
        } else {
            start - 1
        };
        self.cascade(level, start, budget)
    }

    /// Moves whole chunks down from the head of a bucket. Returns the number of timers moved.
    fn cascade(&mut self, level: Level, start: u64, budget: usize) -> usize {
        let mut moved = 0;
        let mut deadlines = [0; CHUNK_LEN];
        while moved < budget {
            let bucket = self.levels.bucket(level, start);
            let chunk = bucket.pop_chunk(&mut self.chunks);
            let emptied = bucket.is_empty();
            // Read in a loop of their own, the timers' cache misses overlap.
            for (deadline, timer) in deadlines.iter_mut().zip(chunk.timers()) {
                *deadline = self.timers[timer].deadline;
            }
            for (&deadline, timer) in deadlines.iter().zip(chunk.timers()) {
                let place = self.link(timer, deadline, Some(level));
                self.timers[timer].place = place;
                moved += 1;
            }
            if emptied {
                self.levels.take(level, start);
                break;
            }
        }
        #[cfg(test)]
        {
            self.moved += moved;
        }
        moved
    }

    /// Works out when the next turn is needed, with the cursor at `now`.
    #[inline]
    fn plan(&mut self) {
        (self.wake, self.backlog) = (u64::MAX, 0);
        for level in self.levels.active() {
            let start = self.levels.first(level);
            let bucket = self.levels.bucket(level, start);
            let (len, earliest) = (bucket.len(), bucket.earliest());
            let wake = if !self.is_crowded(level, start) {
                let following = start.wrapping_add(level.span());
                if self.is_crowded(level, following) { start } else { earliest }
            } else if level.opens_next(start, self.cursor) {
                self.backlog += (len as u64 / (start - self.cursor)) as usize;
                self.cursor + 1
            } else {
                start - level.span()
            };
            self.wake = self.wake.min(wake);
        }
    }

    #[inline]
    fn is_crowded(&self, level: Level, tick: u64) -> bool {
        level > Level::LOWEST && self.levels.len(level, tick) > CROWDED
    }

    /// Whether a slice per tick is too little for the early cascade to finish in time.
    #[inline]
    pub(crate) fn is_behind(&self) -> bool {
        self.backlog > PACE
    }
}
