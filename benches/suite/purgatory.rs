//! Kafka's request purgatory: each request has a 200 ms timeout, which is cancelled if the request
//! completes first. Completion times are log-normal.

use std::f64::consts::TAU;
use std::sync::{LazyLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::schedulers::Scheduler;
use super::tasks::{TICK, Tally};
use super::{MILLION, millis, rng};

const TIMEOUT_MS: usize = 200;
/// A rate is sustained if no more than 1% of the timeouts, nor the very last, are later than this.
const TOLERANCE: Duration = Duration::from_millis(50);
/// The 75th percentile of the standard normal distribution.
const Z_75: f64 = 0.674_49;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static LATE: LazyLock<&Tally> = LazyLock::new(Tally::new);

/// Tries flat out, then a fifth slower each time, until the rate is sustained.
pub fn purgatory<S: Scheduler>(median_ms: f64, p75_ms: f64) -> f64 {
    let (mut rng, sigma) = (rng(), (p75_ms / median_ms).ln() / Z_75);
    let mut normal = || (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
    let completions: Vec<_> =
        (0..MILLION).map(|_| (median_ms * (sigma * normal()).exp()) as u16).collect();
    let mut limit = f64::INFINITY;
    loop {
        match trial::<S>(&completions, limit) {
            Ok(rate) => return rate / 1e6,
            Err(rate) => limit = rate * 0.8,
        }
    }
}

/// Runs a million requests, or more if that takes under a second. Returns the requests per second.
fn trial<S: Scheduler>(completions: &[u16], limit: f64) -> Result<f64, f64> {
    let (mut timer, timeout) = (S::start(TICK), millis(TIMEOUT_MS as u64));
    let mut completing: Vec<Vec<S::Handle>> = (0..TIMEOUT_MS).map(|_| Vec::new()).collect();
    let (late_before, start) = (LATE.total(), EPOCH.elapsed());
    let (mut sent, mut timeouts, mut millisecond) = (0, 0, 0);
    let mut elapsed = Duration::ZERO;
    while sent < MILLION || elapsed.as_secs() < 1 {
        elapsed = EPOCH.elapsed() - start;
        while millisecond < elapsed.as_millis() as usize {
            completing[millisecond % TIMEOUT_MS].drain(..).for_each(|handle| timer.cancel(handle));
            millisecond += 1;
        }
        if sent as f64 > limit * elapsed.as_secs_f64() {
            thread::sleep(Duration::from_micros(200));
            continue;
        }
        let too_late = (EPOCH.elapsed() + timeout + TOLERANCE).as_nanos() as u64;
        for &takes in &completions[sent % MILLION..][..100] {
            let handle = timer.schedule(timeout, move || {
                if EPOCH.elapsed().as_nanos() as u64 > too_late {
                    LATE.add();
                }
            });
            match usize::from(takes) {
                takes @ ..TIMEOUT_MS => completing[(millisecond + takes) % TIMEOUT_MS].push(handle),
                _ => timeouts += 1,
            }
        }
        sent += 100;
    }
    completing.into_iter().flatten().for_each(|handle| timer.cancel(handle));

    let (done, last) = mpsc::channel();
    timer.schedule(timeout, move || _ = done.send(()));
    let kept_up = last.recv_timeout(timeout + TOLERANCE).is_ok();
    let sustained = kept_up && LATE.total() - late_before <= timeouts / 100;
    // A backlog must not be counted against the next trial.
    if !kept_up {
        _ = last.recv();
    }
    let rate = sent as f64 / elapsed.as_secs_f64();
    if sustained { Ok(rate) } else { Err(rate) }
}
