use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::sync::Mutex;

/// Where a manual clock stops: 10,000 years on, which every platform's `SystemTime` can hold.
const END: Duration = Duration::from_secs(10_000 * 365 * 24 * 3_600);

/// How often `block_on` looks for a timer from another thread, while there is none to move time to.
const LOOK_FOR_TIMERS: Duration = Duration::from_millis(1);

/// A wheel, as its manual clock sees it.
pub(crate) trait Driven: Send + Sync {
    fn time_moved(&self);

    /// Waits for the ticker to sleep, and then for what it handed out to finish.
    fn settle(&self) -> Rest;

    /// Whether this thread is doing the wheel's work, and so cannot wait for it.
    fn is_caller(&self) -> bool;
}

/// Called after each step of the wall time.
type WallWatcher = dyn Fn() + Send + Sync;

/// A shard, as its manual clock sees it.
pub(crate) trait Timers: Send + Sync {
    fn first_deadline(&self) -> Option<Instant>;
}

/// What a ticker's sleep looked like. Two equal looks mean that it has not stirred in between.
#[derive(PartialEq)]
pub(crate) struct Rest {
    pub(crate) wakeups: u64,
    pub(crate) until: Option<Instant>,
}

/// A clock that moves only when told to, for tests that neither sleep nor flake.
///
/// It drives the real ticker and workers of each wheel that is [built](crate::WheelBuilder::clock)
/// with it. Clones share one time, which stops 10,000 years after the start.
///
/// ```
/// use std::sync::mpsc;
/// use std::time::Duration;
/// use tickwheel::{ManualClock, Wheel};
///
/// let clock = ManualClock::new();
/// let wheel = Wheel::builder().clock(&clock).build()?;
/// let (expire, expired) = mpsc::channel();
/// wheel.schedule(Duration::from_secs(30 * 60), move || expire.send("order-42").unwrap())?;
///
/// clock.advance(Duration::from_secs(30 * 60 - 1));
/// assert!(expired.try_recv().is_err());
/// clock.advance(Duration::from_secs(1));
/// assert_eq!(expired.try_recv(), Ok("order-42"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct ManualClock(Arc<Inner>);

struct Inner {
    start: Instant,
    time: Mutex<Time>,
    wheels: Mutex<Vec<Weak<dyn Driven>>>,
    timers: Mutex<Vec<Weak<dyn Timers>>>,
    /// Calls of `advance` take turns, so that their durations add up.
    advancing: Mutex<()>,
}

struct Time {
    elapsed: Duration,
    wall: SystemTime,
    watchers: Vec<Weak<WallWatcher>>,
}

impl ManualClock {
    /// Creates a clock that stands at the present moment.
    #[must_use]
    pub fn new() -> Self {
        // On a whole second, a stored due time does not round up past the end of its delay.
        let since_epoch = UNIX_EPOCH.elapsed().unwrap_or_default();
        let wall = UNIX_EPOCH + Duration::from_secs(since_epoch.as_secs());
        Self(Arc::new(Inner {
            start: Instant::now(),
            time: Mutex::new(Time { elapsed: Duration::ZERO, wall, watchers: Vec::new() }),
            wheels: Mutex::default(),
            timers: Mutex::default(),
            advancing: Mutex::default(),
        }))
    }

    /// The clock's monotonic time.
    #[must_use]
    pub fn now(&self) -> Instant {
        self.0.start + self.elapsed()
    }

    /// The clock's wall time. It starts on a whole second and moves with the clock.
    #[must_use]
    pub fn system_time(&self) -> SystemTime {
        self.0.time.lock().wall
    }

    /// Steps the wall time alone, either way, as an operator or NTP might. Delays are not affected,
    /// and tasks on a cron calendar follow at once.
    pub fn set_system_time(&self, time: SystemTime) {
        let mut state = self.0.time.lock();
        state.wall = time;
        let watchers: Vec<_> = state.watchers.iter().filter_map(Weak::upgrade).collect();
        drop(state);
        watchers.iter().for_each(|watcher| watcher());
    }

    /// Moves time forward, and returns once all that fell due has finished.
    ///
    /// It stops at each deadline on the way, so a task sees its own due time, and tasks that it
    /// schedules run too. Futures are woken, but it is up to their executor to poll them.
    ///
    /// Time stands still while tasks run. If one waits for the test or for a later time, by blocking
    /// or by running again with no delay, use [`jump`](Self::jump) instead. Called from inside a
    /// task, this cannot wait, and acts as `jump`.
    pub fn advance(&self, duration: Duration) {
        self.advance_until(duration, || false);
    }

    /// Moves time forward in one leap and waits for nothing, like a stall or a suspended machine.
    ///
    /// To wait for what fell due, follow it with `advance(Duration::ZERO)`.
    pub fn jump(&self, duration: Duration) {
        self.set(|elapsed| elapsed.saturating_add(duration));
    }

