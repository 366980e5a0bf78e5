//! Receipts, what a lapse does, and giving messages back.

use std::collections::BTreeSet;

use testkit::{MILLI, assert_nothing, counts, dead, drain, message, take};
use tickwheel::queue::{DeadReason, MessageInfo, Outcome, QueueError};

use super::*;

testkit::on_every_store! {
    an_earlier_holder_of_the_same_attempt_number_has_lost_its_lease
    a_released_message_keeps_its_place_and_its_attempt
    a_postponed_message_keeps_its_attempt_and_its_expiry
    a_rescheduled_message_keeps_its_count_of_attempts
    a_revoked_message_never_comes_again
    leases_that_lapse_together_each_get_their_own_jitter
    a_lease_on_a_late_attempt_of_an_endless_backoff_waits_the_cap
    leased_messages_are_listed_by_the_end_of_their_leases
}

testkit::on_stored_queues! {
    a_lapse_follows_the_ladder_of_the_process_that_took_the_lease
    a_process_on_default_settings_keeps_what_another_was_told_to
}

fn an_earlier_holder_of_the_same_attempt_number_has_lost_its_lease(site: &Site) {
    let queue = queue_with(site, |builder| builder.retry(Backoff::ladder([Duration::ZERO; 5])));
    queue.send(message("x")).unwrap();
    let stale = take(&queue);
    site.clock.advance(HOUR);
    take(&queue).release().unwrap();
    let current = take(&queue);
    assert_eq!((stale.attempt(), current.attempt()), (1, 2));
    assert_eq!(stale.release(), Err(QueueError::LeaseLost));

    current.postpone(Duration::ZERO).unwrap();
    let again = take(&queue);
    assert_eq!((again.attempt(), again.ack()), (2, Ok(())));
}

fn a_released_message_keeps_its_place_and_its_attempt(site: &Site) {
    let queue = queue_with(site, |builder| builder.retry(Backoff::ladder([])));
    queue.send(message("first")).and(queue.send(message("second"))).unwrap();
    let first = take(&queue);
    site.clock.advance(SECOND);
    first.release().unwrap();
    let again = take(&queue);
    assert_eq!((again.payload().as_str(), again.attempt(), again.last_error()), ("first", 1, None));
    assert_eq!(again.due(), site.clock.system_time() - SECOND);
}

fn a_postponed_message_keeps_its_attempt_and_its_expiry(site: &Site) {
    let queue = queue_with(site, |builder| builder.retry(Backoff::ladder([])));
    queue.send(message("x").time_to_live(3 * SECOND)).unwrap();
    take(&queue).postpone(2 * SECOND).unwrap();
    site.clock.advance(2 * SECOND - MILLI);
    assert_nothing(&queue);
    site.clock.advance(MILLI);
    let again = take(&queue);
    assert_eq!(again.attempt(), 1);
    again.postpone(2 * SECOND).unwrap();
    site.clock.advance(SECOND);
    assert_eq!((dead(&queue)[0].reason(), dead(&queue)[0].attempts()), (DeadReason::Expired, 0));
}

fn a_rescheduled_message_keeps_its_count_of_attempts(site: &Site) {
    let queue = queue(site);
    let id = queue.send(message("x")).unwrap();
    take(&queue).retry().unwrap();
    queue.reschedule(id, Duration::ZERO).unwrap();
    assert_eq!(take(&queue).attempt(), 2);
}

fn a_revoked_message_never_comes_again(site: &Site) {
    let queue = queue(site);
    queue.send(message("callback").key("order-1")).unwrap();
    let in_flight = take(&queue);
    let waiting = queue.send(message("waiting")).unwrap();
    assert_eq!(queue.cancel_key("order-1"), Ok(Outcome::InFlight));
    assert_eq!((queue.revoke_key("order-1"), queue.revoke_key("order-1")), (Ok(true), Ok(false)));
    assert_eq!((queue.revoke(waiting), queue.revoke(waiting)), (Ok(true), Ok(false)));

    queue.send(message("the key is free").key("order-1").after(3 * HOUR)).unwrap();
    assert_eq!(in_flight.extend(HOUR), Err(QueueError::LeaseLost));
    assert_eq!(in_flight.retry(), Err(QueueError::LeaseLost));
    site.clock.advance(3 * HOUR);
    assert_eq!((drain(&queue), counts(&queue)), (vec!["the key is free".to_owned()], [0; 4]));
}

