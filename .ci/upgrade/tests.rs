//! The earlier releases, each in a process of its own, before and beside today's library.

mod beside_0_1;
mod beside_0_2;
#[expect(dead_code, reason = "no earlier release writes groups or a history")]
#[path = "../../tests/stores/fixtures.rs"]
mod fixtures;
#[path = "../../tests/stores/killed_upgrade/mod.rs"]
mod killed_upgrade;
mod old;
mod place;
mod postgres;
mod sharing;
mod traffic;

use std::collections::BTreeMap;
use std::time::Duration;

use testkit::redis::Server;
use testkit::{Builder, HOUR, Queue};
use tickwheel::Backoff;
use tickwheel::queue::{Delivery, Message, Outcome, Recurrence, Store};

use self::old::{Old, RELEASE_0_1, RELEASE_0_2};
use self::place::Place;
use self::traffic::{LIMIT, brief, builder};

fn message(text: &str) -> Message<String> {
    Message::new(text.to_owned()).key(text)
}

fn open(builder: Builder, store: &str, name: &str) -> Queue {
    builder.open(&Store::builder().timeout(LIMIT).open(store).unwrap(), name).unwrap()
}

fn take(queue: &Queue) -> Delivery<String> {
    queue.recv_timeout(LIMIT).unwrap().expect("a message comes")
}

/// Acknowledges so many messages. Gives each payload with its attempt, sorted.
fn finish(queue: &Queue, count: usize) -> Vec<String> {
    let mut finished = Vec::from_iter((0..count).map(|_| {
        let delivery = take(queue);
        let seen = format!("{} {}", delivery.payload(), delivery.attempt());
        delivery.ack().map(|()| seen).unwrap()
    }));
    finished.sort();
    finished
}

/// All keys, and what each holds.
fn contents(server: &Server) -> BTreeMap<String, Vec<u8>> {
    let keys = server.run::<Vec<String>>(&["KEYS", "*"]).into_iter();
    keys.map(|key| (key.clone(), server.run(&["DUMP", &key]))).collect()
}

fn written_by(release: &str, place: Place) -> impl Fn(Builder, &str) -> Queue {
    assert_eq!(Old::start(release).ask(&format!("story {}", place.address())), "done");
    move |builder, name| open(builder, &place.address(), name)
}

#[test]
fn what_0_1_stores_opens_whole() {
    for place in [Place::sqlite, Place::redis] {
        fixtures::assert_whole(written_by(RELEASE_0_1, place()));
    }
}

#[test]
fn what_0_2_stores_opens_whole() {
    for place in [Place::sqlite, Place::redis, Place::postgres] {
        let open = written_by(RELEASE_0_2, place());
        fixtures::assert_whole_with_series(&open);
        fixtures::an_unplanned_occurrence(&open(builder(), "orphans"));
    }
}
