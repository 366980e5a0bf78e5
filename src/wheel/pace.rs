//! How a worker goes through a burst: when it reads the clock, and when it leaves the work to another.
//!
//! Tasks of a few nanoseconds run quicker on one worker than on two, which would pass the shard's lock
//! back and forth. So a worker naps for as long as the others claim about as fast as the lock allows.
//! If they meet a slow task, it is back within a nap.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::Clock;
use crate::sync;

/// Reading the clock for the lateness summary costs as much as the rest of a claim. So once a worker
/// has run this many tasks in a row, one reading serves a *stretch* of them.
const TIMED_ONE_BY_ONE: u64 = 256;
const STRETCH: u64 = 16;
/// A stretch of quick tasks may be this much longer, at no cost to the summary.
const LONG_STRETCH: u64 = 64;
const QUICK_NANOS: u64 = 100;
const NAP: Duration = Duration::from_micros(200);

/// The tasks that a shard's workers have run in stretches. It decides only who naps.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Progress(AtomicU64);

pub(super) struct Pace<'a> {
    clock: &'a Clock,
    progress: &'a Progress,
    now_nanos: u128,
    /// The tasks that this reading serves, and those of them that are yet to come.
    stretch: u64,
    left: u64,
    readings: u64,
    progress_seen: u64,
}

impl<'a> Pace<'a> {
    pub(super) fn new(clock: &'a Clock, progress: &'a Progress) -> Self {
        Self { clock, progress, now_nanos: 0, stretch: 1, left: 0, readings: 0, progress_seen: 0 }
    }

    /// The time at which the next task is taken to start.
    #[inline(always)]
    pub(super) fn next_start(&mut self) -> u128 {
        if self.left == 0 {
            self.begin_stretch();
        }
        self.left -= 1;
        self.now_nanos
    }

    #[inline(never)]
    fn begin_stretch(&mut self) {
        let before = self.read_clock();
        self.readings += 1;
        if self.readings > TIMED_ONE_BY_ONE {
            let elapsed = self.now_nanos.saturating_sub(before);
            let is_quick = |tasks: u64| elapsed < u128::from(tasks) * u128::from(QUICK_NANOS);
            let total = self.progress.0.fetch_add(self.stretch, Relaxed) + self.stretch;
            let by_others = total - self.progress_seen - self.stretch;
            let is_not_needed =
                self.stretch > 1 && by_others > 4 * LONG_STRETCH && is_quick(by_others);
            self.stretch = if is_quick(self.stretch) { LONG_STRETCH } else { STRETCH };
            self.progress_seen = total;
            if is_not_needed {
                self.nap_while_others_are_quick();
            }
        }
        self.left = self.stretch;
    }

    /// It goes by the count alone, because a manual clock stands still.
    fn nap_while_others_are_quick(&mut self) {
        loop {
            let before = self.progress_seen;
            sync::nap(NAP);
            self.progress_seen = self.progress.0.load(Relaxed);
            if self.progress_seen - before < NAP.as_nanos() as u64 / QUICK_NANOS {
                break;
            }
        }
        self.read_clock();
    }

    /// Returns the reading before.
    fn read_clock(&mut self) -> u128 {
        std::mem::replace(&mut self.now_nanos, self.clock.time().as_nanos())
    }
}
