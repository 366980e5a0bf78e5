//! A cheaper way to count a delay from now: reuse this thread's last reading of the clock, and add
//! the most time that can have passed since.
//!
//! # Why no task is early
//!
//! A reading is reused only while the processor's counter has moved by less than [`WINDOW`]. The
//! counter is noted before the clock is read, and makes at least one count a nanosecond. So less than
//! 16 µs have passed, and [`MARGIN`] adds 25. The rest covers a clock that is being slewed, and a
//! counter that the processor reads out of order.
//!
//! | If | Then |
//! |---|---|
//! | The thread is preempted | The counter runs on, and the reading expires |
//! | It moves to another core | The counters agree: they are used only where the kernel keeps its own time by them |
//! | A suspend resets the counter | The reading expires. The counter could come back to the same window by chance, so the kernel's coarse clock must be unchanged too |
//! | The counter falls behind the clock, or steps back | The next true reading shows it, and no reading is reused again |
//! | The counter is missing, slow or not the kernel's | Every call reads the clock |
//!
//! The margin is added to a fresh reading too. A thread's results so never go back, and its tasks
//! with equal delays keep their order.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use super::counter;

/// In counts of the processor's counter.
const WINDOW: u64 = 16_000;
/// In nanoseconds.
pub(super) const MARGIN: u64 = 25_000;
/// The counts by which a steady counter may seem to trail the clock, when it is read out of order.
const JITTER: u64 = 1_000;

/// What readings count from. `None` if the counter cannot be trusted here.
static EPOCH: LazyLock<Option<Instant>> = LazyLock::new(|| counter::is_fit().then(Instant::now));
static IS_STEADY: AtomicBool = AtomicBool::new(true);

thread_local! {
    static LAST: Cell<Option<Reading>> = const { Cell::new(None) };
}

/// Recent readings, as nanoseconds since some origin.
pub(super) struct Recent {
    epoch: Instant,
    origin: u64,
}

impl Recent {
    /// Returns the origin too. `None` if readings cannot be reused on this system.
    pub(super) fn starting_now() -> Option<(Self, Instant)> {
        let (epoch, now) = ((*EPOCH)?, Instant::now());
        Some((Self { epoch, origin: (now - epoch).as_nanos() as u64 }, now))
    }

    /// Never before the true time, and at most [`MARGIN`] after it.
    #[inline]
    pub(super) fn nanos_or_later(&self) -> u64 {
        nanos_or_later(self).saturating_sub(self.origin)
    }
}

/// The machine, which a test can stand in for.
trait Machine {
    fn counter(&self) -> u64;
    fn coarse_clock(&self) -> u64;
    fn nanos(&self) -> u64;
    fn is_steady(&self) -> &AtomicBool;
}

impl Machine for Recent {
    #[inline]
    fn counter(&self) -> u64 {
        counter::read()
    }

    #[inline]
    fn coarse_clock(&self) -> u64 {
        counter::coarse_clock()
    }

    fn nanos(&self) -> u64 {
        self.epoch.elapsed().as_nanos() as u64
    }

    fn is_steady(&self) -> &AtomicBool {
        &IS_STEADY
    }
}

#[derive(Clone, Copy)]
struct Reading {
    counter: u64,
    coarse_clock: u64,
    nanos: u64,
}

#[inline]
fn nanos_or_later(machine: &impl Machine) -> u64 {
    let (counter, coarse_clock) = (machine.counter(), machine.coarse_clock());
    let nanos = match LAST.get() {
        Some(last)
            if counter.wrapping_sub(last.counter) < WINDOW && coarse_clock == last.coarse_clock =>
        {
            last.nanos
        }
        _ => read_again(machine, counter, coarse_clock),
    };
    nanos + MARGIN
}

#[cold]
fn read_again(machine: &impl Machine, counter: u64, coarse_clock: u64) -> u64 {
    let nanos = machine.nanos();
    // The counter is read again, so that a preemption since the last read does not make it look slow.
    let fell_behind = |last: Reading| {
        machine.counter().saturating_add(JITTER)
            < last.counter.saturating_add(nanos.saturating_sub(last.nanos))
    };
    if LAST.get().is_some_and(fell_behind) {
        machine.is_steady().store(false, Relaxed);
    }
    LAST.set(machine.is_steady().load(Relaxed).then_some(Reading { counter, coarse_clock, nanos }));
    nanos
}

#[cfg(test)]
mod tests {
    use super::*;

    const COARSE_STEP: u64 = 4_000_000;

    /// A machine whose counter has the lowest rate allowed, one count a nanosecond.
    struct Fake {
        counter: Cell<u64>,
        nanos: Cell<u64>,
        readings: Cell<usize>,
        /// How long the thread is preempted right after it reads the clock.
        preemption: Cell<u64>,
        is_steady: AtomicBool,
    }

    impl Fake {
        fn new() -> Self {
            LAST.set(None);
            Self {
                counter: Cell::new(1 << 40),
                nanos: Cell::new(0),
                readings: Cell::new(0),
                preemption: Cell::new(0),
                is_steady: AtomicBool::new(true),
            }
        }

        fn pass(&self, nanos: u64, counts: i64) {
            self.nanos.set(self.nanos.get() + nanos);
            self.counter.set(self.counter.get().wrapping_add_signed(counts));
        }

        /// Checks the bounds, and returns the result.
        fn ask(&self) -> u64 {
            let before = self.nanos.get();
            let result = nanos_or_later(self);
            assert!((before..=self.nanos.get() + MARGIN).contains(&result), "{result} at {before}");
            result
        }
    }

    impl Machine for Fake {
        fn counter(&self) -> u64 {
            self.counter.get()
        }

        fn coarse_clock(&self) -> u64 {
            self.nanos.get() / COARSE_STEP
        }

        fn nanos(&self) -> u64 {
            self.readings.set(self.readings.get() + 1);
            let (nanos, preemption) = (self.nanos.get(), self.preemption.take());
            self.pass(preemption, preemption as i64);
            nanos
        }

        fn is_steady(&self) -> &AtomicBool {
            &self.is_steady
        }
    }

    #[test]
    fn a_busy_thread_reads_the_clock_once_a_window() {
        let machine = Fake::new();
        for _ in 0..10 * WINDOW / 100 {
            machine.ask();
            machine.pass(100, 100);
        }
        assert_eq!(machine.readings.get(), 10);
    }

    #[test]
    fn results_are_never_early_and_never_go_back_whenever_the_thread_is_preempted() {
        let (machine, mut rng, mut latest) = (Fake::new(), fastrand::Rng::with_seed(1), 0);
        let mut pause = || {
            let bits = rng.u32(..24);
            rng.u64(..1 << bits)
        };
        for _ in 0..100_000 {
            let gap = pause();
            machine.pass(gap, gap as i64);
            machine.preemption.set(pause());
            let result = machine.ask();
            assert!(result >= latest);
            latest = result;
        }
        assert!(machine.is_steady.load(Relaxed));
    }

    #[test]
    fn a_counter_that_is_reset_or_stops_is_not_used_again() {
        // The last is a counter that was reset, and has come back to just where it was.
        for (nanos, counts) in [(30_000, -1), (30_000, -(1 << 40)), (90_000, 20_000), (1 << 40, 5)]
        {
            let machine = Fake::new();
            machine.ask();
            machine.pass(nanos, counts);
            for _ in 0..10 {
                machine.ask();
                machine.pass(2 * MARGIN, 0);
            }
            assert_eq!(machine.readings.get(), 11);
        }
    }
}
