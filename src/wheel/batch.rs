//! The news that tasks are due in a shard, and what a thread does about it.

use std::sync::Arc;
use std::time::Duration;

use super::panic::Outcome;
use super::shard::{Claim, Shard};

/// Reading the clock for the lateness summary costs as much as the rest of a claim. So once a worker
/// has run this many tasks in a row, one reading serves several.
const TIMED_ONE_BY_ONE: u64 = 256;
const TIMED_TOGETHER: u64 = 16;

/// The right to claim a shard's tasks that are due by `tick`.
pub(super) struct Batch {
    pub(super) shard: Arc<Shard>,
    pub(super) tick: u64,
}

impl Batch {
    pub(super) fn new(shard: &Arc<Shard>, tick: u64) -> Self {
        shard.shared.activity.batch_created();
        Self { shard: Arc::clone(shard), tick }
    }

    /// Runs tasks until none is left. They are claimed one at a time, so that a slow one holds up no
    /// other, and so that a cancel wins until the last moment.
    pub(super) fn run_all(self) {
        self.shard.shared.activity.while_running(|| {
            let (clock, mut now, mut previous) = (&self.shard.shared.clock, Duration::ZERO, None);
            for count in 0_u64.. {
                if count < TIMED_ONE_BY_ONE || count % TIMED_TOGETHER == 0 {
                    now = clock.time();
                }
                let Some(claim) = self.shard.claim(self.tick, now, previous) else { break };
                previous = Some(self.run(claim));
            }
        });
    }

    pub(super) fn run_one(self) {
        self.shard.shared.activity.while_running(|| {
            if let Some(claim) = self.shard.claim_for_job(self.tick, self.shard.shared.clock.time())
            {
                self.shard.record_end(self.run(claim));
            }
        });
    }

    #[inline]
    fn run(&self, claim: Claim) -> Outcome {
        let (clock, panics) = (&self.shard.shared.clock, &self.shard.shared.panics);
        match claim {
            Claim::Once(task) => panics.run(task),
            Claim::Series { key, due, mut series } => {
                let outcome = panics.run(|| series.run());
                match series.next(due, clock) {
                    Some(time) => self.shard.rearm(key, series, clock.deadline(time)),
                    None if self.shard.retire(key) => _ = panics.run(|| series.end()),
                    None => panics.dispose(series),
                }
                outcome
            }
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.shard.shared.activity.batch_dropped();
    }
}
