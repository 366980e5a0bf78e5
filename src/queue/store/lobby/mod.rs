//! Where callers wait for something to turn up in a store.
//!
//! A [`visitor`] *looks* in the store, *reports* when the store said to look again, and sleeps until it
//! is *called*. All visitors share one *bell*, set to the earliest report. A receiver is called when it
//! rings, or when the store announces a change for an earlier time. So every change is followed by a
//! look that began after it, and a message costs the same however many wait. Watchers are all called.
//!
//! A call is never lost:
//!
//! - One that finds nobody asleep sends the next who tries to sleep back to look.
//! - A visitor who leaves without reporting passes the call on.
//! - A visitor who leaves more behind calls two others, so a burst soon has all awake.
//! - A future may be woken and never polled. If no report follows a call, a watchdog calls others.

#[cfg(all(test, tickwheel_loom))]
mod models;
mod visitor;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};
use std::{iter, mem};

use crate::queue::types::time::{Millis, NEVER, Next};
use crate::sync::{AtomicU64, Mutex, MutexGuard, thread};
use crate::wheel::contain;
use crate::{Sleep, Wheel};

/// How long a future has to answer a call before others are called too. It is real time, so that a
/// test on the manual clock need not move that.
const WATCHDOG: Duration = Duration::from_millis(10);

/// The wheel for a safeguard, which must fire even if the queue's is on a manual clock. Models use the
/// queue's all the same, because nothing of loom's can live in a static.
pub(crate) fn real_time(queues: &Wheel) -> &Wheel {
    if cfg!(tickwheel_loom) { queues } else { Wheel::global() }
}

pub(crate) struct Lobby {
    wheel: Wheel,
    /// Whether all visitors want the same thing, as watchers do.
    calls_all: bool,
    /// A change at this time or later is no news. Written under the lock.
    horizon: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    visitors: usize,
    /// By turn, so that the longest asleep is called first.
    asleep: BTreeMap<u64, Sleeper>,
    turns: u64,
    /// Calls are numbered. This is the latest.
    calls: u64,
    /// The latest call that has been answered: a look began after it, and was reported.
    answered: u64,
    /// The latest call that may have woken nobody who will look. A visitor whose look began before it
    /// must look again instead of sleeping.
    unheard: u64,
    next_look: NextLook,
    watchdog: Bell,
    /// How often the watchdog has rung since the last report.
    silences: u32,
}

struct Sleeper {
    waker: Waker,
    is_future: bool,
}

struct NextLook {
    /// The store's time by which its bell rings.
    at: Millis,
    /// The same on the wheel's clock, or sooner.
    rings: Option<Instant>,
    bell: Bell,
}

impl Default for NextLook {
    fn default() -> Self {
        Self { at: NEVER, rings: None, bell: Bell::default() }
    }
}

/// The `Sleep` is started outside the lock, so the bell may have been set again meanwhile. It is kept
/// only if `turn` still matches.
#[derive(Default)]
struct Bell {
    turn: Option<u64>,
    sleep: Option<Sleep>,
}

impl Lobby {
    pub(crate) fn calling_one(wheel: &Wheel) -> Arc<Self> {
        Self::new(wheel, false)
    }

    pub(crate) fn calling_all(wheel: &Wheel) -> Arc<Self> {
        Self::new(wheel, true)
    }

    fn new(wheel: &Wheel, calls_all: bool) -> Arc<Self> {
        let (horizon, state) = Default::default();
        Arc::new(Self { wheel: wheel.clone(), calls_all, horizon, state })
    }

    #[inline]
    pub(crate) fn announce(self: &Arc<Self>, time: Millis) {
        if time < self.horizon.load(SeqCst) {
            self.call(self.state.lock(), 1);
        }
    }

    pub(crate) fn call_everybody(self: &Arc<Self>) {
        self.call(self.state.lock(), usize::MAX);
    }

