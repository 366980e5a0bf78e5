//! Due times, order and keys.

use std::time::UNIX_EPOCH;

use tickwheel::queue::{MAX_KEY_LEN, MessageId, Outcome, QueueError};

use super::*;

testkit::on_every_store! {
    a_short_delay_overtakes_a_long_one
    no_delay_is_ready_at_once
    long_delays_are_on_time
    the_largest_durations_mean_never
    a_fraction_of_a_millisecond_rounds_up
    order_is_by_due_time_then_by_sending
    levels_are_numbered_from_one
    a_duplicate_key_is_kept_out_while_the_first_is_live
    replace_takes_the_place_of_a_waiting_message
    any_text_is_a_key_or_a_payload
    a_batch_gets_a_result_for_each_message
    many_that_share_a_due_time_come_once_and_in_order
}

fn a_short_delay_overtakes_a_long_one(site: &Site) {
    let queue = queue(site);
    queue.send(message("A").after(10 * SECOND)).unwrap();
    let id = queue.send(message("B").after(SECOND).key("b")).unwrap();
    let due = site.now() + SECOND;

    let delivery = site.take_after(&queue, SECOND);
    assert_eq!((delivery.id(), delivery.key(), delivery.attempt()), (id, Some("b"), 1));
    assert_eq!((delivery.payload().as_str(), delivery.last_error()), ("B", None));
    assert_eq!(delivery.due(), due);
    assert_nothing(&queue);
    assert_eq!(counts(&queue), [1, 0, 1, 0]);
}

fn no_delay_is_ready_at_once(site: &Site) {
    let queue = queue(site);
    for n in 0..20 {
        site.clock.advance(Duration::from_micros(130));
        queue.send(message(n)).unwrap();
        assert_eq!(drain(&queue), [n.to_string()]);
    }
}

fn long_delays_are_on_time(site: &Site) {
    let queue = queue(site);
    let delays = [Duration::from_millis(1 << 32), 180 * 24 * HOUR, 100 * 365 * 24 * HOUR];
    let start = site.now();
    for delay in delays {
        let id = queue.send(message("far").after(delay)).unwrap();
        assert_eq!(queue.get(id).unwrap().unwrap().due(), start + delay);
    }
    assert_eq!(counts(&queue), [3, 0, 0, 0]);
    for delay in delays {
        let left = (start + delay).duration_since(site.now()).unwrap();
        site.take_after(&queue, left).ack().unwrap();
    }
}

fn the_largest_durations_mean_never(site: &Site) {
    let never = Duration::MAX;
    let queue = queue_with(site, |builder| builder.lease(never).time_to_live(never));
    let far = UNIX_EPOCH + Duration::from_secs(500_000_000_000);
    let mut ids = vec![
        queue.send(message("a").after(never).time_to_live(never)).unwrap(),
        queue.send(message("b").after(Duration::from_secs(u64::MAX))).unwrap(),
        queue.send(message("c").at(far)).unwrap(),
        queue.send(message("d")).unwrap(),
    ];
    assert_eq!(queue.reschedule(ids[3], never), Ok(Outcome::Done));
    ids.push(queue.send(message("e")).unwrap());
    let delivery = queue.recv_timeout(never).unwrap().unwrap();
    delivery.extend(never).unwrap();
    delivery.retry_after(never).unwrap();

    let mut receiver = Task::waiting(&queue, queue.recv_async());
    site.clock.advance(100 * 365 * 24 * HOUR);
    receiver.assert_waits(&queue);
    assert_eq!(counts(&queue), [5, 0, 0, 0]);
    assert_eq!(queue.list(None, 10).unwrap().items.len(), 5);
    for id in ids {
        assert_eq!(queue.cancel(id), Ok(Outcome::Done));
    }
}

fn a_fraction_of_a_millisecond_rounds_up(site: &Site) {
    let queue = queue(site);
    for micros in [1, 999, 1001, 2500] {
        site.clock.advance(Duration::from_micros(871));
        let (start, delay) = (site.now(), Duration::from_micros(micros));
        queue.send(message("after").after(delay)).unwrap();
        queue.send(message("at").at(start + delay)).unwrap();
        for _ in 0..2 {
            let delivery = loop {
                match queue.try_recv().unwrap() {
                    Some(delivery) => break delivery,
                    None => site.clock.advance(Duration::from_micros(100)),
                }
            };
            assert!(delivery.due() >= start + delay && site.now() >= delivery.due());
            delivery.ack().unwrap();
        }
    }
}

fn order_is_by_due_time_then_by_sending(site: &Site) {
    let queue = queue(site);
    let (now, soon) = (site.now(), site.now() + SECOND);
    let moved = queue.send(message("moved").after(HOUR)).unwrap();
    for n in 0..12 {
        queue.send(message(n).at(soon)).unwrap();
    }
    queue.send(message("now")).unwrap();
    queue.send(message("a minute ago").at(now - HOUR / 60)).unwrap();
    queue.send(message("an hour ago").at(now - HOUR)).unwrap();
    queue.send(message("before 1970").at(UNIX_EPOCH - HOUR)).unwrap();
    queue.reschedule(moved, soon).unwrap();

    assert_eq!(drain(&queue), ["before 1970", "an hour ago", "a minute ago", "now"]);
    site.clock.advance(SECOND);
    let expected = ["moved".to_owned()].into_iter().chain((0..12).map(|n| n.to_string()));
    assert_eq!(drain(&queue), Vec::from_iter(expected));
}

