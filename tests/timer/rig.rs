//! What the tests share.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{mem, thread};

use crossbeam_channel::{Receiver, Sender, unbounded};
use tickwheel::{ManualClock, TaskHandle, Wheel, WheelBuilder};

pub const HOUR: Duration = Duration::from_secs(3_600);
/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn wait<T>(signal: &Receiver<T>) -> T {
    signal.recv_timeout(PATIENCE).expect("the signal never came")
}

/// For states that the wheel gives no signal of.
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        thread::yield_now();
    }
}

pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// A task that does nothing but own `value`.
pub fn holding(value: impl Send + 'static) -> impl FnOnce() + Send + 'static {
    move || drop(value)
}

/// Who ran, and at what time since the start.
#[derive(Clone)]
pub struct Log {
    clock: ManualClock,
    start: Instant,
    entries: Arc<Mutex<Vec<(u64, Duration)>>>,
}

impl Log {
    pub fn note(&self, id: u64) {
        self.entries.lock().unwrap().push((id, self.clock.now() - self.start));
    }

    pub fn task(&self, id: u64) -> impl Fn() + Send + use<> {
        let log = self.clone();
        move || log.note(id)
    }

    pub fn take_exact(&self) -> Vec<(u64, Duration)> {
        mem::take(&mut self.entries.lock().unwrap())
    }

    /// With times in milliseconds.
    pub fn take(&self) -> Vec<(u64, u64)> {
        self.take_exact().into_iter().map(|(id, time)| (id, time.as_millis() as u64)).collect()
    }

    pub fn take_ids(&self) -> Vec<u64> {
        self.take().into_iter().map(|(id, _)| id).collect()
    }

    pub fn take_times(&self) -> Vec<u64> {
        self.take().into_iter().map(|(_, time)| time).collect()
    }
}

pub struct Rig {
    pub clock: ManualClock,
    pub wheel: Wheel,
    pub log: Log,
    /// The messages that the panic hook was given.
    pub panics: Receiver<String>,
}

impl Rig {
    /// With one worker, so that the order of runs is known.
    pub fn new() -> Self {
        Self::with(|builder| builder)
    }

    pub fn with(configure: impl FnOnce(WheelBuilder) -> WheelBuilder) -> Self {
        let (clock, (report, panics)) = (ManualClock::new(), unbounded());
        let builder = Wheel::builder().clock(&clock).workers(1);
        let builder = builder.on_panic(move |panic| _ = report.send(panic.to_string()));
        let log = Log { clock: clock.clone(), start: clock.now(), entries: Arc::default() };
        Self { wheel: configure(builder).build().unwrap(), clock, log, panics }
    }

    pub fn schedule(&self, delay: Duration, id: u64) -> TaskHandle {
        self.wheel.schedule(delay, self.log.task(id)).unwrap()
    }

    pub fn settle(&self) {
        self.clock.advance(Duration::ZERO);
    }

    /// Keeps one worker busy until the result is dropped.
    pub fn block_a_worker(&self) -> Sender<()> {
        let ((started, has_started), (gate, opened)) = (unbounded(), unbounded());
        let block = move || {
            started.send(()).unwrap();
            _ = opened.recv();
        };
        self.wheel.schedule(Duration::ZERO, block).unwrap();
        wait(&has_started);
        gate
    }
}
