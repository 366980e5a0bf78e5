//! loom's primitives behind the interfaces of `parking_lot`, `crossbeam-channel` and `pollster`.

#![cfg_attr(not(feature = "queue"), allow(dead_code, unused_imports))]

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64};

macro_rules! per_thread {
    (static $name:ident: $ty:ty = const $init:block;) => {
        loom::thread_local!(static $name: $ty = $init);
    };
}
pub(crate) use per_thread;

pub(crate) fn nap(_: Duration) {
    thread::yield_now();
}

/// Each reading is 50 µs after the last, so that a model takes the same course in each execution.
pub(crate) fn now() -> Instant {
    // All threads of a model run on one of the system's.
    std::thread_local!(static NOW: Cell<Instant> = Cell::new(Instant::now()));
    NOW.set(NOW.get() + Duration::from_micros(50));
    NOW.get()
}

/// Polls again only after a wake-up, so one that is lost shows as a deadlock.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    let (mut future, signal) = (pin!(future), Arc::<Signal>::default());
    let waker = Waker::from(signal.clone());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        let mut is_woken = signal.0.lock();
        signal.1.wait_while(&mut is_woken, |is_woken| !*is_woken);
        *is_woken = false;
    }
}

#[derive(Default)]
struct Signal(Mutex<bool>, Condvar);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        let mut is_woken = self.0.lock();
        *is_woken = true;
        self.1.notify_one();
    }
}

#[derive(Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(Some(self.0.lock().unwrap()), self)
    }

    pub(crate) fn lock_in_turn(&self) -> MutexGuard<'_, T> {
        self.lock()
    }

    pub(crate) fn try_lock_in_turn(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok().map(|guard| MutexGuard(Some(guard), self))
    }
}

/// `None` only while it has let go of the lock.
pub(crate) struct MutexGuard<'a, T>(Option<loom::sync::MutexGuard<'a, T>>, &'a Mutex<T>);

impl<T> MutexGuard<'_, T> {
    pub(crate) fn unlocked(guard: &mut Self, work: impl FnOnce()) {
        guard.0 = None;
        work();
        *guard = guard.1.lock();
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().unwrap()
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().unwrap()
    }
}

#[derive(Default)]
pub(crate) struct Condvar {
    inner: loom::sync::Condvar,
    /// Exact for a thread that holds the lock.
    sleepers: AtomicUsize,
}

impl Condvar {
    pub(crate) fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        self.sleepers.fetch_add(1, Relaxed);
        guard.0 = Some(self.inner.wait(guard.0.take().unwrap()).unwrap());
    }

    pub(crate) fn wait_until<T>(&self, _: &mut MutexGuard<'_, T>, _: Instant) {
        unreachable!("the models run on the manual clock");
    }

    pub(crate) fn wait_while<T>(&self, guard: &mut MutexGuard<'_, T>, holds: fn(&mut T) -> bool) {
        while holds(guard) {
            self.wait(guard);
        }
    }

    /// The time never runs out, so a wait that needs it to shows as a deadlock.
    pub(crate) fn wait_while_for<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        holds: fn(&mut T) -> bool,
        _: Duration,
    ) {
        self.wait_while(guard, holds);
    }

    /// Returns whether it woke a thread.
    pub(crate) fn notify_one(&self) -> bool {
        self.inner.notify_one();
        let sleepers = self.sleepers.load(Relaxed);
        self.sleepers.store(sleepers.saturating_sub(1), Relaxed);
        sleepers > 0
    }

    pub(crate) fn notify_all(&self) {
        self.inner.notify_all();
        self.sleepers.store(0, Relaxed);
    }
}

pub(crate) mod thread {
    use std::io;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    pub(crate) use loom::thread::{JoinHandle, ThreadId, current, spawn, yield_now};

    /// Fails to start more threads than loom allows, as a system does that has run out.
    pub(crate) struct Builder;

    impl Builder {
        pub(crate) fn new() -> Self {
            Self
        }

        pub(crate) fn name(self, _: String) -> Self {
            self
        }

        pub(crate) fn spawn<R: 'static>(
            self,
            work: impl FnOnce() -> R + Send + 'static,
        ) -> io::Result<JoinHandle<R>> {
            loom::lazy_static!(static ref THREADS: AtomicUsize = AtomicUsize::new(1););
            if THREADS.fetch_add(1, Relaxed) >= loom::MAX_THREADS {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            Ok(spawn(work))
        }
    }
}

pub(crate) mod channel {
    use std::collections::VecDeque;
    use std::sync::Arc;

    use super::{Condvar, Mutex};

    /// The messages are `None` once the last receiver has gone. Neither end reports a disconnection.
    pub(crate) struct Sender<T>(Arc<(Mutex<Option<VecDeque<T>>>, Condvar)>);

    pub(crate) struct Receiver<T>(Arc<Outlet<T>>);

    struct Outlet<T>(Sender<T>);

    pub(crate) fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
        let sender = Sender(Arc::new((Mutex::new(Some(VecDeque::new())), Condvar::default())));
        (sender.clone(), Receiver(Arc::new(Outlet(sender))))
    }

    impl<T> Sender<T> {
        pub(crate) fn send(&self, message: T) -> Result<(), ()> {
            match &mut *self.0.0.lock() {
                Some(messages) => messages.push_back(message),
                None => return Ok(()),
            }
            self.0.1.notify_one();
            Ok(())
        }

        pub(crate) fn len(&self) -> usize {
            self.0.0.lock().as_ref().map_or(0, VecDeque::len)
        }
    }

    impl<T> Receiver<T> {
        pub(crate) fn len(&self) -> usize {
            self.0.0.len()
        }

        pub(crate) fn try_recv(&self) -> Result<T, ()> {
            let Outlet(Sender(channel)) = &*self.0;
            channel.0.lock().as_mut().and_then(VecDeque::pop_front).ok_or(())
        }

        pub(crate) fn recv(&self) -> Result<T, ()> {
            let Outlet(Sender(channel)) = &*self.0;
            let mut messages = channel.0.lock();
            loop {
                match messages.as_mut().and_then(VecDeque::pop_front) {
                    Some(message) => return Ok(message),
                    None => channel.1.wait(&mut messages),
                }
            }
        }
    }

    impl<T> Drop for Outlet<T> {
        fn drop(&mut self) {
            let unread = self.0.0.0.lock().take();
            drop(unread);
        }
    }

    impl<T> Clone for Sender<T> {
        fn clone(&self) -> Self {
            Self(Arc::clone(&self.0))
        }
    }

    impl<T> Clone for Receiver<T> {
        fn clone(&self) -> Self {
            Self(Arc::clone(&self.0))
        }
    }
}
