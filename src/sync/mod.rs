//! Every primitive that the timer's threads share, so that loom can stand in for them.

#[cfg(tickwheel_loom)]
mod modelled;
#[cfg(not(tickwheel_loom))]
mod patient;

#[cfg(tickwheel_loom)]
pub(crate) use self::modelled::{
    AtomicU64, Condvar, Mutex, Mutex as PatientMutex, MutexGuard as PatientGuard, channel, nap,
    per_thread, thread,
};

#[cfg(not(tickwheel_loom))]
pub(crate) use {
    self::patient::{PatientGuard, PatientMutex},
    crossbeam_channel as channel,
    parking_lot::{Condvar, Mutex},
    std::{sync::atomic::AtomicU64, thread, thread::sleep as nap, thread_local as per_thread},
};
