//! Heap bytes per pending timer with a million pending, and what stays when few of them survive.
//!
//! It is a program of its own because counting slows the allocator. `compare` runs it once per peer,
//! naming a workload and the peer; with no names it prints all.

#[expect(dead_code, reason = "only `compare` runs and reports all of the workloads")]
mod suite;

use std::alloc::System;
use std::env;
use std::time::Duration;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use suite::schedulers::{HashWheelThread, Kestrel, Scheduler, ThreadPool, Tickwheel, Tokio};
use suite::structures::{HashWheel, Nexus, Raw, Structure, TokioUtil, Tree};
use suite::{MILLION, OURS, raw, tasks};
use tickwheel::{DelayMap, RawWheel, Wheel};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// The size of what `build` returns, in millions of bytes. For a million timers, that is the bytes of each.
fn megabytes<T>(build: impl FnOnce() -> T) -> f64 {
    let region = Region::new(ALLOCATOR);
    let _kept = build();
    let change = region.change();
    (change.bytes_allocated - change.bytes_deallocated) as f64 / MILLION as f64
}

fn structure<S: Structure>() -> (&'static str, &'static str, fn() -> f64) {
    ("raw-memory", S::NAME, || {
        let deadlines = raw::deadlines(1..600_000);
        megabytes(|| raw::filled::<S>(&deadlines))
    })
}

fn scheduler<S: Scheduler>() -> (&'static str, &'static str, fn() -> f64) {
    ("task-memory", S::NAME, || {
        let (mut timer, mut rng) = (S::start(tasks::TICK), fastrand::Rng::with_seed(1));
        megabytes(|| {
            for word in 0..MILLION {
                timer.schedule(tasks::long_delay(&mut rng), tasks::task(word));
            }
            timer.catch_up(MILLION);
        })
    })
}

/// Adds ten million timers, and removes all but a random 0.1%.
fn thin_out<C, H>(
    mut timers: C,
    add: impl Fn(&mut C, Duration, usize) -> H,
    remove: impl Fn(&mut C, H),
) -> C {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut handles: Vec<_> =
        (0..10 * MILLION).map(|word| add(&mut timers, tasks::long_delay(&mut rng), word)).collect();
    rng.shuffle(&mut handles);
    handles.into_iter().skip(10_000).for_each(|handle| remove(&mut timers, handle));
    timers
}

fn surviving_tasks() -> Wheel {
    thin_out(
        Wheel::new(),
        |wheel, delay, word| wheel.schedule(100 * delay, tasks::task(word)).unwrap(),
        |_, handle| assert!(handle.cancel()),
    )
}

fn surviving_timers() -> RawWheel<usize> {
    let mut wheel = thin_out(
        RawWheel::new(),
        |wheel, delay, word| wheel.insert(delay.as_millis() as u64, word),
        |wheel, key| assert!(wheel.remove(key).is_some()),
    );
    wheel.shrink_to_fit();
    wheel
}

fn surviving_entries() -> DelayMap<usize, ()> {
    let insert = |map: &mut DelayMap<_, _>, delay, word| {
        map.insert(word, (), delay);
        word
    };
    let remove = |map: &mut DelayMap<_, _>, word| assert!(map.remove(&word).is_some());
    let mut map = thin_out(Wheel::global().delay_map(), insert, remove);
    map.shrink_to_fit();
    map
}

fn main() {
    let cases = [
        structure::<Raw>(),
        structure::<Nexus>(),
        structure::<TokioUtil>(),
        structure::<HashWheel>(),
        structure::<Tree>(),
        scheduler::<Tickwheel>(),
        scheduler::<ThreadPool>(),
        scheduler::<Tokio>(),
        scheduler::<HashWheelThread>(),
        scheduler::<Kestrel>(),
        ("survivors-tasks", OURS, || megabytes(surviving_tasks)),
        ("survivors-raw", OURS, || megabytes(surviving_timers)),
        ("survivors-map", OURS, || megabytes(surviving_entries)),
    ];
    let args: Vec<_> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--measure", workload, name, ..] => {
            let case = cases.iter().find(|case| (case.0, case.1) == (workload, name));
            println!("{}", case.expect("no such case").2());
        }
        ["--bench"] => {
            for (workload, name, measure) in cases {
                println!("{workload:16} {name:22} {:6.1} MB", measure());
            }
        }
        _ => {}
    }
}
