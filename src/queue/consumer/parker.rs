//! A thread that gives one steward its turns, and sleeps between them.
//!
//! A manual clock waits for a steward at each stop, as it does for a ticker. Otherwise `advance` would
//! rush past a renewal, and the lease would lapse or not by the luck of the scheduler.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use super::steward::{Outlook, Steward};
use crate::Wheel;
use crate::clock::{Driven, Rest};
use crate::queue::QueueError;
use crate::sync::thread::{self, ThreadId};
use crate::sync::{Condvar, Mutex};

#[derive(Default)]
pub(super) struct Parker {
    state: Mutex<State>,
    woken: Condvar,
    parked: Condvar,
}

#[derive(Default)]
struct State {
    is_registered: bool,
    thread: Option<ThreadId>,
    is_woken: bool,
    /// Whether it sleeps, and awaits no answer from the store.
    is_idle: bool,
    wakeups: u64,
}

/// For as long as this lives, a manual clock waits for the steward.
pub(super) struct Registration(Arc<Parker>);

impl Drop for Registration {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        (state.is_registered, state.thread) = (false, None);
        self.0.parked.notify_all();
    }
}

impl Parker {
    pub(super) fn register(self: &Arc<Self>, wheel: &Wheel) -> Registration {
        self.state.lock().is_registered = true;
        if let Some(clock) = wheel.clock().manual() {
            clock.drive(Arc::<Self>::downgrade(self), Vec::new());
        }
        Registration(self.clone())
    }

    /// Drives `steward` to its end on this thread. Its inbox must wake this parker.
    pub(super) fn run<'a, T: Send + Sync + 'a>(
        self: &Arc<Self>,
        mut steward: Steward<'a, T>,
    ) -> Result<(), QueueError> {
        self.state.lock().thread = Some(thread::current().id());
        let waker = Waker::from(self.clone());
        loop {
            let is_idle = match steward.turn(&mut Context::from_waker(&waker)) {
                Outlook::AwaitsStore => false,
                Outlook::Idle => true,
                Outlook::Done(result) => return result,
            };
            let mut state = self.state.lock();
            state.is_idle = is_idle;
            self.parked.notify_all();
            self.woken.wait_while(&mut state, |state| !state.is_woken);
            (state.is_woken, state.is_idle, state.wakeups) = (false, false, state.wakeups + 1);
        }
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.state.lock().is_woken = true;
        self.woken.notify_one();
    }
}

impl Driven for Parker {
    /// The steward's timers are in the wheel, which wakes it when one is due.
    fn time_moved(&self) {}

    fn settle(&self) -> Rest {
        let mut state = self.state.lock();
        self.parked.wait_while(&mut state, |it| it.is_registered && (it.is_woken || !it.is_idle));
        Rest { wakeups: state.wakeups, until: None }
    }

    fn is_caller(&self) -> bool {
        self.state.lock().thread == Some(thread::current().id())
    }
}
