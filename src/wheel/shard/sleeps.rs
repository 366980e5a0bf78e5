//! The wakers of sleeping futures. A sleep has ended when its key has gone stale.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use super::Shard;
use crate::raw::Key;

impl Shard {
    pub(in crate::wheel) fn has_woken(&self) -> bool {
        self.lock().has_woken
    }

    #[inline]
    pub(crate) fn start_sleep(&self, deadline: u64, waker: Waker) -> Key {
        let mut state = self.lock();
        let key = state.sleeps.insert(deadline, waker);
        let wake = state.sleeps.next_turn();
        self.need_visit(&mut state, wake);
        key
    }

    /// Whether the wake-up of a sleep that was entered for `tick` is still to come. The answer may be
    /// out of date, but not in the poll that follows that wake-up.
    #[inline]
    pub(crate) fn will_wake(&self, tick: u64) -> bool {
        self.visited.load(Relaxed) < tick
    }

    /// Makes `waker` the one to be woken. Returns `false` if the sleep has ended.
    pub(crate) fn renew_sleep(&self, key: Key, mut waker: Waker) -> bool {
        let mut state = self.lock();
        let stored = state.sleeps.get_mut(key);
        let renewed = stored.map(|stored| mem::swap(stored, &mut waker)).is_some();
        // Dropping a waker is user code, so it happens outside the lock.
        drop(state);
        renewed
    }

    /// Returns `false` if the sleep has ended.
    pub(crate) fn move_sleep(&self, key: Key, deadline: u64) -> bool {
        let mut state = self.lock();
        let moved = state.sleeps.reset(key, deadline);
        let wake = state.sleeps.next_turn();
        self.need_visit(&mut state, wake);
        moved
    }

    #[inline]
    pub(crate) fn cancel_sleep(&self, key: Key) -> Option<Waker> {
        let mut state = self.lock();
        let waker = state.sleeps.remove(key);
        let has_spare = state.sleeps.has_spare();
        self.unlock(state, has_spare);
        waker
    }
}
