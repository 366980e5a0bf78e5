//! `advance` lets time pass in one queue, while no clock moves.

use testkit::{MILLI, Task, assert_nothing, counts, dead, drain, message, take};
use tickwheel::queue::{DeadReason, Limit, QueueError, Recurrence};

use super::*;

testkit::on_every_store! {
    messages_fall_due_in_order_and_only_in_that_queue
    those_who_wait_are_woken
    leases_lapse_and_messages_expire
    a_series_keeps_its_rhythm
    rates_rest
    the_longest_span_leaves_what_is_never_due
}

fn messages_fall_due_in_order_and_only_in_that_queue(site: &Site) {
    let store = site.store();
    let [queue, other] = ["a", "b"].map(|name| site.builder().open(&store, name).unwrap());
    for (text, delay) in [("last", 2 * HOUR), ("first", HOUR), ("second", HOUR)] {
        queue.send(message(text).after(delay)).and(other.send(message(text).after(delay))).unwrap();
    }
    queue.advance(HOUR - MILLI).unwrap();
    assert_nothing(&queue);
    queue.advance(MILLI).unwrap();
    assert_eq!((counts(&queue), counts(&other)), ([1, 2, 0, 0], [3, 0, 0, 0]));
    assert_eq!(drain(&queue), ["first", "second"]);

    queue.send(message("by the clock").at(site.now() + HOUR / 2)).unwrap();
    assert_nothing(&queue);
    queue.advance(HOUR).unwrap();
    assert_eq!(drain(&queue), ["by the clock", "last"]);
}

fn those_who_wait_are_woken(site: &Site) {
    let store = site.store();
    let [queue, tester]: [Queue; 2] = [(); 2].map(|()| site.builder().open(&store, "q").unwrap());
    queue.send(message("due").after(HOUR)).unwrap();
    let receiver = Task::waiting(&queue, queue.recv_async());
    tester.advance(HOUR).unwrap();
    assert_eq!(receiver.finish().unwrap().payload(), "due");
}

fn leases_lapse_and_messages_expire(site: &Site) {
    let queue = queue(site);
    queue.send(message("lapses")).unwrap();
    let held = take(&queue);
    queue.send(message("expires").time_to_live(HOUR / 2)).unwrap();
    queue.advance(HOUR).unwrap();
    assert_eq!(held.ack(), Err(QueueError::LeaseLost));
    assert_eq!(counts(&queue), [1, 0, 0, 1]);

    queue.advance(HOUR).unwrap();
    assert_eq!(take(&queue).attempt(), 2);
    let letter = &dead(&queue)[0];
    assert_eq!(
        (letter.reason(), letter.died_at()),
        (DeadReason::Expired, site.now() - 3 * HOUR / 2)
    );
}

fn a_series_keeps_its_rhythm(site: &Site) {
    let queue = queue(site);
    queue.recur("sweep", "sweep".into(), Recurrence::every(HOUR)).unwrap();
    drain(&queue);
    queue.advance(HOUR + HOUR / 4).unwrap();
    assert_eq!(drain(&queue), ["sweep"]);
    assert_eq!(queue.get_key("sweep").unwrap().unwrap().slot(), Some(site.now() + 3 * HOUR / 4));
}

fn rates_rest(site: &Site) {
    let (queue, hourly) = (queue(site), Limit::new().rate(1, HOUR));
    queue.limit_groups(hourly).and(queue.limit(hourly)).unwrap();
    queue.send(message("first").group("a")).and(queue.send(message("second").group("a"))).unwrap();
    assert_eq!(drain(&queue), ["first"]);
    queue.advance(HOUR - MILLI).unwrap();
    assert_nothing(&queue);
    queue.advance(MILLI).unwrap();
    assert_eq!(drain(&queue), ["second"]);
}

fn the_longest_span_leaves_what_is_never_due(site: &Site) {
    let queue = queue(site);
    queue.send(message("never").after(Duration::MAX)).unwrap();
    queue.send(message("some day").after(100_000 * HOUR)).unwrap();
    queue.advance(Duration::MAX).unwrap();
    assert_eq!(drain(&queue), ["some day"]);
}

#[cfg(all(feature = "postgres", unix))]
#[test]
#[ignore = "needs PostgreSQL"]
fn half_an_hour_passes_on_a_server_with_its_own_clock() {
    let database = testkit::postgres::Database::create();
    let store = tickwheel::queue::Store::open(&database.url).unwrap();
    let queue = Queue::builder(tickwheel::Wheel::global()).open(&store, "orders").unwrap();
    for order in 0..20 {
        queue.send(message(order).after(HOUR / 2)).unwrap();
        queue.advance(HOUR / 2).unwrap();
        assert_eq!(drain(&queue), [order.to_string()]);
    }
}
