//! The program on release 0.1.

extern crate released_0_1 as tickwheel;

mod program;
mod story_0_1;
mod traffic;

use tickwheel::queue::{DelayQueue, Payload, QueueBuilder, QueueError};

use self::story_0_1::write as write_story;

fn open<T: Payload>(
    builder: QueueBuilder<T>,
    store: &str,
    name: &str,
) -> Result<DelayQueue<T>, QueueError> {
    match store.contains("://") {
        true => builder.connect_redis(store, name),
        false => builder.open_sqlite(store, name),
    }
}

fn main() {
    program::run();
}
