//! The threaded timer: shards, one ticker, a channel and workers.

mod activity;
mod alarm;
mod board;
mod boxes;
mod builder;
mod common;
mod error;
mod global;
mod handle;
mod job;
mod lateness;
mod limit;
#[cfg(feature = "metrics")]
mod meters;
mod missed;
#[cfg(all(test, tickwheel_loom))]
mod models;
mod pace;
mod panic;
mod pool;
mod repeat;
mod retry;
mod runs;
mod shard;
mod stats;
mod task;
mod ticker;
mod works;

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

pub use self::builder::WheelBuilder;
pub use self::error::{BuildError, ScheduleError};
pub use self::handle::{TaskGuard, TaskHandle};
pub use self::job::Job;
pub use self::lateness::Lateness;
pub use self::missed::Missed;
pub use self::panic::CaughtPanic;
#[cfg(feature = "queue")]
pub(crate) use self::panic::contain;
pub use self::repeat::{Repeat, Run};
pub use self::stats::Stats;
pub(crate) use self::ticker::Tether;
pub use self::works::ShutdownReport;

use self::shard::Shard;
use self::task::{Boxed, Inline, LARGEST_INLINE, LARGEST_MOVED, Recurring, Series, Task};
use self::works::Works;
use crate::clock::Clock;

/// Runs tasks after a delay, on threads of its own.
///
/// Clones are cheap and share one wheel; one wheel is enough for a whole program. Dropping the last
/// clone [shuts it down](Self::shutdown), so keep one for as long as tasks should run.
///
/// A clone that a task has captured counts too: it keeps the wheel running until the task is gone, and
/// a cancel that drops it may be what shuts down. If your tasks hold clones, call `shutdown` yourself.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
///
/// let wheel = tickwheel::Wheel::new();
/// let (ring, rings) = mpsc::channel();
/// wheel.schedule(Duration::from_millis(10), move || ring.send("time's up").unwrap())?;
/// assert_eq!(rings.recv()?, "time's up");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Wheel {
    works: Arc<Works>,
}

impl Wheel {
    /// Starts a wheel with a tick of 1 ms and a worker per core, but from 2 to 16.
    ///
    /// # Panics
    ///
    /// If the system will not start a thread. [`WheelBuilder::build`] returns that as an error.
    #[must_use]
    pub fn new() -> Self {
        Self::builder().build().expect("the default settings are valid, so threads ran out")
    }

    /// The settings for a wheel, starting from those of [`new`](Self::new).
    pub fn builder() -> WheelBuilder {
        WheelBuilder::default()
    }

    /// Runs `task` once, when `delay` has passed. It takes O(1) for any delay; `Duration::MAX` is never.
    ///
    /// # Errors
    ///
    /// If the wheel is full or shut down.
    #[inline]
    pub fn schedule(
        &self,
        delay: Duration,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<TaskHandle, ScheduleError> {
        self.submit_once(self.clock().deadline_after(delay), task)
    }

    /// Runs `task` once, at an instant on the wheel's clock. A past instant counts as now.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let wheel = tickwheel::Wheel::new();
    /// let closing = wheel.now() + Duration::from_secs(3_600);
    /// let auction = wheel.schedule_at(closing, || println!("sold"))?;
    /// assert!(auction.deadline() >= Some(closing));
    /// # Ok::<(), tickwheel::ScheduleError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the wheel is full or shut down.
    pub fn schedule_at(
        &self,
        deadline: Instant,
        task: impl FnOnce() + Send + 'static,
    ) -> Result<TaskHandle, ScheduleError> {
        self.submit_once(self.clock().deadline_at(deadline), task)
    }

    /// The number of tasks that were accepted, and have not yet started or been cancelled. A series
    /// counts between its runs.
    #[must_use]
    pub fn pending(&self) -> usize {
        self.works.shards.iter().map(|shard| shard.pending()).sum()
    }

    /// Counts of tasks by state, and how late they started. They are always kept. With the feature
    /// `metrics`, each call also publishes them, under the wheel's thread name.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let wheel = tickwheel::Wheel::new();
    /// wheel.schedule(Duration::from_secs(60), || {})?;
    /// wheel.schedule(Duration::from_secs(60), || {})?.cancel();
    /// let stats = wheel.stats();
    /// assert_eq!((stats.waiting, stats.cancelled), (1, 1));
    /// # Ok::<(), tickwheel::ScheduleError>(())
    /// ```
    #[must_use]
    pub fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        self.works.shards.iter().for_each(|shard| shard.add_stats_to(&mut stats));
        stats.wakeups = self.works.common.alarm.wakeups();
        #[cfg(feature = "metrics")]
        meters::publish(&self.works.pool.name, &stats);
        stats
    }

