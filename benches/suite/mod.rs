//! The workloads, and the peers that run them.

pub mod futures;
pub mod purgatory;
pub mod raw;
pub mod resets;
pub mod schedulers;
pub mod structures;
pub mod tasks;

use std::time::{Duration, Instant};

use self::futures::{AsyncIo, TickwheelTimeout, TokioTimeout};
use self::resets::{IdleTimer, TickwheelSleep, TickwheelTask, TokioSleep};
use self::schedulers::{HashWheelThread, Kestrel, Scheduler, ThreadPool, Tickwheel, Tokio};
use self::structures::{HashWheel, Heap, Nexus, Raw, Structure, TokioUtil, Tree};

pub const OURS: &str = "tickwheel";
pub const MILLION: usize = 1_000_000;

pub struct Workload {
    pub id: &'static str,
    pub title: &'static str,
    pub unit: Unit,
    pub runs: usize,
    pub entrants: Vec<Entrant>,
}

pub struct Entrant {
    pub name: &'static str,
    pub measure: fn() -> f64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Nanos,
    Micros,
    Millis,
    Bytes,
    Megabytes,
    MillionsPerSec,
}

macro_rules! workload {
    ($id:literal, $title:literal, $unit:ident, $measure:ident $args:tt by $($peer:ty),+) => {
        Workload {
            id: $id,
            title: $title,
            unit: Unit::$unit,
            runs: 3,
            entrants: vec![$(Entrant { name: <$peer>::NAME, measure: || $measure::<$peer> $args }),+],
        }
    };
}

#[rustfmt::skip]
pub fn workloads() -> Vec<Workload> {
    use self::futures::{Timeouts, timeout};
    use self::purgatory::purgatory;
    use self::raw::{cancel, insert, lifecycle, pause, sparse};
    use self::resets::{push, push_and_poll};
    use self::tasks::{burst, busy_lateness, churn, churn_mixed, churn_uniform, cross_cancel};
    use self::tasks::{fine_lateness, lateness, replace, resident, worst_schedule};

    vec![
        workload!("raw-lifecycle", "RawWheel: insert, cascade and expire 1M", Nanos, lifecycle() by Raw, Nexus, TokioUtil, HashWheel, Tree, Heap),
        workload!("raw-insert", "RawWheel: insert 1M", Nanos, insert() by Raw, Nexus, TokioUtil, HashWheel, Tree, Heap),
        workload!("raw-cancel", "RawWheel: cancel 1M in random order", Nanos, cancel() by Raw, Nexus, TokioUtil, HashWheel, Tree),
        workload!("raw-pause", "RawWheel: longest step while 1M cascade", Micros, pause() by Raw, Nexus, TokioUtil, HashWheel, Tree),
        workload!("raw-sparse-10", "RawWheel: 10 timers, sparse", Nanos, sparse(10) by Raw, Nexus, TokioUtil, HashWheel, Tree, Heap),
        workload!("raw-sparse-10k", "RawWheel: 10,000 timers, sparse", Nanos, sparse(10_000) by Raw, Nexus, TokioUtil, HashWheel, Tree, Heap),
        workload!("churn-1", "Schedule + cancel, one thread", Nanos, churn(1) by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("churn-uniform", "Schedule + cancel, one timeout for all", Nanos, churn_uniform(30_000) by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("churn-short", "Schedule + cancel, one short timeout for all", Nanos, churn_uniform(500) by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("churn-mixed", "Schedule + cancel, three types of closure", Nanos, churn_mixed() by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("churn-2", "Schedule + cancel, two threads", Nanos, churn(2) by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("churn-8", "Schedule + cancel, 8 threads", Nanos, churn(8) by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("churn-32", "Schedule + cancel, 32 threads", Nanos, churn(32) by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("cross-cancel", "Schedule, and cancel on another thread", Nanos, cross_cancel() by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("worst-schedule", "Longest schedule while growing to 1M", Micros, worst_schedule() by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("burst", "Run 1M tasks due at once", Millis, burst() by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("lateness", "p99.9 timing error while 1M cascade", Millis, lateness() by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("busy", "Worst timing error on busy cores", Millis, busy_lateness(false) by Tickwheel),
        workload!("busy-starved", "Worst timing error on busy cores, beside a starved thread", Millis, busy_lateness(true) by Tickwheel),
        workload!("resident", "Resident memory per pending task", Bytes, resident() by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("fine-10us", "Median lateness at a 10 µs tick", Micros, fine_lateness(10) by Tickwheel, ThreadPool, Tokio),
        workload!("fine-1us", "Median lateness at a 1 µs tick", Micros, fine_lateness(1) by Tickwheel, ThreadPool, Tokio),
        workload!("timeout-1", "timeout, pending once, one thread", Nanos, timeout(1) by TickwheelTimeout, TokioTimeout, AsyncIo),
        workload!("timeout-2", "timeout, pending once, two threads", Nanos, timeout(2) by TickwheelTimeout, TokioTimeout, AsyncIo),
        workload!("reset-sleep-1k", "Push a sleep later and poll it, 1,000 live", Nanos, push_and_poll(1_000) by TickwheelSleep, TokioSleep),
        workload!("reset-sleep-1m", "Push a sleep later and poll it, 1M live", Nanos, push_and_poll(MILLION) by TickwheelSleep, TokioSleep),
        workload!("reset-task-1k", "Push a task later, 1,000 live", Nanos, push(1_000) by TickwheelTask, TokioSleep),
        workload!("reset-task-1m", "Push a task later, 1M live", Nanos, push(MILLION) by TickwheelTask, TokioSleep),
        workload!("purgatory-fast", "Purgatory, median 20 ms", MillionsPerSec, purgatory(20.0, 60.0) by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("purgatory-slow", "Purgatory, median 200 ms", MillionsPerSec, purgatory(200.0, 400.0) by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("scale-1k", "Replace a random task of 1,000", Nanos, replace(1_000) by Tickwheel),
        workload!("scale-10k", "Replace a random task of 10,000", Nanos, replace(10_000) by Tickwheel),
        workload!("scale-100k", "Replace a random task of 100,000", Nanos, replace(100_000) by Tickwheel),
        workload!("scale-1m", "Replace a random task of 1M", Nanos, replace(MILLION) by Tickwheel, ThreadPool, Tokio, HashWheelThread, Kestrel),
        workload!("scale-10m", "Replace a random task of 10M", Nanos, replace(10 * MILLION) by Tickwheel),
    ]
}

/// The same numbers for every peer.
fn rng() -> fastrand::Rng {
    fastrand::Rng::with_seed(1)
}

fn nanos_each(count: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as f64 / count as f64
}

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}
