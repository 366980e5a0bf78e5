//! Where a steward's thread sleeps.
//!
//! A manual clock waits for a steward at each stop, as it does for a ticker. Otherwise `advance` would
//! rush past a renewal, and the lease would lapse or not by the luck of the scheduler.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, ThreadId};

use parking_lot::{Condvar, Mutex};

use crate::clock::{Driven, Rest};
use crate::{Sleep, Wheel};

#[derive(Default)]
pub(super) struct Parker {
    state: Mutex<State>,
    called: Condvar,
    rested: Condvar,
}

#[derive(Default)]
struct State {
    is_on_shift: bool,
    thread: Option<ThreadId>,
    is_called: bool,
    /// Whether it sleeps, and awaits no answer from the store.
    is_idle: bool,
    wakeups: u64,
}

/// How a round of a steward's work ended.
pub(super) enum Round<R> {
    AwaitsStore,
    Idle,
    Done(R),
}

/// For as long as this lives, a manual clock waits for the steward.
pub(super) struct Shift(Arc<Parker>);

impl Drop for Shift {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        (state.is_on_shift, state.thread) = (false, None);
        self.0.rested.notify_all();
    }
}

impl Parker {
    pub(super) fn begin_shift(self: &Arc<Self>, wheel: &Wheel) -> Shift {
        self.state.lock().is_on_shift = true;
        if let Some(clock) = wheel.clock().manual() {
            clock.drive(Arc::<Self>::downgrade(self), Vec::new());
        }
        Shift(self.clone())
    }

    pub(super) fn unpark(&self) {
        self.state.lock().is_called = true;
        self.called.notify_one();
    }

    /// Repeats `round` on this thread, with a sleep after each.
    pub(super) fn run<R>(
        self: &Arc<Self>,
        mut round: impl FnMut(&mut Context<'_>) -> Round<R>,
    ) -> R {
        self.state.lock().thread = Some(thread::current().id());
        let waker = Waker::from(self.clone());
        loop {
            let is_idle = match round(&mut Context::from_waker(&waker)) {
                Round::AwaitsStore => false,
                Round::Idle => true,
                Round::Done(result) => return result,
            };
            let mut state = self.state.lock();
            state.is_idle = is_idle;
            self.rested.notify_all();
            self.called.wait_while(&mut state, |state| !state.is_called);
            (state.is_called, state.is_idle, state.wakeups) = (false, false, state.wakeups + 1);
        }
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.unpark();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.unpark();
    }
}

impl Driven for Parker {
    /// Its timers are in the wheel, which wakes it.
    fn time_moved(&self) {}

    fn settle(&self) -> Rest {
        let mut state = self.state.lock();
        let is_busy = |it: &mut State| it.is_on_shift && (it.is_called || !it.is_idle);
        self.rested.wait_while(&mut state, is_busy);
        Rest { wakeups: state.wakeups, until: None }
    }

    fn is_caller(&self) -> bool {
        self.state.lock().thread == Some(thread::current().id())
    }
}

/// Whether the timer has rung. It is then gone.
pub(super) fn has_rung(timer: &mut Option<Sleep>, cx: &Context<'_>) -> bool {
    timer.take_if(|sleep| sleep.poll_deadline(cx) == Poll::Ready(())).is_some()
}