    /// Calls everybody from a new thread, because the caller may hold a lock that a waker needs.
    pub(crate) fn call_everybody_from_afar(self: &Arc<Self>) {
        if self.state.lock().visitors > 0 {
            let lobby = self.clone();
            if thread::Builder::new().spawn(move || lobby.call_everybody()).is_err() {
                self.call_everybody();
            }
        }
    }

    fn call(self: &Arc<Self>, mut state: MutexGuard<'_, State>, count: usize) {
        let count = if self.calls_all { usize::MAX } else { count };
        state.calls += 1;
        let next = || Some(state.asleep.pop_first()?.1);
        let called: Vec<_> = iter::from_fn(next).take(count).collect();
        let doubtful = called.iter().any(|sleeper| sleeper.is_future);
        if called.is_empty() || count == usize::MAX || doubtful && state.asleep.is_empty() {
            state.unheard = state.calls;
        }
        let watch = doubtful && !state.asleep.is_empty() && state.watchdog.turn.is_none();
        let watchdog = watch.then(|| state.next_turn());
        state.watchdog.turn = state.watchdog.turn.or(watchdog);
        // It waits longer each time, for the store may just be slow.
        let patience = WATCHDOG * (1 << state.silences.min(6));
        drop(state);

        if let Some(turn) = watchdog {
            self.start(real_time(&self.wheel).sleep(patience), turn);
        }
        // A waker that panics is one more future that does not answer.
        for sleeper in called {
            contain(|| sleeper.waker.wake());
        }
    }

    /// Makes the bell ring by `next`, which the store gave when it was `asked`.
    fn plan_look(self: &Arc<Self>, mut state: MutexGuard<'_, State>, next: Next, asked: Instant) {
        state.next_look.at = state.next_look.at.min(next.at);
        self.horizon.store(state.next_look.at, SeqCst);
        let sooner = |time: &Instant| state.next_look.rings.is_none_or(|rings| *time < rings);
        if let Some(time) = asked.checked_add(next.wait).filter(sooner) {
            let turn = state.next_turn();
            (state.next_look.rings, state.next_look.bell.turn) = (Some(time), Some(turn));
            drop(state);
            self.start(self.wheel.sleep_until(time), turn);
        }
    }

    fn start(self: &Arc<Self>, mut sleep: Sleep, turn: u64) {
        let ringer = Waker::from(Arc::new(Ringer { lobby: Arc::downgrade(self), turn }));
        if sleep.poll_deadline(&Context::from_waker(&ringer)).is_ready() {
            return self.ring(turn);
        }
        let mut sleep = Some(sleep);
        let state = &mut *self.state.lock();
        for bell in [&mut state.next_look.bell, &mut state.watchdog] {
            if bell.turn == Some(turn) {
                mem::swap(&mut bell.sleep, &mut sleep);
            }
        }
    }

    fn ring(self: &Arc<Self>, turn: u64) {
        let mut state = self.state.lock();
        if state.next_look.bell.turn == Some(turn) {
            let _rung = mem::take(&mut state.next_look);
            self.horizon.store(NEVER, SeqCst);
            self.call(state, 1);
        } else if state.watchdog.turn == Some(turn) {
            let _rung = mem::take(&mut state.watchdog);
            // Also if nobody sleeps, for a visitor may be in a look that began before the call.
            if state.answered < state.calls {
                let count = 1 << state.silences.min(16);
                state.silences += 1;
                self.call(state, count);
            }
        }
    }
}

impl State {
    fn next_turn(&mut self) -> u64 {
        self.turns += 1;
        self.turns
    }
}

/// The waker of a [`Bell`].
struct Ringer {
    lobby: Weak<Lobby>,
    turn: u64,
}

impl Wake for Ringer {
    fn wake(self: Arc<Self>) {
        if let Some(lobby) = self.lobby.upgrade() {
            lobby.ring(self.turn);
        }
    }
}
