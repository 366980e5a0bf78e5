//! Moving the cursor forward, and timers down the levels.
//!
//! One rule keeps the wheel sound: the cursor enters an upper bucket only as that bucket empties.
//! One habit keeps it smooth: a crowded bucket is cascaded in slices while the cursor is still in the
//! bucket before, so that next to nothing is left to move when it opens. A thin one is left until it
//! opens, and is then sorted into the near list.

use std::hint::black_box;

use super::layout::{CROWDED, Layout, Place};
use super::levels::{BucketId, Front, Level};
use super::timer::TimerHeaders;

/// The timers that one turn moves, give or take the rest of a chunk.
pub(super) const SLICE: usize = 512;
/// The timers per tick that an early cascade counts on moving. Half a slice leaves slack for
/// latecomers and for other levels.
const PACE: usize = SLICE / 2;

impl Layout {
    #[inline]
    pub(super) fn needs_turn(&self) -> bool {
        self.wake <= self.now || self.is_behind()
    }

    /// Moves the cursor towards `now` until it is there or `budget` is spent, and sets `wake`.
    #[inline]
    pub(super) fn turn(&mut self, budget: usize, timers: &mut impl TimerHeaders) {
        self.flush_vacated();
        if !self.uses_buckets() {
            (self.cursor, self.wake, self.backlog) = (self.now, u64::MAX, 0);
        } else if self.now > self.near.horizon && !self.near.is_empty() {
            let moved = self.spill(timers);
            self.turn_all(budget - moved, timers);
        } else if self.now < self.calm && !self.is_behind() {
            self.turn_lowest();
        } else {
            self.turn_all(budget, timers);
        }
        self.reach_near();
    }

    #[inline]
    fn turn_lowest(&mut self) {
        self.wake = self.calm;
        while let Some(start) = self.levels.first_of_lowest() {
            if start > self.now {
                self.wake = self.wake.min(start);
                break;
            }
            self.reach(start);
        }
        self.cursor = self.now;
    }

    fn turn_all(&mut self, mut budget: usize, timers: &mut impl TimerHeaders) {
        while let Some(front) = self.levels.front().filter(|front| front.start <= self.now) {
            if budget == 0 {
                (self.wake, self.calm, self.backlog) = (front.start, front.start, 0);
                return;
            }
            budget = budget.saturating_sub(self.open(&front, budget, timers));
        }
        self.cursor = self.now;
        // Lowest first: the bucket that opens soonest has first call on the budget.
        while let Some((level, start)) = self.plan().filter(|_| budget > 0) {
            budget = budget.saturating_sub(self.cascade(level, start, budget, timers));
        }
    }

    /// Brings the cursor to the front bucket and works on that. Returns the work done.
    #[inline]
    fn open(
        &mut self,
        &Front { level, start, clear_until }: &Front,
        budget: usize,
        timers: &mut impl TimerHeaders,
    ) -> usize {
        if level == Level::LOWEST {
            self.reach(start);
            return 1;
        }
        let (bucket, end) = (self.levels.bucket(level, start), start + (level.span() - 1));
        // The near list must have every timer up to its horizon.
        let is_alone = self.due_len == 0 && end <= clear_until;
        if is_alone && self.now <= end && bucket.len() <= CROWDED.min(budget) {
            return self.gather(level, start, end, timers);
        }
        self.cursor = if bucket.len() <= budget {
            // It empties in one go, so the cursor can leap to its first timer, which skips levels.
            bucket.earliest().min(self.now).min(clear_until)
        } else {
            start - 1
        };
        self.cascade(level, start, budget, timers)
    }

    /// Makes a whole bucket the near list. Returns the number of timers moved.
    fn gather(
        &mut self,
        level: Level,
        start: u64,
        end: u64,
        timers: &mut impl TimerHeaders,
    ) -> usize {
        let mut bucket = self.levels.take(level, start);
        let moved = bucket.len();
        while !bucket.is_empty() {
            for index in bucket.pop_chunk(&mut self.chunks).timers() {
                let timer = timers.header_mut(index);
                timer.place = Place::Near;
                self.near.push(index, timer.deadline);
            }
        }
        self.near.start(end);
        self.count_moved(moved)
    }

    /// Moves whole chunks down from the head of a bucket. Returns the number of timers moved.
    fn cascade(
        &mut self,
        level: Level,
        start: u64,
        budget: usize,
        timers: &mut impl TimerHeaders,
    ) -> usize {
        let mut moved = 0;
        while moved < budget {
            let bucket = self.levels.bucket_mut(level.bucket_id(start));
            let chunk = bucket.pop_chunk(&mut self.chunks);
            let emptied = bucket.is_empty();
            if !emptied {
                // Touched in a tight loop first, the timers' cache misses overlap.
                black_box(chunk.timers().fold(0, |sum, index| sum ^ timers.header(index).deadline));
            }
            for index in chunk.timers() {
                let timer = timers.header_mut(index);
                timer.place = self.link_to_bucket(index, timer.deadline, Some(level));
                moved += 1;
            }
            if emptied {
                self.levels.take(level, start);
                break;
            }
        }
        self.count_moved(moved)
    }

    /// Works out when the next turn is needed, with the cursor at `now`. Returns the lowest bucket
    /// that is ready for its early cascade.
    #[inline]
    fn plan(&mut self) -> Option<(Level, u64)> {
        let (levels, now) = (&self.levels, self.now);
        let mut wake = levels.first_of_lowest().unwrap_or(u64::MAX);
        let (mut calm, mut backlog, mut ready) = (u64::MAX, 0, None);
        for level in levels.active().filter(|&level| level > Level::LOWEST) {
            let start = levels.first(level);
            let bucket = levels.bucket(level, start);
            let needed = if bucket.len() <= CROWDED {
                let following = levels.bucket(level, start.wrapping_add(level.span()));
                if following.len() > CROWDED { start } else { bucket.earliest() }
            } else if level.opens_next(start, now) {
                backlog += bucket.len() as u64 / (start - now);
                ready = ready.or(Some((level, start)));
                now + 1
            } else {
                start - level.span()
            };
            (wake, calm) = (wake.min(needed), calm.min(needed).min(start));
        }
        (self.wake, self.calm, self.backlog) = (wake, calm, backlog as usize);
        ready
    }

    /// Moves the near list into the levels. Returns the number of timers moved.
    #[cold]
    pub(super) fn spill(&mut self, timers: &mut impl TimerHeaders) -> usize {
        let mut moved = 0;
        self.levels.allocate();
        while let Some((deadline, index)) = self.near.pop_if(|_| true) {
            timers.header_mut(index).place = if deadline <= self.cursor {
                Place::Level(BucketId::ANY, self.reached.push(&mut self.chunks, index, deadline))
            } else {
                self.link_to_bucket(index, deadline, None)
            };
            moved += 1;
        }
        self.count_moved(moved)
    }

    /// Tests hold each call to its bound by this count.
    #[inline]
    fn count_moved(&mut self, moved: usize) -> usize {
        #[cfg(test)]
        {
            self.moved += moved;
        }
        moved
    }

    /// Whether a slice per tick is too little for the early cascade to finish in time.
    #[inline]
    pub(crate) fn is_behind(&self) -> bool {
        self.backlog > PACE
    }
}
