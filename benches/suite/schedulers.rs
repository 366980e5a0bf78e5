//! Timers that run closures, behind one interface. Those that have workers get two.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use hierarchical_hash_wheel_timer::thread_timer::{TimerRef, TimerWithThread};
use hierarchical_hash_wheel_timer::{
    ClosureTimer, OneShotClosureState, PeriodicClosureState, Timer,
};
use kestrel_timer::config::{BatchConfig, WheelConfig};
use kestrel_timer::{CallbackWrapper, TaskId, TimerTask, TimerWheel};
use scheduled_thread_pool::{JobHandle, OnPoolDropBehavior, ScheduledThreadPool};
use tickwheel::{TaskHandle, Wheel};
use tokio::runtime::Runtime;

use super::{OURS, millis};

const WORKERS: usize = 2;

/// `Fn`, because one peer asks for it.
pub trait Task: Fn() + Send + Sync + 'static {}

impl<F: Fn() + Send + Sync + 'static> Task for F {}

/// Each thread uses a clone of its own.
pub trait Scheduler: Clone + Send {
    const NAME: &'static str;
    type Handle: Send;

    /// A peer with no tick to set ignores it.
    fn start(tick: Duration) -> Self;
    fn schedule(&mut self, delay: Duration, task: impl Task) -> Self::Handle;
    fn cancel(&mut self, handle: Self::Handle);

    /// Waits for a peer that only queues its calls to carry them out, leaving `pending` tasks.
    fn catch_up(&mut self, _pending: usize) {}
}

#[derive(Clone)]
pub struct Tickwheel(Wheel);

impl Scheduler for Tickwheel {
    const NAME: &'static str = OURS;
    type Handle = TaskHandle;

    fn start(tick: Duration) -> Self {
        Self(Wheel::builder().tick(tick).workers(WORKERS).build().unwrap())
    }

    fn schedule(&mut self, delay: Duration, task: impl Task) -> TaskHandle {
        self.0.schedule(delay, task).unwrap()
    }

    fn cancel(&mut self, handle: TaskHandle) {
        handle.cancel();
    }
}

/// Its cancel only sets a flag: the task stays in its heap until it is due.
#[derive(Clone)]
pub struct ThreadPool(Arc<ScheduledThreadPool>);

impl Scheduler for ThreadPool {
    const NAME: &'static str = "scheduled-thread-pool";
    type Handle = JobHandle;

    fn start(_tick: Duration) -> Self {
        let builder = ScheduledThreadPool::builder().num_threads(WORKERS);
        Self(Arc::new(
            builder.on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled).build(),
        ))
    }

    fn schedule(&mut self, delay: Duration, task: impl Task) -> JobHandle {
        self.0.execute_after(delay, task)
    }

    fn cancel(&mut self, handle: JobHandle) {
        handle.cancel();
    }
}

pub fn runtime(workers: usize) -> Runtime {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .enable_time()
        .build()
        .unwrap()
}

/// A spawned task that sleeps, and is aborted to cancel.
#[derive(Clone)]
pub struct Tokio(Arc<Runtime>);

impl Scheduler for Tokio {
    const NAME: &'static str = "tokio";
    type Handle = tokio::task::JoinHandle<()>;

    fn start(_tick: Duration) -> Self {
        Self(Arc::new(runtime(WORKERS)))
    }

    fn schedule(&mut self, delay: Duration, task: impl Task) -> Self::Handle {
        let deadline = (std::time::Instant::now() + delay).into();
        self.0.spawn(async move {
            tokio::time::sleep_until(deadline).await;
            task();
        })
    }

    fn cancel(&mut self, handle: Self::Handle) {
        handle.abort();
    }

    fn catch_up(&mut self, pending: usize) {
        let metrics = self.0.metrics();
        while metrics.global_queue_depth() > 0 || metrics.num_alive_tasks() > pending {
            thread::sleep(millis(1));
        }
    }
}

type HashWheelCore = TimerWithThread<u64, OneShotClosureState<u64>, PeriodicClosureState<u64>>;

pub struct HashWheelThread {
    timer: TimerRef<u64, OneShotClosureState<u64>, PeriodicClosureState<u64>>,
    next_id: u64,
    core: Arc<StopOnDrop>,
}

struct StopOnDrop(HashWheelCore);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        _ = self.0.shutdown_async();
    }
}

impl Clone for HashWheelThread {
    /// Each clone numbers its tasks in a range of its own.
    fn clone(&self) -> Self {
        let next_id = u64::from(fastrand::u32(1..)) << 32;
        Self { timer: self.timer.clone(), next_id, core: Arc::clone(&self.core) }
    }
}

impl Scheduler for HashWheelThread {
    const NAME: &'static str = "hash_wheel_timer";
    type Handle = u64;

    fn start(_tick: Duration) -> Self {
        let core = HashWheelCore::new().unwrap();
        Self { timer: core.timer_ref(), next_id: 0, core: Arc::new(StopOnDrop(core)) }
    }

    fn schedule(&mut self, delay: Duration, task: impl Task) -> u64 {
        self.next_id += 1;
        self.timer.schedule_action_once(self.next_id, delay, move |_| task());
        self.next_id
    }

    fn cancel(&mut self, id: u64) {
        self.timer.cancel(&id);
    }

    fn catch_up(&mut self, _pending: usize) {
        let (done, wait) = mpsc::channel();
        self.schedule(millis(1), move || _ = done.send(()));
        wait.recv().unwrap();
    }
}

#[derive(Clone)]
pub struct Kestrel {
    wheel: Arc<TimerWheel>,
    _runtime: Arc<Runtime>,
}

impl Scheduler for Kestrel {
    const NAME: &'static str = "kestrel-timer";
    type Handle = TaskId;

    fn start(tick: Duration) -> Self {
        let runtime = Arc::new(runtime(WORKERS));
        // Its lower level must span one tick of the upper, which is a second.
        let config = WheelConfig::builder().l0_tick_duration(tick).l0_slot_count(1_024).build();
        let wheel =
            runtime.block_on(async { TimerWheel::new(config.unwrap(), BatchConfig::default()) });
        Self { wheel: Arc::new(wheel.unwrap()), _runtime: runtime }
    }

    fn schedule(&mut self, delay: Duration, task: impl Task) -> TaskId {
        let callback = CallbackWrapper::new(move || {
            task();
            async {}
        });
        let handle = self.wheel.allocate_handle();
        let id = handle.task_id();
        self.wheel.register(handle, TimerTask::new_oneshot(delay, Some(callback))).unwrap();
        id
    }

    fn cancel(&mut self, id: TaskId) {
        _ = self.wheel.cancel(id);
    }
}
