use std::hint;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

/// By the clock, because the length of one spin differs widely between processors. They grow, so
/// that only a lock in heavy use costs a long one.
const PAUSES_IN_MICROS: [u64; 5] = [2, 4, 8, 16, 32];

/// Locks, but stands back for a moment if the lock is taken.
///
/// Two threads that take turns at every call spend their time moving cache lines between cores. This
/// lets each do a run of calls at full speed.
#[inline]
pub(crate) fn lock_patiently<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.try_lock().unwrap_or_else(|| stand_back(mutex))
}

#[cold]
fn stand_back<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let guard = PAUSES_IN_MICROS.into_iter().map(Duration::from_micros).find_map(|pause| {
        let start = Instant::now();
        while start.elapsed() < pause {
            hint::spin_loop();
        }
        mutex.try_lock()
    });
    guard.unwrap_or_else(|| mutex.lock())
}
