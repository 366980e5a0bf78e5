//! One caller's stay in a lobby: it looks, reports and sleeps, again and again.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll};
use std::time::Instant;

use super::{Lobby, Sleeper};
use crate::queue::types::time::Next;

pub(crate) struct Visitor<'a> {
    lobby: &'a Arc<Lobby>,
    is_future: bool,
    /// The latest call when its look began.
    heard: u64,
    doing: Doing,
}

#[derive(Clone, Copy)]
enum Doing {
    Nothing,
    Looking,
    /// It has been called if its turn is no longer among the sleepers.
    Sleeping(u64),
}

impl Lobby {
    pub(crate) fn enter(self: &Arc<Self>, is_future: bool) -> Visitor<'_> {
        let mut state = self.state.lock();
        state.visitors += 1;
        self.horizon.store(state.next_look.at, SeqCst);
        Visitor { lobby: self, is_future, heard: 0, doing: Doing::Nothing }
    }
}

impl Visitor<'_> {
    /// Call this before each look in the store.
    pub(crate) fn begin_look(&mut self) {
        let mut state = self.lobby.state.lock();
        self.heard = state.calls;
        if !self.lobby.calls_all {
            state.unheard = 0;
        }
        let sleeper = match mem::replace(&mut self.doing, Doing::Looking) {
            Doing::Sleeping(turn) => state.asleep.remove(&turn),
            _ => None,
        };
        // Dropping or cloning a waker is user code, so both happen outside the lock.
        drop(state);
        drop(sleeper);
    }

    /// Ends a look. `asked` is when it began, and `next` is when the store said to look again. Unless
    /// the visitor is `leaving`, it will now sleep.
    pub(crate) fn report(&mut self, next: Next, asked: Instant, leaving: bool) {
        self.doing = Doing::Nothing;
        let mut state = self.lobby.state.lock();
        (state.answered, state.silences) = (state.answered.max(self.heard), 0);
        if leaving && (state.visitors == 1 || self.lobby.calls_all) {
            return;
        }
        if next.wait.is_zero() {
            self.lobby.call(state, 2);
        } else {
            self.lobby.plan_look(state, next, asked);
        }
    }

    /// Ready once it is time to look again.
    pub(crate) fn poll_call(&mut self, cx: &Context<'_>) -> Poll<()> {
        let mut sleeper = Sleeper { waker: cx.waker().clone(), is_future: self.is_future };
        let mut state = self.lobby.state.lock();
        if let Doing::Sleeping(turn) = self.doing {
            let Some(asleep) = state.asleep.get_mut(&turn) else { return Poll::Ready(()) };
            mem::swap(asleep, &mut sleeper);
        } else if state.unheard > self.heard {
            return Poll::Ready(());
        } else {
            let turn = state.next_turn();
            state.asleep.insert(turn, sleeper);
            self.doing = Doing::Sleeping(turn);
        }
        Poll::Pending
    }
}

impl Drop for Visitor<'_> {
    fn drop(&mut self) {
        let mut state = self.lobby.state.lock();
        state.visitors -= 1;
        let (sleeper, owes_a_look) = match self.doing {
            Doing::Nothing => (None, false),
            Doing::Looking => (None, true),
            Doing::Sleeping(turn) => {
                state.asleep.remove(&turn).map_or((None, true), |sleeper| (Some(sleeper), false))
            }
        };
        if state.visitors == 0 {
            self.lobby.horizon.store(0, SeqCst);
            let bells = (mem::take(&mut state.next_look), mem::take(&mut state.watchdog));
            drop(state);
            drop(bells);
        } else if owes_a_look && !self.lobby.calls_all {
            self.lobby.call(state, 1);
        } else {
            drop(state);
        }
        drop(sleeper);
    }
}
