//! The primitives that threads share in the timer and the queue, so that loom can stand in for them.

#[cfg(tickwheel_loom)]
mod modelled;
#[cfg(not(tickwheel_loom))]
mod patient;
#[cfg(all(test, tickwheel_loom, feature = "queue"))]
pub(crate) mod rig;

#[cfg(tickwheel_loom)]
pub(crate) use self::modelled::{Mutex as PatientMutex, MutexGuard as PatientGuard, *};

#[cfg(all(not(tickwheel_loom), feature = "queue"))]
pub(crate) use pollster::block_on;
#[cfg(not(tickwheel_loom))]
pub(crate) use {
    self::patient::{PatientGuard, PatientMutex},
    crossbeam_channel as channel,
    parking_lot::{Condvar, Mutex},
    std::{sync::atomic::AtomicU64, thread, thread::sleep as nap, thread_local as per_thread},
};
#[cfg(all(not(tickwheel_loom), feature = "queue"))]
pub(crate) use {parking_lot::MutexGuard, std::sync::atomic::AtomicBool};

/// The real time, whatever clock a wheel is on.
#[cfg(all(not(tickwheel_loom), feature = "queue"))]
pub(crate) fn now() -> std::time::Instant {
    std::time::Instant::now()
}
