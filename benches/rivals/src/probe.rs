//! The message that every contender carries, and the handler that each runs.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{process, thread};

use riverqueue::JobArgs;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

/// A run fails if it takes this long, or if its handlers get nothing for `LONGEST_LULL`.
const LONGEST_RUN: Duration = Duration::from_secs(180);
const LONGEST_LULL: Duration = Duration::from_secs(5);

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static EXPECTED: AtomicUsize = AtomicUsize::new(0);
static HANDLED: AtomicUsize = AtomicUsize::new(0);
static ALL_HANDLED: Notify = Notify::const_new();
static LATENESS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

#[derive(Clone, Deserialize, JobArgs, Serialize)]
#[river(kind = "probe")]
pub struct Probe {
    /// In microseconds since `EPOCH`, or 0 where lateness is not measured.
    pub due: u64,
    body: String,
}

impl Probe {
    pub fn new() -> Self {
        Self { due: 0, body: "x".repeat(128) }
    }

    pub fn due_after(delay: Duration) -> Self {
        Self { due: (EPOCH.elapsed() + delay).as_micros() as u64, ..Self::new() }
    }
}

pub fn handle(due: u64) {
    if due != 0 {
        // One that comes early is as far off as one that comes late.
        LATENESS.lock().unwrap().push((EPOCH.elapsed().as_micros() as u64).abs_diff(due));
    }
    if HANDLED.fetch_add(1, Relaxed) + 1 == EXPECTED.load(Relaxed) {
        ALL_HANDLED.notify_one();
    }
}

pub fn expect(count: usize) {
    EXPECTED.store(count, Relaxed);
}

pub async fn all_handled() {
    ALL_HANDLED.notified().await;
}

pub fn handled() -> usize {
    HANDLED.load(Relaxed)
}

/// The 99th percentile, in milliseconds.
pub fn lateness() -> f64 {
    let mut micros = LATENESS.lock().unwrap();
    micros.sort_unstable();
    micros[micros.len() * 99 / 100] as f64 / 1e3
}

pub fn give_up_when_stuck() {
    thread::spawn(|| {
        while EPOCH.elapsed() < LONGEST_RUN {
            let before = handled();
            thread::sleep(LONGEST_LULL);
            if (1..EXPECTED.load(Relaxed)).contains(&before) && handled() == before {
                break;
            }
        }
        eprintln!("gave up with {} of {} handled", handled(), EXPECTED.load(Relaxed));
        process::exit(1);
    });
}
