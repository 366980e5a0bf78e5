use std::hint;

use parking_lot::{Mutex, MutexGuard};

/// A few microseconds.
const SPINS: usize = 128;
const TRIES: usize = 4;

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
    let guard = (0..TRIES).find_map(|_| {
        (0..SPINS).for_each(|_| hint::spin_loop());
        mutex.try_lock()
    });
    guard.unwrap_or_else(|| mutex.lock())
}
