//! The PostgreSQL store, against a real server. Run with `--include-ignored`.

#![cfg(all(feature = "postgres", unix))]

mod callers;
mod failovers;
mod gates;
mod history;
mod hosts;
mod length;
mod listening;
mod many_queues;
mod outages;
mod refusals;
mod series;
mod setup;
mod sharing;
mod slow;
#[cfg(feature = "postgres-tls")]
mod tls;
mod upgrade;
mod urls;
mod verbs;

use std::thread;
use std::time::{Duration, Instant};

use testkit::postgres::{Database, QUICK, Server, Session};
use testkit::{Builder, HOUR, LIMIT, MILLI, Queue, Task, kind, wait_until};
use tickwheel::queue::{DelayQueue, QueueError, StoreErrorKind};
use tickwheel::{ManualClock, Wheel};

fn builder() -> Builder {
    DelayQueue::builder(&Wheel::new()).lease(HOUR).store_timeout(LIMIT)
}

/// The queue `q`.
fn connect(url: &str) -> Queue {
    builder().connect_postgres(url, "q").unwrap()
}

/// The same on a wheel that stands still, so that only a notification can wake a receiver.
fn connect_without_recheck(url: &str) -> Queue {
    connect_on(&ManualClock::new(), url)
}

/// The same on a wheel that sleeps by `clock`. The server keeps its own time.
fn connect_on(clock: &ManualClock, url: &str) -> Queue {
    let wheel = Wheel::builder().clock(clock).workers(1).build().unwrap();
    DelayQueue::builder(&wheel).lease(HOUR).store_timeout(LIMIT).connect_postgres(url, "q").unwrap()
}

/// The library's connections to this database.
const OURS: &str =
    "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'tickwheel'";

/// Returns once so many of them wait for this event, as `pg_stat_activity` names it.
#[track_caller]
fn wait_for_waiters(session: &Session, event: &str, count: u32) {
    let waiting = format!("SELECT count(*) {OURS} AND wait_event = '{event}'");
    wait_until(|| session.run(&waiting) == count.to_string());
}

/// Starts a receive that finds nothing, and returns once it sleeps and its process listens.
fn sleeping_receiver<'a>(
    queue: &'a Queue,
    session: &Session,
) -> Task<'a, Result<tickwheel::queue::Delivery<String>, QueueError>> {
    let mut receiver = Task::waiting(queue, queue.recv_async());
    let listeners = format!("SELECT count(*) {OURS} AND state = 'idle' AND query LIKE 'LISTEN%'");
    wait_until(|| session.run(&listeners) != "0");
    // The listener calls the receiver once when it starts.
    thread::sleep(Duration::from_millis(50));
    receiver.assert_waits(queue);
    receiver
}

/// Until the session that it returns is dropped, `statement` waits wherever it calls `tickwheel.stall()`.
fn stall(database: &Database, statement: &str) -> Session {
    let session = database.session();
    session.run(&format!(
        "CREATE FUNCTION tickwheel.stall() RETURNS boolean LANGUAGE sql SET lock_timeout = 0
         AS 'SELECT true FROM pg_advisory_xact_lock_shared(7)';
         CREATE FUNCTION tickwheel.stall_row() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN PERFORM tickwheel.stall(); RETURN NULL; END';
         {statement}; SELECT pg_advisory_lock(7)"
    ));
    session
}

/// The index entries and the rows that the library reads for `work`, on a connection of its own.
/// `tables` is a pattern for `LIKE`.
fn reads(database: &Database, tables: &str, builder: Builder, work: impl FnOnce(&Queue)) -> u64 {
    let session = database.session();
    let sum = format!(
        "SELECT (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname LIKE '{tables}')
                + sum(seq_tup_read) FROM pg_stat_user_tables WHERE relname LIKE '{tables}'"
    );
    let total = || {
        // A backend hands in its figures before it leaves the list.
        wait_until(|| session.run(&format!("SELECT count(*) {OURS}")) == "0");
        session.run(&sum).parse::<u64>().unwrap_or(0)
    };
    let before = total();
    work(&builder.connect_postgres(&database.url, "q").unwrap());
    total() - before
}
