//! Running a handler for each message.
//!
//! Each run has a *steward*, which does all the dealing with the store, and a *crew* that runs
//! the handlers: [`threads`] or [`futures`]. The steward leases messages as its [`appetite`] says, and
//! gives each to the crew as an [`Assignment`](attempt::Assignment). That becomes an
//! [`Attempt`](attempt::Attempt) when its handler starts, and ends in a *verdict*.
//!
//! The steward runs no handler and never blocks on the store. That is why leases are renewed, and a
//! stop is on time, whatever the handlers, the executor or the server do.
//!
//! # Who touches what
//!
//! | Part | Used by |
//! |---|---|
//! | [`claimer`], [`ledger`], [`planner`], [`trouble`] | The steward alone |
//! | [`inbox`] | The crew adds verdicts, and the steward takes them |
//! | [`parker`] | The steward sleeps there, and any thread wakes it |
//! | [`pool`] | Its threads give all async runs' stewards their turns |
//! | A delivery's [`Supervision`](super::supervision::Supervision) | The steward notes renewals and losses, the crew the start and the end, and the handler reads it |
//!
//! # Why the races are safe
//!
//! - The crew submits a verdict to the store before it puts the reply in the inbox. The claim for the
//!   handler that is now free thus comes later, and the leases never exceed their bound. A store
//!   starts work when a reply is first polled, so the two can share a round trip.
//! - The steward may renew a lease whose verdict it has yet to see. The attempt is marked as ended
//!   before its verdict is submitted, so the refusal of that renewal is not taken for a lost lease.
//! - An assignment that is dropped on any path releases its message, so the steward gets a verdict for each.
//! - A run is idle only if a claim finds nothing that was made after the last verdict and plan were confirmed.

mod appetite;
mod attempt;
mod attendance;
mod claimer;
mod failure;
mod futures;
#[cfg(feature = "metrics")]
mod gauges;
mod inbox;
mod ledger;
#[cfg(all(test, tickwheel_loom, feature = "_stored"))]
mod models;
mod options;
mod parker;
mod planner;
mod pool;
mod steward;
mod threads;
mod trouble;
mod wakeups;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use self::failure::{Failure, Remedy};
#[cfg(feature = "metrics")]
pub(super) use self::gauges::Census;
use self::options::Options;
use super::hub::Hub;
use super::supervision::Deadline;
use super::{DelayQueue, Delivery, QueueError};

/// The most threads that one run starts.
const MAX_THREADS: usize = 4096;
const MAX_FUTURES: usize = 1_000_000;

/// Runs a handler for each message of a queue, until it is stopped. Made by [`DelayQueue::consumer`].
///
/// It renews leases while handlers run, rides out failures of the store, and stops without losing or
/// repeating work. Clones share one [`stop`](Self::stop), and each holds the queue open.
///
/// ```
/// # use std::time::Duration;
/// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
/// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
/// queue.send(Message::new("42"))?;
///
/// let consumer = queue.consumer().concurrency(4).time_limit(Duration::from_secs(60));
/// consumer.run(|delivery| {
///     let order: u64 = delivery.payload().parse()?;
///     println!("closing order {order}");
///     consumer.stop(Duration::from_secs(10)); // A service would do this on a signal.
///     Ok(())
/// })?;
/// # Ok::<(), QueueError>(())
/// ```
#[must_use = "a consumer does nothing until it is run"]
pub struct Consumer<T> {
    queue: DelayQueue<T>,
    options: Options,
}

impl<T> DelayQueue<T> {
    /// A [`Consumer`] of this queue, with one handler at a time and no time limit.
    pub fn consumer(&self) -> Consumer<T> {
        Consumer { queue: self.clone(), options: Options::default() }
    }
}

