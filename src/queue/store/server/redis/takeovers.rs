//! Telling a store's threads that another server has taken over as a primary.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::queue::store::server::trips;

/// Counts the takeovers that this process has heard of. A thread reads the count before it looks for
/// the primary; once the count has risen, what it found is out of date.
pub(super) struct Takeovers {
    count: Mutex<u64>,
    risen: Condvar,
    max_pause: Duration,
}

impl Takeovers {
    pub(super) fn new(max_pause: Duration) -> Self {
        Self { count: Mutex::new(0), risen: Condvar::new(), max_pause }
    }

    pub(super) fn count(&self) -> u64 {
        *self.count.lock()
    }

    /// Returns the new count.
    pub(super) fn announce(&self) -> u64 {
        let mut count = self.count.lock();
        *count += 1;
        self.risen.notify_all();
        *count
    }

    /// Pauses after this many failures in a row, for `limit` at most. A takeover since the count was
    /// `seen` ends the pause, because the next try may then succeed.
    pub(super) fn pause(&self, seen: u64, failures: u32, limit: Duration) {
        let pause = trips::pause(failures).min(self.max_pause).min(limit);
        self.risen.wait_while_for(&mut self.count.lock(), |count| *count == seen, pause);
    }
}
