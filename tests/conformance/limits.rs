//! Time to live and maximum length.

use tickwheel::queue::{DeadReason, Outcome, Overflow, QueueError};

use super::*;

testkit::on_every_store! {
    an_expired_message_stays_a_dead_letter
    the_smaller_time_to_live_wins_wherever_the_message_stands
    time_to_live_counts_from_the_due_time
    a_message_expires_between_attempts_but_not_during_one
    thousands_can_expire_at_once
    a_full_queue_refuses_and_counts_every_live_message
    a_full_queue_can_dead_letter_the_oldest
}

fn dead_payloads(queue: &Queue, reason: DeadReason) -> Vec<String> {
    let letters = dead(queue);
    assert!(letters.iter().all(|letter| letter.reason() == reason), "{letters:?}");
    letters.iter().map(|letter| letter.payload().unwrap().clone()).collect()
}

fn an_expired_message_stays_a_dead_letter(site: &Site) {
    let queue = queue(site);
    let id = queue.send(message("x").key("k").time_to_live(SECOND)).unwrap();
    let expiry = site.now() + SECOND;
    site.clock.advance(HOUR);

    assert_eq!(queue.cancel(id), Ok(Outcome::Unknown));
    assert_nothing(&queue);
    assert_eq!(dead_payloads(&queue, DeadReason::Expired), ["x"]);
    let letter = dead(&queue).remove(0);
    assert_eq!((letter.id(), letter.key(), letter.attempts()), (id, Some("k"), 0));
    assert_eq!(letter.died_at(), expiry);
}

fn the_smaller_time_to_live_wins_wherever_the_message_stands(site: &Site) {
    let queue = queue_with(site, |builder| builder.time_to_live(3 * SECOND));
    queue.send(message("plain")).unwrap();
    queue.send(message("longer").time_to_live(HOUR)).unwrap();
    queue.send(message("shorter").time_to_live(SECOND)).unwrap();
    site.advance_checking(SECOND, || assert_eq!(counts(&queue), [0, 3, 0, 0]));
    assert_eq!(dead_payloads(&queue, DeadReason::Expired), ["shorter"]);
    site.advance_checking(2 * SECOND, || assert_eq!(counts(&queue), [0, 2, 0, 1]));
    assert_eq!(counts(&queue), [0, 0, 0, 3]);
}

fn time_to_live_counts_from_the_due_time(site: &Site) {
    let queue = queue(site);
    let short = |text| message(text).time_to_live(SECOND);
    queue.send(short("sent").after(2 * SECOND)).unwrap();
    let moved = queue.send(short("moved")).unwrap();
    queue.reschedule(moved, 2 * SECOND).unwrap();
    queue.send(short("overdue").at(site.now() - HOUR)).unwrap();
    queue.send(message("zero").time_to_live(Duration::ZERO)).unwrap();
    assert_nothing(&queue);

    site.clock.advance(2 * SECOND);
    site.advance_checking(SECOND, || assert_eq!(counts(&queue), [0, 2, 0, 2]));
    assert_eq!(counts(&queue), [0, 0, 0, 4]);
}

fn a_message_expires_between_attempts_but_not_during_one(site: &Site) {
    let queue = queue_with(site, |builder| builder.time_to_live(SECOND));
    for text in ["retried early", "acknowledged", "retried late"] {
        queue.send(message(text)).unwrap();
    }
    let [early, acknowledged, late] = queue.recv_batch(3).unwrap().try_into().unwrap();
    early.retry_after(HOUR).unwrap();
    site.clock.advance(3 * SECOND);
    assert_eq!(counts(&queue), [0, 0, 2, 1]);

    acknowledged.ack().unwrap();
    late.retry_after(Duration::ZERO).unwrap();
    assert_nothing(&queue);
    assert_eq!(dead_payloads(&queue, DeadReason::Expired), ["retried early", "retried late"]);
    assert_eq!(dead(&queue)[1].died_at(), site.now());
}

fn thousands_can_expire_at_once(site: &Site) {
    let queue = queue_with(site, |builder| builder.max_dead(2500));
    let due = site.now() + SECOND;
    let doomed = (0..3000).map(|n| message(n).at(due).time_to_live(MILLI));
    assert!(queue.send_batch(doomed).iter().all(Result::is_ok));
    queue.send(message("survivor").at(due)).unwrap();
    site.clock.advance(SECOND + MILLI);
    assert_eq!(drain(&queue), ["survivor"]);
    let stats = queue.stats().unwrap();
    assert_eq!((stats.dead, stats.dead_dropped), (2500, 500));
    assert_eq!(queue.purge_dead(), Ok(2500));
}

fn a_full_queue_refuses_and_counts_every_live_message(site: &Site) {
    let queue = queue_with(site, |builder| builder.max_len(3));
    queue.send(message("leased")).unwrap();
    let leased = take(&queue);
    queue.send(message("delayed").after(HOUR)).unwrap();
    queue.send(message("expiring").time_to_live(SECOND)).unwrap();
    let refused = queue.send(message("extra").key("k")).unwrap_err();
    assert_eq!(*refused.reason(), QueueError::Full);

    leased.ack().unwrap();
    queue.send(refused.into_message()).unwrap();
    assert!(queue.send(message("x")).is_err());
    site.clock.advance(SECOND);
    queue.send(message("x")).unwrap();
    assert_eq!(counts(&queue), [1, 2, 0, 1]);
}

fn a_full_queue_can_dead_letter_the_oldest(site: &Site) {
    let queue = queue_with(site, |builder| builder.max_len(3).overflow(Overflow::DeadLetterOldest));
    queue.send(message("leased")).unwrap();
    let leased = take(&queue);
    queue.send(message("oldest").after(HOUR).key("k")).unwrap();
    queue.send(message("soonest")).unwrap();
    queue.send(message("a")).unwrap();
    assert_eq!(dead_payloads(&queue, DeadReason::OverLength), ["oldest"]);

    leased.retry().unwrap();
    let batch = [message("b").key("k"), message("c"), message("d"), message("e")];
    assert!(queue.send_batch(batch).iter().all(Result::is_ok));
    let evicted = ["oldest", "leased", "soonest", "a", "b"];
    assert_eq!(dead_payloads(&queue, DeadReason::OverLength), evicted);

    let _all_leased = queue.recv_batch(3).unwrap();
    assert_eq!(*queue.send(message("f")).unwrap_err().reason(), QueueError::Full);
    assert_eq!(counts(&queue), [0, 0, 3, 5]);
}
