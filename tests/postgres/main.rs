//! The PostgreSQL store, against a real server. Run with `--include-ignored`.

#![cfg(all(feature = "postgres", unix))]

mod callers;
mod hosts;
mod outages;
mod refusals;
mod setup;
mod sharing;
#[cfg(feature = "postgres-tls")]
mod tls;
mod upgrade;
mod urls;

use std::thread;
use std::time::{Duration, Instant};

use testkit::postgres::{Database, QUICK, Server, Session};
use testkit::{Builder, HOUR, LIMIT, MILLI, Queue, Task, kind, wait_until};
use tickwheel::queue::{DelayQueue, QueueError, StoreErrorKind};
use tickwheel::{ManualClock, Wheel};

fn builder() -> Builder {
    DelayQueue::builder(&Wheel::new()).lease(HOUR).store_timeout(LIMIT)
}

/// The queue `q`.
fn connect(url: &str) -> Queue {
    builder().connect_postgres(url, "q").unwrap()
}

/// The same on a wheel that stands still, so that only a notification can wake a receiver.
fn connect_without_recheck(url: &str) -> Queue {
    connect_on(&ManualClock::new(), url)
}

/// The same on a wheel that sleeps by `clock`. The server keeps its own time.
fn connect_on(clock: &ManualClock, url: &str) -> Queue {
    let wheel = Wheel::builder().clock(clock).workers(1).build().unwrap();
    DelayQueue::builder(&wheel).lease(HOUR).store_timeout(LIMIT).connect_postgres(url, "q").unwrap()
}

/// The library's connections to this database.
const OURS: &str =
    "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'tickwheel'";

/// Starts a receive that finds nothing, and returns once it sleeps and its process listens.
fn sleeping_receiver<'a>(
    queue: &'a Queue,
    session: &Session,
) -> Task<'a, Result<tickwheel::queue::Delivery<String>, QueueError>> {
    let mut receiver = Task::waiting(queue, queue.recv_async());
    let listeners = format!("SELECT count(*) {OURS} AND state = 'idle' AND query LIKE 'LISTEN%'");
    wait_until(|| session.run(&listeners) != "0");
    // The listener calls the receiver once when it starts.
    thread::sleep(Duration::from_millis(50));
    receiver.assert_waits(queue);
    receiver
}
