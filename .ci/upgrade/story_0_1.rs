//! What a fixture holds, as far as release 0.1 can write it. `tests/stores/fixtures.rs` reads it back.

use std::mem::forget;
use std::time::{Duration, UNIX_EPOCH};

use tickwheel::queue::{DelayQueue, Message, Overflow, Payload, QueueBuilder};
use tickwheel::{Backoff, Wheel};

use crate::open;

pub const HOUR: Duration = Duration::from_secs(3600);
/// A server cannot be put on a manual clock, so what must not happen is this far away.
pub const AGES: Duration = Duration::from_secs(400 * 365 * 86_400);

pub fn builder<T>() -> QueueBuilder<T> {
    DelayQueue::builder(&Wheel::new()).lease(AGES).retry(Backoff::ladder([AGES]))
}

pub fn message(text: &str) -> Message<String> {
    Message::new(text.to_owned())
}

pub fn write(store: &str) {
    live_messages(&open(builder(), store, "orders").unwrap());
    dead_letters(store, "callbacks 回调");

    let brief = builder().lease(Duration::from_millis(1)).retry(Backoff::ladder([Duration::ZERO]));
    let queue = open(brief, store, "lapses").unwrap();
    queue.send(message("lapsed").key("order-1")).unwrap();
    forget(queue.recv().unwrap());
}

fn live_messages(queue: &DelayQueue<String>) {
    queue.send(message("leased").key("order-1")).unwrap();
    forget(queue.recv().unwrap());
    queue.send(message("retried").key("order-2")).unwrap();
    queue.recv().unwrap().with_error("timed out").retry().unwrap();
    queue.send(message("ready").at(UNIX_EPOCH + HOUR)).unwrap();
    queue.send(message("订单").key("order-3").at(UNIX_EPOCH + AGES).time_to_live(HOUR)).unwrap();
    queue.send(message("").after(Duration::MAX)).unwrap();
}

fn dead_letters(store: &str, name: &str) {
    fn open<T: Payload>(store: &str, name: &str) -> DelayQueue<T> {
        let builder = builder().max_dead(5).max_len(1).overflow(Overflow::DeadLetterOldest);
        crate::open(builder, store, name).unwrap()
    }
    let queue = open(store, name);
    queue.send(message("dropped")).unwrap();
    queue.recv().unwrap().reject().unwrap();
    queue.send(message("rejected").key("call-1").time_to_live(HOUR)).unwrap();
    queue.recv().unwrap().with_error("no such shop").reject().unwrap();
    queue.send(message("failed")).unwrap();
    queue.recv().unwrap().retry_after(Duration::ZERO).unwrap();
    queue.recv().unwrap().retry().unwrap();
    queue.send(message("expired").at(UNIX_EPOCH).time_to_live(HOUR)).unwrap();
    assert_eq!(queue.stats().unwrap().dead, 4);
    queue.send(message("evicted")).unwrap();
    drop(queue);

    open(store, name).send(Message::new(vec![0xff, 0])).unwrap();
    let queue = open::<String>(store, name);
    assert!(queue.try_recv().unwrap().is_none());
    assert_eq!(queue.stats().unwrap().dead_dropped, 1);
}