    /// The present instant on the wheel's clock.
    #[must_use]
    pub fn now(&self) -> Instant {
        self.clock().now()
    }

    /// The present wall time on the wheel's clock. Code that reads it here can be tested with a
    /// [`ManualClock`](crate::ManualClock).
    #[must_use]
    pub fn system_time(&self) -> SystemTime {
        self.clock().system_time()
    }

    /// Refuses new tasks, discards the pending ones, and waits for those that are running.
    ///
    /// It can be called more than once, and from inside a task, where it waits for the other tasks.
    /// Sleeps are not affected. On the [global](Self::global) wheel it does nothing.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let wheel = tickwheel::Wheel::new();
    /// wheel.schedule(Duration::from_secs(60), || {})?;
    /// assert_eq!(wheel.shutdown().discarded, 1);
    /// assert!(wheel.schedule(Duration::ZERO, || {}).is_err());
    /// # Ok::<(), tickwheel::ScheduleError>(())
    /// ```
    pub fn shutdown(&self) -> ShutdownReport {
        if self.is_global() {
            return ShutdownReport { discarded: 0 };
        }
        self.works.shutdown()
    }

    /// Like [`shutdown`](Self::shutdown), but tasks that are due within `grace` still run, each at its time.
    ///
    /// It returns as soon as the last of those has finished, which may be before `grace` is over or
    /// after. A series runs on to the end of the period. From inside a task, it returns without
    /// waiting for them. On a [`ManualClock`](crate::ManualClock), it advances the clock as far as
    /// they need. On the [global](Self::global) wheel it does nothing.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let wheel = tickwheel::Wheel::new();
    /// wheel.schedule(Duration::from_millis(5), || println!("this runs"))?;
    /// wheel.schedule(Duration::from_secs(60), || println!("this does not"))?;
    /// assert_eq!(wheel.shutdown_with_grace(Duration::from_secs(10)).discarded, 1);
    /// # Ok::<(), tickwheel::ScheduleError>(())
    /// ```
    pub fn shutdown_with_grace(&self, grace: Duration) -> ShutdownReport {
        if self.is_global() {
            return ShutdownReport { discarded: 0 };
        }
        self.works.shutdown_with_grace(grace)
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.works.common.clock
    }

    #[inline]
    pub(crate) fn tether(&self) -> Arc<Tether> {
        Arc::clone(&self.works.tethers[self.works.shard_index()])
    }

    #[inline]
    fn shard(&self) -> &Arc<Shard> {
        &self.works.shards[self.works.shard_index()]
    }

    #[inline]
    fn submit_once<F>(&self, deadline: u64, closure: F) -> Result<TaskHandle, ScheduleError>
    where
        F: FnOnce() + Send + 'static,
    {
        if const { size_of::<F>() <= LARGEST_INLINE } {
            return self.submit(deadline, Inline(closure));
        }
        if const { size_of::<F>() > LARGEST_MOVED } {
            return self.submit(deadline, Inline(Box::new(closure) as Box<dyn FnOnce() + Send>));
        }
        let mut boxed = self.shard().boxes.take_empty();
        *boxed = Some(closure);
        self.submit(deadline, Boxed(boxed))
    }

    fn submit_series(
        &self,
        deadline: u64,
        series: impl Series + 'static,
    ) -> Result<TaskHandle, ScheduleError> {
        self.submit(deadline, Recurring(Some(Box::new(series))))
    }

    #[inline]
    fn submit(&self, deadline: u64, task: impl Task) -> Result<TaskHandle, ScheduleError> {
        if !self.works.pool.is_started() {
            self.works.pool.start().map_err(|_| ScheduleError::Spawn)?;
        }
        self.shard().schedule(deadline, task)
    }
}

// No user code runs while a wheel's state is half changed.
impl UnwindSafe for Wheel {}
impl RefUnwindSafe for Wheel {}
impl UnwindSafe for TaskHandle {}
impl RefUnwindSafe for TaskHandle {}

impl Default for Wheel {
    /// Starts threads, as [`new`](Self::new) does.
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Wheel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wheel")
            .field("tick", &self.clock().tick_length())
            .field("pending", &self.pending())
            .finish_non_exhaustive()
    }
}
