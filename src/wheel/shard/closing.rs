//! A shard's part in shutting down.

use std::mem;

use super::tasks::Fate;
use super::{Shard, State};
use crate::sync::{Condvar, Mutex};

/// Ordered by strictness: a shard only ever moves to a lesser phase.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::wheel) enum Phase {
    Closed,
    /// New tasks are refused, and those due by this tick still run.
    Grace(u64),
    Open,
}

impl Phase {
    #[inline]
    pub(super) fn will_run(self, deadline: u64) -> bool {
        self >= Self::Grace(deadline)
    }
}

/// Opens once, and stays open.
#[derive(Default)]
pub(super) struct Latch {
    is_open: Mutex<bool>,
    opened: Condvar,
}

impl Latch {
    #[cold]
    pub(super) fn open(&self) {
        *self.is_open.lock() = true;
        self.opened.notify_all();
    }

    fn wait(&self) {
        let mut is_open = self.is_open.lock();
        while !*is_open {
            self.opened.wait(&mut is_open);
        }
    }
}

impl Shard {
    pub(in crate::wheel) fn enter(&self, phase: Phase) {
        let mut state = self.lock();
        state.phase = state.phase.min(phase);
    }

    /// Discards the tasks that will no longer run. A running series is left to its worker, who alone
    /// knows whether it has another run.
    pub(in crate::wheel) fn sweep(&self) {
        let pages = (0..).map_while(|page| self.lock().tasks.keys_of_page(page));
        for key in pages.flatten() {
            let state = self.lock();
            if state.deadline(key).is_some_and(|deadline| !state.phase.will_run(deadline)) {
                self.remove(state, key, Fate::Discarded);
            }
        }
        self.boxes.clear();
    }

    pub(in crate::wheel) fn is_empty(&self) -> bool {
        self.lock().tasks.is_empty()
    }

    /// The shard is no longer open, so once it is empty it stays so.
    pub(in crate::wheel) fn wait_until_empty(&self) {
        if !self.is_empty() {
            self.emptied.wait();
        }
    }

    pub(in crate::wheel) fn take_unreported(&self) -> usize {
        mem::take(&mut self.lock().unreported)
    }
}

impl State {
    #[inline]
    pub(super) fn count_discarded(&mut self) {
        self.stats.discarded += 1;
        self.unreported += usize::from(self.phase != Phase::Open);
    }
}