impl<T> Consumer<T> {
    /// The most handlers that each run has going at once. The default is 1, and the most is 4,096 for
    /// `run` and 1,000,000 for `run_async`.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.options.concurrency = concurrency;
        self
    }

    /// Lets each run lease up to this many messages ahead of its free handlers, so that quick handlers
    /// need not wait for the store. The default is none, and the most is 1,000,000.
    ///
    /// Their leases are renewed, and a stop releases them with the attempt unspent. But no other
    /// consumer can take them meanwhile, and a crash costs each an attempt.
    pub fn prefetch(mut self, messages: usize) -> Self {
        self.options.prefetch = messages;
        self
    }

    /// Makes each run return once no message is ready, its handlers have finished and the store has
    /// their results. It does not wait for what is delayed or leased by others, nor for a paused queue.
    /// Unlike a [`stop`](Self::stop), this is not final: the consumer can be run again.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// queue.send(Message::new("report"))?;
    /// queue.consumer().until_idle().run(|_| Ok(()))?;
    /// assert_eq!(queue.stats()?.ready, 0);
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn until_idle(mut self) -> Self {
        self.options.ends_when_idle = true;
        self
    }

    /// How long an attempt may take, from its handler's start. By default there is no limit.
    ///
    /// At the limit an async handler is dropped, and the attempt has failed. A blocking handler sees
    /// [`TimeUp`](super::Interruption::TimeUp), and its lease is no longer renewed: its result counts
    /// if it returns before that lapses.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.options.time_limit = limit;
        self
    }

    /// Tells `hook` of each failure of the store, and of each lease that was lost. By default they are
    /// printed to standard error. A handler's own failures go to its message instead.
    ///
    /// The hook runs on the thread that renews the leases, so keep it short. A panic in it is caught.
    pub fn on_error(mut self, hook: impl Fn(&QueueError) + Send + Sync + 'static) -> Self {
        self.options.on_error = Arc::new(hook);
        self
    }

    /// Makes each run of this consumer and its clones take no more messages, and return once its
    /// handlers have finished. This call returns at once, and the queue stays open.
    ///
    /// When `grace` is over, async handlers are dropped, and their messages are released with the
    /// attempt unspent. A thread cannot be killed, so `run` goes on waiting for blocking handlers;
    /// they see [`GraceOver`](super::Interruption::GraceOver). The store then gets a quarter of a
    /// second to confirm the last results, unless it is known to be failing.
    ///
    /// A stop is final: a later run returns at once. A second call can shorten the grace.
    /// [`Store::stop`](super::Store::stop) does the same for all consumers of a store's queues.
    pub fn stop(&self, grace: Duration) {
        self.options.switch.throw(Deadline::after(self.hub().wheel.now(), grace));
    }

    /// Makes it behave as [`DelayQueue::consume`] promises: no renewals, no hook, and an end on a
    /// failed claim.
    pub(super) fn without_perseverance(mut self) -> Self {
        self.options.perseveres = false;
        self.on_error(|_| {})
    }

    fn hub(&self) -> &Arc<Hub<T>> {
        self.queue.hub()
    }
}

impl<T: Send + Sync> Consumer<T> {
    /// Runs `handler` for each message, on a thread for each unit of concurrency. It blocks until the
    /// consumer is [stopped](Self::stop) or the queue closed, and the last handler has finished.
    ///
    /// `Ok` acknowledges the message, and a [`Failure`] says what else is to become of it. A panic is
    /// a retry.
    ///
    /// # Errors
    ///
    /// [`QueueError::InvalidArgument`] for the concurrency, the prefetch or the time limit, and
    /// [`QueueError::Store`] if a thread cannot be started. No failure of the store ends a run.
    pub fn run(
        &self,
        handler: impl Fn(&Delivery<T>) -> Result<(), Failure> + Sync,
    ) -> Result<(), QueueError> {
        self.options.check(MAX_THREADS)?;
        threads::run(self.hub(), &self.options, &handler)
    }
}

impl<T: Send + Sync + 'static> Consumer<T> {
    /// Like [`run`](Self::run), for an async handler, on any executor.
    ///
    /// The future borrows nothing from `self`, and is `Send` if the handler and its futures are, so it
    /// can be spawned. The handlers all run inside it, as one task. If it is dropped, so are they, and
    /// their messages are released with the attempt unspent.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message}};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// # queue.send(Message::new("42"))?;
    /// let consumer = queue.consumer().concurrency(64);
    /// let running = tokio::spawn(consumer.run_async(|delivery| async move {
    ///     println!("closing order {}", delivery.payload());
    ///     Ok(())
    /// }));
    ///
    /// consumer.stop(Duration::from_secs(10));
    /// running.await??;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for `run`.
    pub fn run_async<H, F>(
        &self,
        handler: H,
    ) -> impl Future<Output = Result<(), QueueError>> + use<T, H, F>
    where
        H: FnMut(Arc<Delivery<T>>) -> F,
        F: Future<Output = Result<(), Failure>>,
    {
        let consumer = self.clone();
        async move {
            consumer.options.check(MAX_FUTURES)?;
            futures::run(consumer.hub(), &consumer.options, handler).await
        }
    }
}

impl<T> Clone for Consumer<T> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), options: self.options.clone() }
    }
}

impl<T> fmt::Debug for Consumer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let switches = [&self.options.switch, &self.hub().runs.stop];
        f.debug_struct("Consumer")
            .field("concurrency", &self.options.concurrency)
            .field("stopped", &switches.iter().any(|it| it.grace_ends().is_some()))
            .finish_non_exhaustive()
    }
}
