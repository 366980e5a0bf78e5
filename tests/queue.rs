//! The queue in memory: what only this store promises.

#![cfg(feature = "queue")]

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use testkit::{HOUR, SECOND, Site, Task, assert_nothing, drain, message, spawn, take};
use tickwheel::queue::{
    DeadLetter, DeadWatch, DelayQueue, Delivery, Message, MessageId, MessageInfo, Overflow,
    QueueBuilder, QueueError, SendError,
};
use tickwheel::{Backoff, Wheel};

#[test]
fn a_step_of_the_wall_clock_moves_no_message() {
    for forward in [true, false] {
        let site = Site::memory();
        let queue = site.builder().in_memory();
        queue.send(message("before").at(site.now() + SECOND)).unwrap();
        site.clock.set_system_time(if forward { site.now() + HOUR } else { site.now() - HOUR });
        let due = site.now() + 2 * SECOND;
        let id = queue.send(message("after").at(due)).unwrap();

        assert_eq!(queue.get(id).unwrap().unwrap().due(), due);
        assert_eq!(site.take_after(&queue, SECOND).payload(), "before");
        assert_eq!(site.take_after(&queue, SECOND).due(), due);
    }
}

#[test]
fn on_the_real_clock_one_wall_time_keeps_the_order_of_sending() {
    let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    // On the edge of a millisecond, where two readings of the clocks would round differently.
    let probe = queue.send(message("probe")).unwrap();
    let due = queue.get(probe).unwrap().unwrap().due() - Duration::from_secs(1);
    queue.cancel(probe).unwrap();
    let sent: Vec<_> = (0..20_000).map(|n| n.to_string()).collect();
    for text in &sent {
        queue.send(message(text).at(due)).unwrap();
    }
    assert!(drain(&queue) == sent);
}

#[test]
fn a_receiver_is_woken_after_the_wheel_has_shut_down() {
    let site = Site::memory();
    let queue = site.builder().in_memory();
    site.wheel.shutdown();
    queue.send(message("x").after(HOUR)).unwrap();
    let receiver = Task::waiting(&queue, queue.recv_async());
    site.clock.advance(HOUR);
    assert_eq!(receiver.finish().unwrap().payload(), "x");
}

#[test]
fn the_default_levels_and_retries_are_as_documented() {
    let site = Site::memory();
    let queue = DelayQueue::builder(&site.wheel).in_memory();
    assert!(queue.send(message("x").level(19)).is_err());
    queue.send(message("x").level(18)).unwrap();
    let _lapses = site.take_after(&queue, 2 * HOUR);
    for seconds in [30 + 1, 5, 30, 120, 600, 1800, 3600] {
        site.take_after(&queue, Duration::from_secs(seconds)).retry().unwrap();
    }
    assert_eq!(queue.stats().unwrap().dead, 1);
}

#[test]
fn a_lease_of_zero_still_lets_a_consumer_acknowledge() {
    let site = Site::memory();
    let queue = site.builder().lease(Duration::ZERO).retry(Backoff::ladder([HOUR])).in_memory();
    queue.send(message("x")).unwrap();
    take(&queue).ack().unwrap();
    assert_nothing(&queue);
}

/// Calls its queue when it is dropped.
struct Nosy {
    queue: DelayQueue<Nosy>,
    _count: Arc<()>,
}

impl Drop for Nosy {
    fn drop(&mut self) {
        self.queue.stats().unwrap();
    }
}

#[test]
fn a_payload_is_dropped_as_it_leaves_and_under_no_lock() {
    spawn(|| {
        let builder = DelayQueue::builder(&Wheel::new()).max_len(1).max_dead(1);
        let queue = builder.overflow(Overflow::DeadLetterOldest).in_memory();
        let count = Arc::new(());
        let new = || Message::new(Nosy { queue: queue.clone(), _count: count.clone() });
        let assert_alive = |alive| assert_eq!(Arc::strong_count(&count) - 1, alive);

        queue.cancel(queue.send(new()).unwrap()).unwrap();
        queue.send(new()).unwrap();
        queue.recv().unwrap().ack().unwrap();
        assert_alive(0);
        queue.send(new().key("k")).unwrap();
        drop(queue.send(new().key("k")).unwrap_err());
        queue.replace(new().key("k")).unwrap();
        assert_alive(1);
        let second = queue.send(new()).unwrap();
        queue.send(new()).unwrap();
        assert_alive(2);
        assert_eq!(queue.remove_dead(second), Ok(true));
        queue.send(new()).unwrap();
        assert_eq!((queue.purge(), queue.purge_dead()), (Ok(1), Ok(1)));
        assert_alive(0);
    })();
}

#[test]
fn dropping_the_queue_drops_its_messages_though_a_delivery_is_about() {
    let (queue, count) = (DelayQueue::builder(&Wheel::new()).in_memory(), Arc::new(()));
    for _ in 0..3 {
        queue.send(Message::new(count.clone())).unwrap();
    }
    let _delivery = queue.recv().unwrap();
    drop(queue);
    assert_eq!(Arc::strong_count(&count), 2);
}

#[test]
fn text_that_is_no_id_is_an_error() {
    for text in ["", "x", "-1", "1-", "1-2-3", "1.0", "9223372036854775808", "1-4294967296"] {
        assert!(text.parse::<MessageId>().is_err(), "{text:?}");
    }
}

#[test]
fn the_types_cross_threads_and_the_errors_box() {
    struct NotDebug;
    fn shared<T: Send + Sync + Unpin>() {}
    fn boxes<E: Error + Send + Sync + 'static>() {}
    shared::<(DelayQueue<NotDebug>, Delivery<NotDebug>, QueueBuilder<NotDebug>)>();
    shared::<(DeadWatch<NotDebug>, DeadLetter<NotDebug>, MessageInfo<NotDebug>)>();
    boxes::<QueueError>();
    boxes::<SendError<NotDebug>>();
}

#[cfg(feature = "serde")]
#[test]
fn json_keeps_every_bit_of_a_float() {
    use tickwheel::queue::{Json, Payload};

    for value in (1..1000).map(|n| f64::from(n) / 7.0) {
        assert_eq!(Json::<f64>::decode(&Json(value).encode().unwrap()).unwrap().0, value);
    }
}