    /// The earliest deadline among the tasks and futures of the clock's wheels.
    ///
    /// It first waits for what is already due, as `advance` does, unless it is called inside a task.
    /// A future counts once it has been polled.
    #[must_use]
    pub fn next_deadline(&self) -> Option<Instant> {
        if !self.is_in_task() {
            self.settle();
        }
        let timers: Vec<_> = self.0.timers.lock().iter().filter_map(Weak::upgrade).collect();
        let next = timers.iter().filter_map(|timers| timers.first_deadline()).min();
        next.filter(|&next| next - self.0.start <= END)
    }

    /// Runs `future` on this thread, and moves time to the next deadline whenever it stalls.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickwheel::{ManualClock, Wheel};
    ///
    /// let clock = ManualClock::new();
    /// let (wheel, start) = (Wheel::builder().clock(&clock).build()?, clock.now());
    /// let hour = Duration::from_secs(3_600);
    /// assert!(clock.block_on(wheel.timeout(hour, wheel.sleep(2 * hour))).is_err());
    /// assert_eq!(clock.now() - start, hour);
    /// # Ok::<(), tickwheel::BuildError>(())
    /// ```
    ///
    /// Tasks run on the way, as in [`advance`](Self::advance). The clock cannot tell that the future
    /// is waiting for another thread or for I/O, so a timeout around such a wait fires at once. With
    /// no deadline to move to, it waits to be woken.
    pub fn block_on<F: IntoFuture>(&self, future: F) -> F::Output {
        let (signal, woken) = crossbeam_channel::bounded(1);
        let waker = Waker::from(Arc::new(Signal(signal)));
        let mut future = pin!(future.into_future());
        loop {
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            while woken.try_recv().is_err() {
                match self.next_deadline() {
                    Some(next) => self.advance_until(next - self.now(), || !woken.is_empty()),
                    None if woken.recv_timeout(LOOK_FOR_TIMERS).is_ok() => break,
                    None => {}
                }
            }
        }
    }

    /// [`advance`](Self::advance), cut short at the first stop where `done` holds.
    pub(crate) fn advance_until(&self, duration: Duration, done: impl Fn() -> bool) {
        if self.is_in_task() {
            return self.jump(duration);
        }
        let _turn = self.0.advancing.lock();
        let target = self.elapsed().saturating_add(duration).min(END);
        loop {
            let next = self.settle().map_or(target, |next| next - self.0.start);
            if self.elapsed() >= target || done() {
                return;
            }
            self.set(|elapsed| elapsed.max(next.min(target)));
        }
    }

    pub(crate) fn drive(&self, wheel: Weak<dyn Driven>, shards: Vec<Weak<dyn Timers>>) {
        let mut timers = self.0.timers.lock();
        timers.retain(|timers| timers.strong_count() > 0);
        timers.extend(shards);
        drop(timers);
        let mut wheels = self.0.wheels.lock();
        wheels.retain(|wheel| wheel.strong_count() > 0);
        wheels.push(wheel);
    }

    #[cfg(feature = "cron")]
    pub(crate) fn watch_wall(&self, watcher: Weak<WallWatcher>) {
        let watchers = &mut self.0.time.lock().watchers;
        watchers.retain(|watcher| watcher.strong_count() > 0);
        watchers.push(watcher);
    }

    /// Waits until all wheels rest at once, for a task of one may wake another. Returns the first
    /// instant at which any has work.
    fn settle(&self) -> Option<Instant> {
        let look = || self.wheels().iter().map(|wheel| wheel.settle()).collect::<Vec<_>>();
        let mut before = look();
        loop {
            let rests = look();
            if rests == before {
                return rests.iter().filter_map(|rest| rest.until).min();
            }
            before = rests;
        }
    }

    fn set(&self, to: impl FnOnce(Duration) -> Duration) {
        let mut time = self.0.time.lock();
        let step = to(time.elapsed).min(END) - time.elapsed;
        time.elapsed += step;
        time.wall = time.wall.checked_add(step).unwrap_or(time.wall);
        drop(time);
        self.wheels().iter().for_each(|wheel| wheel.time_moved());
    }

    fn is_in_task(&self) -> bool {
        self.wheels().iter().any(|wheel| wheel.is_caller())
    }

    fn elapsed(&self) -> Duration {
        self.0.time.lock().elapsed
    }

    fn wheels(&self) -> Vec<Arc<dyn Driven>> {
        self.0.wheels.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

/// Leaves a message, unless one is waiting.
struct Signal(crossbeam_channel::Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        _ = self.0.try_send(());
    }
}

// No user code runs while its state is half changed.
impl UnwindSafe for ManualClock {}
impl RefUnwindSafe for ManualClock {}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ManualClock").field("elapsed", &self.elapsed()).finish_non_exhaustive()
    }
}
