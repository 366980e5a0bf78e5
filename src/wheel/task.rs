//! The three forms in which a shard stores a task.

use std::time::Duration;

use super::panic::Ending;
use super::shard::{Claim, Shard};
use crate::clock::Clock;

/// The most bytes that a closure may have to be stored [`Inline`].
pub(super) const LARGEST_INLINE: usize = 512;
/// The most to be [`Boxed`], and so copied to a worker's stack. A larger one runs in a box of its own.
pub(super) const LARGEST_MOVED: usize = 128 << 10;

pub(super) trait Task: Send + Sized + 'static {
    /// Takes a task of this type from its claim, which unlocks the shard, and runs it.
    fn run(claim: Claim<'_>) -> Ending;

    /// Drops a task that will not run. The shard is not locked.
    #[inline]
    fn dispose(self, shard: &Shard) {
        shard.common.panics.dispose(self);
    }
}

/// A closure that lies beside its deadline.
pub(super) struct Inline<F>(pub(super) F);

impl<F: FnOnce() + Send + 'static> Task for Inline<F> {
    #[inline(always)]
    fn run(claim: Claim<'_>) -> Ending {
        let (shard, Self(closure)) = claim.take();
        shard.common.panics.run(closure)
    }
}

/// A closure that is too large to copy under the lock, in one of the shard's
/// [`Boxes`](super::boxes::Boxes).
pub(super) struct Boxed<F>(pub(super) Box<Option<F>>);

impl<F: FnOnce() + Send + 'static> Task for Boxed<F> {
    fn run(claim: Claim<'_>) -> Ending {
        let (shard, Self(mut boxed)) = claim.take();
        let ending = shard.common.panics.run(|| {
            if let Some(closure) = boxed.take() {
                closure();
            }
        });
        shard.boxes.give_back(boxed);
        ending
    }

    fn dispose(mut self, shard: &Shard) {
        shard.common.panics.run(|| *self.0 = None);
        shard.boxes.give_back(self.0);
    }
}

/// A series stays in its shard during a run, so that a cancel can find it. It is then `None`.
pub(super) struct Recurring(pub(super) Option<Box<dyn Series>>);

impl Task for Recurring {
    fn run(claim: Claim<'_>) -> Ending {
        let (shard, key, due, mut series) = claim.borrow_series();
        let (clock, panics) = (&shard.common.clock, &shard.common.panics);
        let ending = panics.run(|| series.run());
        match series.next(due, clock) {
            Some(time) => shard.rearm(key, series, clock.deadline(time)),
            None if shard.retire(key) => _ = panics.run(|| series.end()),
            None => panics.dispose(series),
        }
        ending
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
