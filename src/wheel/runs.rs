//! Running due tasks: the ticker's call, and what a worker or a job does about it.

use std::sync::Arc;

use super::board::Turn;
use super::common::Common;
use super::pace::Pace;
use super::shard::Shard;
use crate::sync::Mutex;

/// The due tasks of all shards, as one line in order of tick.
pub(super) struct DueTasks {
    pub(super) common: Arc<Common>,
    shards: Box<[Arc<Shard>]>,
    /// The jobs that have been run or dropped. A job holds this lock until it has locked the shard of
    /// its task, so that one which is dropped counts the jobs and the tasks at the same moment.
    jobs_spent: Mutex<u64>,
}

impl DueTasks {
    pub(super) fn new(common: &Arc<Common>, shards: &[Arc<Shard>]) -> Self {
        Self { common: Arc::clone(common), shards: shards.into(), jobs_spent: Mutex::new(0) }
    }

    /// Runs tasks until none is due. They are claimed one at a time, so that a slow one holds up no
    /// other, and so that a cancel wins until the last moment.
    pub(super) fn run_all(&self) {
        self.common.activity.while_running(|| {
            while let Some(turn) = self.common.board.next_turn() {
                self.run_turn(turn);
            }
        });
    }

    fn run_turn(&self, turn: Turn) {
        let shard = &*self.shards[turn.shard];
        let mut pace = Pace::new(turn.tick, &self.common.clock, &shard.progress);
        let mut next = shard.claim(turn.tick, pace.now_nanos(), None);
        while let Some(claim) = next {
            next = claim.run(Some(&mut pace));
        }
    }

    /// Runs the first due task, for a job.
    pub(super) fn run_one(&self) {
        self.common.activity.while_running(|| {
            let mut spent = self.jobs_spent.lock();
            *spent += 1;
            let now = self.common.clock.time().as_nanos();
            let claimed = self.take_first(|shard, tick| shard.claim(tick, now, None));
            drop(spent);
            claimed.and_then(|claim| claim.run(None));
        });
    }

    /// Discards the task that a dropped job would have run, unless cancels have left enough jobs.
    pub(super) fn abandon_one(&self) {
        let mut spent = self.jobs_spent.lock();
        *spent += 1;
        if *spent > self.shards.iter().map(|shard| shard.tasks_no_longer_due()).sum() {
            let abandoned = self.take_first(Shard::abandon);
            drop(spent);
            if let Some(task) = abandoned {
                task.discard();
            }
        }
    }

    fn take_first<'a, T>(&'a self, take: impl Fn(&'a Shard, u64) -> Option<T>) -> Option<T> {
        loop {
            let turn = self.common.board.next_turn()?;
            if let Some(taken) = take(&self.shards[turn.shard], turn.tick) {
                return Some(taken);
            }
        }
    }
}

/// The word that tasks are due. It names none, so it cannot go stale. A manual clock waits for as
/// long as one exists.
pub(super) struct Call(pub(super) Arc<DueTasks>);

impl Call {
    pub(super) fn new(tasks: &Arc<DueTasks>) -> Self {
        tasks.common.activity.call_made();
        Self(Arc::clone(tasks))
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.0.common.activity.call_dropped();
    }
}
