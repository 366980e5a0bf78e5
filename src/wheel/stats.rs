use super::Lateness;
use super::panic::Ending;

/// What a wheel is doing and has done, from [`Wheel::stats`](crate::Wheel::stats).
///
/// Each accepted one-shot task is in exactly one of `waiting`, `due`, `running`, `completed`,
/// `panicked`, `cancelled` and `discarded`. A series counts in `running`, `completed` or `panicked`
/// once for each run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Tasks that are waiting for their time.
    pub waiting: usize,
    /// Tasks whose time has come, and that are waiting for a worker. If this grows, add workers.
    pub due: usize,
    /// Tasks that are running.
    pub running: usize,
    /// Runs that returned.
    pub completed: u64,
    /// Runs that panicked.
    pub panicked: u64,
    /// Tasks that a cancel stopped.
    pub cancelled: u64,
    /// Tasks dropped by a shutdown, or by an executor that dropped its [`Job`](crate::Job).
    pub discarded: u64,
    /// Tasks not accepted, because the wheel was full or shut down.
    pub refused: u64,
    /// Wakers that the wheel holds: one for each sleep, timeout or interval that has been polled and
    /// has not yet been woken or dropped. A future that was made but never polled does not count.
    /// Futures count in no other field.
    pub sleeping: usize,
    /// The times that the ticker woke up.
    pub wakeups: u64,
    /// How long after their due tick the runs started.
    pub lateness: Lateness,
}

impl Stats {
    #[inline]
    pub(super) fn record_end(&mut self, ending: Ending) {
        self.running -= 1;
        match ending {
            Ending::Returned => self.completed += 1,
            Ending::Panicked => self.panicked += 1,
        }
    }

    /// Adds the counts that a shard keeps.
    pub(super) fn add(&mut self, shard: &Self) {
        self.running += shard.running;
        self.completed += shard.completed;
        self.panicked += shard.panicked;
        self.cancelled += shard.cancelled;
        self.discarded += shard.discarded;
        self.refused += shard.refused;
        self.lateness.add(&shard.lateness);
    }
}
