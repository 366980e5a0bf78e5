//! Workloads for timers that run closures. Every task captures at least one word.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Barrier, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use super::schedulers::{Scheduler, Task};
use super::{MILLION, millis, nanos_each, rng};

pub const TICK: Duration = Duration::from_millis(1);
const LIVE: usize = 10_000;

pub fn task(word: usize) -> impl Task {
    move || _ = black_box(word)
}

/// From 30 to 60 s, so that none fires during a run.
pub fn long_delay(rng: &mut fastrand::Rng) -> Duration {
    millis(rng.u64(30_000..60_000))
}

fn fill<S: Scheduler, C: FromIterator<S::Handle>>(timer: &mut S, count: usize) -> C {
    let mut rng = rng();
    (0..count).map(|word| timer.schedule(long_delay(&mut rng), task(word))).collect()
}

/// One type of closure, and random delays.
pub fn churn<S: Scheduler>(threads: usize) -> f64 {
    churn_with(threads, |timer: &mut S, rng, word| timer.schedule(long_delay(rng), task(word)))
}

/// One type of closure, and the same timeout for every request.
pub fn churn_uniform<S: Scheduler>(timeout_millis: u64) -> f64 {
    let timeout = millis(timeout_millis);
    churn_with(1, move |timer: &mut S, _, word| timer.schedule(timeout, task(word)))
}

/// Three types of closure in random order, of which one has a destructor, and random delays.
pub fn churn_mixed<S: Scheduler>() -> f64 {
    churn_with(1, |timer: &mut S, rng, word| {
        let (delay, words, text) = (long_delay(rng), [word; 4], String::new());
        match rng.u8(..3) {
            0 => timer.schedule(delay, task(word)),
            1 => timer.schedule(delay, move || _ = black_box(words)),
            _ => timer.schedule(delay, move || _ = black_box(text.len())),
        }
    })
}

/// Each thread keeps 10,000 tasks, and replaces its oldest. Wall time over the pairs of all threads.
fn churn_with<S: Scheduler>(
    threads: usize,
    schedule: impl Fn(&mut S, &mut fastrand::Rng, usize) -> S::Handle + Copy + Send,
) -> f64 {
    let (mut timer, ready) = (S::start(TICK), Barrier::new(threads + 1));
    thread::scope(|scope| {
        let spawn = |_| {
            let (mut timer, ready) = (timer.clone(), &ready);
            scope.spawn(move || {
                let mut rng = rng();
                let mut live: VecDeque<_> =
                    (0..LIVE).map(|word| schedule(&mut timer, &mut rng, word)).collect();
                ready.wait();
                ready.wait();
                for word in 0..MILLION / threads {
                    timer.cancel(live.pop_front().unwrap());
                    live.push_back(schedule(&mut timer, &mut rng, word));
                }
                live
            })
        };
        let workers: Vec<_> = (0..threads).map(spawn).collect();
        ready.wait();
        timer.catch_up(threads * LIVE);
        let mut kept = Vec::new();
        nanos_each(MILLION, || {
            ready.wait();
            kept.extend(workers.into_iter().map(|worker| worker.join().unwrap()));
            timer.catch_up(threads * LIVE);
        })
    })
}

/// One thread schedules, and passes the handles in lots of 1,000 to another, which cancels.
pub fn cross_cancel<S: Scheduler>() -> f64 {
    let mut timer = S::start(TICK);
    let mut canceller = timer.clone();
    let (send, lots) = mpsc::sync_channel::<Vec<S::Handle>>(LIVE / 1_000);
    nanos_each(MILLION, || {
        thread::scope(|scope| {
            scope.spawn(move || lots.iter().flatten().for_each(|handle| canceller.cancel(handle)));
            (0..MILLION / 1_000).for_each(|_| send.send(fill(&mut timer, 1_000)).unwrap());
            drop(send);
        });
        timer.catch_up(0);
    })
}

/// Like [`churn`] on one thread, but the task to go is picked at random, which defeats the cache.
pub fn replace<S: Scheduler>(pending: usize) -> f64 {
    let mut timer = S::start(TICK);
    let (mut live, mut rng) = (fill::<S, Vec<_>>(&mut timer, pending), rng());
    timer.catch_up(pending);
    nanos_each(MILLION, || {
        for word in 0..MILLION {
            timer.cancel(live.swap_remove(rng.usize(..pending)));
            live.push(timer.schedule(long_delay(&mut rng), task(word)));
        }
        timer.catch_up(pending);
    })
}

/// By how much a million tasks raise the memory that Linux counts for the process. Unlike a count of
/// the heap, it includes what the allocator wastes.
pub fn resident<S: Scheduler>() -> f64 {
    let kilobytes = || {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap()
    };
    let (mut timer, mut rng) = (S::start(TICK), rng());
    let before = kilobytes();
    (0..MILLION).for_each(|word| _ = timer.schedule(long_delay(&mut rng), task(word)));
    timer.catch_up(MILLION);
    (kilobytes() - before) * 1_024.0 / MILLION as f64
}

