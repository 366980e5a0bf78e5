//! The Redis store, against a real `redis-server`. Run with `--include-ignored`.

#![cfg(all(feature = "redis", unix))]

#[path = "../conformance/mod.rs"]
mod conformance;
mod damage;
mod fault;
mod outages;
mod proxy;
mod server;
mod setup;
mod sharing;

use std::fmt::Debug;
use std::thread;
use std::time::Instant;

use conformance::{Builder, LIMIT, MILLI, Queue, Rig};
use server::Server;
use tickwheel::Wheel;
use tickwheel::queue::{DelayQueue, QueueError, StoreErrorKind};

fn rig() -> Rig {
    let server = Server::start("");
    Rig::real(move |builder| builder.connect_redis(server.tcp_url(""), "test").unwrap())
}

conformance::suite!(
    #[ignore = "needs redis-server"]
    rig()
);

fn builder() -> Builder {
    DelayQueue::builder(&Wheel::new())
}

/// The queue `q`, whose keys start with `tickwheel:{q}:`.
fn connect(server: &Server) -> Queue {
    builder().connect_redis(server.url(), "q").unwrap()
}

#[track_caller]
fn kind<R: Debug>(result: Result<R, impl Into<QueueError>>) -> StoreErrorKind {
    match result.map_err(Into::into) {
        Err(QueueError::Store(error)) => error.kind(),
        other => panic!("not an error of the store: {other:?}"),
    }
}

#[track_caller]
fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < LIMIT, "waited in vain");
        thread::sleep(5 * MILLI);
    }
}

fn subscribers(server: &Server) -> u32 {
    server.run::<(String, u32)>(&["PUBSUB", "NUMSUB", "tickwheel:{q}:news"]).1
}
