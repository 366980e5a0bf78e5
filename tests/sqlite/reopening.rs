//! What a queue finds when it is opened again.

use std::fs;
use std::time::Duration;

use testkit::{HOUR, MILLI, SECOND, Task, assert_nothing, counts, dead, drain, message, take};
use tickwheel::queue::{DeadReason, DelayQueue, Overflow, QueueError, SqliteSync};
use tickwheel::{Backoff, Wheel};

use crate::site::Site;

#[test]
fn a_coarse_tick_makes_nothing_early() {
    let site = Site::new();
    let open = || {
        let wheel = Wheel::builder().clock(&site.clock).tick(SECOND).build().unwrap();
        DelayQueue::builder(&wheel).open_sqlite(&site.path, "q").unwrap()
    };
    let queue = open();
    site.clock.advance(871 * MILLI);
    queue.send(message("x").after(10 * SECOND)).unwrap();
    drop(queue);

    let queue = open();
    site.clock.advance(10 * SECOND - Duration::from_nanos(1));
    assert_nothing(&queue);
    site.clock.advance(Duration::from_nanos(1));
    assert_eq!(drain(&queue), ["x"]);
}

#[test]
fn a_program_that_only_receives_gets_the_overdue_at_once_and_the_rest_on_time() {
    let site = Site::new();
    let queue = site.open();
    queue.send(message("A").after(5 * SECOND)).unwrap();
    queue.send(message("B").after(60 * SECOND)).unwrap();
    site.clock.advance(SECOND);
    drop(queue);
    site.clock.advance(29 * SECOND);

    let queue = site.open();
    let first = Task::new(queue.recv_async()).finish().unwrap();
    assert_eq!(first.payload(), "A");
    first.ack().unwrap();
    let mut receiver = Task::waiting(&queue, queue.recv_async());
    site.clock.advance(30 * SECOND - MILLI);
    receiver.assert_waits(&queue);
    site.clock.advance(MILLI);
    assert_eq!(receiver.finish().unwrap().payload(), "B");
}

#[test]
fn attempts_keys_leases_and_dead_letters_are_kept() {
    let site = Site::new();
    let builder = site.builder().lease(HOUR).retry(Backoff::ladder([SECOND; 2]));
    let open = || builder.clone().open_sqlite(&site.path, "q").unwrap();
    let queue = open();
    queue.send(message("rejected")).unwrap();
    take(&queue).with_error("nonsense").reject().unwrap();
    let id = queue.send(message("leased").key("k")).unwrap();
    take(&queue).with_error("timed out").retry().unwrap();
    site.clock.advance(SECOND);
    let held = take(&queue);
    drop(queue);

    let queue = open();
    assert_eq!(held.ack(), Err(QueueError::Closed));
    assert_eq!(counts(&queue), [0, 0, 1, 1]);
    assert_eq!(dead(&queue)[0].last_error(), Some("nonsense"));
    assert_eq!(queue.get(id).unwrap().unwrap().last_error(), Some("timed out"));
    assert_eq!(*queue.send(message("x").key("k")).unwrap_err().reason(), QueueError::Duplicate(id));
    site.clock.advance(HOUR + SECOND - MILLI);
    assert_nothing(&queue);
    site.clock.advance(MILLI);
    let again = take(&queue);
    assert_eq!((again.id(), again.key(), again.attempt()), (id, Some("k"), 3));
}

#[test]
fn an_id_is_not_given_again_once_the_queue_is_empty() {
    let site = Site::new();
    let first = site.open().send(message("x")).unwrap();
    assert_eq!(site.open().purge(), Ok(1));
    assert!(site.open().send(message("y")).unwrap() > first);
}

#[test]
fn tighter_limits_apply_to_what_is_stored() {
    let site = Site::new();
    let queue = site.open();
    assert!(queue.send_batch((0..6).map(message)).iter().all(Result::is_ok));
    (0..3).for_each(|_| take(&queue).reject().unwrap());
    drop(queue);

    let builder = site.builder().max_len(2).overflow(Overflow::DeadLetterOldest).max_dead(1);
    let queue = builder.open_sqlite(&site.path, "q").unwrap();
    queue.send(message("new")).unwrap();
    assert_eq!(dead(&queue)[0].reason(), DeadReason::OverLength);
    assert_eq!(queue.stats().unwrap().dead_dropped, 3);
    assert_eq!(drain(&queue), ["4", "5", "new"]);
}

#[test]
fn the_file_stops_growing_under_steady_churn() {
    let site = Site::new();
    let size_after = |rounds: u32| {
        let builder = site.builder().sqlite_sync(SqliteSync::Normal).max_dead(10);
        let queue = builder.open_sqlite(&site.path, "q").unwrap();
        for _ in 0..rounds {
            let batch = (0..100).map(|n| message("x".repeat(500)).after(n % 5 * SECOND));
            assert!(queue.send_batch(batch).iter().all(Result::is_ok));
            let mut due = queue.recv_batch(1000).unwrap();
            due.pop().unwrap().reject().unwrap();
            assert!(queue.ack_batch(due).iter().all(Result::is_ok));
            site.clock.advance(SECOND);
        }
        drop(queue);
        fs::metadata(&site.path).unwrap().len()
    };
    let (warm, later) = (size_after(20), size_after(100));
    assert!(later <= warm + warm / 10, "it grew from {warm} to {later} bytes");
}
