//! Stored times follow the wall clock, wherever it goes.

use testkit::{HOUR, MILLI, SECOND, Task, assert_nothing, counts, message, take};

use crate::site::Site;

/// A machine that wakes from sleep looks the same: the wall clock has moved, and the wheel's has not.
#[test]
fn a_receiver_notices_a_step_forward_within_a_second() {
    let site = Site::new();
    let queue = site.open();
    queue.send(message("passed").after(HOUR)).unwrap();
    queue.send(message("ahead").after(3 * HOUR)).unwrap();
    let receiver = Task::waiting(&queue, queue.recv_async());

    site.clock.set_system_time(site.clock.system_time() + 2 * HOUR);
    site.clock.advance(SECOND);
    assert_eq!(receiver.finish().unwrap().payload(), "passed");
    assert_nothing(&queue);
}

#[test]
fn a_step_forward_ends_leases_and_expires_messages() {
    let site = Site::new();
    let queue = site.open();
    queue.send(message("leased")).unwrap();
    let held = take(&queue);
    queue.send(message("expiring").time_to_live(HOUR)).unwrap();

    site.clock.set_system_time(site.clock.system_time() + HOUR);
    assert!(held.ack().is_err());
    assert_eq!(counts(&queue), [0, 1, 0, 1]);
}

#[test]
fn after_a_step_back_a_message_waits_for_its_wall_time() {
    let site = Site::new();
    let queue = site.open();
    let start = site.clock.system_time();
    queue.send(message("was ready")).unwrap();
    queue.send(message("delayed").after(SECOND)).unwrap();
    assert_eq!(counts(&queue), [1, 1, 0, 0]);

    site.clock.set_system_time(start - HOUR);
    assert_eq!(counts(&queue), [2, 0, 0, 0]);
    queue.send(message("sent since").after(SECOND)).unwrap();
    site.clock.advance(SECOND);
    assert_eq!(take(&queue).ack(), Ok(()));

    let mut receiver = Task::waiting(&queue, queue.recv_async());
    site.clock.advance(HOUR - SECOND - MILLI);
    receiver.assert_waits(&queue);
    site.clock.advance(MILLI);
    assert_eq!(receiver.finish().unwrap().due(), start);
    assert_nothing(&queue);
}

#[test]
fn a_receive_left_unpolled_for_a_whole_lease_does_not_give_a_stale_delivery() {
    let site = Site::new();
    let builder = site.builder().lease(30 * SECOND).retry("1s".parse().unwrap());
    let queue = builder.open_sqlite(&site.path, "q").unwrap();
    queue.send(message("once")).unwrap();
    // The lock keeps the store from answering within the first poll.
    let (mut parked, sql) = (Task::new(queue.recv_async()), site.sql());
    sql.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert!(parked.poll().is_pending());
    drop(sql);
    assert_eq!(counts(&queue), [0, 0, 1, 0]);

    site.clock.advance(31 * SECOND);
    let current = take(&queue);
    assert!(parked.poll().is_pending());
    assert_eq!(current.attempt(), 2);
}
