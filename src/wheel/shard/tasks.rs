//! A task's life in its shard: accepted, perhaps moved, then claimed or cancelled.

use std::time::Duration;

use super::closing::Phase;
use super::{Shard, State};
use crate::raw::Key;
use crate::sync::MutexGuard;
use crate::wheel::ScheduleError;
use crate::wheel::panic::Outcome;
use crate::wheel::task::{Series, Task};

/// A task that a worker has the sole right to run.
pub(in crate::wheel) enum Claim {
    Once(Box<dyn FnOnce() + Send>),
    Series { key: Key, due: u64, series: Box<Box<dyn Series>> },
}

impl Shard {
    #[inline]
    pub(in crate::wheel) fn schedule(
        &self,
        deadline: u64,
        task: Task,
    ) -> Result<Key, ScheduleError> {
        let mut state = self.lock();
        if state.phase != Phase::Open {
            return Err(self.refuse(state, task, ScheduleError::ShutDown));
        }
        if state.tasks.is_full() || !self.shared.limit.try_take() {
            return Err(self.refuse(state, task, ScheduleError::Full));
        }
        let key = state.tasks.insert(deadline, task);
        self.arm_for_tasks(&mut state);
        Ok(key)
    }

    #[cold]
    fn refuse(
        &self,
        mut state: MutexGuard<'_, State>,
        task: Task,
        why: ScheduleError,
    ) -> ScheduleError {
        state.stats.refused += 1;
        drop(state);
        self.shared.panics.dispose(task);
        why
    }

    #[inline]
    pub(in crate::wheel) fn cancel(&self, key: Key) -> bool {
        let mut state = self.lock();
        let Some(task) = self.remove(&mut state, key) else {
            return false;
        };
        state.stats.cancelled += 1;
        self.unlock(state);
        self.shared.panics.dispose(task);
        true
    }

    #[inline]
    pub(in crate::wheel) fn reset(&self, key: Key, deadline: u64) -> bool {
        let state = self.lock();
        state.is_pending(key) && self.move_or_discard(state, key, deadline)
    }

    /// The deadline of a task that is pending.
    pub(in crate::wheel) fn deadline(&self, key: Key) -> Option<u64> {
        let state = self.lock();
        state.tasks.deadline(key).filter(|_| state.is_pending(key))
    }

    /// Takes the first due task, for a worker who holds the batch of `tick` and reads the time `now`.
    /// To spare a lock, it also records how that worker's `previous` task ended.
    #[inline]
    pub(in crate::wheel) fn claim(
        &self,
        tick: u64,
        now: Duration,
        previous: Option<Outcome>,
    ) -> Option<Claim> {
        let mut state = self.lock();
        if let Some(outcome) = previous {
            state.stats.record_end(outcome);
        }
        self.take_first(state, tick, now)
    }

    /// Like [`claim`](Self::claim), for an executor's job, which runs one task at most.
    pub(in crate::wheel) fn claim_for_job(&self, tick: u64, now: Duration) -> Option<Claim> {
        let mut state = self.lock();
        state.jobs -= 1;
        self.take_first(state, tick, now)
    }

    #[inline]
    fn take_first(
        &self,
        mut state: MutexGuard<'_, State>,
        tick: u64,
        now: Duration,
    ) -> Option<Claim> {
        let (key, due, task) = state.first_released(tick)?;
        let claim = match task {
            Task::Series(series) => {
                let series = series.take()?;
                state.tasks.park(key);
                state.parked += 1;
                Claim::Series { key, due, series }
            }
            Task::Once(_) => match self.remove(&mut state, key)? {
                Task::Once(task) => Claim::Once(task),
                Task::Series(_) => unreachable!("a task keeps its kind"),
            },
        };
        state.stats.record_start(now.saturating_sub(self.shared.clock.time_of(due)));
        self.unlock(state);
        Some(claim)
    }

    /// Records how a job's task ended.
    pub(in crate::wheel) fn record_end(&self, outcome: Outcome) {
        self.lock().stats.record_end(outcome);
    }

    /// Discards the task that a dropped job would have taken, unless cancels have left enough jobs.
    pub(in crate::wheel) fn abandon_job(&self, tick: u64) {
        let mut state = self.lock();
        state.jobs -= 1;
        let is_short = state.tasks.due_len() > state.jobs + state.tasks.unreported_arrivals();
        let task = match state.first_released(tick) {
            Some((key, ..)) if is_short => self.discard(&mut state, key),
            _ => None,
        };
        self.unlock(state);
        self.shared.panics.dispose(task);
    }

    /// Puts a series back for another run, unless it was cancelled during this one.
    pub(in crate::wheel) fn rearm(&self, key: Key, series: Box<Box<dyn Series>>, deadline: u64) {
        let mut state = self.lock();
        if let Some(task) = state.tasks.get_mut(key) {
            *task = Task::Series(Some(series));
            state.parked -= 1;
            self.move_or_discard(state, key, deadline);
        } else {
            drop(state);
            self.shared.panics.dispose(series);
        }
    }

    /// Ends a series after its last run. Returns `false` if a cancel came first.
    pub(in crate::wheel) fn retire(&self, key: Key) -> bool {
        let mut state = self.lock();
        let retired = self.remove(&mut state, key).is_some();
        self.unlock(state);
        retired
    }

    #[inline]
    fn move_or_discard(&self, mut state: MutexGuard<'_, State>, key: Key, deadline: u64) -> bool {
        if state.phase.will_run(deadline) {
            state.tasks.reset(key, deadline);
            self.arm_for_tasks(&mut state);
            return true;
        }
        let task = self.discard(&mut state, key);
        self.unlock(state);
        self.shared.panics.dispose(task);
        false
    }

    #[inline]
    fn arm_for_tasks(&self, state: &mut State) {
        self.need_visit(state, state.tasks.next_turn());
    }

    /// The one way out of a shard, whatever the task's fate.
    #[inline]
    pub(super) fn remove(&self, state: &mut State, key: Key) -> Option<Task> {
        let task = state.tasks.remove(key)?;
        self.shared.limit.give_back();
        state.parked -= usize::from(task.is_running());
        if state.phase != Phase::Open && state.tasks.is_empty() {
            self.emptied.notify_all();
        }
        Some(task)
    }
}

impl State {
    #[inline]
    fn is_pending(&self, key: Key) -> bool {
        self.tasks.get(key).is_some_and(|task| !task.is_running())
    }

    /// Batches leave the channel in order of tick, so going no further than the latest one keeps
    /// the order between shards. Going that far, rather than to the caller's own `tick`, lets a
    /// worker whose task was taken by the holder of a later batch take that one's in exchange.
    #[inline]
    fn first_released(&mut self, tick: u64) -> Option<(Key, u64, &mut Task)> {
        self.released = self.released.max(tick);
        let (released, closed) = (self.released, self.phase == Phase::Closed);
        self.tasks.first_due().filter(|&(_, due, _)| due <= released && !closed)
    }
}
