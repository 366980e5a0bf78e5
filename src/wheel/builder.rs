use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use super::activity::Activity;
use super::alarm::Alarm;
use super::board::Board;
use super::common::Common;
use super::limit::Limit;
use super::panic::{PanicGuard, PanicHook};
use super::pool::Runner;
use super::works::Works;
use super::{BuildError, CaughtPanic, Job, Wheel};
use crate::clock::{Clock, ManualClock};

const MIN_TICK: Duration = Duration::from_micros(1);
const MAX_TICK: Duration = Duration::from_secs(24 * 3_600);
pub(super) const MAX_WORKERS: usize = 4_096;

/// The settings of a [`Wheel`].
///
/// ```
/// use std::time::Duration;
///
/// let wheel = tickwheel::Wheel::builder()
///     .tick(Duration::from_millis(10))
///     .workers(4)
///     .max_pending(1_000_000)
///     .thread_name("orders")
///     .on_panic(|panic| eprintln!("a task panicked: {panic}"))
///     .build()?;
/// # Ok::<(), tickwheel::BuildError>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct WheelBuilder {
    tick: Duration,
    runner: Option<Runner>,
    max_pending: Option<usize>,
    thread_name: String,
    on_panic: Option<PanicHook>,
    clock: Option<ManualClock>,
}

impl WheelBuilder {
    /// Sets the step to which deadlines are rounded up: from 1 µs to a day, 1 ms by default.
    ///
    /// The ticker wakes only for ticks that have work, so a fine tick costs nothing when idle.
    pub fn tick(mut self, tick: Duration) -> Self {
        self.tick = tick;
        self
    }

    /// Runs tasks on this many threads, from 1 to 4,096, in place of any
    /// [`executor`](Self::executor). The default is one per core, but from 2 to 16.
    pub fn workers(mut self, workers: usize) -> Self {
        self.runner = Some(Runner::Workers(workers));
        self
    }

    /// Runs tasks on your own pool, in place of any [`workers`](Self::workers).
    ///
    /// `executor` is given a [`Job`] for each task that falls due, to run anywhere. It is called on a
    /// thread of its own: if it blocks, it delays later tasks but no sleep.
    ///
    /// [`Wheel::shutdown_with_grace`] and [`ManualClock::advance`] wait for jobs to be run, so do not
    /// call them on the only thread that runs them.
    ///
    /// ```
    /// use tickwheel::Wheel;
    ///
    /// let on_rayon = Wheel::builder().executor(|job| rayon::spawn(|| job.run())).build()?;
    ///
    /// let runtime = tokio::runtime::Runtime::new()?;
    /// let tokio = runtime.handle().clone();
    /// let on_tokio = Wheel::builder()
    ///     .executor(move |job| _ = tokio.spawn_blocking(|| job.run()))
    ///     .build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn executor(mut self, executor: impl Fn(Job) + Send + Sync + 'static) -> Self {
        self.runner = Some(Runner::Executor(Arc::new(executor)));
        self
    }

    /// Refuses new tasks while this many are pending. There is no cap by default.
    ///
    /// Tasks that are due but wait for a worker count. A series keeps its place until it ends, also
    /// while it runs. Sleeps do not count. All threads share the one count, which slows scheduling
    /// when several do it at once.
    pub fn max_pending(mut self, max: usize) -> Self {
        self.max_pending = Some(max);
        self
    }

    /// Names the threads `{name}-ticker`, `{name}-0`, `{name}-1` and so on. The default is `tickwheel`.
    pub fn thread_name(mut self, name: impl Into<String>) -> Self {
        self.thread_name = name.into();
        self
    }

    /// Calls `hook` when a task, a task's destructor, a waker or the executor panics.
    ///
    /// It is called on the thread that panicked, after the process's own panic hook, which by default
    /// prints the message. With or without it, the wheel carries on.
    pub fn on_panic(mut self, hook: impl Fn(&CaughtPanic) + Send + Sync + 'static) -> Self {
        self.on_panic = Some(Arc::new(hook));
        self
    }

    /// Follows `clock` instead of the system's time.
    pub fn clock(mut self, clock: &ManualClock) -> Self {
        self.clock = Some(clock.clone());
        self
    }

    /// Starts the wheel's threads.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or a thread cannot be spawned.
    pub fn build(self) -> Result<Wheel, BuildError> {
        let wheel = self.build_without_workers()?;
        wheel.works.pool.start().map_err(BuildError::Spawn)?;
        Ok(wheel)
    }

    /// The workers start with the first task.
    pub(super) fn build_without_workers(self) -> Result<Wheel, BuildError> {
        self.check()?;
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let runner = self.runner.unwrap_or(Runner::Workers(cores.clamp(2, 16)));
        // An unused shard costs only a few kilobytes, so there are enough for threads seldom to share one.
        let shards =
            if cfg!(tickwheel_loom) { 2 } else { (2 * cores).next_power_of_two().clamp(16, 256) };
        let common = Common {
            clock: Clock::new(self.tick, self.clock),
            limit: Limit::new(self.max_pending),
            panics: PanicGuard(self.on_panic),
            alarm: Alarm::new(shards),
            board: Board::new(shards),
            activity: Activity::default(),
        };
        let works = Works::start(&self.thread_name, common, shards, runner);
        Ok(Wheel { works: Arc::new(works.map_err(BuildError::Spawn)?) })
    }

    fn check(&self) -> Result<(), BuildError> {
        Err(match self.runner {
            Some(Runner::Workers(0)) => BuildError::ZeroWorkers,
            Some(Runner::Workers(count)) if count > MAX_WORKERS => BuildError::TooManyWorkers,
            _ if self.tick < MIN_TICK => BuildError::TickTooShort,
            _ if self.tick > MAX_TICK => BuildError::TickTooLong,
            _ if self.max_pending == Some(0) => BuildError::ZeroMaxPending,
            _ if self.thread_name.contains('\0') => BuildError::InvalidThreadName,
            _ => return Ok(()),
        })
    }
}

impl Default for WheelBuilder {
    fn default() -> Self {
        Self {
            tick: Duration::from_millis(1),
            runner: None,
            max_pending: None,
            thread_name: "tickwheel".to_owned(),
            on_panic: None,
            clock: None,
        }
    }
}

impl fmt::Debug for WheelBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WheelBuilder")
            .field("tick", &self.tick)
            .field("max_pending", &self.max_pending)
            .field("thread_name", &self.thread_name)
            .field("clock", &self.clock)
            .finish_non_exhaustive()
    }
}
