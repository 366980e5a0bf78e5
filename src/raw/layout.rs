//! Where each timer stands. The layout knows a timer only by its index and deadline.

use super::bucket::{Bucket, CHUNK_LEN, Chunks, Spot};
use super::intake::Intake;
use super::levels::{BucketId, Level, Levels};
use super::near::Near;
use super::overdue::Overdue;
use super::timer::{Header, TimerHeaders};
use super::vacated::Vacated;

/// A bucket with more timers than this is cascaded early. A smaller one is not worth a wake-up.
pub(super) const CROWDED: usize = 256;

/// Eight bytes, kept with each timer.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(align(8))] // So that it is copied as one word.
pub(crate) enum Place {
    /// In this bucket of a level, or among the reached once the cursor is at its deadline. A bucket can so fall
    /// due without its timers being touched.
    Level(BucketId, Spot),
    Overdue(Spot),
    Intake(Spot),
    Near,
    Parked,
}

#[derive(Clone)]
pub(crate) struct Layout {
    /// The caller's time. The cursor trails it while there is nothing to do.
    pub(super) now: u64,
    /// The tick that the levels are laid out from. Timers up to it are due.
    pub(super) cursor: u64,
    /// Before this tick, a turn would find nothing to do.
    pub(super) wake: u64,
    /// Before this tick, a turn need not look above the lowest level.
    pub(super) calm: u64,
    /// The timers per tick that the early cascade must move to finish in time.
    pub(super) backlog: usize,
    pub(super) due_len: usize,
    /// How many timers have fallen due since [`advance_slice`](Self::advance_slice) last told of them.
    pub(super) arrivals: usize,
    pub(super) chunks: Chunks,
    pub(super) levels: Levels,
    /// Due timers. They are in order, because the cursor only moves forward.
    pub(super) reached: Bucket,
    pub(super) overdue: Overdue,
    /// While it has a timer, `reached` and `overdue` have none.
    pub(super) near: Near,
    pub(super) intake: Intake,
    pub(super) vacated: Vacated,
    #[cfg(test)]
    pub(super) moved: usize,
}

impl Layout {
    pub(super) fn new(now: u64, chunks: Chunks) -> Self {
        Self {
            now,
            cursor: now,
            wake: u64::MAX,
            calm: u64::MAX,
            backlog: 0,
            due_len: 0,
            arrivals: 0,
            chunks,
            levels: Levels::default(),
            reached: Bucket::default(),
            overdue: Overdue::default(),
            near: Near::default(),
            intake: Intake::closed(),
            vacated: Vacated::default(),
            #[cfg(test)]
            moved: 0,
        }
    }

    /// If it does not, every timer is in the near list.
    #[inline]
    pub(super) fn uses_buckets(&self) -> bool {
        self.chunks.len() > 0
    }

    /// Comes before a timer with this deadline is linked. It spills the near list if that is full.
    #[inline(always)]
    pub(super) fn make_room(&mut self, deadline: u64, timers: &mut impl TimerHeaders) {
        if self.near.is_full() && (deadline <= self.near.horizon || !self.uses_buckets()) {
            self.spill(timers);
        }
    }

    /// Gives a timer a place, once [room is made](Self::make_room).
    #[inline(always)]
    pub(super) fn link(&mut self, timer: u32, deadline: u64) -> Place {
        self.wake = self.wake.min(deadline);
        if !self.uses_buckets() {
            self.near.horizon = u64::MAX;
        } else if self.near.is_empty() || deadline > self.near.horizon {
            return self.link_to_bucket(timer, deadline, None);
        }
        self.count_due(usize::from(deadline <= self.cursor));
        self.near.insert(timer, deadline);
        Place::Near
    }

    /// If the timer is cascading, it goes below the level that it is `leaving`.
    #[inline(always)]
    pub(super) fn link_to_bucket(
        &mut self,
        timer: u32,
        deadline: u64,
        leaving: Option<Level>,
    ) -> Place {
        if deadline <= self.cursor {
            return self.link_due(timer, deadline);
        }
        let bucket_id = self.levels.level_for(deadline, self.cursor, leaving).bucket_id(deadline);
        let bucket = self.levels.bucket_mut(bucket_id);
        let len_before = bucket.len();
        let spot = bucket.push(&mut self.chunks, timer, deadline);
        if len_before % CROWDED == 0 {
            self.note_growth(bucket_id.level(), deadline, len_before);
        }
        Place::Level(bucket_id, spot)
    }

    /// Links a full chunk for a [run](super::run), in a bucket that is not empty.
    pub(super) fn link_chunk(&mut self, bucket_id: BucketId, deadline: u64) -> u32 {
        let bucket = self.levels.bucket_mut(bucket_id);
        let is_getting_crowded = (bucket.len()..bucket.len() + CHUNK_LEN).contains(&CROWDED);
        let chunk = bucket.push_full_chunk(&mut self.chunks, deadline);
        if is_getting_crowded {
            self.note_growth(bucket_id.level(), deadline, CROWDED);
        }
        chunk
    }