fn leases_that_lapse_together_each_get_their_own_jitter(site: &Site) {
    let queue =
        queue_with(site, |builder| builder.retry(Backoff::ladder([HOUR]).jitter(0.5).unwrap()));
    assert!(queue.send_batch((0..100).map(message)).iter().all(Result::is_ok));
    let _held = queue.recv_batch(100).unwrap();
    site.clock.advance(HOUR);
    let (now, waiting) = (site.clock.system_time(), queue.list(None, 100).unwrap().items);
    let waits =
        BTreeSet::from_iter(waiting.iter().map(|item| item.due().duration_since(now).unwrap()));
    assert!(
        waits.len() > 90 && waits.iter().all(|wait| (HOUR / 2..=HOUR).contains(wait)),
        "{waits:?}"
    );
}

fn a_lease_on_a_late_attempt_of_an_endless_backoff_waits_the_cap(site: &Site) {
    let endless = Backoff::exponential(SECOND, 4 * SECOND, u32::MAX).unwrap();
    let queue = queue_with(site, |builder| builder.retry(endless));
    let id = queue.send(message("x")).unwrap();
    for seconds in [1, 2, 4, 4, 4] {
        let _lapses = take(&queue);
        site.clock.advance(HOUR);
        assert_eq!(
            queue.get(id).unwrap().unwrap().due(),
            site.clock.system_time() + seconds * SECOND
        );
        site.clock.advance(seconds * SECOND);
    }
}

fn leased_messages_are_listed_by_the_end_of_their_leases(site: &Site) {
    let queue = queue_with(site, |builder| builder.time_to_live(HOUR / 2));
    let ids = Vec::from_iter(queue.send_batch((0..6).map(message)).into_iter().map(Result::unwrap));
    let held = queue.recv_batch(5).unwrap();
    held[0].extend(2 * HOUR).unwrap();

    let first = queue.list_leased(None, 3).unwrap();
    let cursor = first.next.unwrap().to_string().parse().unwrap();
    let second = queue.list_leased(Some(cursor), 2).unwrap();
    let listed = first.items.iter().chain(&second.items).map(MessageInfo::id);
    assert_eq!(
        (Vec::from_iter(listed), second.next),
        ([1, 2, 3, 4, 0].map(|n| ids[n]).into(), None)
    );
    assert_eq!(second.items[1].leased_until(), Some(site.clock.system_time() + 2 * HOUR));
    assert_eq!(queue.get(ids[5]).unwrap().unwrap().leased_until(), None);
}

fn a_lapse_follows_the_ladder_of_the_process_that_took_the_lease(site: &Site) {
    let consumer = queue_with(site, |builder| builder.retry(Backoff::ladder([7 * SECOND; 15])));
    let id = consumer.send(message("x")).unwrap();
    for _ in 1..8 {
        take(&consumer).retry_after(Duration::ZERO).unwrap();
    }
    let eighth = take(&consumer);
    assert_eq!(eighth.attempt(), 8);
    site.clock.advance(HOUR);

    let monitor: Queue = site.open(site.builder());
    monitor.send(message("other").after(HOUR)).unwrap();
    assert_eq!(counts(&monitor), [2, 0, 0, 0]);
    assert_eq!(monitor.get(id).unwrap().unwrap().due(), site.clock.system_time() + 7 * SECOND);
}

fn a_process_on_default_settings_keeps_what_another_was_told_to(site: &Site) {
    let consumer = queue_with(site, |builder| builder.max_dead(2));
    drop(consumer);
    let producer: Queue = site.open(site.builder());
    let doomed = |n| message(n).time_to_live(Duration::ZERO);
    assert!(producer.send_batch((0..5).map(doomed)).iter().all(Result::is_ok));
    assert_eq!((counts(&producer), producer.stats().unwrap().dead_dropped), ([0, 0, 0, 2], 3));
    drop(producer);

    drop(queue_with(site, |builder| builder.max_dead(u64::MAX)));
    let producer: Queue = site.open(site.builder());
    assert!(producer.send_batch((0..5).map(doomed)).iter().all(Result::is_ok));
    assert_eq!(counts(&producer), [0, 0, 0, 7]);
}
