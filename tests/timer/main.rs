//! The timer through its public API. The tick is 1 ms and the clock manual, unless a test says otherwise.

mod backoff;
mod block_on;
mod building;
mod closures;
#[cfg(feature = "cron")]
mod cron;
mod delay_map;
mod executor;
mod futures;
mod hand_off;
mod handles;
mod iso_ladders;
mod isolation;
mod manual_clock;
mod model;
mod never_early;
mod polling;
mod real_clock;
mod repeat;
mod retry;
mod rig;
mod shutdown;
mod sleeps;
mod timing;
mod yielding;