pub fn worst_schedule<S: Scheduler>() -> f64 {
    let (mut timer, mut rng) = (S::start(TICK), rng());
    let calls = (0..MILLION).map(|word| {
        let (delay, start) = (long_delay(&mut rng), Instant::now());
        timer.schedule(delay, task(word));
        start.elapsed()
    });
    calls.max().unwrap().as_secs_f64() * 1e6
}

/// A count that two workers can raise without fighting over a cache line.
#[derive(Default)]
pub struct Tally([Lane; 16]);

#[derive(Default)]
#[repr(align(128))]
struct Lane(AtomicUsize);

impl Tally {
    pub fn new() -> &'static Self {
        Box::leak(Box::default())
    }

    pub fn add(&self) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static LANE: usize = THREADS.fetch_add(1, Relaxed) % 16);
        self.0[LANE.with(|lane| *lane)].0.fetch_add(1, Relaxed);
    }

    pub fn total(&self) -> usize {
        self.0.iter().map(|lane| lane.0.load(Relaxed)).sum()
    }
}

/// From the due time that all share until the last has run.
pub fn burst<S: Scheduler>() -> f64 {
    burst_after::<S>(millis(1_500))
}

fn burst_after<S: Scheduler>(lead: Duration) -> f64 {
    let (mut timer, ran, start) = (S::start(TICK), Tally::new(), Instant::now());
    let due = start + lead;
    for _ in 0..MILLION {
        timer.schedule(due.saturating_duration_since(Instant::now()), || ran.add());
    }
    timer.catch_up(MILLION);
    let Some(rest) = due.checked_duration_since(Instant::now()) else {
        // Scheduling took too long.
        let lead = start.elapsed().mul_f64(1.25);
        drop(timer);
        return burst_after::<S>(lead);
    };
    thread::sleep(rest);
    while ran.total() < MILLION {
        thread::sleep(millis(1));
    }
    due.elapsed().as_secs_f64() * 1e3
}

/// Sets a short timer every `gap` until `end`, and returns how far off each ran, sorted. Some peers run
/// early, which counts the same as late.
fn probe(timer: &mut impl Scheduler, gap: Duration, end: Instant) -> Vec<Duration> {
    let (mut rng, (report, reports)) = (rng(), mpsc::channel());
    let mut sent = 0;
    while Instant::now() < end {
        let (report, delay) = (report.clone(), Duration::from_micros(rng.u64(2_000..10_000)));
        let due = Instant::now() + delay;
        let error = move |now: Instant| now.max(due) - now.min(due);
        timer.schedule(delay, move || _ = report.send(error(Instant::now())));
        sent += 1;
        thread::sleep(gap);
    }
    let mut lateness: Vec<_> = reports.iter().take(sent).collect();
    lateness.sort();
    lateness
}

/// A million tasks are due from 8.7 s on. Wheels of 64 slots move them down a level by 8.2 s, tickwheel
/// from 4.1 s on, and the probes run through both. Rounding up to the tick counts as lateness.
pub fn lateness<S: Scheduler>() -> f64 {
    let (start, mut timer, mut rng) = (Instant::now(), S::start(TICK), rng());
    for word in 0..MILLION {
        timer.schedule(millis(rng.u64(8_700..12_000)) - start.elapsed(), task(word));
    }
    timer.catch_up(MILLION);
    thread::sleep(millis(4_000).saturating_sub(start.elapsed()));
    let lateness = probe(&mut timer, Duration::from_micros(500), start + millis(8_400));
    lateness[lateness.len() * 999 / 1_000].as_secs_f64() * 1e3
}

pub fn fine_lateness<S: Scheduler>(tick_micros: u64) -> f64 {
    let mut timer = S::start(Duration::from_micros(tick_micros));
    let lateness = probe(&mut timer, millis(1), Instant::now() + millis(500));
    lateness[lateness.len() / 2].as_secs_f64() * 1e6
}

/// The worst error of short timers, while four threads keep the cores busy. If there is a `starved`
/// thread, it schedules and cancels at the lowest priority, and so is often preempted in a call.
pub fn busy_lateness<S: Scheduler>(starved: bool) -> f64 {
    let (mut timer, is_over) = (S::start(TICK), &AtomicBool::new(false));
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| while !is_over.load(Relaxed) {});
        }
        let mut other = timer.clone();
        scope.spawn(move || {
            #[cfg(target_os = "linux")] // Elsewhere the whole process would change.
            rustix::process::nice(19).unwrap();
            while starved && !is_over.load(Relaxed) {
                let timeout = other.schedule(millis(1_000), task(0));
                other.cancel(timeout);
            }
        });
        let lateness = probe(&mut timer, millis(2), Instant::now() + millis(6_000));
        is_over.store(true, Relaxed);
        lateness.last().unwrap().as_secs_f64() * 1e3
    })
}
