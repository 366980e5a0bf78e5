//! A task's life in its shard: accepted, perhaps moved, and cancelled unless it is claimed first.

use std::sync::Arc;

use super::closing::Phase;
use super::{Claim, Locked, Shard, State};
use crate::mixed::Tagged;
use crate::raw::Key;
use crate::wheel::pace::Pace;
use crate::wheel::task::Task;
use crate::wheel::{ScheduleError, TaskHandle};

/// The ways out of a shard, for a task of one type. Each is handed the lock, moves the task to its own
/// stack, and unlocks before any code of the task's is run.
pub(super) struct Exits {
    pub(super) run: for<'a> fn(Claim<'a>, Option<&mut Pace<'_>>) -> Option<Claim<'a>>,
    remove: fn(&Shard, Locked<'_>, Key, Fate) -> bool,
}

impl<T: Task> Tagged<&'static Exits> for T {
    const TAG: &'static Exits = &Exits {
        run: |claim, pace| Claim::run_as::<T>(claim, pace),
        remove: Shard::remove_as::<T>,
    };
}

/// Why a task leaves without being claimed.
#[derive(Clone, Copy)]
pub(super) enum Fate {
    Cancelled,
    Discarded,
    /// A series has had its last run.
    Finished,
}

impl Shard {
    #[inline]
    pub(in crate::wheel) fn schedule<T: Task>(
        self: &Arc<Self>,
        deadline: u64,
        task: T,
    ) -> Result<TaskHandle, ScheduleError> {
        let mut state = self.lock();
        if state.phase != Phase::Open {
            return Err(self.refuse(state, task, ScheduleError::ShutDown));
        }
        if state.tasks.is_full() || !self.common.limit.try_take() {
            return Err(self.refuse(state, task, ScheduleError::Full));
        }
        let key = state.tasks.insert(deadline, task);
        self.note_deadline(&mut state, deadline);
        drop(state);
        Ok(TaskHandle { shard: Arc::clone(self), key, cancel: Self::cancel::<T> })
    }

    #[cold]
    fn refuse(&self, mut state: Locked<'_>, task: impl Task, why: ScheduleError) -> ScheduleError {
        state.stats.refused += 1;
        drop(state);
        task.dispose(self);
        why
    }

    fn cancel<T: Task>(&self, key: Key) -> bool {
        self.remove_as::<T>(self.lock(), key, Fate::Cancelled)
    }

    #[inline]
    pub(in crate::wheel) fn reset(&self, key: Key, deadline: u64) -> bool {
        let mut state = self.lock();
        if !state.phase.will_run(deadline) {
            if state.deadline(key).is_some() {
                self.remove(state, key, Fate::Discarded);
            }
            return false;
        }
        let moved = state.tasks.reset_if(key, deadline, |header| !header.is_parked());
        if moved {
            self.note_deadline(&mut state, deadline);
            self.raise_floor_at_times(&mut state);
        }
        moved
    }

    /// The deadline of a task that is pending.
    pub(in crate::wheel) fn deadline(&self, key: Key) -> Option<u64> {
        self.lock().deadline(key)
    }

    /// Follows each task's way into the layout.
    #[inline]
    pub(super) fn note_deadline(&self, state: &mut State, deadline: u64) {
        self.need_visit(state, state.tasks.layout().next_turn());
        // Last, since waking the ticker is the likeliest moment to be preempted.
        self.floor.lower(deadline);
    }

    /// Unlocks, and drops the task. Returns `false` if it was gone.
    #[inline]
    pub(super) fn remove(&self, state: Locked<'_>, key: Key, fate: Fate) -> bool {
        state.tasks.tag(key).is_some_and(|exits| (exits.remove)(self, state, key, fate))
    }

    #[inline(always)]
    fn remove_as<T: Task>(&self, mut state: Locked<'_>, key: Key, fate: Fate) -> bool {
        let Some(task) = state.tasks.remove::<T>(key) else {
            return false;
        };
        match fate {
            Fate::Cancelled => state.stats.cancelled += 1,
            Fate::Discarded => state.count_discarded(),
            Fate::Finished => {}
        }
        self.raise_floor_at_times(&mut state);
        self.note_removal(&state);
        self.unlock_and_tidy(state);
        task.dispose(self);
        true
    }

    /// Follows each task's way out of the shard, whatever its fate.
    #[inline(always)]
    pub(super) fn note_removal(&self, state: &State) {
        self.common.limit.give_back();
        if state.phase != Phase::Open && state.tasks.is_empty() {
            self.emptied.open();
        }
    }

    #[inline(always)]
    pub(super) fn unlock_and_tidy(&self, state: Locked<'_>) {
        let has_spare = state.tasks.has_spare();
        self.unlock(state, has_spare);
    }
}

impl State {
    pub(super) fn deadline(&self, key: Key) -> Option<u64> {
        self.tasks.header(key).filter(|header| !header.is_parked()).map(|header| header.deadline)
    }
}
