//! Runs work after a delay, inside your process: any delay, never early, and on time while millions
//! of other timers are pending.
//!
//! ```
//! use std::time::Duration;
//! use tickwheel::Wheel;
//!
//! let wheel = Wheel::new();
//! let expiry = wheel.schedule(Duration::from_secs(30 * 60), || println!("order 42 expired"))?;
//!
//! // The customer pays.
//! assert!(expiry.cancel());
//! # Ok::<(), tickwheel::ScheduleError>(())
//! ```
//!
//! | Start at | For |
//! |---|---|
//! | [`Wheel`] | Tasks that run [once](Wheel::schedule), [repeatedly](Wheel::repeat) or [until they succeed](Wheel::retry); [`sleep`](Wheel::sleep) and [`timeout`](Wheel::timeout) on any executor |
//! | [`sleep`], [`timeout`] | The same futures, with no wheel to pass around |
//! | [`DelayMap`] | Entries that expire, found by key |
//! | [`ManualClock`] | Testing code that uses a wheel, without waiting |
//! | [`RawWheel`] | The data structure alone, for your own event loop |
#![cfg_attr(
    feature = "queue",
    doc = "| [`queue`] | Delayed messages with acknowledgement, retry and dead letters, in memory or in a store |"
)]
//!
//! # Costs
//!
//! To schedule, cancel or reset takes O(1), whatever the delay and however many tasks are pending.
//! A task takes about 29 bytes beside what its closure captures, and in a steady flow a call allocates
//! nothing. Memory goes back as tasks leave. An idle wheel uses no CPU.
//!
//! A wheel has 16 to 256 shards, by the number of cores, each with a lock. Threads are given shards in
//! turn, so beyond that many threads some share a lock. A cancel, a reset, the ticker and the workers take
//! the lock of the shard that holds the task.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `cron` | `Cron` calendars in any time zone, for `Wheel::cron` and `Recurrence::cron` |
//! | `stream` | `Stream` for `Interval` and `DelayMap`, and `FusedFuture` for `Sleep` |
//! | `hyper` | `hyper::rt::Timer` for `Wheel` |
//! | `queue` (default) | `DelayQueue`, in memory |
//! | `sqlite` | Its SQLite store, linked to the system's library |
//! | `sqlite-bundled` | The same, with SQLite compiled in |
//! | `redis` | Its Redis store: one server, Sentinel or Cluster |
//! | `redis-tls` | The same, with `rediss://` |
//! | `postgres` | Its PostgreSQL store |
//! | `postgres-tls` | The same, with TLS |
//! | `serde` | `Json<T>` payloads for those stores |
//! | `test-util` | `DelayQueue::advance`, for a service's tests |
//! | `tracing` | A span for each delivery, and events for what goes wrong with one |
//! | `metrics` | Counts, depths and times of queues and wheels |
//!
#![doc = include_str!("../docs/timer.md")]
#![doc = ""]
#![doc = include_str!("../docs/async.md")]
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

mod backoff;
mod clock;
#[cfg(feature = "cron")]
mod cron;
mod future;
mod mixed;
#[cfg(feature = "queue")]
pub mod queue;
mod raw;
mod sync;
mod wheel;

pub use crate::backoff::{Backoff, BackoffError};
pub use crate::clock::ManualClock;
#[cfg(feature = "cron")]
pub use crate::cron::{Cron, CronError};
pub use crate::future::{DelayMap, Elapsed, Interval, Retry, Sleep, Timeout, sleep, timeout};
pub use crate::raw::{Key, RawWheel};
pub use crate::wheel::{
    BuildError, CaughtPanic, Job, Lateness, Missed, Repeat, Run, ScheduleError, ShutdownReport,
    Stats, TaskGuard, TaskHandle, Wheel, WheelBuilder,
};

/// Compiles and runs the Rust in the README and the manual.
#[cfg(doctest)]
mod manual {
    #[cfg(feature = "queue")]
    #[doc = include_str!("../README.md")]
    struct Readme;

    #[cfg(feature = "queue")]
    #[doc = include_str!("../docs/queue.md")]
    struct Queue;

    #[cfg(feature = "queue")]
    #[doc = include_str!("../docs/groups.md")]
    struct Groups;

    #[cfg(feature = "queue")]
    #[doc = include_str!("../docs/history.md")]
    struct History;

    #[cfg(feature = "queue")]
    #[doc = include_str!("../docs/consumer.md")]
    struct Consumer;

    #[cfg(feature = "postgres")]
    #[doc = include_str!("../docs/postgres.md")]
    struct Postgres;

    #[cfg(feature = "postgres")]
    #[doc = include_str!("../docs/postgres-reference.md")]
    struct PostgresReference;

    #[cfg(feature = "redis")]
    #[doc = include_str!("../docs/redis.md")]
    struct Redis;

    #[cfg(feature = "redis")]
    #[doc = include_str!("../docs/redis-reference.md")]
    struct RedisReference;

    #[cfg(feature = "sqlite")]
    #[doc = include_str!("../docs/sqlite.md")]
    struct Sqlite;

    #[cfg(feature = "sqlite")]
    #[doc = include_str!("../docs/transactions.md")]
    struct Transactions;
}
