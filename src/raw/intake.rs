//! The intake: far timers in order of arrival, not yet sorted into the levels.
//!
//! Most timeouts are cancelled within moments, and to find their bucket would be wasted work. So a busy
//! wheel opens its intake, which takes every timer beyond a *gate*, 1,024 ticks ahead. Half way to the
//! gate, those that are left are sorted in slices, and the intake closes.
//!
//! No timer overtakes another: until the intake is closed, a later one with the same deadline is
//! beyond the gate too. And none is late: the cursor waits at the gate.

use super::bucket::Bucket;
use super::cascade::SLICE;
use super::layout::{Layout, Place};
use super::timer::TimerHeaders;

const TICKS_TO_GATE: u64 = 1_024;
/// A wheel with more chunks keeps its timers for long, and does without an intake. That also leaves
/// time to sort at one slice a tick. Tests reach the limit with small wheels.
const MOST_CHUNKS: usize = if cfg!(test) { 128 } else { 2_048 };

#[derive(Clone)]
pub(super) struct Intake {
    pub(super) timers: Bucket,
    gate: u64,
    /// When the next slice is sorted.
    pub(super) sort_at: u64,
    /// While the wheel has at least this many chunks, each newcomer sorts a chunk of the intake. So it
    /// empties, however fast they come.
    help_from: usize,
}

impl Intake {
    pub(super) fn closed() -> Self {
        Self { timers: Bucket::default(), gate: u64::MAX, sort_at: u64::MAX, help_from: usize::MAX }
    }

    fn is_closed(&self) -> bool {
        self.gate == u64::MAX
    }
}

impl Layout {
    #[inline(always)]
    pub(super) fn help_intake(&mut self, timers: &mut impl TimerHeaders) {
        if self.chunks.len() >= self.intake.help_from {
            self.sort_intake(1, timers);
        }
    }

    #[inline(always)]
    pub(super) fn link_to_intake(&mut self, timer: u32, deadline: u64) -> Option<Place> {
        let is_far = deadline > self.intake.gate;
        is_far.then(|| Place::Intake(self.intake.timers.push(&mut self.chunks, timer, deadline)))
    }

    /// Returns whether the intake was closed, and is now open for timers like this one.
    pub(super) fn open_intake(&mut self, deadline: u64) -> bool {
        let gate = self.now.saturating_add(TICKS_TO_GATE);
        let opens =
            self.intake.is_closed() && deadline > gate && self.chunks.len() < MOST_CHUNKS / 2;
        if opens {
            let sort_at = gate - TICKS_TO_GATE / 2;
            self.intake = Intake { gate, sort_at, help_from: MOST_CHUNKS, ..Intake::closed() };
        }
        opens
    }

    /// Sorts a slice, if it is time. Returns how far towards `now` the wheel may be turned.
    pub(super) fn advance_intake(&mut self, now: u64, timers: &mut impl TimerHeaders) -> u64 {
        if now >= self.intake.sort_at {
            self.intake.sort_at = now.min(self.intake.gate).saturating_add(1);
            self.sort_intake(SLICE, timers);
        }
        now.min(self.intake.gate)
    }

    /// Sorts the first `count` timers, and the rest of their last chunk. Closes the intake if that empties it.
    #[cold]
    pub(super) fn sort_intake(&mut self, count: usize, timers: &mut impl TimerHeaders) {
        self.intake.help_from = 0;
        let left = self.intake.timers.len().saturating_sub(count);
        while self.intake.timers.len() > left {
            for index in self.intake.timers.pop_chunk(&mut self.chunks).timers() {
                let deadline = timers.header(index).deadline;
                self.make_room(deadline, timers);
                timers.header_mut(index).place = self.link(index, deadline);
            }
        }
        if self.intake.timers.is_empty() {
            self.intake = Intake::closed();
        }
    }
}
