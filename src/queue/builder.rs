use std::fmt;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use super::rules::Settings;
use super::runs::Runs;
use super::store::memory::Memory;
use super::store::{Lobbies, Step};
use super::telemetry;
use super::types::time;
use super::{DelayQueue, Overflow, StoreBuilder, Undecodable};
use crate::{Backoff, Wheel};

/// What a queue that has no name is called.
const IN_MEMORY: &str = "memory";

/// The settings of a [`DelayQueue`]. Its last call is [`open`](Self::open) or [`in_memory`](Self::in_memory).
///
/// Each process that shares a queue has its own settings. They apply to the messages that it sends and
/// the leases that it takes, so a producer or a monitor need not repeat a consumer's.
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
    pub(super) settings: Settings,
    history: Option<Duration>,
    max_history: Option<u64>,
    label: Option<Arc<str>>,
    /// For the calls that make a store of their own, if it was given any setting.
    pub(super) store: Option<StoreBuilder>,
    payload: PhantomData<fn() -> T>,
}

// A hook for warnings would take these away, though a panic in it leaves the builder as it was.
impl<T> UnwindSafe for QueueBuilder<T> {}
impl<T> RefUnwindSafe for QueueBuilder<T> {}

impl<T> QueueBuilder<T> {
    pub(super) fn new(wheel: &Wheel) -> Self {
        Self {
            wheel: wheel.clone(),
            settings: Settings::default(),
            history: None,
            max_history: None,
            label: None,
            store: None,
            payload: PhantomData,
        }
    }

