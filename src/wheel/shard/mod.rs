//! A shard: the timers of the threads that map to it, under one lock.
//!
//! # Who touches what
//!
//! - *Any thread* schedules into its own shard, and cancels or resets through a handle.
//! - *The ticker* turns the shard's wheels, wakes its sleeps, and announces tasks that fell due.
//! - *A worker* claims due tasks one at a time.
//!
//! # Why the races are safe
//!
//! A task stays in the shard's `MixedWheel`, due or not, until one party removes it under the lock:
//! a worker, a cancel or shutdown. That party decides its fate. The board and the channel carry
//! only the news that tasks are due, never a task or its key.
//!
//! A series stays too while it runs, parked and with its closure lent out. A cancel removes it as
//! usual, and the worker then finds nothing to put the closure back into.
//!
//! Whatever is removed is carried out of the lock before it is run, woken or dropped.

mod claims;
mod closing;
mod floor;
mod sleeps;
mod starts;
mod tasks;

use std::iter;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Instant;

pub(super) use self::claims::Claim;
pub(super) use self::closing::Phase;

use self::closing::Latch;
use self::floor::Floor;
use self::starts::Starts;
use self::tasks::Exits;
use super::boxes::Boxes;
use super::common::Common;
use super::pace::Progress;
use super::stats::Stats;
use crate::clock::{NEVER, Timers};
use crate::mixed::MixedWheel;
use crate::raw::RawWheel;
use crate::sync::{AtomicU64, PatientGuard, PatientMutex};

/// The wakers that one visit takes out.
const WAKERS_PER_VISIT: usize = 256;
/// The most spare pages that one removal frees. A removal leaves fewer, so they never pile up.
const SPARES_PER_CALL: usize = 4;

/// Aligned so that neither its lock nor its reference count shares a cache line with another's.
#[repr(align(128))]
pub(crate) struct Shard {
    pub(crate) common: Arc<Common>,
    index: usize,
    state: PatientMutex<State>,
    /// The tick up to which the ticker may have taken wakers out. It is written before they are woken.
    visited: AtomicU64,
    /// Opens when the last task goes, during a shutdown.
    emptied: Latch,
    floor: Floor,
    pub(super) boxes: Boxes,
    pub(super) progress: Progress,
}

type Locked<'a> = PatientGuard<'a, State>;

struct State {
    tasks: MixedWheel<&'static Exits>,
    /// Apart from the tasks, so that a sleep never stands in line behind one.
    sleeps: RawWheel<Waker>,
    /// This shard's entry in the alarm.
    armed: u64,
    /// The tasks that the ticker has ever announced as due.
    announced: u64,
    /// Whether the ticker has ever taken a waker out.
    has_woken: bool,
    /// A wrapping count of the tasks that were removed or moved.
    departures: u8,
    phase: Phase,
    /// Those counts that cannot be read off the wheels.
    stats: Stats,
    starts: Starts,
    /// Discarded by a shutdown that has not reported them yet.
    unreported: usize,
}

/// What came of the ticker's visit.
pub(super) struct Visit {
    pub(super) fell_due: usize,
    /// When more may fall due.
    pub(super) next: u64,
}

impl Shard {
    pub(super) fn new(common: Arc<Common>, index: usize) -> Self {
        Self {
            common,
            index,
            state: PatientMutex::new(State {
                tasks: MixedWheel::new(),
                sleeps: RawWheel::new(),
                armed: NEVER,
                announced: 0,
                has_woken: false,
                departures: 0,
                phase: Phase::Open,
                stats: Stats::default(),
                starts: Starts::default(),
                unreported: 0,
            }),
            visited: AtomicU64::new(0),
            emptied: Latch::default(),
            floor: Floor::new(),
            boxes: Boxes::default(),
            progress: Progress::default(),
        }
    }

    /// Does a slice of the work that is due by `tick`. Sleeps that ended go into `wakers`. Tasks due
    /// after `limit` wait. Returns `None` if the lock's holder seems to have been preempted.
    pub(super) fn visit(&self, tick: u64, limit: u64, wakers: &mut Vec<Waker>) -> Option<Visit> {
        // The ticker may be straight back, and must not starve a thread that is waiting.
        let mut state = self.state.try_lock_in_turn()?;
        let fell_due = state.tasks.advance_slice(tick.min(limit));
        if fell_due > 0 {
            state.announced += fell_due as u64;
            self.post_first_due(&state);
        }
        self.raise_floor(&state);

        let State { tasks, sleeps, armed, has_woken, .. } = &mut *state;
        sleeps.advance_slice(tick);
        self.visited.store(sleeps.now(), Relaxed);
        let ended = iter::from_fn(|| sleeps.pop_due()).map(|(.., waker)| waker);
        wakers.extend(ended.take(WAKERS_PER_VISIT));
        *has_woken |= !wakers.is_empty();

        let for_tasks = tasks.layout().next_turn();
        let for_sleeps =
            if sleeps.due_len() > 0 { sleeps.next_turn().min(tick) } else { sleeps.next_turn() };
        // While tasks are due, their memory is left to the worker.
        let is_idle = tasks.layout().due_len() == 0;
        let spare = (is_idle.then(|| tasks.take_spare()).flatten(), sleeps.take_spare());
        let is_untidy = (is_idle && tasks.has_spare()) || sleeps.has_spare();
        // Work that is behind gets a slice in every round, but holds up no other shard.
        let behind = is_untidy || tasks.layout().is_behind() || sleeps.is_behind();
        *armed = for_tasks.min(for_sleeps).min(if behind { tick } else { NEVER });
        self.common.alarm.arm(self.index, *armed);

        drop(state);
        drop(spare);
        let next = if for_tasks <= limit { for_tasks.min(for_sleeps) } else { for_sleeps };
        Some(Visit { fell_due, next })
    }