    #[inline]
    fn note_growth(&mut self, level: Level, deadline: u64, len_before: usize) {
        let start = level.start(deadline);
        if len_before == 0 {
            self.levels.mark_occupied(level, start);
        }
        if level > Level::LOWEST {
            self.calm = self.calm.min(start);
            if len_before == CROWDED {
                self.calm = self.calm.min(start - level.span());
                self.wake = self.wake.min(start - level.span());
            }
        }
    }

    #[inline]
    fn link_due(&mut self, timer: u32, deadline: u64) -> Place {
        self.count_due(1);
        if deadline == self.cursor {
            Place::Level(BucketId::ANY, self.reached.push(&mut self.chunks, timer, deadline))
        } else {
            Place::Overdue(self.overdue.push(&mut self.chunks, timer, deadline))
        }
    }

    #[inline(always)]
    pub(super) fn unlink(&mut self, timer: u32, Header { deadline, place, .. }: Header) {
        match place {
            Place::Level(bucket_id, spot) if deadline > self.cursor => {
                self.vacated.remove(&mut self.levels, &mut self.chunks, bucket_id, spot);
            }
            _ => self.unlink_off_levels(timer, deadline, place),
        }
    }

    #[inline]
    fn unlink_off_levels(&mut self, timer: u32, deadline: u64, place: Place) {
        match place {
            Place::Level(_, spot) => self.reached.remove(&mut self.chunks, spot),
            Place::Overdue(spot) => self.overdue.remove(&mut self.chunks, spot, deadline),
            Place::Near => self.near.remove(timer),
            Place::Intake(spot) => return self.intake.timers.remove(&mut self.chunks, spot),
            Place::Parked => return,
        }
        self.due_len -= usize::from(deadline <= self.cursor);
    }

    /// Finishes the removals that were put off. It comes before any bucket is opened or cascaded.
    #[inline]
    pub(super) fn flush_vacated(&mut self) {
        self.vacated.flush(&mut self.levels, &mut self.chunks);
    }

    #[inline]
    pub(super) fn count_due(&mut self, timers: usize) {
        self.due_len += timers;
        self.arrivals = self.arrivals.wrapping_add(timers);
    }

    #[inline]
    pub(super) fn first_due(&self, timers: &impl TimerHeaders) -> Option<u32> {
        if self.due_len == 0 {
            return None;
        }
        if let Some((_, timer)) = self.near.get(0) {
            return Some(timer);
        }
        let reached = self.reached.first(&self.chunks);
        if self.overdue.is_empty() {
            return reached;
        }
        // On a tie the reached timer wins: it was there before the cursor passed.
        let (deadline, overdue) = self.overdue.first(&self.chunks)?;
        reached.filter(|&timer| timers.header(timer).deadline <= deadline).or(Some(overdue))
    }

    /// Unlinks the timer of [`first_due`](Self::first_due), if it is `wanted`.
    #[inline(always)]
    pub(super) fn pop_due_if(
        &mut self,
        timers: &impl TimerHeaders,
        wanted: impl FnOnce(u32) -> bool,
    ) -> Option<u32> {
        let timer = if self.due_len == 0 {
            None
        } else if !self.near.is_empty() {
            self.near.pop_if(wanted).map(|(_, timer)| timer)
        } else if self.overdue.is_empty()
            || self.first_due(timers) == self.reached.first(&self.chunks)
        {
            self.reached.pop_if(&mut self.chunks, wanted)
        } else {
            self.overdue.pop_if(&mut self.chunks, wanted)
        }?;
        self.due_len -= 1;
        Some(timer)
    }

    /// The timer that is first in line, due or not.
    pub(super) fn earliest(&self, timers: &impl TimerHeaders) -> Option<u32> {
        if let Some((_, timer)) = self.near.get(0) {
            return Some(timer);
        }
        if self.due_len > 0 {
            return self.first_due(timers);
        }
        // On a tie the lower level wins: its timers were inserted first.
        let mut best: Option<(u64, u32)> = None;
        for level in self.levels.active() {
            let mut buckets = self.levels.buckets(level).peekable();
            if best.is_none_or(|best| buckets.peek().is_some_and(|first| first.earliest() < best.0))
            {
                let vacated_in = |chunk| self.vacated.positions(chunk);
                let found = buckets.find_map(|bucket| {
                    bucket.find_earliest(&self.chunks, vacated_in, |timer| {
                        timers.header(timer).deadline
                    })
                });
                best = best.into_iter().chain(found).min_by_key(|&(deadline, _)| deadline);
            }
        }
        best.map(|(_, timer)| timer)
    }

    /// Counts the near timers that the cursor has reached, and brings `wake` forward to the next.
    #[inline]
    pub(super) fn reach_near(&mut self) {
        if self.near.is_empty() {
            return;
        }
        while let Some((deadline, _)) = self.near.get(self.due_len) {
            if deadline > self.cursor {
                self.wake = self.wake.min(deadline);
                break;
            }
            self.count_due(1);
        }
    }

    /// Moves the cursor to a bucket of the lowest level, all of which falls due at once.
    #[inline]
    pub(super) fn reach(&mut self, start: u64) {
        self.cursor = start;
        let bucket = self.levels.take(Level::LOWEST, start);
        self.count_due(bucket.len());
        self.reached.append(&mut self.chunks, bucket);
    }
}
