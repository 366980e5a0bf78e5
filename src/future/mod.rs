//! Futures for any executor. The ticker wakes them itself, so they never wait for a worker.

mod budget;
mod delay_map;
#[cfg(feature = "hyper")]
mod hyper;
mod interval;
mod retry;
mod sleep;
#[cfg(feature = "stream")]
mod stream;
mod timeout;

pub use self::delay_map::DelayMap;
pub use self::interval::Interval;
pub use self::retry::Retry;
pub use self::sleep::{Sleep, sleep};
pub use self::timeout::{Elapsed, Timeout, timeout};
