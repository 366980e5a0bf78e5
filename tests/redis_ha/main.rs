//! Redis as production runs it, against real servers. Run with `--include-ignored`, and with
//! `--nocapture` to see what each failover cost.

#![cfg(all(feature = "redis", unix))]

mod cluster;
mod refusals;
mod replicas;
mod sentinel;
mod timeouts;
#[cfg(feature = "redis-tls")]
mod tls;
mod traffic;

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

use testkit::redis::Server;
use testkit::{HOUR, LIMIT, MILLI, Queue, SECOND, Task, message, wait_until};
use tickwheel::Wheel;
use tickwheel::queue::StoreErrorKind::{self, *};
use tickwheel::queue::{DelayQueue, QueueBuilder, QueueError, Store};

/// Under the receivers' re-check, so what comes within it was notified.
const NOTIFIED: Duration = Duration::from_secs(8);

/// What docs/redis.md says that every queue needs.
const RIGHTS: &str = "~tickwheel:* &tickwheel:* +@scripting +@pubsub +@hash +@sortedset +@string +ping +select +time";

fn builder() -> QueueBuilder<String> {
    DelayQueue::builder(&Wheel::new())
}

/// Asserts that this is an error of the store, of this kind, which says `words`.
#[track_caller]
fn assert_fails<R: Debug>(
    result: Result<R, impl Into<QueueError>>,
    kind: StoreErrorKind,
    words: &str,
) {
    match result.map_err(Into::into) {
        Err(QueueError::Store(error)) => {
            assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
            assert!(!error.to_string().contains("s3cret"), "{error}");
        }
        other => panic!("not an error of the store: {other:?}"),
    }
}

#[track_caller]
fn assert_invalid<R: Debug>(result: Result<R, QueueError>, words: &str) {
    let is_right =
        matches!(&result, Err(QueueError::InvalidArgument(text)) if text.contains(words));
    assert!(is_right, "{result:?}");
}

/// Sends a message to a receiver who waits for it.
#[track_caller]
fn round_trip(queue: &Queue) {
    let start = Instant::now();
    queue.send(message("x").after(50 * MILLI)).unwrap();
    queue.recv_timeout(LIMIT).unwrap().unwrap().ack().unwrap();
    assert!(start.elapsed() < NOTIFIED);
}
