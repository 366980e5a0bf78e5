use std::time::Duration;

use crate::clock::Clock;

/// What a shard stores for a task: two words, whichever the kind.
pub(super) enum Task {
    Once(Box<dyn FnOnce() + Send>),
    /// Boxed twice to be one word wide. `None` while a worker has it.
    Series(Option<Box<Box<dyn Series>>>),
}

impl Task {
    pub(super) fn series(series: impl Series + 'static) -> Self {
        Self::Series(Some(Box::new(Box::new(series))))
    }

    #[inline]
    pub(super) fn is_running(&self) -> bool {
        matches!(self, Self::Series(None))
    }
}

/// A task that may run again under the same handle.
pub(super) trait Series: Send {
    /// Runs user code, which may panic.
    fn run(&mut self);

    /// The time of the next run, after the one that was due at the tick `due`.
    fn next(&mut self, due: u64, clock: &Clock) -> Option<Duration>;

    /// Called if the series ends by itself, rather than by cancel or shutdown. It may panic.
    fn end(self: Box<Self>) {}
}
