//! Mixed load for a long time: `cargo bench --bench soak -- SECONDS`. It fails if anything is early,
//! if the counts do not add up, or if memory grows.

use std::alloc::System;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, thread};

use futures_lite::future::{block_on, poll_once};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tickwheel::{Backoff, Repeat, Wheel};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

static ACCEPTED: AtomicU64 = AtomicU64::new(0);
static FINISHED: AtomicU64 = AtomicU64::new(0);
static CANCELLED: AtomicU64 = AtomicU64::new(0);

fn main() {
    let Some(seconds) = env::args().find_map(|arg| arg.parse().ok()) else {
        return println!("soak: give it a number of seconds");
    };
    let (wheel, length) = (Wheel::new(), Duration::from_secs(seconds));
    let (end, mut heap) = (Instant::now() + length, Vec::new());
    thread::scope(|scope| {
        for seed in 0..4 {
            let wheel = &wheel;
            scope.spawn(move || load(wheel, fastrand::Rng::with_seed(seed), end));
        }
        for _ in 0..10 {
            thread::sleep(length / 11);
            let (bytes, stats) = (ALLOCATOR.stats(), wheel.stats());
            heap.push((bytes.bytes_allocated - bytes.bytes_deallocated) as f64 / 1e6);
            println!(
                "{:5.1} MB, {} waiting, {:?}",
                heap[heap.len() - 1],
                stats.waiting,
                stats.lateness
            );
        }
    });

    let discarded = wheel.shutdown().discarded as u64;
    let [accepted, finished, cancelled] =
        [&ACCEPTED, &FINISHED, &CANCELLED].map(|count| count.load(Relaxed));
    println!(
        "{accepted} accepted = {finished} finished + {cancelled} cancelled + {discarded} discarded"
    );
    let stats = wheel.stats();
    assert_eq!(accepted, finished + cancelled + discarded);
    assert_eq!(
        (stats.cancelled, stats.panicked, stats.sleeping, wheel.pending()),
        (cancelled, 0, 0, 0)
    );
    let peak = |samples: &[f64]| samples.iter().copied().fold(0.0, f64::max);
    assert!(peak(&heap[5..]) <= 1.25 * peak(&heap[..5]), "memory grows");
}

/// About 50,000 operations a second.
fn load(wheel: &Wheel, mut rng: fastrand::Rng, end: Instant) {
    let finish = || _ = FINISHED.fetch_add(1, Relaxed);
    let (mut handles, mut sleeps) = (VecDeque::new(), VecDeque::new());
    while Instant::now() < end {
        for _ in 0..100 {
            // From microseconds to half a minute, so that all the lower levels are busy.
            let scale = rng.u32(8..=25);
            let delay = Duration::from_micros(rng.u64(1..1 << scale));
            let due = Instant::now() + delay;
            let on_time = move || {
                assert!(Instant::now() >= due);
                finish();
            };
            // A series is never cancelled here: a cancel during its last run would count twice.
            match rng.u8(..20) {
                0 => drop(
                    wheel
                        .retry(Backoff::ladder([delay]), |_| Err(()), move |()| on_time())
                        .unwrap(),
                ),
                1 => {
                    let twice = Repeat::fixed_rate(delay).times(2);
                    wheel.repeat(twice, move |run| _ = (run.number() == 2).then(on_time)).unwrap();
                }
                2..10 => handles.push_back((wheel.schedule(delay, on_time).unwrap(), delay)),
                _ => drop(wheel.schedule(delay, on_time).unwrap()),
            }
            ACCEPTED.fetch_add(1, Relaxed);
            if handles.len() > 2_000 {
                match handles.swap_remove_front(rng.usize(..1_000)).unwrap() {
                    (handle, _) if rng.bool() => {
                        _ = CANCELLED.fetch_add(handle.cancel().into(), Relaxed)
                    }
                    (handle, delay) => _ = handle.reset(delay),
                }
            }
            let mut sleep = wheel.sleep(delay);
            block_on(poll_once(&mut sleep));
            sleeps.push_front(sleep);
            sleeps.truncate(2_000);
        }
        block_on(wheel.sleep(Duration::from_millis(1)));
    }
}
