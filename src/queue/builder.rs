use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::rules::Rules;
use super::signal::Signals;
use super::store::memory::Memory;
#[cfg(feature = "sqlite")]
use super::store::sqlite::SqliteSync;
use super::{DelayQueue, Overflow};
use crate::{Backoff, Wheel};

/// The settings of a [`DelayQueue`]. Its last call chooses the store.
///
/// Settings are not stored: give them each time, and the same in each process that shares a queue,
/// even one that only sends: whoever comes across a lapsed lease applies their own.
///
/// ```
/// use std::time::Duration;
/// use tickwheel::Wheel;
/// use tickwheel::queue::DelayQueue;
///
/// let queue: DelayQueue<String> = DelayQueue::builder(&Wheel::new())
///     .lease(Duration::from_secs(60))
///     .retry("15s 15s 30s 3m 10m".parse()?)
///     .max_len(1_000_000)
///     .in_memory();
/// # Ok::<(), tickwheel::BackoffError>(())
/// ```
#[must_use = "a builder does nothing until it is given a store"]
pub struct QueueBuilder<T> {
    pub(super) wheel: Wheel,
    pub(super) rules: Rules,
    #[cfg(feature = "sqlite")]
    pub(super) sqlite_sync: SqliteSync,
    payload: PhantomData<fn() -> T>,
}

impl<T> QueueBuilder<T> {
    pub(super) fn new(wheel: &Wheel) -> Self {
        let rules = Rules {
            lease: Duration::from_secs(30),
            retry: Backoff::ladder([1, 5, 30, 120, 600, 1800, 3600].map(Duration::from_secs)),
            levels: Backoff::rocketmq(),
            time_to_live: None,
            max_len: None,
            overflow: Overflow::Refuse,
            max_dead: 100_000,
        };
        Self {
            wheel: wheel.clone(),
            rules,
            #[cfg(feature = "sqlite")]
            sqlite_sync: SqliteSync::default(),
            payload: PhantomData,
        }
    }

    /// How long a consumer has for a message, from its delivery. After that, the attempt has failed.
    /// The default is 30 s, and the least is 1 ms.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.rules.lease = lease.max(Duration::from_millis(1));
        self
    }

    /// The waits between attempts. A ladder of n steps allows n + 1 deliveries. The default is
    /// `1s 5s 30s 2m 10m 30m 1h`.
    pub fn retry(mut self, backoff: Backoff) -> Self {
        self.rules.retry = backoff;
        self
    }

    /// The delays that [`Message::level`](super::Message::level) picks from. The default is
    /// [`Backoff::rocketmq`].
    pub fn levels(mut self, levels: Backoff) -> Self {
        self.rules.levels = levels;
        self
    }

    /// Makes a dead letter of any message that still waits this long after its due time. By default,
    /// messages do not expire.
    ///
    /// A retry does not start the time again; rescheduling does. A message does not expire while it is
    /// leased. With zero, each expires as it falls due. The value is fixed for each message when it is
    /// sent, so changing it does not affect those that are stored.
    pub fn time_to_live(mut self, time_to_live: Duration) -> Self {
        self.rules.time_to_live = Some(time_to_live);
        self
    }

    /// The most live messages: delayed, ready and leased together. By default there is no bound.
    pub fn max_len(mut self, max_len: u64) -> Self {
        self.rules.max_len = Some(max_len);
        self
    }

    /// What happens to a new message at the [`max_len`](Self::max_len). By default it is refused.
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.rules.overflow = overflow;
        self
    }

    /// The most dead letters to keep. Past it, the oldest is dropped, and counted in
    /// [`QueueStats::dead_dropped`](super::QueueStats::dead_dropped). The default is 100,000.
    pub fn max_dead(mut self, max_dead: u64) -> Self {
        self.rules.max_dead = max_dead;
        self
    }
}

impl<T: Send + Sync + 'static> QueueBuilder<T> {
    /// Creates a queue that keeps its messages in memory, until its last clone is dropped.
    #[must_use]
    pub fn in_memory(self) -> DelayQueue<T> {
        let signals = Arc::<Signals>::default();
        let store = Memory::new(self.wheel.clone(), self.rules.clone(), signals.clone());
        DelayQueue::new(self, signals, Box::new(store))
    }
}

impl<T> Clone for QueueBuilder<T> {
    fn clone(&self) -> Self {
        Self { wheel: self.wheel.clone(), rules: self.rules.clone(), ..*self }
    }
}

impl<T> fmt::Debug for QueueBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueBuilder").field("rules", &self.rules).finish_non_exhaustive()
    }
}
