//! The lock of a shard or a memory store, which is mostly held for well under a microsecond.
//!
//! It keeps no list of sleepers to wake, so unlocking is a plain store. A thread that finds it taken
//! goes through three steps:
//!
//! 1. It stands back for a moment. Two threads that take turns at every call spend their time moving
//!    cache lines between cores; this lets each do a run of calls at full speed.
//! 2. It joins a line, and sleeps there as on any mutex.
//! 3. At the head of the line it tries the lock, with naps in between, so that a holder who was
//!    preempted gets the core back whatever its priority.

use std::cell::Cell;
use std::time::{Duration, Instant};
use std::{hint, thread};

use spin::mutex::SpinMutex;
pub(crate) use spin::mutex::SpinMutexGuard as PatientGuard;

const SHORTEST_PAUSE: Duration = Duration::from_micros(1);
const LONGEST_PAUSE: Duration = Duration::from_micros(24);
/// How long the head of the line keeps trying, and then how long it naps.
const TRY_FOR: Duration = Duration::from_micros(20);
const NAP: Duration = Duration::from_micros(20);

thread_local! {
    /// When this thread's last pause ended, and how long it was.
    static LAST_PAUSE: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

pub(crate) struct PatientMutex<T> {
    value: SpinMutex<T>,
    line: parking_lot::Mutex<()>,
}

impl<T> PatientMutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: SpinMutex::new(value), line: parking_lot::Mutex::new(()) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> PatientGuard<'_, T> {
        self.value.try_lock().unwrap_or_else(|| self.stand_back())
    }

    /// Locks after those who are in line. It is for a thread that may be straight back for more.
    pub(crate) fn lock_in_turn(&self) -> PatientGuard<'_, T> {
        let head = self.line.lock();
        loop {
            if let Some(guard) = spin_for(TRY_FOR, || self.try_lock()) {
                parking_lot::MutexGuard::unlock_fair(head);
                return guard;
            }
            thread::sleep(NAP);
        }
    }

    /// Like [`lock_in_turn`](Self::lock_in_turn), but it waits in line only for a moment, and gives up
    /// if the lock then stays taken.
    pub(crate) fn try_lock_in_turn(&self) -> Option<PatientGuard<'_, T>> {
        let head = self.line.try_lock_for(TRY_FOR);
        let guard = spin_for(TRY_FOR, || self.try_lock());
        if let Some(head) = head {
            parking_lot::MutexGuard::unlock_fair(head);
        }
        guard
    }

    /// The pause doubles while collisions follow closely on each other, so only a lock in heavy use
    /// costs a long one.
    #[cold]
    fn stand_back(&self) -> PatientGuard<'_, T> {
        let pause = match LAST_PAUSE.get().map(|(end, pause)| (end.elapsed(), pause)) {
            Some((since, pause)) if since < 2 * LONGEST_PAUSE => LONGEST_PAUSE.min(2 * pause),
            // The other thread may have stood back a few times in a row.
            Some((since, pause)) if since < 8 * LONGEST_PAUSE => pause,
            _ => SHORTEST_PAUSE,
        };
        spin_for(pause, || None::<()>);
        LAST_PAUSE.set(Some((Instant::now(), pause)));
        self.lock_in_turn()
    }

    /// Looks first, so that a failed try takes no cache line from the holder.
    fn try_lock(&self) -> Option<PatientGuard<'_, T>> {
        if self.value.is_locked() { None } else { self.value.try_lock() }
    }
}

/// Spins by the clock, because the length of one spin differs widely between processors.
fn spin_for<T>(limit: Duration, attempt: impl Fn() -> Option<T>) -> Option<T> {
    let mut start = None;
    loop {
        let result = attempt();
        if result.is_some() || start.get_or_insert_with(Instant::now).elapsed() >= limit {
            return result;
        }
        hint::spin_loop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_in_line_goes_before_one_that_comes_straight_back() {
        let mutex = PatientMutex::new(Vec::new());
        thread::scope(|scope| {
            let held = mutex.lock_in_turn();
            scope.spawn(|| mutex.lock().push("waited"));
            while !mutex.line.is_locked() {
                thread::yield_now();
            }
            drop(held);
            mutex.lock_in_turn().push("came back");
        });
        assert_eq!(*mutex.lock(), ["waited", "came back"]);
    }
}
