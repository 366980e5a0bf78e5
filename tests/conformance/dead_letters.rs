//! Listing, watching, resending and bounding dead letters.

use tickwheel::queue::{DeadReason, MessageId, Overflow, QueueError};

use super::*;

testkit::on_every_store! {
    a_dead_letter_keeps_its_story
    dead_letters_are_listed_in_order_of_death_and_removed
    a_resent_letter_starts_afresh
    a_letter_that_cannot_be_resent_stays
    a_resend_into_a_full_queue_swaps_places_with_the_oldest
    the_oldest_letters_are_dropped_and_counted
    a_watch_sees_each_letter_once
    a_watch_alone_notices_an_expiry_and_a_last_lapse
}

fn kill(queue: &Queue, message: Message<String>) -> MessageId {
    let id = queue.send(message).unwrap();
    take(queue).with_error("bad").reject().unwrap();
    id
}

fn a_dead_letter_keeps_its_story(site: &Site) {
    let queue = queue(site);
    let id = kill(&queue, message("x").key("k"));
    let letter = dead(&queue).remove(0);
    assert_eq!((letter.id(), letter.key(), letter.attempts()), (id, Some("k"), 1));
    assert_eq!((letter.payload().unwrap().as_str(), letter.undecoded()), ("x", None));
    assert_eq!((letter.reason(), letter.last_error()), (DeadReason::Rejected, Some("bad")));
    assert_eq!(letter.died_at(), site.now());
    assert!(queue.get(id).unwrap().is_none() && queue.get_key("k").unwrap().is_none());
}

fn dead_letters_are_listed_in_order_of_death_and_removed(site: &Site) {
    let queue = queue(site);
    assert!(queue.send_batch((0..5).map(message)).iter().all(Result::is_ok));
    let mut ids = Vec::new();
    for delivery in queue.recv_batch(5).unwrap().into_iter().rev() {
        ids.push(delivery.id());
        delivery.reject().unwrap();
    }
    let first = queue.list_dead(None, 3).unwrap();
    assert_eq!((queue.remove_dead(ids[2]), queue.remove_dead(ids[2])), (Ok(true), Ok(false)));
    let second = queue.list_dead(first.next, 3).unwrap();
    assert_eq!(Vec::from_iter(first.items.iter().chain(&second.items).map(DeadLetter::id)), ids);
    assert_eq!(second.next, None);

    let live = queue.send(message("live")).unwrap();
    assert_eq!((queue.remove_dead(live), queue.resend_dead(live)), (Ok(false), Ok(None)));
    assert_eq!(queue.purge_dead(), Ok(4));
    assert_eq!((counts(&queue), queue.stats().unwrap().dead_dropped), ([0, 1, 0, 0], 0));
}

fn a_resent_letter_starts_afresh(site: &Site) {
    let queue = queue(site);
    let old = kill(&queue, message("x").key("k").time_to_live(SECOND));
    site.clock.advance(SECOND);
    let receiver = Task::waiting(&queue, queue.recv_async());
    let new = queue.resend_dead(old).unwrap().unwrap();
    assert!(new > old);
    assert_eq!(queue.resend_dead(old), Ok(None));

    let delivery = receiver.finish().unwrap();
    assert_eq!((delivery.id(), delivery.key(), delivery.payload().as_str()), (new, Some("k"), "x"));
    assert_eq!((delivery.attempt(), delivery.last_error()), (1, None));
    delivery.retry().unwrap();
    site.advance_checking(SECOND, || assert_eq!(counts(&queue), [1, 0, 0, 0]));
    assert_eq!(dead(&queue)[0].reason(), DeadReason::Expired);
}

fn a_letter_that_cannot_be_resent_stays(site: &Site) {
    let queue = queue_with(site, |builder| builder.max_len(1));
    let (keyed, plain) = (kill(&queue, message("a").key("k")), kill(&queue, message("b")));
    let holder = queue.send(message("c").key("k")).unwrap();
    assert_eq!(queue.resend_dead(keyed), Err(QueueError::Duplicate(holder)));
    assert_eq!(queue.resend_dead(plain), Err(QueueError::Full));
    assert_eq!(counts(&queue), [0, 1, 0, 2]);
}

fn a_resend_into_a_full_queue_swaps_places_with_the_oldest(site: &Site) {
    let queue = queue_with(site, |builder| {
        builder.max_len(1).overflow(Overflow::DeadLetterOldest).max_dead(1)
    });
    let letter = kill(&queue, message("resent"));
    let evicted = queue.send(message("evicted")).unwrap();
    queue.resend_dead(letter).unwrap().unwrap();
    assert_eq!(drain(&queue), ["resent"]);
    assert_eq!((dead(&queue)[0].id(), queue.stats().unwrap().dead_dropped), (evicted, 0));
}

fn the_oldest_letters_are_dropped_and_counted(site: &Site) {
    let queue = queue_with(site, |builder| builder.max_dead(2));
    let ids: Vec<_> = (0..5).map(|n| kill(&queue, message(n))).collect();
    assert_eq!(Vec::from_iter(dead(&queue).iter().map(DeadLetter::id)), ids[3..]);
    assert_eq!((queue.resend_dead(ids[0]), queue.stats().unwrap().dead_dropped), (Ok(None), 3));
}

fn a_watch_sees_each_letter_once(site: &Site) {
    let queue = queue(site);
    let before = kill(&queue, message("before"));
    let (mut watch, mut other) = (queue.watch_dead(), queue.watch_dead());
    assert_eq!(watch.recv().unwrap().id(), before);
    assert_eq!(other.try_recv().unwrap().unwrap().id(), before);
    assert!(watch.try_recv().unwrap().is_none());

    // The next letter must not take the number of the one that is gone.
    queue.remove_dead(before).unwrap();
    let watcher = Task::waiting(&queue, watch.recv_async());
    let after = kill(&queue, message("after"));
    assert_eq!(watcher.finish().unwrap().id(), after);
    assert_eq!(other.recv_timeout(LIMIT).unwrap().unwrap().id(), after);
    assert_eq!(counts(&queue), [0, 0, 0, 1]);
}

fn a_watch_alone_notices_an_expiry_and_a_last_lapse(site: &Site) {
    let queue = queue_with(site, |builder| builder.lease(SECOND).retry(Backoff::ladder([])));
    let mut watch = queue.watch_dead();
    let mut watcher = Task::waiting(&queue, watch.recv_async());
    queue.send(message("expires").time_to_live(SECOND)).unwrap();
    site.advance_checking(SECOND, || watcher.assert_waits(&queue));
    assert_eq!(watcher.finish().unwrap().reason(), DeadReason::Expired);

    queue.send(message("lapses")).unwrap();
    let mut watcher = Task::waiting(&queue, watch.recv_async());
    let _held = take(&queue);
    site.advance_checking(SECOND, || watcher.assert_waits(&queue));
    assert_eq!(watcher.finish().unwrap().reason(), DeadReason::OutOfAttempts);
}
