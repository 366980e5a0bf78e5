//! Short forms for a queue of strings.

use std::fmt::Debug;

use tickwheel::queue::{
    DeadLetter, DelayQueue, Delivery, Message, QueueBuilder, QueueError, StoreErrorKind,
};

pub type Queue = DelayQueue<String>;
pub type Builder = QueueBuilder<String>;

/// Gives a server [`LIMIT`](crate::LIMIT) to answer. A build with no stored queue has no such setting.
pub fn patient(builder: Builder) -> Builder {
    #[cfg(any(feature = "redis", feature = "postgres"))]
    let builder = builder.store_timeout(crate::LIMIT);
    builder
}

pub fn message(text: impl ToString) -> Message<String> {
    Message::new(text.to_string())
}

#[track_caller]
pub fn take(queue: &Queue) -> Delivery<String> {
    queue.try_recv().unwrap().expect("a message is ready")
}

#[track_caller]
pub fn assert_nothing(queue: &Queue) {
    let delivery = queue.try_recv().unwrap();
    assert!(delivery.is_none(), "{delivery:?} is ready");
}

/// Acknowledges all that is ready, and returns the payloads.
pub fn drain(queue: &Queue) -> Vec<String> {
    let mut payloads = Vec::new();
    while let Some(delivery) = queue.try_recv().unwrap() {
        payloads.push(delivery.payload().clone());
        delivery.ack().unwrap();
    }
    payloads
}

/// Delayed, ready, leased and dead.
pub fn counts(queue: &Queue) -> [u64; 4] {
    let stats = queue.stats().unwrap();
    [stats.delayed, stats.ready, stats.leased, stats.dead]
}

pub fn dead(queue: &Queue) -> Vec<DeadLetter<String>> {
    queue.list_dead(None, 1000).unwrap().items
}

/// The way in which the store failed.
#[track_caller]
pub fn kind<R: Debug>(result: Result<R, impl Into<QueueError>>) -> StoreErrorKind {
    match result.map_err(Into::into) {
        Err(QueueError::Store(error)) => error.kind(),
        other => panic!("not an error of the store: {other:?}"),
    }
}
