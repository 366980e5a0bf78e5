//! `Consumer`, on every store. Run with `--include-ignored` for the servers.

#![cfg(feature = "queue")]

mod batches;
#[cfg(feature = "tracing")]
mod events;
#[cfg(feature = "sqlite")]
mod failing_writes;
mod handlers;
mod idle;
mod late_answers;
mod leases;
#[cfg(feature = "metrics")]
mod meters;
#[cfg(all(feature = "redis", unix))]
mod outages;
mod pool;
mod prefetch;
mod puppet;
mod stopping;
mod store_stop;
mod verdicts;

use std::thread;
use std::time::{Duration, Instant};

use testkit::{
    Builder, HOUR, LIMIT, MILLI, Queue, SECOND, Site, counts, dead, message, take, wait_until,
};
use tickwheel::Backoff;
use tickwheel::queue::{DeadReason, Failure, Interruption, QueueError};

use puppet::{BOTH, Kind, Run};

const LEASE: Duration = Duration::from_millis(600);

/// An empty queue of its own. A failed attempt is retried once, after an hour, unless `set` says otherwise.
fn queue_with(site: &Site, set: impl FnOnce(Builder) -> Builder) -> Queue {
    let builder = set(site.builder().lease(LEASE).retry(Backoff::ladder([HOUR])));
    site.try_open(builder, &format!("q{}", fastrand::u64(..))).unwrap()
}

/// The same, with these messages ready. Each is its own key.
fn queue_of(site: &Site, payloads: &[&str]) -> Queue {
    let queue = queue_with(site, |builder| builder);
    for payload in payloads {
        queue.send(message(payload).key(payload)).unwrap();
    }
    queue
}
