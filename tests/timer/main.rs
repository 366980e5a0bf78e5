//! The timer through its public API. The tick is 1 ms and the clock manual, unless a test says otherwise.

mod backoff;
mod building;
#[cfg(feature = "cron")]
mod cron;
mod executor;
mod futures;
mod handles;
mod isolation;
mod manual_clock;
mod model;
mod real_clock;
mod repeat;
mod retry;
mod rig;
mod shutdown;
mod timing;
