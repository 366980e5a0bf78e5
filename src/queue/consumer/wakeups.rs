//! Wakes the task of an async crew, and notes which handlers it is to poll.

use std::mem;
use std::sync::Arc;
use std::task::{Wake, Waker};

use crate::sync::Mutex;

#[derive(Default)]
pub(super) struct Wakeups(Mutex<Woken>);

#[derive(Default)]
struct Woken {
    /// Their keys in the crew.
    handlers: Vec<usize>,
    /// `None` if the task has been woken since its last poll.
    task: Option<Waker>,
}

impl Wakeups {
    pub(super) fn waker_of(self: &Arc<Self>, key: usize) -> Waker {
        Arc::new(HandlerWaker { wakeups: self.clone(), key }).into()
    }

    pub(super) fn wake(&self, handler: Option<usize>) {
        let mut woken = self.0.lock();
        woken.handlers.extend(handler);
        let task = woken.task.take();
        drop(woken);
        if let Some(task) = task {
            task.wake();
        }
    }

    /// Returns the handlers that were woken. The next wake-up goes to `task`.
    pub(super) fn take(&self, task: &Waker) -> Vec<usize> {
        let fresh = Woken { handlers: Vec::new(), task: Some(task.clone()) };
        let mut woken = mem::replace(&mut *self.0.lock(), fresh);
        woken.handlers.sort_unstable();
        woken.handlers.dedup();
        woken.handlers
    }
}

/// If it outlives its handler, the next handler with that key gets a needless poll, which is harmless.
struct HandlerWaker {
    wakeups: Arc<Wakeups>,
    key: usize,
}

impl Wake for HandlerWaker {
    fn wake(self: Arc<Self>) {
        self.wakeups.wake(Some(self.key));
    }
}
