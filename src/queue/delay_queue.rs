//! The queue's handle, and what its clones, deliveries and watches share.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::rules::Rules;
use super::signal::{News, Signals};
use super::store::Store;
use super::{QueueBuilder, QueueError};
use crate::Wheel;

/// A queue of messages that are delivered after a delay, at least once.
///
/// Clones share one queue, for any number of producers and consumers. Messages come out by due time,
/// then in the order of sending, and never early. The queue is the same whether it lives in memory, in
/// SQLite or in Redis; see the [module](super) for an example.
///
/// # Blocking and async
///
/// In memory, only the calls that wait for a message block. With SQLite or Redis every call waits for
/// the store, so those that a service makes for each message have an `_async` form, which leaves that
/// work to the queue's own thread. The futures run on any executor. One that is dropped after its first
/// poll may still take effect, except that a dropped receive takes no message.
///
/// # Errors
///
/// Beside the errors that it lists, any call on a SQLite or Redis queue can fail with
/// [`QueueError::Store`].
///
/// # Dropping
///
/// Dropping the last clone [closes](Self::close) the queue, waits for the calls under way and releases
/// the store. Deliveries that are still about then fail with [`QueueError::Closed`].
pub struct DelayQueue<T> {
    owner: Arc<Owner<T>>,
}

/// Held by the clones of a queue alone, so that its drop is theirs.
struct Owner<T>(Arc<Shared<T>>);

pub(super) struct Shared<T> {
    pub(super) wheel: Wheel,
    pub(super) rules: Rules,
    pub(super) signals: Arc<Signals>,
    pub(super) store: Box<dyn Store<T>>,
    closed: AtomicBool,
}

impl<T> Shared<T> {
    #[inline]
    pub(super) fn check_open(&self) -> Result<(), QueueError> {
        if self.closed.load(SeqCst) { Err(QueueError::Closed) } else { Ok(()) }
    }

    fn close(&self) {
        self.closed.store(true, SeqCst);
        self.signals.announce(News::ANYTHING);
    }
}

impl<T> DelayQueue<T> {
    /// Starts to set up a queue that takes its time and its wake-ups from `wheel`.
    pub fn builder(wheel: &Wheel) -> QueueBuilder<T> {
        QueueBuilder::new(wheel)
    }

    pub(super) fn new(
        QueueBuilder { wheel, rules, .. }: QueueBuilder<T>,
        signals: Arc<Signals>,
        store: Box<dyn Store<T>>,
    ) -> Self {
        let closed = AtomicBool::new(false);
        let shared = Arc::new(Shared { wheel, rules, signals, store, closed });
        Self { owner: Arc::new(Owner(shared)) }
    }

    #[inline]
    pub(super) fn shared(&self) -> &Arc<Shared<T>> {
        &self.owner.0
    }

    /// Ends sending and receiving, for this queue and its clones: both fail with
    /// [`QueueError::Closed`] from now on, and those who wait are woken.
    ///
    /// All else goes on working, so consumers can finish what they hold. Messages stay in the store,
    /// and other processes that share it are not affected.
    pub fn close(&self) {
        self.shared().close();
    }

    /// Whether [`close`](Self::close) has been called.
    #[must_use]
    pub fn is_closed(&self) -> bool {
        self.shared().check_open().is_err()
    }
}

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        self.0.close();
        self.0.store.release();
    }
}

impl<T> Clone for DelayQueue<T> {
    fn clone(&self) -> Self {
        Self { owner: self.owner.clone() }
    }
}

impl<T> fmt::Debug for DelayQueue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DelayQueue")
            .field("rules", &self.shared().rules)
            .field("closed", &self.is_closed())
            .finish_non_exhaustive()
    }
}
