//! The builder's calls that open a stored queue.

#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::time::Duration;

use super::store::Lobbies;
use super::store::dispatch::{Backend, Stored};
use super::types::check_name;
use super::{DelayQueue, Payload, QueueBuilder, QueueError};

/// The settings that only a store reads.
#[derive(Clone)]
pub(super) struct StoreSettings {
    timeout: Duration,
    #[cfg(feature = "redis")]
    redis: super::store::server::redis::Options,
    #[cfg(feature = "sqlite")]
    sqlite: super::SqliteSync,
}

impl Default for StoreSettings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(5),
            #[cfg(feature = "redis")]
            redis: Default::default(),
            #[cfg(feature = "sqlite")]
            sqlite: Default::default(),
        }
    }
}

impl<T: Payload> QueueBuilder<T> {
    /// How long a call keeps trying while its server does not answer. Then it fails with
    /// [`Unreachable`](super::StoreErrorKind::Unreachable). The default is 5 s, and the range is 1 ms
    /// to a year. SQLite has no server, and ignores it.
    ///
    /// While the server does answer, the time that a call waits behind other calls is not counted.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::DelayQueue};
    /// // Long enough for a call to outlast a failover.
    /// let builder = DelayQueue::<String>::builder(&Wheel::new()).store_timeout(Duration::from_secs(30));
    /// ```
    pub fn store_timeout(mut self, limit: Duration) -> Self {
        self.store.timeout =
            limit.clamp(Duration::from_millis(1), Duration::from_secs(365 * 24 * 3600));
        self
    }

    /// Checks the queue's name, and makes a queue of the backend that `open` gives. A backend needs
    /// the lobbies only if it hears of changes that others make.
    fn stored<B: Backend>(
        mut self,
        name: &str,
        open: impl FnOnce(&Self, Lobbies) -> Result<B, QueueError>,
    ) -> Result<DelayQueue<T>, QueueError> {
        check_name(name)?;
        self.label.get_or_insert_with(|| name.into());
        let lobbies = Lobbies::new(&self.wheel);
        let backend = open(&self, lobbies.clone())?;
        let store = Stored::new(backend, self.wheel.clone(), lobbies.clone(), self.store.timeout)?;
        Ok(DelayQueue::new(self, lobbies, Box::new(store)))
    }
}
