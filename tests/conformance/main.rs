//! What every store must do, on the manual clock. Run with `--include-ignored` for the servers.

#![cfg(feature = "queue")]

mod dead_letters;
mod leases;
mod limits;
mod managing;
mod model;
mod receiving;
mod seeking;
mod sending;

use std::sync::mpsc;
use std::time::Duration;

use testkit::{
    Builder, HOUR, LIMIT, MILLI, Queue, SECOND, Site, Task, assert_nothing, counts, dead, drain,
    message, patient, spawn, take, wait_until,
};
use tickwheel::Backoff;
use tickwheel::queue::{DeadLetter, Delivery, Message};

/// Unless a scenario says otherwise, no lease lapses and no retry falls due.
fn queue_with(site: &Site, set: impl FnOnce(Builder) -> Builder) -> Queue {
    let long = 100_000 * HOUR;
    let builder = site.builder().lease(long).retry(Backoff::ladder([long]));
    site.with_full_sync().open(set(patient(builder)))
}

fn queue(site: &Site) -> Queue {
    queue_with(site, |builder| builder)
}