    pub(super) fn add_stats_to(&self, total: &mut Stats) {
        let state = &mut *self.lock();
        state.starts.flush(&self.common.clock, &mut state.stats.lateness);
        total.add(&state.stats);
        let due = state.tasks.layout().due_len();
        total.due += due;
        total.waiting += state.tasks.pending() - due;
        total.sleeping += state.sleeps.len();
    }

    pub(super) fn pending(&self) -> usize {
        self.lock().tasks.pending()
    }

    #[inline]
    fn lock(&self) -> Locked<'_> {
        self.state.lock()
    }

    /// Makes sure that the ticker comes by `tick`. For most timers it was going to anyway.
    #[inline]
    fn need_visit(&self, state: &mut State, tick: u64) {
        if tick < state.armed {
            state.armed = tick;
            self.common.alarm.arm(self.index, tick);
        }
    }

    /// Unlocks after a removal, which may have left memory to spare.
    #[inline]
    fn unlock(&self, state: Locked<'_>, has_spare: bool) {
        drop(state);
        if has_spare {
            self.free_spare_pages(SPARES_PER_CALL);
        }
    }

    #[cold]
    fn free_spare_pages(&self, most: usize) {
        let take = || {
            let mut state = self.lock();
            (state.tasks.take_spare(), state.sleeps.take_spare())
        };
        _ = (0..most).find(|_| matches!(take(), (None, None)));
    }
}

impl Timers for Shard {
    fn first_deadline(&self) -> Option<Instant> {
        let mut state = self.lock();
        let sleep = state.sleeps.earliest().map(|(_, deadline, _)| deadline);
        let task = state.tasks.earliest();
        let next_turn = state.tasks.layout().next_turn();
        self.need_visit(&mut state, next_turn);
        self.common.clock.instant_of(task.into_iter().chain(sleep).min()?)
    }
}

#[cfg(all(test, not(tickwheel_loom)))]
mod tests {
    use super::*;
    use crate::wheel::task::Inline;
    use crate::{ManualClock, Wheel};

    type Nothing = Inline<fn()>;

    /// A shard that only the test visits.
    fn shard() -> Arc<Shard> {
        let wheel = Wheel::builder().workers(1).clock(&ManualClock::new()).build().unwrap();
        Arc::new(Shard::new(Arc::clone(&wheel.works.common), 0))
    }

    /// Visits for as long as the shard asks for it by `tick`, and returns how often.
    fn visits_at(shard: &Shard, tick: u64) -> usize {
        let is_last = |_: &usize| {
            shard.visit(tick, NEVER, &mut Vec::new()).unwrap();
            shard.lock().armed > tick
        };
        (1..100).find(is_last).expect("the work ends")
    }

    #[test]
    fn the_ticker_comes_back_until_no_memory_is_spare() {
        let shard = shard();
        let mut state = shard.lock();
        let keys: Vec<_> =
            (0..10_000).map(|_| state.sleeps.insert(9, Waker::noop().clone())).collect();
        keys[1..].iter().for_each(|&key| _ = state.sleeps.remove(key));
        drop(state);
        assert!(visits_at(&shard, 1) > 1 && !shard.lock().sleeps.has_spare());

        let mut state = shard.lock();
        let keys: Vec<_> =
            (0..10_000).map(|_| state.tasks.insert::<Nothing>(9, Inline(|| {}))).collect();
        keys[1..].iter().for_each(|&key| _ = state.tasks.remove::<Nothing>(key));
        drop(state);
        assert!(visits_at(&shard, 1) > 1 && !shard.lock().tasks.has_spare());
    }

    #[test]
    fn a_cascade_that_is_behind_gets_more_than_one_visit_a_tick() {
        let shard = shard();
        (0..3_000).for_each(|_| _ = shard.start_sleep(640, Waker::noop().clone()));
        assert!(visits_at(&shard, 638) > 1);
    }

    #[test]
    fn a_task_that_is_due_but_not_yet_announced_makes_no_job_spare_until_it_is_cancelled() {
        let shard = shard();
        let task = shard.schedule(0, Inline(|| {})).unwrap();
        assert_eq!(shard.tasks_no_longer_due(), 0);
        assert!(task.cancel());
        assert_eq!(shard.tasks_no_longer_due(), 1);
    }
}
