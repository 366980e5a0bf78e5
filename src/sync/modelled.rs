//! loom's primitives behind the interfaces of `parking_lot` and `crossbeam-channel`.

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

pub(crate) use loom::sync::atomic::AtomicU64;
pub(crate) use loom::thread;

macro_rules! per_thread {
    (static $name:ident: $ty:ty = const $init:block;) => {
        loom::thread_local!(static $name: $ty = $init);
    };
}
pub(crate) use per_thread;

pub(crate) fn nap(_: Duration) {
    thread::yield_now();
}

#[derive(Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(Some(self.0.lock().unwrap()))
    }

    pub(crate) fn try_lock_in_turn(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok().map(|guard| MutexGuard(Some(guard)))
    }
}

/// `None` only inside [`Condvar::wait`].
pub(crate) struct MutexGuard<'a, T>(Option<loom::sync::MutexGuard<'a, T>>);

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
pub(crate) struct Condvar(loom::sync::Condvar);

impl Condvar {
    pub(crate) fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        guard.0 = Some(self.0.wait(guard.0.take().unwrap()).unwrap());
    }

    pub(crate) fn wait_until<T>(&self, _: &mut MutexGuard<'_, T>, _: Instant) {
        unreachable!("the models run on the manual clock");
    }

    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

pub(crate) mod channel {
    use std::collections::VecDeque;
    use std::sync::Arc;

    use super::{Condvar, Mutex};

    pub(crate) type Receiver<T> = Sender<T>;

    /// Both ends in one. It never disconnects.
    pub(crate) struct Sender<T>(Arc<(Mutex<VecDeque<T>>, Condvar)>);

    pub(crate) fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
        let sender = Sender(Arc::default());
        (sender.clone(), sender)
    }

    impl<T> Sender<T> {
        pub(crate) fn send(&self, message: T) -> Result<(), ()> {
            self.0.0.lock().push_back(message);
            self.0.1.notify_one();
            Ok(())
        }

        pub(crate) fn len(&self) -> usize {
            self.0.0.lock().len()
        }

        pub(crate) fn recv(&self) -> Result<T, ()> {
            let mut messages = self.0.0.lock();
            loop {
                match messages.pop_front() {
                    Some(message) => return Ok(message),
                    None => self.0.1.wait(&mut messages),
                }
            }
        }
    }

    impl<T> Clone for Sender<T> {
        fn clone(&self) -> Self {
            Self(Arc::clone(&self.0))
        }
    }
}
