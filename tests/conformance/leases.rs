//! Attempts, retries and leases.

use tickwheel::queue::{DeadReason, QueueError};

use super::*;

testkit::on_every_store! {
    a_ladder_of_equal_steps_gives_every_attempt
    retry_after_chooses_the_wait_but_gains_no_attempt
    a_dropped_delivery_is_a_failed_attempt
    a_lease_starts_on_delivery
    a_lapsed_lease_is_a_failed_attempt_at_its_end
    a_receipt_of_an_earlier_attempt_changes_nothing
    a_receipt_from_before_a_resend_changes_nothing
    extend_lengthens_a_lease_and_never_shortens_it
    thousands_of_leases_can_lapse_at_once
    a_long_error_is_cut_between_characters
}

fn a_ladder_of_equal_steps_gives_every_attempt(site: &Site) {
    let queue = queue_with(site, |builder| builder.retry(Backoff::ladder([SECOND; 4])));
    let id = queue.send(message("x").key("k")).unwrap();
    let mut delivery = take(&queue);
    for attempt in 1..=4 {
        assert_eq!((delivery.attempt(), delivery.is_last_attempt()), (attempt, false));
        delivery.with_error(attempt).retry().unwrap();
        delivery = site.take_after(&queue, SECOND);
        assert_eq!(delivery.last_error(), Some(attempt.to_string().as_str()));
    }
    assert_eq!((delivery.id(), delivery.key(), delivery.is_last_attempt()), (id, Some("k"), true));
    delivery.retry().unwrap();

    let letter = dead(&queue).remove(0);
    assert_eq!((letter.reason(), letter.attempts()), (DeadReason::OutOfAttempts, 5));
    assert_eq!(letter.last_error(), Some("4"));
    assert_eq!(counts(&queue), [0, 0, 0, 1]);
}

fn retry_after_chooses_the_wait_but_gains_no_attempt(site: &Site) {
    let queue = queue_with(site, |builder| builder.retry(Backoff::ladder([HOUR])));
    queue.send(message("x")).unwrap();
    take(&queue).retry_after(SECOND).unwrap();
    site.take_after(&queue, SECOND).retry_after(Duration::ZERO).unwrap();
    assert_eq!(counts(&queue), [0, 0, 0, 1]);
}

fn a_dropped_delivery_is_a_failed_attempt(site: &Site) {
    let queue = queue_with(site, |builder| builder.retry(Backoff::ladder([SECOND])));
    queue.send(message("x")).unwrap();
    drop(take(&queue));
    assert_eq!(counts(&queue), [1, 0, 0, 0]);
    let second = site.take_after(&queue, SECOND);
    assert_eq!((second.attempt(), second.last_error()), (2, Some("the delivery was dropped")));

    // Nobody else calls the queue, so the drop alone must start the step.
    let mut watch = queue.watch_dead();
    let watcher = Task::waiting(&queue, watch.recv_async());
    drop(second);
    assert_eq!(watcher.finish().unwrap().reason(), DeadReason::OutOfAttempts);
}

fn a_lease_starts_on_delivery(site: &Site) {
    let queue = queue_with(site, |builder| builder.lease(SECOND));
    queue.send(message("x")).unwrap();
    site.clock.advance(SECOND);
    let delivery = take(&queue);
    assert_eq!(delivery.attempt(), 1);
    site.advance_checking(SECOND, || delivery.ack().unwrap());
    assert_eq!(counts(&queue), [0; 4]);
}

fn a_lapsed_lease_is_a_failed_attempt_at_its_end(site: &Site) {
    let retry = Backoff::ladder([SECOND]);
    let queue = queue_with(site, |builder| builder.lease(SECOND).retry(retry));
    queue.send(message("x")).unwrap();
    let _first = take(&queue);
    // Nobody looks in between, yet the wait counts from the end of the lease.
    let second = site.take_after(&queue, 2 * SECOND);
    assert_eq!((second.attempt(), second.last_error()), (2, Some("the lease lapsed")));

    let end = site.now() + SECOND;
    site.clock.advance(3 * SECOND);
    let letter = dead(&queue).remove(0);
    assert_eq!((letter.reason(), letter.attempts()), (DeadReason::OutOfAttempts, 2));
    assert_eq!(letter.died_at(), end);
}

fn a_receipt_of_an_earlier_attempt_changes_nothing(site: &Site) {
    let retry = Backoff::ladder([Duration::ZERO; 9]);
    let queue = queue_with(site, |builder| builder.lease(SECOND).retry(retry));
    assert!(queue.send_batch((0..5).map(message)).iter().all(Result::is_ok));
    let [a, b, c, d, e] = queue.recv_batch(5).unwrap().try_into().unwrap();
    site.clock.advance(SECOND);
    let lost = Err(QueueError::LeaseLost);
    assert_eq!(a.ack(), lost, "lapsed, though not yet delivered again");

    let current = queue.recv_batch(5).unwrap();
    assert_eq!(b.extend(HOUR), lost);
    assert_eq!((b.ack(), c.retry(), d.reject()), (lost.clone(), lost.clone(), lost));
    drop(e);
    assert_eq!(counts(&queue), [0, 0, 5, 0]);
    assert!(queue.ack_batch(current).iter().all(Result::is_ok));
}

fn a_receipt_from_before_a_resend_changes_nothing(site: &Site) {
    let queue = queue_with(site, |builder| builder.lease(SECOND).retry(Backoff::ladder([])));
    let id = queue.send(message("x")).unwrap();
    let stale = take(&queue);
    site.clock.advance(SECOND);
    queue.resend_dead(id).unwrap().unwrap();
    let current = take(&queue);
    assert_eq!(stale.attempt(), current.attempt());
    assert_eq!((stale.ack(), current.ack()), (Err(QueueError::LeaseLost), Ok(())));
}

fn extend_lengthens_a_lease_and_never_shortens_it(site: &Site) {
    let retry = Backoff::ladder([Duration::ZERO]);
    let queue = queue_with(site, |builder| builder.lease(SECOND).retry(retry));
    queue.send(message("x")).unwrap();
    let delivery = take(&queue);
    delivery.extend(3 * SECOND).unwrap();
    delivery.extend(Duration::ZERO).unwrap();
    site.clock.advance(2 * SECOND);
    assert_eq!(site.take_after(&queue, SECOND).attempt(), 2);
}

fn thousands_of_leases_can_lapse_at_once(site: &Site) {
    let queue =
        queue_with(site, |builder| builder.lease(2 * SECOND).retry(Backoff::ladder([HOUR])));
    assert!(queue.send_batch((0..3000).map(message)).iter().all(Result::is_ok));
    let mut held = Vec::new();
    while held.len() < 3000 {
        held.extend(queue.recv_batch(1000).unwrap());
    }
    site.clock.advance(2 * SECOND);
    assert_eq!(counts(&queue), [3000, 0, 0, 0]);
}

fn a_long_error_is_cut_between_characters(site: &Site) {
    let queue = queue(site);
    queue.send(message("x")).unwrap();
    take(&queue).with_error("€".repeat(100_000)).reject().unwrap();
    assert_eq!(dead(&queue)[0].last_error(), Some("€".repeat(4096 / 3).as_str()));
}