fn levels_are_numbered_from_one(site: &Site) {
    let queue = queue_with(site, |builder| builder.levels(Backoff::ladder([SECOND, HOUR])));
    for level in [0, 3, u32::MAX] {
        let refused = queue.send(message("x").level(level)).unwrap_err();
        assert!(matches!(refused.reason(), QueueError::UnknownLevel(_)), "{refused}");
        assert_eq!(refused.into_message(), message("x").level(level));
    }
    queue.send(message("two").level(2)).unwrap();
    queue.send(message("one").level(1)).unwrap();
    assert_eq!(site.take_after(&queue, SECOND).payload(), "one");
    assert_nothing(&queue);
}

fn a_duplicate_key_is_kept_out_while_the_first_is_live(site: &Site) {
    let queue = queue(site);
    let assert_held_by = |id: MessageId| {
        let refused = queue.send(message("second").key("k")).unwrap_err();
        assert_eq!(*refused.reason(), QueueError::Duplicate(id));
        assert_eq!(refused.into_message().into_payload(), "second");
    };
    let id = queue.send(message("first").key("k").after(HOUR)).unwrap();
    assert_held_by(id);
    assert_nothing(&queue);
    queue.reschedule(id, Duration::ZERO).unwrap();
    let delivery = take(&queue);
    assert_held_by(id);

    delivery.ack().unwrap();
    let after_ack = queue.send(message("x").key("k")).unwrap();
    take(&queue).reject().unwrap();
    let after_death = queue.send(message("x").key("k")).unwrap();
    queue.cancel(after_death).unwrap();
    let after_cancel = queue.send(message("x").key("k")).unwrap();
    assert!(id < after_ack && after_ack < after_death && after_death < after_cancel);
}

fn replace_takes_the_place_of_a_waiting_message(site: &Site) {
    let queue = queue_with(site, |builder| builder.max_len(1));
    let first = queue.replace(message("first").key("k").after(HOUR)).unwrap();
    let second = queue.replace(message("second").key("k")).unwrap();
    assert_eq!((first.previous, second.previous), (None, Some(first.id)));
    assert_eq!(queue.cancel(first.id), Ok(Outcome::Unknown));

    let delivery = take(&queue);
    assert_eq!((delivery.id(), delivery.payload().as_str()), (second.id, "second"));
    let refused = queue.replace(message("third").key("k")).unwrap_err();
    assert_eq!(*refused.reason(), QueueError::InFlight(second.id));
    delivery.ack().unwrap();
    assert_eq!(counts(&queue), [0; 4]);
}

fn any_text_is_a_key_or_a_payload(site: &Site) {
    let queue = queue(site);
    let longest = "é".repeat(MAX_KEY_LEN / 2);
    let keys =
        ["k", "K", "k ", "1", "1.0", "01", "a\0b", "a\0c", "'; --", "{%s}*\r\n", "订单", &longest];
    for key in keys {
        queue.send(message(key).key(key)).unwrap();
    }
    for key in keys {
        let found = queue.get_key(key).unwrap().unwrap();
        assert_eq!((found.key(), found.payload().unwrap().as_str()), (Some(key), key));
    }
    queue.send(message("")).unwrap();
    assert_eq!(drain(&queue), [&keys[..], &[""]].concat());

    for key in [String::new(), longest + "x"] {
        let refused = queue.send(message("x").key(&key)).unwrap_err();
        assert_eq!(*refused.reason(), QueueError::InvalidKey(key.len()));
        assert_eq!(queue.cancel_key(&key), Ok(Outcome::Unknown));
    }
}

fn a_batch_gets_a_result_for_each_message(site: &Site) {
    let queue = queue_with(site, |builder| builder.max_len(3));
    assert!(queue.send_batch([]).is_empty());
    let batch = [
        message("a").key("k"),
        message("b").key("k"),
        message("c").key(""),
        message("d"),
        message("e"),
        message("f"),
    ];
    let results = queue.send_batch(batch.clone());
    let first = *results[0].as_ref().unwrap();
    let reasons = results.iter().map(|result| result.as_ref().err().map(|e| e.reason().clone()));
    let (duplicate, invalid) = (QueueError::Duplicate(first), QueueError::InvalidKey(0));
    let expected = [None, Some(duplicate), Some(invalid), None, None, Some(QueueError::Full)];
    assert_eq!(Vec::from_iter(reasons), expected);
    for (result, sent) in results.into_iter().zip(batch) {
        assert!(result.err().is_none_or(|refused| refused.into_message() == sent));
    }
    assert_eq!(drain(&queue), ["a", "d", "e"]);
}

fn many_that_share_a_due_time_come_once_and_in_order(site: &Site) {
    const COUNT: usize = 100_000;
    let queue = queue(site);
    let due = site.now() + SECOND;
    let sent = queue.send_batch((0..COUNT).map(|n| message(n).at(due)));
    let ids: Vec<_> = sent.into_iter().map(Result::unwrap).collect();
    assert!(ids.len() == COUNT && ids.is_sorted());
    site.clock.advance(SECOND);

    let (moved, moves) = mpsc::sync_channel(4);
    let other = queue.clone();
    let other = spawn(move || {
        while moved.send(()).is_ok() {
            let id = other.send(message("other").after(HOUR)).unwrap();
            assert_eq!(other.cancel(id), Ok(Outcome::Done));
        }
    });
    let mut received = Vec::new();
    while received.len() < COUNT {
        let batch = queue.recv_batch(usize::MAX).unwrap();
        assert!(batch.len() <= 1000);
        received.extend(batch.iter().map(Delivery::id));
        assert!(queue.ack_batch(batch).iter().all(Result::is_ok));
        moves.recv_timeout(LIMIT).expect("the other thread keeps moving");
    }
    drop(moves);
    other();
    assert!(received == ids);
    assert_eq!(counts(&queue), [0; 4]);
}
