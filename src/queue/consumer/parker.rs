//! Where a steward sleeps between its turns, which it takes on the caller's thread or in the [`Pool`].
//!
//! A manual clock waits for a steward at each stop, as it does for a ticker. Otherwise `advance` would
//! rush past a renewal, and the lease would lapse or not by the luck of the scheduler.

use std::io;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use super::pool::{After, Job, Pool};
use super::steward::{Outlook, Steward, Wait};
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
    /// The thread that gives it its turns, or in a pool its present turn.
    thread: Option<ThreadId>,
    is_woken: bool,
    /// Whether it sleeps, and awaits no answer from the store.
    is_idle: bool,
    wakeups: u64,
    /// A steward of a pool, while it sleeps.
    sleeper: Option<Box<Pooled>>,
}

/// A steward's turn. `None` when it is done.
type Turn = dyn FnMut(&mut Context<'_>) -> Option<Wait> + Send;

struct Pooled {
    turn: Box<Turn>,
    pool: Arc<Pool>,
    registration: Registration,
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
            let wait = match steward.turn(&mut Context::from_waker(&waker)) {
                Outlook::Waits(wait) => wait,
                Outlook::Done(result) => return result,
            };
            let mut state = self.state.lock();
            state.is_idle = wait == Wait::Idle;
            self.parked.notify_all();
            self.woken.wait_while(&mut state, |state| !state.is_woken);
            state.begin_turn();
        }
    }

    /// Has `pool` drive a steward to its end, and returns at once. Its inbox must wake this parker.
    pub(super) fn run_in(
        self: &Arc<Self>,
        pool: &Arc<Pool>,
        wheel: &Wheel,
        turn: impl FnMut(&mut Context<'_>) -> Option<Wait> + Send + 'static,
    ) -> io::Result<()> {
        let registration = self.register(wheel);
        pool.admit(Box::new(Pooled { turn: Box::new(turn), pool: pool.clone(), registration }))
    }
}

impl State {
    fn begin_turn(&mut self) {
        (self.is_woken, self.is_idle, self.wakeups) = (false, false, self.wakeups + 1);
    }
}

impl Job for Pooled {
    fn take_turn(mut self: Box<Self>) -> After {
        let parker = self.registration.0.clone();
        let mut state = parker.state.lock();
        state.begin_turn();
        state.thread = Some(thread::current().id());
        drop(state);
        let waker = Waker::from(parker.clone());
        let Some(wait) = (self.turn)(&mut Context::from_waker(&waker)) else { return After::Done };
        let mut state = parker.state.lock();
        (state.is_idle, state.thread) = (wait == Wait::Idle, None);
        if state.is_woken {
            return After::Again(self);
        }
        state.sleeper = Some(self);
        parker.parked.notify_all();
        After::Asleep
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = self.state.lock();
        state.is_woken = true;
        let sleeper = state.sleeper.take();
        drop(state);
        match sleeper {
            Some(sleeper) => sleeper.pool.clone().resume(sleeper),
            None => _ = self.woken.notify_one(),
        }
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
