//! Who is doing a wheel's work, so that others can wait for them and they never wait for themselves.

use std::cell::{Cell, RefCell};
use std::ptr;

use crate::sync::{Condvar, Mutex, per_thread};

// A wheel is named here by the address of its `Activity`.
per_thread! {
    static OWNER: Cell<usize> = const { Cell::new(0) };
}
// Several, if an executor starts a job while another waits on the same thread.
per_thread! {
    static RUNNING_FOR: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub(super) struct Activity {
    counts: Mutex<Counts>,
    changed: Condvar,
}

#[derive(Default)]
struct Counts {
    /// Calls that exist: in the channel, in a job, or being answered.
    calls: usize,
    /// Calls being answered.
    running: usize,
    /// Those of them whose task is itself waiting for the others.
    waiting: usize,
    closed: bool,
}

impl Activity {
    pub(super) fn call_made(&self) {
        self.counts.lock().calls += 1;
    }

    pub(super) fn call_dropped(&self) {
        let mut counts = self.counts.lock();
        counts.calls -= 1;
        if counts.calls == 0 {
            self.changed.notify_all();
        }
    }

    /// Marks this thread, for the rest of its life, as one of the wheel's own.
    pub(super) fn adopt_thread(&self) {
        OWNER.with(|owner| owner.set(self.id()));
    }

    /// Counts this thread as running tasks during `run`, which does not unwind.
    pub(super) fn while_running(&self, run: impl FnOnce()) {
        // The list is gone only while the thread exits.
        _ = RUNNING_FOR.try_with(|wheels| wheels.borrow_mut().push(self.id()));
        self.counts.lock().running += 1;
        run();
        self.counts.lock().running -= 1;
        self.changed.notify_all();
        _ = RUNNING_FOR.try_with(|wheels| wheels.borrow_mut().pop());
    }

    /// Whether this thread is one of the wheel's own, or is inside one of its tasks.
    pub(super) fn is_caller(&self) -> bool {
        OWNER.with(Cell::get) == self.id() || self.runs_of_caller() > 0
    }

    /// Waits until no task runs, and none that was handed out can start.
    pub(super) fn wait_until_idle(&self) {
        let mut counts = self.counts.lock();
        while counts.running > 0 || (counts.calls > 0 && !counts.closed) {
            self.changed.wait(&mut counts);
        }
    }

    /// Notes that no task will start any more, and waits for those that run, as far as that cannot
    /// deadlock.
    pub(super) fn close(&self) {
        let mut counts = self.counts.lock();
        counts.closed = true;
        self.changed.notify_all();
        let own = self.runs_of_caller();
        if own > 0 {
            counts.waiting += own;
            while counts.running > counts.waiting {
                self.changed.wait(&mut counts);
            }
            counts.waiting -= own;
        } else if !self.is_caller() {
            // The ticker must not wait, in a waker: a task may be blocked on one of its sleeps.
            while counts.running > 0 {
                self.changed.wait(&mut counts);
            }
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.counts.lock().closed
    }

    fn runs_of_caller(&self) -> usize {
        let count = |wheels: &RefCell<Vec<usize>>| {
            wheels.borrow().iter().filter(|&&id| id == self.id()).count()
        };
        RUNNING_FOR.try_with(count).unwrap_or(0)
    }

    fn id(&self) -> usize {
        ptr::from_ref(self).addr()
    }
}