    /// How long a consumer has for a message, from its delivery. After that, the attempt has failed.
    /// The default is 30 s, and the least is 1 ms.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease.max(Duration::from_millis(1));
        self
    }

    /// The waits between attempts. A ladder of n steps allows n + 1 deliveries. The default is
    /// `1s 5s 30s 2m 10m 30m 1h`.
    pub fn retry(mut self, backoff: Backoff) -> Self {
        (self.settings.retry, self.settings.retry_given) = (backoff, true);
        self
    }

    /// The delays that [`Message::level`](super::Message::level) picks from. The default is
    /// [`Backoff::rocketmq`].
    pub fn levels(mut self, levels: Backoff) -> Self {
        self.settings.levels = levels;
        self
    }

    /// Makes a dead letter of any message that still waits this long after its due time. By default,
    /// messages do not expire.
    ///
    /// A retry does not start the time again; rescheduling does. A message does not expire while it is
    /// leased. With zero, each expires as it falls due. The value is fixed for each message when it is
    /// sent, so changing it does not affect those that are stored.
    pub fn time_to_live(mut self, time_to_live: Duration) -> Self {
        self.settings.time_to_live = Some(time_to_live);
        self
    }

    /// The most live messages: delayed, ready and leased together. By default there is no bound.
    pub fn max_len(mut self, max_len: u64) -> Self {
        self.settings.max_len = Some(max_len);
        self
    }

    /// What happens to a new message at the [`max_len`](Self::max_len). By default it is refused.
    pub fn overflow(mut self, overflow: Overflow) -> Self {
        self.settings.overflow = overflow;
        self
    }

    /// The most dead letters to keep. Past it, the oldest is dropped, and counted in
    /// [`QueueStats::dead_dropped`](super::QueueStats::dead_dropped). The default is 100,000.
    ///
    /// A store remembers the last bound that was set, and processes that set none follow it.
    pub fn max_dead(mut self, max_dead: u64) -> Self {
        self.settings.max_dead = Some(max_dead);
        self
    }

    /// Keeps each message that ends, other than as a dead letter, for this long: with its payload, its
    /// failures and how it ended. By default there is no history.
    ///
    /// A store remembers the last span that was set, and all processes follow it. Zero turns it off.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Ending, Message, QueueError}};
    /// let week = Duration::from_secs(7 * 86_400);
    /// let queue = DelayQueue::builder(&Wheel::new()).history(week).in_memory();
    /// queue.send(Message::new("close it").key("order-42"))?;
    /// queue.cancel_key("order-42")?;
    /// assert_eq!(queue.history_of_key("order-42")?[0].ending(), Ending::Cancelled);
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn history(mut self, span: Duration) -> Self {
        self.history = Some(span);
        self
    }

    /// The most messages in the [`history`](Self::history). Past it, the oldest is dropped. The default is
    /// a million, and a store remembers the last bound that was set.
    pub fn max_history(mut self, max_history: u64) -> Self {
        self.max_history = Some(max_history);
        self
    }

    pub(super) fn label_or<'a>(&'a self, name: &'a str) -> &'a str {
        self.label.as_deref().unwrap_or(name)
    }

    pub(super) fn history_step(&self) -> Option<Step> {
        // No queue gets so far, and a number in Lua holds no more.
        let (span, most) =
            (self.history.map(time::ceil), self.max_history.map(|most| most.min(1 << 52)));
        span.or(most).map(|_| Step::KeepHistory { span, most })
    }

    /// What a receiver does with a stored payload that it cannot decode. By default that becomes a
    /// dead letter at once. A queue in memory decodes nothing, and ignores this.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Undecodable}};
    /// // During a deploy, a newer producer may send what only a newer consumer can read.
    /// let builder = DelayQueue::<String>::builder(&Wheel::new()).undecodable(Undecodable::Retry);
    /// ```
    pub fn undecodable(mut self, undecodable: Undecodable) -> Self {
        self.settings.undecodable = undecodable;
        self
    }

    /// What the queue is called in spans, events and metrics. The default is its name in its store, or
    /// `memory`. Needs the feature `tracing` or `metrics`.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::DelayQueue};
    /// let queue = DelayQueue::<String>::builder(&Wheel::new()).label("reminders").in_memory();
    /// ```
    #[cfg(any(feature = "tracing", feature = "metrics"))]
    pub fn label(mut self, label: impl AsRef<str>) -> Self {
        self.label = Some(label.as_ref().into());
        self
    }

    /// Opens a stored queue as an operator's tool does: only if it exists, and even while a service has
    /// it open. A queue in memory ignores this.
    ///
    /// - Nothing is created. A missing queue is [`NotFound`](super::StoreErrorKind::NotFound).
    /// - Reading upgrades no format.
    /// - The default [`max_dead`](Self::max_dead) does not apply, so it drops no dead letter.
    /// - On SQLite, the service's waiting receivers notice a guest's change within a second.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")] {
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, Store}};
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("shop.db").display().to_string();
    /// let builder = DelayQueue::<String>::builder(&Wheel::new());
    /// let service = builder.clone().open(&Store::open(&path)?, "orders")?;
    /// service.send(Message::new("close order 42".into()))?;
    ///
    /// let tool = builder.guest().open(&Store::open(&path)?, "orders")?;
    /// assert_eq!(tool.stats()?.ready, 1);
    /// # }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn guest(mut self) -> Self {
        self.settings.guest = true;
        self
    }
}

impl<T: Send + Sync + 'static> QueueBuilder<T> {
    /// Creates a queue that keeps its messages in memory, until its last clone is dropped.
    #[must_use]
    pub fn in_memory(self) -> DelayQueue<T> {
        let lobbies = Lobbies::new(&self.wheel);
        let store = Memory::new(
            self.wheel.clone(),
            self.settings.clone(),
            lobbies.clone(),
            telemetry::witness(self.label_or(IN_MEMORY)),
        );
        let runs = Runs::new(&self.wheel, Arc::default());
        DelayQueue::new(self, IN_MEMORY, lobbies, Box::new(store), runs)
            .expect("memory refuses no setting")
    }
}

impl<T> Clone for QueueBuilder<T> {
    fn clone(&self) -> Self {
        Self {
            wheel: self.wheel.clone(),
            settings: self.settings.clone(),
            history: self.history,
            max_history: self.max_history,
            label: self.label.clone(),
            store: self.store.clone(),
            payload: PhantomData,
        }
    }
}

impl<T> fmt::Debug for QueueBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueBuilder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
