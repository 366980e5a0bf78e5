//! Workloads for the data structures. Each checks that every timer fired, and at its deadline.

use std::hint::black_box;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::structures::Structure;
use super::{MILLION, nanos_each, rng};

const TEN_MINUTES: Range<u64> = 1..600_000;

pub fn deadlines(range: Range<u64>) -> Vec<u64> {
    let mut rng = rng();
    (0..MILLION).map(|_| rng.u64(range.clone())).collect()
}

pub fn filled<S: Structure>(deadlines: &[u64]) -> S {
    let mut timers = S::new();
    deadlines.iter().for_each(|&deadline| timers.insert_detached(deadline, deadline));
    timers
}

fn step(timers: &mut impl Structure, now: u64, due: &mut Vec<u64>) -> usize {
    due.clear();
    timers.expire(now, due);
    assert!(due.iter().all(|&deadline| deadline == now));
    due.len()
}

pub fn insert<S: Structure>() -> f64 {
    let (deadlines, mut timers) = (deadlines(TEN_MINUTES), None);
    nanos_each(MILLION, || timers = Some(black_box(filled::<S>(&deadlines))))
}

/// Deadlines are spread over ten minutes, which pass a millisecond at a time.
pub fn lifecycle<S: Structure>() -> f64 {
    let (deadlines, mut due, mut timers) = (deadlines(TEN_MINUTES), Vec::new(), None);
    nanos_each(MILLION, || {
        let timers = timers.insert(filled::<S>(&deadlines));
        let fired: usize = TEN_MINUTES.map(|now| step(timers, now, &mut due)).sum();
        assert_eq!(fired, MILLION);
    })
}

pub fn cancel<S: Structure>() -> f64 {
    let mut timers = S::new();
    let mut keys: Vec<_> =
        deadlines(TEN_MINUTES).into_iter().map(|at| timers.insert(at, at)).collect();
    rng().shuffle(&mut keys);
    nanos_each(MILLION, || keys.drain(..).for_each(|key| timers.cancel(key)))
}

/// All fall due in the sixth minute. A step counts with the better of two passes, which leaves out
/// interruptions by the system.
pub fn pause<S: Structure>() -> f64 {
    let (deadlines, mut due) = (deadlines(300_000..360_000), Vec::new());
    let mut steps = vec![Duration::MAX; 360_000];
    for _ in 0..2 {
        let (mut timers, mut fired) = (filled::<S>(&deadlines), 0);
        for (now, best) in (1..).zip(&mut steps) {
            let start = Instant::now();
            fired += step(&mut timers, now, &mut due);
            *best = start.elapsed().min(*best);
        }
        assert_eq!(fired, MILLION);
    }
    steps.into_iter().max().unwrap().as_secs_f64() * 1e6
}

/// An event loop that leaps to each next wake, and sets a new timer for each that fires.
pub fn sparse<S: Structure>(pending: usize) -> f64 {
    let (delays, mut due) = (deadlines(TEN_MINUTES), Vec::new());
    let (first, rest) = delays.split_at(pending);
    let (mut timers, mut now, mut fired) = (filled::<S>(first), 0, 0);
    let start = Instant::now();
    // The clock is read seldom, and only to cut the slowest peers short.
    for round in 1_u64.. {
        now = timers.next_wake().max(now + 1);
        for _ in 0..step(&mut timers, now, &mut due) {
            let deadline = now + rest[fired % (1 << 19)];
            timers.insert_detached(deadline, deadline);
            fired += 1;
        }
        if round % 4_096 == 0 && start.elapsed().as_millis() >= 150 {
            break;
        }
    }
    start.elapsed().as_nanos() as f64 / fired as f64
}
