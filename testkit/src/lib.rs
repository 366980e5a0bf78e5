//! What the tests and benchmarks of tickwheel share.
//!
//! | Part | Gives |
//! |---|---|
//! | `Site`, `on_every_store!` | Any store on the manual clock, so that a scenario is written once |
//! | `message`, `take`, `counts` and others | Short forms for a queue of strings |
//! | `Task`, `spawn`, `wait_until` | Waits that fail in place of hanging |
//! | `child` | A process to kill |
//! | `redis`, `postgres`, `rabbitmq` | Servers on loopback, with their data in temporary folders |

pub mod child;
#[cfg(all(feature = "postgres", unix))]
pub mod postgres;
#[cfg(feature = "queue")]
mod queue;
#[cfg(all(feature = "rabbitmq", target_os = "linux"))]
pub mod rabbitmq;
#[cfg(all(feature = "redis", unix))]
pub mod redis;
#[cfg(feature = "queue")]
mod site;
#[cfg(feature = "queue")]
mod task;
mod wait;

use std::time::Duration;

pub use self::wait::{LIMIT, spawn, wait_until};
#[cfg(feature = "queue")]
pub use self::{
    queue::{Builder, Queue, assert_nothing, counts, dead, drain, kind, message, patient, take},
    site::Site,
    task::Task,
};

pub const MILLI: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const HOUR: Duration = Duration::from_secs(3600);
