//! The board: which shards have due tasks, and in which order to serve them.
//!
//! It has one entry for each shard, so it does not grow however far the workers fall behind. An entry
//! is a tick no later than the shard's first due task, or `NEVER`. A shard writes its entry only
//! while it holds its own lock: when tasks fall due, and when a claim finds none to take. So a task
//! that is due is always on the board, and an entry that a cancel left too early costs one look.

use crate::clock::NEVER;
use crate::sync::Mutex;

pub(super) struct Board(Mutex<State>);

struct State {
    first_due: Box<[u64]>,
    /// The furthest that a shard with due tasks has been turned. The ticker visits shards in order of
    /// tick, so nothing that falls due from now on is earlier.
    horizon: u64,
}

/// The right to claim a shard's tasks that are due by `tick`. No other shard has an earlier one.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) shard: usize,
    pub(super) tick: u64,
}

impl Board {
    pub(super) fn new(shards: usize) -> Self {
        Self(Mutex::new(State { first_due: vec![NEVER; shards].into(), horizon: 0 }))
    }

    /// Sets the entry of a shard whose tasks are due up to `reached`. The caller holds its lock.
    pub(super) fn post(&self, shard: usize, first_due: Option<u64>, reached: u64) {
        let mut state = self.0.lock();
        state.first_due[shard] = first_due.unwrap_or(NEVER);
        if first_due.is_some() {
            state.horizon = state.horizon.max(reached);
        }
    }

    /// The shard with the earliest entry. It stays on the board, so that other workers can help.
    pub(super) fn next_turn(&self) -> Option<Turn> {
        let state = self.0.lock();
        let (mut first, mut tick) = ((NEVER, 0), state.horizon);
        for entry in state.first_due.iter().copied().zip(0..) {
            tick = tick.min(first.0.max(entry.0));
            first = first.min(entry);
        }
        (first.0 != NEVER).then_some(Turn { shard: first.1, tick })
    }
}
