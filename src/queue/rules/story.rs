//! What is kept of a message's past, and of a queue's consumers.

use crate::queue::types::time::Millis;
use crate::queue::types::{FailedAttempt, MAX_FAILURES, Story};

pub(crate) const USUAL_MAX_HISTORY: u64 = 1_000_000;

/// How often a consumer tells its store that it is running, and after how long without that it is gone.
pub(crate) const ROLL_CALL: Millis = 30_000;
pub(crate) const ABSENCE: Millis = 3 * ROLL_CALL;

impl Story {
    pub(crate) fn fail(&mut self, failure: FailedAttempt) {
        self.failures.drain(..(self.failures.len() + 1).saturating_sub(MAX_FAILURES));
        self.failures.push(failure);
    }
}
