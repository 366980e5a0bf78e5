//! The Redis store, against a real `redis-server`. Run with `--include-ignored`.

#![cfg(all(feature = "redis", unix))]

mod damage;
mod limits;
mod outages;
mod setup;
mod sharing;
mod silence;

use std::thread;
use std::time::Instant;

use testkit::redis::Server;
use testkit::{Builder, LIMIT, MILLI, Queue, kind, wait_until};
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, QueueError, StoreErrorKind};

fn builder() -> Builder {
    DelayQueue::builder(&Wheel::new())
}

/// The queue `q`, whose keys start with `tickwheel:{q}:`.
fn connect(server: &Server) -> Queue {
    builder().connect_redis(server.url(), "q").unwrap()
}
