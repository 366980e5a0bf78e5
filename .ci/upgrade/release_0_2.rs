//! The program on release 0.2.

extern crate released_0_2 as tickwheel;

mod program;
mod story_0_1;
mod story_0_2;
mod traffic;

use tickwheel::queue::{DelayQueue, Payload, QueueBuilder, QueueError};

use self::story_0_2::write as write_story;

fn open<T: Payload>(
    builder: QueueBuilder<T>,
    store: &str,
    name: &str,
) -> Result<DelayQueue<T>, QueueError> {
    match store.split_once("://") {
        None => builder.open_sqlite(store, name),
        Some(("postgres", _)) => builder.connect_postgres(store, name),
        Some(_) => builder.connect_redis(store, name),
    }
}

fn main() {
    program::run();
}
