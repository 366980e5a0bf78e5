//! Who is doing a wheel's work, so that others can wait for them and they never wait for themselves.

use std::cell::Cell;
use std::ptr;

use crate::sync::{Condvar, Mutex, per_thread};

per_thread! {
    static DUTY: Cell<Duty> = const { Cell::new(Duty { wheel: 0, runs: 0 }) };
}

/// The wheel that a thread works for, by the address of its `Activity`.
#[derive(Clone, Copy)]
struct Duty {
    wheel: usize,
    /// More than one if an executor starts a job while another waits on the same thread.
    runs: usize,
}

#[derive(Default)]
pub(super) struct Activity {
    counts: Mutex<Counts>,
    changed: Condvar,
}

#[derive(Default)]
struct Counts {
    /// Batches that exist: in the channel, with an executor, or being run.
    batches: usize,
    /// Batches being run.
    running: usize,
    /// Those of them whose task is itself waiting for the others.
    waiting: usize,
}

impl Activity {
    pub(super) fn batch_created(&self) {
        self.counts.lock().batches += 1;
    }

    pub(super) fn batch_dropped(&self) {
        let mut counts = self.counts.lock();
        counts.batches -= 1;
        if counts.batches == 0 {
            self.changed.notify_all();
        }
    }

    /// Marks this thread, for the rest of its life, as one of the wheel's own.
    pub(super) fn adopt_thread(&self) {
        DUTY.with(|duty| duty.set(Duty { wheel: self.id(), runs: 0 }));
    }

    /// Counts this thread as running tasks during `run`, which does not unwind.
    pub(super) fn while_running(&self, run: impl FnOnce()) {
        let runs = self.runs_of_caller().unwrap_or(0) + 1;
        let before = DUTY.with(|duty| duty.replace(Duty { wheel: self.id(), runs }));
        self.counts.lock().running += 1;
        run();
        self.counts.lock().running -= 1;
        self.changed.notify_all();
        DUTY.with(|duty| duty.set(before));
    }

    /// Whether this thread is one of the wheel's own, or is inside one of its tasks.
    pub(super) fn is_caller(&self) -> bool {
        self.runs_of_caller().is_some()
    }

    pub(super) fn wait_for_batches(&self) {
        let mut counts = self.counts.lock();
        while counts.batches > 0 {
            self.changed.wait(&mut counts);
        }
    }

    /// Waits for the running tasks, as far as that cannot deadlock.
    pub(super) fn wait_for_running(&self) {
        let mut counts = self.counts.lock();
        match self.runs_of_caller() {
            None => {
                while counts.running > 0 {
                    self.changed.wait(&mut counts);
                }
            }
            // The ticker, in a waker: a task may be blocked on a sleep that only it can end.
            Some(0) => {}
            Some(own) => {
                counts.waiting += own;
                while counts.running > counts.waiting {
                    self.changed.wait(&mut counts);
                }
                counts.waiting -= own;
            }
        }
    }

    fn runs_of_caller(&self) -> Option<usize> {
        let duty = DUTY.with(Cell::get);
        (duty.wheel == self.id()).then_some(duty.runs)
    }

    fn id(&self) -> usize {
        ptr::from_ref(self).addr()
    }
}
