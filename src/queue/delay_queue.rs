//! The queue's handle.

use std::fmt;
use std::sync::Arc;

use super::hub::Hub;
use super::runs::Runs;
use super::store::{Lobbies, Storage};
use super::telemetry::Telemetry;
use super::{QueueBuilder, QueueError};
use crate::Wheel;

/// A queue of messages that are delivered after a delay, at least once.
///
/// Clones share one queue, for any number of producers and consumers. Messages come out by due time,
/// then in the order of sending, as far as their chains and limits allow, and never early. The queue is
/// the same in memory and in a store; see the [module](super) for an example.
///
/// # Blocking and async
///
/// In memory, only the calls that wait for a message block. In a stored queue every call waits for
/// the store, so those that a service makes for each message have an `_async` form, which leaves that
/// work to the store's own threads. The futures run on any executor. One that is dropped after its first
/// poll may still take effect, except that a dropped receive takes no message.
///
/// # Errors
///
/// Beside the errors that it lists, any call on a stored queue can fail with
/// [`QueueError::Store`].
///
/// # Dropping
///
/// Dropping the last clone [closes](Self::close) the queue, and waits for the calls under way. Its
/// file or connections close with their store's last queue and clone. Deliveries that are still held then fail with
/// [`QueueError::Closed`].
pub struct DelayQueue<T> {
    owner: Arc<Owner<T>>,
}

/// Only the clones of a queue hold this, so the last of them shuts the store even if deliveries remain.
struct Owner<T>(Arc<Hub<T>>);

impl<T> DelayQueue<T> {
    /// Starts to set up a queue that takes its time and its wake-ups from `wheel`.
    pub fn builder(wheel: &Wheel) -> QueueBuilder<T> {
        QueueBuilder::new(wheel)
    }

    /// Also gives the store the settings that it keeps.
    pub(super) fn new(
        builder: QueueBuilder<T>,
        name: &str,
        lobbies: Lobbies,
        store: Box<dyn Storage<T>>,
        runs: Arc<Runs>,
    ) -> Result<Self, QueueError> {
        let (telemetry, history) =
            (Telemetry::new(builder.label_or(name).into()), builder.history_step());
        let hub = Hub::new(builder.wheel, builder.settings, lobbies, store, telemetry, runs);
        let queue = Self { owner: Arc::new(Owner(Arc::new(hub))) };
        history.map(|step| queue.hub().store.submit(step).wait()).transpose()?;
        Ok(queue)
    }

    #[inline]
    pub(super) fn hub(&self) -> &Arc<Hub<T>> {
        &self.owner.0
    }

    /// Ends sending and receiving, for this queue and its clones: both fail with
    /// [`QueueError::Closed`] from now on, and those who wait are woken.
    ///
    /// All else goes on working, so consumers can finish what they hold. Messages stay in the store,
    /// and other processes that share it are not affected.
    pub fn close(&self) {
        self.hub().close();
    }

    /// Whether [`close`](Self::close) has been called.
    #[must_use]
    pub fn is_closed(&self) -> bool {
        self.hub().check_open().is_err()
    }
}

impl<T> Drop for Owner<T> {
    fn drop(&mut self) {
        self.0.shut();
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
            .field("settings", &self.hub().settings)
            .field("closed", &self.is_closed())
            .finish_non_exhaustive()
    }
}
