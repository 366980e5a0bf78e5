use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::shard::Shard;
use crate::raw::Key;

/// Cancels or moves one task, or one whole series.
///
/// Dropping a handle does nothing: the task still runs. A handle keeps neither the wheel nor the
/// task's closure alive, and once its task is gone it affects no other.
#[derive(Clone)]
pub struct TaskHandle {
    pub(super) shard: Arc<Shard>,
    pub(super) key: Key,
    /// Compiled for the task's type. To look that up in the shard would stall a cancel.
    pub(super) cancel: fn(&Shard, Key) -> bool,
}

impl TaskHandle {
    /// Stops the task and drops its closure. Returns whether this call stopped it.
    ///
    /// It succeeds until a worker starts the task, even if the task is already due. A series can be
    /// cancelled during a run as well: that run finishes, and no other starts.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let wheel = tickwheel::Wheel::new();
    /// let expiry = wheel.schedule(Duration::from_secs(30 * 60), || println!("order expired"))?;
    /// assert!(expiry.cancel());
    /// assert!(!expiry.cancel());
    /// # Ok::<(), tickwheel::ScheduleError>(())
    /// ```
    #[inline]
    pub fn cancel(&self) -> bool {
        (self.cancel)(&self.shard, self.key)
    }

    /// Makes the task due after `delay` from now, in O(1). Returns whether it was pending and has moved.
    ///
    /// For a series this moves the next run, and a fixed rate counts on from there. During a
    /// [grace period](crate::Wheel::shutdown_with_grace), a task moved past the end is discarded.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let wheel = tickwheel::Wheel::new();
    /// const IDLE: Duration = Duration::from_secs(60);
    /// let idle = wheel.schedule(IDLE, || println!("closing an idle connection"))?;
    /// assert!(idle.reset(IDLE)); // On each read.
    /// # Ok::<(), tickwheel::ScheduleError>(())
    /// ```
    #[inline]
    pub fn reset(&self, delay: Duration) -> bool {
        self.shard.reset(self.key, self.shard.common.clock.deadline_after(delay))
    }

    /// Like [`reset`](Self::reset), to an instant on the wheel's clock.
    pub fn reset_at(&self, deadline: Instant) -> bool {
        self.shard.reset(self.key, self.shard.common.clock.deadline_at(deadline))
    }

    /// Whether the task has yet to start. For a series: whether it is waiting for its next run.
    #[must_use]
    pub fn is_pending(&self) -> bool {
        self.shard.deadline(self.key).is_some()
    }

    /// When the task is due, rounded up to a tick. `None` if it is not pending, or is never due.
    #[must_use]
    pub fn deadline(&self) -> Option<Instant> {
        self.shard.common.clock.instant_of(self.shard.deadline(self.key)?)
    }

    /// Ties the task to a scope or a struct.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let wheel = tickwheel::Wheel::new();
    /// {
    ///     let warn = || eprintln!("this is taking long");
    ///     let _watchdog = wheel.schedule(Duration::from_secs(5), warn)?.cancel_on_drop();
    ///     // The work.
    /// }
    /// assert_eq!(wheel.pending(), 0);
    /// # Ok::<(), tickwheel::ScheduleError>(())
    /// ```
    pub fn cancel_on_drop(self) -> TaskGuard {
        TaskGuard { handle: self, armed: true }
    }
}

impl fmt::Debug for TaskHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskHandle").field("key", &self.key).finish_non_exhaustive()
    }
}

/// A [`TaskHandle`] that cancels its task when it is dropped.
#[derive(Debug)]
#[must_use = "dropping the guard cancels the task"]
pub struct TaskGuard {
    handle: TaskHandle,
    armed: bool,
}

impl TaskGuard {
    /// Lets the task run after all, and gives the plain handle back.
    pub fn detach(mut self) -> TaskHandle {
        self.armed = false;
        self.handle.clone()
    }
}

impl Deref for TaskGuard {
    type Target = TaskHandle;

    fn deref(&self) -> &TaskHandle {
        &self.handle
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        if self.armed {
            self.handle.cancel();
        }
    }
}
