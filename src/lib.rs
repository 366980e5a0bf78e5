//! A hierarchical timing wheel that runs work after a delay.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

mod backoff;
mod clock;
mod future;
#[cfg(feature = "queue")]
pub mod queue;
mod raw;
mod sync;
mod wheel;

pub use crate::backoff::{Backoff, BackoffError};
pub use crate::clock::ManualClock;
pub use crate::future::{Elapsed, Interval, Sleep, Timeout};
pub use crate::raw::{Key, RawWheel};
pub use crate::wheel::{
    BuildError, CaughtPanic, Job, Lateness, Missed, Repeat, Run, ScheduleError, ShutdownReport,
    Stats, TaskGuard, TaskHandle, Wheel, WheelBuilder,
};
