//! Wakes the callers who wait on a queue.
//!
//! A caller *listens*, then looks in the store, then *waits* until the time that the store named. A
//! store first changes, then *announces* the time at which the change matters. So a change is either
//! seen by the look or heard by the listener, and a caller is woken only by a time earlier than the
//! one that it waits for anyway.
//!
//! Every such caller is woken, not just one: a future that nobody polls must not keep a message from
//! the others.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use slab::Slab;

use super::time::{Millis, NEVER};

/// The earliest times at which some changes to a store matter to those who wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct News {
    due: Millis,
    death: Millis,
}

impl News {
    pub(super) const NONE: Self = Self { due: NEVER, death: NEVER };
    /// Makes everybody look again.
    pub(super) const ANYTHING: Self = Self { due: 0, death: 0 };

    /// A message now waits, and is due at this time.
    #[inline]
    pub(super) fn due_at(&mut self, time: Millis) {
        self.due = self.due.min(time);
    }

    /// A message died, expires or has its lease end at this time.
    #[inline]
    pub(super) fn may_die_at(&mut self, time: Millis) {
        self.death = self.death.min(time);
    }
}

#[derive(Default)]
pub(super) struct Signals {
    /// For those who wait for a message.
    pub(super) receivers: Signal,
    /// For those who wait for a dead letter.
    pub(super) watchers: Signal,
}

impl Signals {
    /// Runs wakers, so call it under no lock.
    #[inline]
    pub(super) fn announce(&self, news: News) {
        self.receivers.announce(news.due);
        self.watchers.announce(news.death);
    }
}

#[derive(Default)]
pub(super) struct Signal {
    /// No listener cares about this time or a later one. Written under the lock.
    horizon: AtomicU64,
    listeners: Mutex<Slab<Interest>>,
}

struct Interest {
    /// The earliest time announced since listening began.
    heard: Millis,
    /// Only an earlier time is news.
    until: Millis,
    waker: Option<Waker>,
}

impl Signal {
    pub(super) fn listen(&self) -> Listener<'_> {
        let mut listeners = self.listeners.lock();
        self.horizon.store(NEVER, SeqCst);
        let index = listeners.insert(Interest { heard: NEVER, until: NEVER, waker: None });
        Listener { signal: self, index }
    }

    #[inline]
    fn announce(&self, time: Millis) {
        if time < self.horizon.load(SeqCst) {
            self.wake(time);
        }
    }

    fn wake(&self, time: Millis) {
        let mut wakers = Vec::new();
        let mut listeners = self.listeners.lock();
        let mut horizon = 0;
        for (_, interest) in listeners.iter_mut() {
            interest.heard = interest.heard.min(time);
            if time < interest.until {
                wakers.extend(interest.waker.take());
            }
            horizon = horizon.max(interest.until.min(interest.heard));
        }
        self.horizon.store(horizon, SeqCst);
        drop(listeners);
        wakers.into_iter().for_each(Waker::wake);
    }
}

pub(super) struct Listener<'a> {
    signal: &'a Signal,
    index: usize,
}

impl Listener<'_> {
    /// Ready once a time before `until` has been announced.
    pub(super) fn poll_before(&self, until: Millis, cx: &Context<'_>) -> Poll<()> {
        // Cloning and dropping a waker is user code, so both happen outside the lock.
        let mut waker = Some(cx.waker().clone());
        let mut listeners = self.signal.listeners.lock();
        let interest = &mut listeners[self.index];
        if interest.heard < until {
            return Poll::Ready(());
        }
        interest.until = until;
        std::mem::swap(&mut interest.waker, &mut waker);
        Poll::Pending
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        let interest = self.signal.listeners.lock().remove(self.index);
        drop(interest);
    }
}
