//! The real binary, on each store. Run with `--include-ignored` for those that need a server.

#![cfg(target_os = "linux")]

#[path = "../../../tests/postgres/server.rs"]
mod postgres_server;
#[allow(dead_code, reason = "not all of the harness is used here")]
#[path = "../../../tests/redis_ha/server.rs"]
mod redis_server;

mod acting;
mod input;
mod looking;
mod places;
mod site;
mod terminal;

use std::thread;
use std::time::{Duration, Instant};

const HOUR: Duration = Duration::from_secs(3600);

/// How long to wait for what must happen.
const LIMIT: Duration = Duration::from_secs(60);

/// For a state of a server that sends no signal.
#[track_caller]
fn wait_until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < LIMIT, "it did not happen in time");
        thread::sleep(Duration::from_millis(10));
    }
}
