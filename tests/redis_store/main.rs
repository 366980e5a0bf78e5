//! The Redis store, against a real `redis-server`. Run with `--include-ignored`.

#![cfg(all(feature = "redis", unix))]

mod bundles;
mod damage;
mod formats;
mod limits;
mod many;
mod mixed_runs;
mod outages;
mod setup;
mod sharing;
mod silence;
mod turns;

use std::thread;
use std::time::Instant;

use testkit::redis::Server;
use testkit::{Builder, LIMIT, MILLI, Queue, Task, kind, wait_until};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, QueueError, StoreErrorKind};

fn builder() -> Builder {
    DelayQueue::builder(&Wheel::new())
}

/// The queue `q`, whose keys start with `tickwheel:{q}:`.
fn connect(server: &Server) -> Queue {
    builder().connect_redis(server.url(), "q").unwrap()
}

/// Starts all while the server is held up, so that most share a round.
fn at_once<R>(server: &Server, mut tasks: Vec<Task<'_, R>>) -> Vec<R> {
    server.holding_up(|| assert!(tasks.iter_mut().all(|task| task.poll().is_pending())));
    tasks.into_iter().map(Task::finish).collect()
}
