//! Faults at random, on every stored queue, while real processes send and receive.
//!
//! | Module | Job |
//! |---|---|
//! | `client` | A process that sends, cancels and receives, and reports what it was told |
//! | `ledger` | Those reports, by message |
//! | `promises`, `gates` | What the ledger must show |
//! | `deployment` | A store, with the settings under which it loses nothing |
//! | `proxy` | The network between a client and a host |
//! | `stage` | The clients, the proxies and the deployment together |
//! | `faults` | What is done to them |
//!
//! `FAULTS` is the number of faults on each store. `FAULTS_SEED` decides which they are and what is
//! sent, but not how the processes interleave, so a failure may need several runs to come again.

#![cfg(all(any(feature = "sqlite", feature = "redis", feature = "postgres"), unix))]

mod client;
mod deployment;
mod faults;
mod gates;
mod ledger;
mod promises;
mod proxy;
mod stage;

use std::env;
use std::time::Duration;

use testkit::{HOUR, child};

use deployment::Deployment;
use stage::Stage;

const LEASE: Duration = Duration::from_millis(500);

#[cfg(feature = "sqlite")]
#[test]
#[ignore = "takes ten seconds"]
fn sqlite() {
    nothing_accepted_is_lost::<deployment::Sqlite>();
}

#[cfg(feature = "redis")]
#[test]
#[ignore = "needs redis-server"]
fn redis() {
    nothing_accepted_is_lost::<deployment::Redis>();
}

#[cfg(feature = "postgres")]
#[test]
#[ignore = "needs PostgreSQL"]
fn postgres() {
    nothing_accepted_is_lost::<deployment::Postgres>();
}

fn nothing_accepted_is_lost<D: Deployment>() {
    if let Some((address, seed)) = child::role() {
        client::serve::<D>(address.to_str().unwrap(), seed);
    }
    let (seed, count) = (setting("FAULTS_SEED", 1), setting("FAULTS", 30));
    let mut stage = Stage::<D>::new(seed);

    // First come clean stops alone. A lease that one left behind would not lapse before the test ends.
    stage.start_clients(HOUR);
    for slot in 0..stage::CLIENTS {
        stage.await_work();
        stage.redeploy(slot);
    }
    stage.drain();
    promises::assert_kept(&stage.ledger, promises::ALWAYS);
    promises::assert_kept(&stage.ledger, promises::WITHOUT_FAULTS);

    stage.start_clients(LEASE);
    let tally = faults::inflict(&mut stage, count);
    stage.drain();
    println!("{}, seed {seed}: {tally}{}\n", D::NAME, stage.ledger);
    promises::assert_kept(&stage.ledger, promises::ALWAYS);
}

fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    env::var(name).map_or(default, parse)
}
