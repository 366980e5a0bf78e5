//! What a store tells those who wait on it.

use std::sync::Arc;

use super::lobby::Lobby;
use crate::Wheel;
use crate::queue::types::time::{Millis, NEVER};

/// The earliest times at which some changes to a store matter to those who wait.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct News {
    due: Millis,
    death: Millis,
}

impl News {
    pub(crate) const NONE: Self = Self { due: NEVER, death: NEVER };
    /// Makes both lobbies look again.
    pub(crate) const ANYTHING: Self = Self { due: 0, death: 0 };

    /// A message now waits, and is due at this time.
    #[inline]
    pub(crate) fn due_at(&mut self, time: Millis) {
        self.due = self.due.min(time);
    }

    /// A message died, expires or has its lease end at this time.
    #[inline]
    pub(crate) fn may_die_at(&mut self, time: Millis) {
        self.death = self.death.min(time);
    }
}

/// All who wait on one queue in this process.
#[derive(Clone)]
pub(crate) struct Lobbies {
    /// Those who wait for a message.
    pub(crate) receivers: Arc<Lobby>,
    /// Those who wait for a dead letter.
    pub(crate) watchers: Arc<Lobby>,
}

impl Lobbies {
    pub(crate) fn new(wheel: &Wheel) -> Self {
        Self { receivers: Lobby::calling_one(wheel), watchers: Lobby::calling_all(wheel) }
    }

    /// Runs wakers, so call it under no lock, and after the change is made.
    #[inline]
    pub(crate) fn announce(&self, news: News) {
        self.receivers.announce(news.due);
        self.watchers.announce(news.death);
    }
}
