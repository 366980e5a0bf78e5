//! What every store must do, beyond the conformance suite. Run with `--include-ignored` for the servers.

#![cfg(feature = "queue")]

#[cfg(feature = "test-util")]
mod advance;
#[cfg(feature = "sqlite")]
mod app_file;
mod chains;
mod debounce;
mod examples;
#[cfg(any(feature = "sqlite", all(any(feature = "redis", feature = "postgres"), unix)))]
mod fixtures;
mod gate_model;
mod groups;
mod history;
#[cfg(target_os = "linux")]
mod killed_upgrade;
mod leases;
mod load;
mod memory;
mod messages;
mod model;
mod moving;
mod parsers;
#[cfg(all(feature = "postgres", unix))]
mod postgres;
#[cfg(all(feature = "redis", unix))]
mod processes;
#[cfg(all(feature = "redis", unix))]
mod redis;
mod series;
#[cfg(feature = "sqlite")]
mod sqlite;
mod store;
mod surface;
mod wakers;
#[cfg(any(feature = "sqlite", all(feature = "postgres", unix)))]
mod within;

use std::time::Duration;

use testkit::{Builder, HOUR, Queue, SECOND, Site};
use tickwheel::Backoff;

/// Unless a scenario says otherwise, a lease lasts an hour and is retried once, after an hour.
fn queue_with(site: &Site, set: impl FnOnce(Builder) -> Builder) -> Queue {
    site.open(set(site.builder().lease(HOUR).retry(Backoff::ladder([HOUR]))))
}

fn queue(site: &Site) -> Queue {
    queue_with(site, |builder| builder)
}
