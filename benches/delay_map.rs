//! `DelayMap` against tokio-util's `DelayQueue` with a `HashMap` of its keys, at a million entries.
//!
//! Both use the standard hasher and the real clock, and grow from empty.

use std::collections::HashMap;
use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tickwheel::{DelayMap, Wheel};
use tokio_util::time::{DelayQueue, delay_queue};

const ENTRIES: u64 = 1_000_000;
const RUNS: usize = 5;
const PHASES: [&str; 3] = ["insert", "reset", "expire"];

trait Map {
    fn insert(&mut self, key: u64, value: u64, delay: Duration);
    fn reset(&mut self, key: u64, delay: Duration);
    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<u64>;
}

impl Map for DelayMap<u64, u64> {
    fn insert(&mut self, key: u64, value: u64, delay: Duration) {
        assert!(DelayMap::insert(self, key, value, delay).is_none());
    }

    fn reset(&mut self, key: u64, delay: Duration) {
        assert!(DelayMap::reset(self, &key, delay));
    }

    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<u64> {
        DelayMap::poll_expired(self, cx).map(|(_, value)| value)
    }
}

/// The cache in the documentation of `DelayQueue`.
#[derive(Default)]
struct TokioUtil {
    entries: HashMap<u64, (u64, delay_queue::Key)>,
    expirations: DelayQueue<u64>,
}

/// tokio's own `Instant::now` is slower here, because another benchmark needs its paused clock.
fn after(delay: Duration) -> tokio::time::Instant {
    (Instant::now() + delay).into()
}

impl Map for TokioUtil {
    fn insert(&mut self, key: u64, value: u64, delay: Duration) {
        let timer = self.expirations.insert_at(key, after(delay));
        assert!(self.entries.insert(key, (value, timer)).is_none());
    }

    fn reset(&mut self, key: u64, delay: Duration) {
        self.expirations.reset_at(&self.entries[&key].1, after(delay));
    }

    fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<u64> {
        let expired = self.expirations.poll_expired(cx);
        expired.map(|entry| self.entries.remove(entry.unwrap().get_ref()).unwrap().0)
    }
}

/// No timers at all: what both pay for finding entries by key.
#[derive(Default)]
struct MapAlone {
    entries: HashMap<u64, (u64, Duration)>,
    expired: u64,
}

impl Map for MapAlone {
    fn insert(&mut self, key: u64, value: u64, delay: Duration) {
        assert!(self.entries.insert(key, (value, delay)).is_none());
    }

    fn reset(&mut self, key: u64, delay: Duration) {
        self.entries.get_mut(&key).unwrap().1 = delay;
    }

    fn poll_expired(&mut self, _: &mut Context<'_>) -> Poll<u64> {
        self.expired += 1;
        Poll::Ready(self.entries.remove(&(self.expired - 1)).unwrap().0)
    }
}

/// Nanoseconds per entry for each phase. Every entry is reset once, in random order.
async fn measure(mut map: impl Map) -> [f64; 3] {
    let each = |start: Instant| start.elapsed().as_nanos() as f64 / ENTRIES as f64;
    let (mut rng, mut keys) = (fastrand::Rng::with_seed(1), Vec::from_iter(0..ENTRIES));
    rng.shuffle(&mut keys);

    let start = Instant::now();
    (0..ENTRIES).for_each(|key| map.insert(key, key, Duration::from_millis(rng.u64(500..1_000))));
    let insert = each(start);

    let start = Instant::now();
    keys.iter().for_each(|&key| map.reset(key, Duration::from_millis(rng.u64(500..1_000))));
    let reset = each(start);

    tokio::time::sleep(Duration::from_millis(1_010)).await;
    let (start, mut sum) = (Instant::now(), 0);
    for _ in 0..ENTRIES {
        sum += poll_fn(|cx| map.poll_expired(cx)).await;
    }
    assert_eq!(sum, (0..ENTRIES).sum::<u64>());
    [insert, reset, each(start)]
}

/// The median of one phase, and its range as text.
fn summary(runs: &[[f64; 3]], phase: usize) -> (f64, String) {
    let mut nanos: Vec<_> = runs.iter().map(|run| run[phase]).collect();
    nanos.sort_by(f64::total_cmp);
    (nanos[RUNS / 2], format!("{:.0} ({:.0} to {:.0})", nanos[RUNS / 2], nanos[0], nanos[RUNS - 1]))
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    // `cargo test --all-targets` starts it with no arguments.
    if !std::env::args().any(|arg| arg == "--bench") {
        return;
    }
    let (mut ours, mut theirs, mut alone) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..RUNS {
        ours.push(measure(Wheel::global().delay_map()).await);
        theirs.push(measure(TokioUtil::default()).await);
        alone.push(measure(MapAlone::default()).await);
    }
    println!("ns per entry {:>20} {:>20} {:>28}", "DelayMap", "tokio-util", "HashMap alone");
    for (phase, name) in PHASES.iter().enumerate() {
        let [ours, theirs, alone] = [&ours, &theirs, &alone].map(|runs| summary(runs, phase));
        let lead = theirs.0 / ours.0;
        println!("{name:12} {:>20} {:>20} {lead:>6.2}x {:>20}", ours.1, theirs.1, alone.1);
    }
}
