//! The queue in memory: the conformance suite, and what only this store promises.

#![cfg(feature = "queue")]

mod conformance;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use conformance::{HOUR, Rig, Task, assert_nothing, drain, message, spawn, take};
use tickwheel::Wheel;
use tickwheel::queue::{
    DeadLetter, DeadWatch, DelayQueue, Delivery, Message, MessageId, MessageInfo, Overflow,
    QueueBuilder, QueueError, SendError,
};

fn rig() -> Rig {
    Rig::manual(QueueBuilder::in_memory)
}

conformance::suite!(rig());

#[test]
fn agrees_with_a_plain_model() {
    conformance::model::check(400, rig);
}

#[test]
fn a_step_of_the_wall_clock_moves_no_message() {
    for forward in [true, false] {
        let rig = rig();
        let (queue, clock) = (rig.queue(), rig.clock.as_ref().unwrap());
        queue.send(message("before").at(rig.now() + rig.units(1))).unwrap();
        clock.set_system_time(if forward { rig.now() + HOUR } else { rig.now() - HOUR });
        let due = rig.now() + rig.units(2);
        let id = queue.send(message("after").at(due)).unwrap();

        assert_eq!(queue.get(id).unwrap().unwrap().due(), due);
        assert_eq!(rig.take_after(&queue, rig.units(1)).payload(), "before");
        assert_eq!(rig.take_after(&queue, rig.units(1)).due(), due);
    }
}

#[test]
fn on_the_real_clock_one_wall_time_keeps_the_order_of_sending() {
    let rig = Rig::real(QueueBuilder::in_memory);
    let queue = rig.queue();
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
    let rig = rig();
    let queue = rig.queue();
    rig.wheel.shutdown();
    queue.send(message("x").after(HOUR)).unwrap();
    let receiver = Task::waiting(&queue, queue.recv_async());
    rig.pass(HOUR);
    assert_eq!(receiver.finish().unwrap().payload(), "x");
}

#[test]
fn the_default_levels_and_retries_are_as_documented() {
    let rig = rig();
    let queue = DelayQueue::builder(&rig.wheel).in_memory();
    assert!(queue.send(message("x").level(19)).is_err());
    queue.send(message("x").level(18)).unwrap();
    let _lapses = rig.take_after(&queue, 2 * HOUR);
    for seconds in [30 + 1, 5, 30, 120, 600, 1800, 3600] {
        rig.take_after(&queue, Duration::from_secs(seconds)).retry().unwrap();
    }
    assert_eq!(queue.stats().unwrap().dead, 1);
}

#[test]
fn a_lease_of_zero_still_lets_a_consumer_acknowledge() {
    let queue = rig().queue_with(|builder| builder.lease(Duration::ZERO));
    queue.send(message("x")).unwrap();
    take(&queue).ack().unwrap();
    assert_nothing(&queue);
}

/// Calls its queue when it is dropped.
struct Nosy(DelayQueue<Nosy>, #[allow(dead_code)] Arc<()>);

impl Drop for Nosy {
    fn drop(&mut self) {
        self.0.stats().unwrap();
    }
}

#[test]
fn a_payload_is_dropped_as_it_leaves_and_under_no_lock() {
    spawn(|| {
        let builder = DelayQueue::builder(&Wheel::new()).max_len(1).max_dead(1);
        let queue = builder.overflow(Overflow::DeadLetterOldest).in_memory();
        let count = Arc::new(());
        let new = || Message::new(Nosy(queue.clone(), count.clone()));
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
