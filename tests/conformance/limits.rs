//! Time to live and maximum length.

use tickwheel::queue::{DeadReason, Outcome, Overflow, QueueError};

use super::*;

fn dead_payloads(queue: &Queue, reason: DeadReason) -> Vec<String> {
    let letters = dead(queue);
    assert!(letters.iter().all(|letter| letter.reason() == reason), "{letters:?}");
    letters.iter().map(|letter| letter.payload().unwrap().clone()).collect()
}

pub fn an_expired_message_stays_a_dead_letter(rig: &Rig) {
    let queue = rig.queue();
    let id = queue.send(message("x").key("k").time_to_live(rig.units(1))).unwrap();
    let expiry = rig.now() + rig.units(1);
    rig.pass(if rig.clock.is_some() { HOUR } else { rig.units(3) });

    assert_eq!(queue.cancel(id), Ok(Outcome::Unknown));
    assert_nothing(&queue);
    assert_eq!(dead_payloads(&queue, DeadReason::Expired), ["x"]);
    let letter = dead(&queue).remove(0);
    assert_eq!((letter.id(), letter.key(), letter.attempts()), (id, Some("k"), 0));
    rig.assert_time(letter.died_at(), expiry);
}

pub fn the_smaller_time_to_live_wins_wherever_the_message_stands(rig: &Rig) {
    let queue = rig.queue_with(|builder| builder.time_to_live(rig.units(3)));
    queue.send(message("plain")).unwrap();
    queue.send(message("longer").time_to_live(HOUR)).unwrap();
    queue.send(message("shorter").time_to_live(rig.units(1))).unwrap();
    rig.pass_checking(rig.units(1), || assert_eq!(counts(&queue), [0, 3, 0, 0]));
    assert_eq!(dead_payloads(&queue, DeadReason::Expired), ["shorter"]);
    rig.pass_checking(rig.units(2), || assert_eq!(counts(&queue), [0, 2, 0, 1]));
    assert_eq!(counts(&queue), [0, 0, 0, 3]);
}

pub fn time_to_live_counts_from_the_due_time(rig: &Rig) {
    let queue = rig.queue();
    let short = |text| message(text).time_to_live(rig.units(1));
    queue.send(short("sent").after(rig.units(2))).unwrap();
    let moved = queue.send(short("moved")).unwrap();
    queue.reschedule(moved, rig.units(2)).unwrap();
    queue.send(short("overdue").at(rig.now() - HOUR)).unwrap();
    queue.send(message("zero").time_to_live(Duration::ZERO)).unwrap();
    assert_nothing(&queue);

    rig.pass(rig.units(2));
    rig.pass_checking(rig.units(1), || assert_eq!(counts(&queue), [0, 2, 0, 2]));
    assert_eq!(counts(&queue), [0, 0, 0, 4]);
}

pub fn a_message_expires_between_attempts_but_not_during_one(rig: &Rig) {
    let queue = rig.queue_with(|builder| builder.time_to_live(rig.units(1)));
    for text in ["retried early", "acknowledged", "retried late"] {
        queue.send(message(text)).unwrap();
    }
    let [early, acknowledged, late] = queue.recv_batch(3).unwrap().try_into().unwrap();
    early.retry_after(HOUR).unwrap();
    rig.pass(rig.units(3));
    assert_eq!(counts(&queue), [0, 0, 2, 1]);

    acknowledged.ack().unwrap();
    late.retry_after(Duration::ZERO).unwrap();
    assert_nothing(&queue);
    assert_eq!(dead_payloads(&queue, DeadReason::Expired), ["retried early", "retried late"]);
    rig.assert_time(dead(&queue)[1].died_at(), rig.now());
}

pub fn thousands_can_expire_at_once(rig: &Rig) {
    let queue = rig.queue_with(|builder| builder.max_dead(2500));
    let due = rig.now() + rig.units(1);
    let doomed = (0..3000).map(|n| message(n).at(due).time_to_live(MILLI));
    assert!(queue.send_batch(doomed).iter().all(Result::is_ok));
    queue.send(message("survivor").at(due)).unwrap();
    rig.pass(rig.units(1) + MILLI);
    assert_eq!(drain(&queue), ["survivor"]);
    let stats = queue.stats().unwrap();
    assert_eq!((stats.dead, stats.dead_dropped), (2500, 500));
    assert_eq!(queue.purge_dead(), Ok(2500));
}

pub fn a_full_queue_refuses_and_counts_every_live_message(rig: &Rig) {
    let queue = rig.queue_with(|builder| builder.max_len(3));
    queue.send(message("leased")).unwrap();
    let leased = take(&queue);
    queue.send(message("delayed").after(HOUR)).unwrap();
    queue.send(message("expiring").time_to_live(rig.units(1))).unwrap();
    let refused = queue.send(message("extra").key("k")).unwrap_err();
    assert_eq!(*refused.reason(), QueueError::Full);

    leased.ack().unwrap();
    queue.send(refused.into_message()).unwrap();
    assert!(queue.send(message("x")).is_err());
    rig.pass(rig.units(1));
    queue.send(message("x")).unwrap();
    assert_eq!(counts(&queue), [1, 2, 0, 1]);
}

pub fn a_full_queue_can_dead_letter_the_oldest(rig: &Rig) {
    let queue = rig.queue_with(|builder| builder.max_len(3).overflow(Overflow::DeadLetterOldest));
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
