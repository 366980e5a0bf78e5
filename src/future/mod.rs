//! Futures for any executor. The ticker wakes them itself, so they never wait for a worker.

mod interval;
mod sleep;
mod timeout;

pub use self::interval::Interval;
pub use self::sleep::Sleep;
pub use self::timeout::{Elapsed, Timeout};
