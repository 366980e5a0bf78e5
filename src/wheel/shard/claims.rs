//! A due task's way from its shard to a worker, and a series' way back.

use std::ptr;

use super::closing::Phase;
use super::tasks::{Exits, Fate};
use super::{Locked, Shard, State};
use crate::mixed::Popped;
use crate::raw::Key;
use crate::wheel::pace::{Cue, Pace};
use crate::wheel::panic::Ending;
use crate::wheel::task::{Recurring, Series, Task};

/// The sole right to run a task. The shard is still locked, for only code that knows the task's type
/// can take it out.
#[must_use]
pub(in crate::wheel) struct Claim<'a> {
    shard: &'a Shard,
    state: Locked<'a>,
    task: Popped,
    exits: &'static Exits,
    now_nanos: u128,
}

impl<'a> Claim<'a> {
    /// Runs the task. A worker, who has a `pace`, is then given its next claim, if any.
    #[inline(always)]
    pub(in crate::wheel) fn run(self, pace: Option<&mut Pace<'_>>) -> Option<Self> {
        (self.exits.run)(self, pace)
    }

    /// [`run`](Self::run), compiled for one type. A worker stays here for as long as its tasks are of
    /// that type, which spares each an indirect call.
    pub(super) fn run_as<T: Task>(
        mut claim: Claim<'a>,
        mut pace: Option<&mut Pace<'_>>,
    ) -> Option<Claim<'a>> {
        let (shard, exits) = (claim.shard, claim.exits);
        loop {
            let ending = T::run(claim);
            let Some(pace) = &mut pace else {
                shard.record_end(ending);
                return None;
            };
            let mut previous = Some(ending);
            if pace.step() == Cue::Nap {
                shard.record_end(ending);
                previous = None;
                pace.nap_while_others_are_quick();
            }
            claim = shard.claim(pace.tick, pace.now_nanos(), previous)?;
            if !ptr::eq(claim.exits, exits) {
                return Some(claim);
            }
        }
    }

    /// Unlocks the shard.
    #[inline(always)]
    pub(in crate::wheel) fn take<T: Task>(self) -> (&'a Shard, T) {
        let Self { shard, mut state, task, now_nanos, .. } = self;
        let (due, task) = state.tasks.take(task);
        shard.record_start(&mut state, due, now_nanos);
        shard.note_removal(&state);
        (shard, task)
    }

    /// Unlocks the shard. The series must then be [rearmed](Shard::rearm) or [retired](Shard::retire).
    pub(in crate::wheel) fn borrow_series(self) -> (&'a Shard, Key, u64, Box<dyn Series>) {
        let Self { shard, mut state, task, now_nanos, .. } = self;
        let (key, due, Recurring(series)) = state.tasks.park(task);
        let series = series.take().expect("a series that runs is not due");
        shard.record_start(&mut state, due, now_nanos);
        (shard, key, due, series)
    }
}

/// The first due task of a shard, which is still locked.
#[must_use]
pub(in crate::wheel) struct Abandoned<'a>(&'a Shard, Locked<'a>, Key);

impl Abandoned<'_> {
    pub(in crate::wheel) fn discard(self) {
        self.0.remove(self.1, self.2, Fate::Discarded);
    }
}

impl Shard {
    /// Claims the first task that is due by `tick`, for a worker who reads the time `now_nanos`. To
    /// spare a lock, it also records how that worker's `previous` task ended.
    #[inline(always)]
    pub(in crate::wheel) fn claim(
        &self,
        tick: u64,
        now_nanos: u128,
        previous: Option<Ending>,
    ) -> Option<Claim<'_>> {
        let mut state = self.lock();
        if let Some(ending) = previous {
            state.stats.record_end(ending);
        }
        let first = if state.phase == Phase::Closed { None } else { state.tasks.pop_due(tick) };
        let Some((task, exits)) = first else {
            self.end_turn(state);
            return None;
        };
        Some(Claim { shard: self, state, task, exits, now_nanos })
    }

    /// Memory is freed only now, so that it holds up no task that is due.
    #[inline(never)]
    fn end_turn(&self, state: Locked<'_>) {
        self.post_first_due(&state);
        let has_spare = state.tasks.has_spare();
        drop(state);
        if has_spare {
            self.free_spare_pages(usize::MAX);
        }
    }

    /// Like [`claim`](Self::claim), for a job that was dropped.
    pub(in crate::wheel) fn abandon(&self, tick: u64) -> Option<Abandoned<'_>> {
        let state = self.lock();
        let Some((key, _)) = state.first_due().filter(|&(_, due)| due <= tick) else {
            self.post_first_due(&state);
            return None;
        };
        Some(Abandoned(self, state, key))
    }

    #[inline(always)]
    fn record_start(&self, state: &mut State, due: u64, now_nanos: u128) {
        state.stats.running += 1;
        state.starts.note(due, now_nanos, &self.common.clock, &mut state.stats.lateness);
    }

    fn record_end(&self, ending: Ending) {
        let mut state = self.lock();
        state.stats.record_end(ending);
        self.unlock_and_tidy(state);
    }

    /// How many tasks have ever fallen due, and have then been claimed, cancelled or moved.
    pub(in crate::wheel) fn tasks_no_longer_due(&self) -> u64 {
        let state = self.lock();
        let layout = state.tasks.layout();
        state.announced + layout.unreported_arrivals() as u64 - layout.due_len() as u64
    }

    /// Brings this shard's entry on the board up to date.
    pub(super) fn post_first_due(&self, state: &State) {
        let first_due = state.first_due().map(|(_, due)| due);
        self.common.board.post(self.index, first_due, state.tasks.layout().reached());
    }

    /// Puts a series back for another run, unless it was cancelled during this one.
    pub(in crate::wheel) fn rearm(&self, key: Key, series: Box<dyn Series>, deadline: u64) {
        let mut state = self.lock();
        let Some(stored) = state.tasks.get_mut(key) else {
            drop(state);
            return self.common.panics.dispose(series);
        };
        *stored = Recurring(Some(series));
        if state.phase.will_run(deadline) {
            state.tasks.reset_if(key, deadline, |_| true);
            self.note_deadline(&mut state, deadline);
        } else {
            self.remove(state, key, Fate::Discarded);
        }
    }

    /// Ends a series after its last run. Returns `false` if a cancel came first.
    pub(in crate::wheel) fn retire(&self, key: Key) -> bool {
        self.remove(self.lock(), key, Fate::Finished)
    }
}

impl State {
    fn first_due(&self) -> Option<(Key, u64)> {
        self.tasks.first_due().filter(|_| self.phase != Phase::Closed)
    }
}
