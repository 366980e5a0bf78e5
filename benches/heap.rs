//! Heap bytes per pending timer, with a million pending.
//!
//! It is a program of its own because counting slows the allocator. `compare` runs it once per peer,
//! naming a workload and the peer; with no names it prints all.

#[allow(dead_code)]
mod suite;

use std::alloc::System;
use std::env;

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use suite::schedulers::{HashWheelThread, Kestrel, Scheduler, ThreadPool, Tickwheel, Tokio};
use suite::structures::{HashWheel, Nexus, Raw, Structure, TokioUtil, Tree};
use suite::{MILLION, raw, tasks};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn bytes_each<T>(build: impl FnOnce() -> T) -> f64 {
    let region = Region::new(ALLOCATOR);
    let _kept = build();
    let change = region.change();
    (change.bytes_allocated - change.bytes_deallocated) as f64 / MILLION as f64
}

fn structure<S: Structure>() -> (&'static str, &'static str, fn() -> f64) {
    ("raw-memory", S::NAME, || {
        let deadlines = raw::deadlines(1..600_000);
        bytes_each(|| raw::filled::<S>(&deadlines))
    })
}

fn scheduler<S: Scheduler>() -> (&'static str, &'static str, fn() -> f64) {
    ("task-memory", S::NAME, || {
        let (mut timer, mut rng) = (S::start(tasks::TICK), fastrand::Rng::with_seed(1));
        bytes_each(|| {
            for word in 0..MILLION {
                timer.schedule(tasks::long_delay(&mut rng), tasks::task(word));
            }
            timer.catch_up(MILLION);
        })
    })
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
    ];
    let args: Vec<_> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--measure", workload, name, ..] => {
            let case = cases.iter().find(|case| (case.0, case.1) == (workload, name));
            println!("{}", case.expect("no such case").2());
        }
        ["--bench"] => {
            for (workload, name, measure) in cases {
                println!("{workload:12} {name:22} {:6.1} bytes", measure());
            }
        }
        _ => {}
    }
}
