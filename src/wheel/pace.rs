//! How a worker goes through a burst: when it reads the clock, and when it leaves the work to another.
//!
//! Tasks of a few nanoseconds run quicker on one worker than on two, which would pass the shard's lock
//! back and forth. So a worker naps for as long as the others claim about as fast as the lock allows.
//! If they meet a slow task, it is back within a nap.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::Clock;
use crate::sync;

/// Reading the clock for the lateness summary costs as much as the rest of a claim. So once a worker
/// has run this many tasks in a row, one reading serves a *stretch* of them.
const TIMED_ONE_BY_ONE: u64 = 256;
const STRETCH: u64 = 16;
/// Claims at this rate leave no room for another worker.
const QUICK_NANOS: u64 = 100;
/// The claims between two reports of a worker's progress.
const SAMPLE: u64 = 128;
const NAP: Duration = Duration::from_micros(200);

/// The tasks that a shard's workers have run in bursts. It decides only who naps.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Progress(AtomicU64);

#[derive(PartialEq)]
pub(super) enum Cue {
    Claim,
    Nap,
}

pub(super) struct Pace<'a> {
    /// The worker's turn is for the tasks that are due by this tick.
    pub(super) tick: u64,
    clock: &'a Clock,
    progress: &'a Progress,
    now_nanos: u128,
    claims: u64,
    progress_seen: u64,
    reported_at: Option<u128>,
}

impl<'a> Pace<'a> {
    pub(super) fn new(tick: u64, clock: &'a Clock, progress: &'a Progress) -> Self {
        let now_nanos = clock.time().as_nanos();
        Self { tick, clock, progress, now_nanos, claims: 0, progress_seen: 0, reported_at: None }
    }

    /// The time at which the next task is taken to start.
    #[inline(always)]
    pub(super) fn now_nanos(&self) -> u128 {
        self.now_nanos
    }

    /// Follows each task.
    #[inline(always)]
    pub(super) fn step(&mut self) -> Cue {
        self.claims += 1;
        if self.claims < TIMED_ONE_BY_ONE {
            self.read_clock();
        } else if self.claims % STRETCH == 0 {
            return self.begin_stretch();
        }
        Cue::Claim
    }

    #[inline(never)]
    fn begin_stretch(&mut self) -> Cue {
        self.now_nanos = self.clock.nanos_or_earlier();
        if self.claims % SAMPLE == 0 && self.report_progress() { Cue::Nap } else { Cue::Claim }
    }

    /// Returns whether the others have been quick since the last report.
    fn report_progress(&mut self) -> bool {
        let progress = self.progress.0.fetch_add(SAMPLE, Relaxed);
        let by_others = progress - mem::replace(&mut self.progress_seen, progress + SAMPLE);
        let since = self.reported_at.replace(self.now_nanos);
        let allowed = u128::from(by_others) * u128::from(QUICK_NANOS);
        by_others > 2 * SAMPLE && since.is_some_and(|since| self.now_nanos < since + allowed)
    }

    /// It goes by the count alone, because a manual clock stands still.
    #[cold]
    pub(super) fn nap_while_others_are_quick(&mut self) {
        loop {
            let before = self.progress_seen;
            sync::nap(NAP);
            self.progress_seen = self.progress.0.load(Relaxed);
            if self.progress_seen - before < NAP.as_nanos() as u64 / QUICK_NANOS {
                break;
            }
        }
        self.read_clock();
        self.reported_at = Some(self.now_nanos);
    }

    #[inline(never)]
    fn read_clock(&mut self) {
        self.now_nanos = self.clock.time().as_nanos();
    }
}
