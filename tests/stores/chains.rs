//! A chain delivers its messages one at a time, and in order.

use testkit::{Task, assert_nothing, drain, message, take};
use tickwheel::queue::{Delivery, Limit, Store};

use super::groups::{pair, payloads, ready};
use super::*;

testkit::on_every_store! {
    a_message_keeps_its_turn_until_it_ends
    the_order_is_by_due_time_and_then_of_sending
    any_end_calls_the_next
    a_resent_letter_goes_to_the_back
    a_message_is_held_only_by_its_own_group_and_chain
    a_batch_has_one_of_each_chain
    a_move_brings_no_second_turn
    a_move_keeps_the_turn_and_the_failures_of_the_message_that_has_them
}

fn send(queue: &Queue, chain: &str, texts: &[&str]) {
    texts.iter().for_each(|text| _ = queue.send(message(text).key(*text).chain(chain)).unwrap());
}

fn a_message_keeps_its_turn_until_it_ends(site: &Site) {
    let queue = queue(site);
    send(&queue, "order-42", &["created", "paid"]);
    take(&queue).retry().unwrap();
    queue.send(message("overtakes").chain("order-42").at(site.now() - HOUR)).unwrap();
    site.take_after(&queue, HOUR).postpone(SECOND).unwrap();
    site.take_after(&queue, SECOND).release().unwrap();
    queue.reschedule_key("created", SECOND).unwrap();
    assert_eq!(queue.stats().unwrap().held, 2);

    let created = site.take_after(&queue, SECOND);
    assert_eq!((created.payload().as_str(), created.chain()), ("created", Some("order-42")));
    assert_nothing(&queue);
    created.ack().unwrap();
    assert_eq!(drain(&queue), ["overtakes", "paid"]);
}

fn the_order_is_by_due_time_and_then_of_sending(site: &Site) {
    let queue = queue(site);
    for (text, delay) in [("last", 3), ("second", 2), ("third", 2), ("first", 1), ("moved", 0)] {
        queue.send(message(text).key(text).chain("c").after(delay * SECOND)).unwrap();
    }
    queue.reschedule_key("moved", HOUR).unwrap();
    let first = site.take_after(&queue, SECOND);
    site.clock.advance(2 * SECOND);
    assert_nothing(&queue);
    first.ack().unwrap();
    assert_eq!(drain(&queue), ["second", "third", "last"]);
}

fn any_end_calls_the_next(site: &Site) {
    let [queue, other] = pair(site);
    let later = |held: Delivery<String>| held.postpone(100 * HOUR).unwrap();
    let ways: [&dyn Fn(Delivery<String>); 7] = [
        &|held| held.ack().unwrap(),
        &|held| held.reject().unwrap(),
        &|held| _ = other.revoke(held.id()).unwrap(),
        &|held| _ = (later(held), other.cancel_key("first").unwrap()),
        &|held| _ = (later(held), other.skip_key("first").unwrap()),
        &|held| {
            _ = (later(held), other.replace(message("").key("first").after(100 * HOUR)).unwrap())
        },
        &|held| _ = (later(held), site.clock.advance(SECOND)),
    ];
    for end in ways {
        queue.replace(message("first").key("first").chain("c").time_to_live(SECOND)).unwrap();
        send(&queue, "c", &["second"]);
        let held = take(&other);
        let receiver = Task::waiting(&queue, queue.recv_async());
        end(held);
        let next = receiver.finish().unwrap();
        assert_eq!((next.payload().as_str(), next.attempt()), ("second", 1));
        next.ack().unwrap();
    }
}

fn a_resent_letter_goes_to_the_back(site: &Site) {
    let queue = queue(site);
    send(&queue, "c", &["dies", "second", "third"]);
    let dies = take(&queue);
    let id = dies.id();
    dies.reject().unwrap();
    let second = take(&queue);
    queue.resend_dead(id).unwrap();
    assert_nothing(&queue);
    second.ack().unwrap();
    assert_eq!(drain(&queue), ["third", "dies"]);
}

fn a_message_is_held_only_by_its_own_group_and_chain(site: &Site) {
    let queue = queue(site);
    queue.limit_group("shut", Limit::new().at_once(0)).unwrap();
    queue.limit_group("open", Limit::new().at_once(1)).unwrap();
    queue.send(message("at its group").group("shut").chain("c")).unwrap();
    queue.send(message("at its chain").group("open").chain("c")).unwrap();
    queue.send(message("passes").group("open").chain("d")).unwrap();
    let passes = ready(&queue);
    assert_eq!((payloads(&passes), queue.stats().unwrap().held), (vec!["passes"], 2));

    queue.limit_group("shut", Limit::new()).unwrap();
    assert_eq!(drain(&queue), ["at its group"]);
    assert!(queue.ack_batch(passes)[0].is_ok());
    assert_eq!(drain(&queue), ["at its chain"]);
}

fn move_to_target(site: &Site, store: &Store) {
    let bytes = |name| site.builder::<Vec<u8>>().open(store, name).unwrap();
    bytes("source").move_to(&bytes("target"), Duration::ZERO, |_| {}).unwrap();
}

fn a_move_brings_no_second_turn(site: &Site) {
    let store = site.store();
    let [source, target]: [Queue; 2] =
        ["source", "target"].map(|name| site.builder().open(&store, name).unwrap());
    for (queue, text) in [(&source, "created"), (&target, "paid")] {
        send(queue, "c", &[text]);
        take(queue).retry_after(Duration::ZERO).unwrap();
    }
    move_to_target(site, &store);
    let first = ready(&target);
    assert_eq!(payloads(&first), ["paid"]);
    assert!(target.ack_batch(first)[0].is_ok());
    assert_eq!(drain(&target), ["created"]);
}

fn a_move_keeps_the_turn_and_the_failures_of_the_message_that_has_them(site: &Site) {
    let store = site.store();
    let [source, target]: [Queue; 2] =
        ["source", "target"].map(|name| site.builder().open(&store, name).unwrap());
    send(&source, "c", &["created", "paid", "shipped"]);
    take(&source).retry_after(HOUR).unwrap();
    move_to_target(site, &store);

    let created = site.take_after(&target, HOUR);
    let stats = target.stats().unwrap();
    assert_eq!((created.payload().as_str(), created.attempt(), stats.retrying), ("created", 2, 1));
    created.ack().unwrap();
    assert_eq!(drain(&target), ["paid", "shipped"]);
}

fn a_batch_has_one_of_each_chain(site: &Site) {
    let queue = queue(site);
    let sent = queue.send_batch((0..60).map(|n| message(n % 3).chain((n / 3).to_string())));
    assert!(sent.iter().all(Result::is_ok));
    for round in ["0", "1", "2"] {
        let mut batch = queue.recv_batch(100).unwrap();
        batch.extend(ready(&queue));
        assert_eq!(payloads(&batch), [round; 20]);
        assert!(queue.ack_batch(batch).iter().all(Result::is_ok));
    }
    assert_eq!(queue.stats(), Ok(Default::default()));
}
