//! What a store tells those who wait on it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::lobby::Lobby;
use crate::Wheel;
use crate::queue::types::MessageId;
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

/// What a store has found to have happened while nobody looked.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "tracing"), allow(dead_code))]
pub(crate) struct Notice {
    pub(crate) id: MessageId,
    pub(crate) attempts: u32,
    /// Otherwise its lease has lapsed.
    pub(crate) has_expired: bool,
}

/// Takes the notices of one queue. It may run user code.
pub(crate) type Witness = Arc<dyn Fn(Notice) + Send + Sync>;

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

/// The lobbies of each handle that one store has opened on a queue. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Audience(Arc<Mutex<Arc<[Lobbies]>>>);

impl Audience {
    pub(crate) fn add(&self, lobbies: &Lobbies) {
        let mut all = self.0.lock();
        *all = all.iter().chain([lobbies]).cloned().collect();
    }

    pub(crate) fn remove(&self, lobbies: &Lobbies) {
        let mut all = self.0.lock();
        let others = all.iter().filter(|it| !Arc::ptr_eq(&it.receivers, &lobbies.receivers));
        *all = others.cloned().collect();
    }

    #[cfg(feature = "sqlite")]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// As [`Lobbies::announce`].
    pub(crate) fn announce(&self, news: News) {
        let all = self.0.lock().clone();
        all.iter().for_each(|lobbies| lobbies.announce(news));
    }
}
