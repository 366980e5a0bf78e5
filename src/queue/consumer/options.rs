//! A consumer's settings.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use crate::queue::QueueError;
use crate::queue::supervision::StopSwitch;

/// How often leases are looked over, and the age at which one is renewed. So each is renewed before a
/// third of it has passed.
pub(super) fn sweep_period(lease: Duration) -> Duration {
    lease / 6
}

const MAX_PREFETCH: usize = 1_000_000;

pub(super) type ErrorHook = Arc<dyn Fn(&QueueError) + Send + Sync>;

#[derive(Clone)]
pub(super) struct Options {
    pub(super) concurrency: usize,
    pub(super) prefetch: usize,
    pub(super) time_limit: Duration,
    pub(super) ends_when_idle: bool,
    pub(super) on_error: ErrorHook,
    /// False for `DelayQueue::consume`, which renews no lease and ends on a failed claim.
    pub(super) perseveres: bool,
    pub(super) switch: Arc<StopSwitch>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            concurrency: 1,
            prefetch: 0,
            time_limit: Duration::MAX,
            ends_when_idle: false,
            on_error: Arc::new(|error| _ = writeln!(io::stderr(), "tickwheel consumer: {error}")),
            perseveres: true,
            switch: Arc::default(),
        }
    }
}

impl Options {
    pub(super) fn check(&self, max_concurrency: usize) -> Result<(), QueueError> {
        let Self { concurrency, prefetch, time_limit, .. } = *self;
        let problem = if !(1..=max_concurrency).contains(&concurrency) {
            format!("the concurrency must be 1 to {max_concurrency}, not {concurrency}")
        } else if prefetch > MAX_PREFETCH {
            format!("the prefetch must be at most {MAX_PREFETCH}, not {prefetch}")
        } else if time_limit.is_zero() {
            "the time limit must be above zero".to_owned()
        } else {
            return Ok(());
        };
        Err(QueueError::InvalidArgument(problem))
    }
}
