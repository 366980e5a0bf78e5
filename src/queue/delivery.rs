//! A leased message, and the ways to settle it.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::delay_queue::Shared;
use super::rules::{self, Fate};
use super::store::{Leased, Reply, Settlement};
use super::{DeadReason, DelayQueue, MessageId, QueueError, time};

const DROPPED: &str = "the delivery was dropped";

/// One attempt at a message, with a lease that keeps the message from other consumers.
///
/// Settle it with [`ack`](Self::ack), [`retry`](Self::retry), [`retry_after`](Self::retry_after) or
/// [`reject`](Self::reject). If it is dropped, or its lease lapses, the attempt has failed, as with
/// `retry`. A drop does not wait for a stored queue; the retry's wait starts when the store gets to it.
///
/// ```
/// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
/// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
/// # queue.send(Message::new("42"))?;
/// let delivery = queue.recv()?;
/// match delivery.payload().parse::<u64>() {
///     Ok(_order) => delivery.ack()?,
///     Err(error) => delivery.with_error(error).reject()?,
/// }
/// # Ok::<(), QueueError>(())
/// ```
///
/// # Errors
///
/// Each call that settles or extends fails, and changes nothing, with [`QueueError::LeaseLost`] if the
/// lease has lapsed, and with [`QueueError::Closed`] if the queue has been dropped.
#[must_use = "a delivery that is dropped counts as a failed attempt"]
pub struct Delivery<T> {
    shared: Arc<Shared<T>>,
    record: Leased<T>,
    error: Option<Arc<str>>,
    settled: bool,
}

#[allow(clippy::missing_errors_doc)] // They stand once, on the type.
impl<T> Delivery<T> {
    pub(super) fn new(shared: Arc<Shared<T>>, record: Leased<T>) -> Self {
        Self { shared, record, error: None, settled: false }
    }

    /// The payload.
    #[must_use]
    pub fn payload(&self) -> &T {
        &self.record.payload
    }

    /// The message's id, which is the same in each attempt.
    #[must_use]
    pub fn id(&self) -> MessageId {
        self.record.id
    }

    /// The message's key.
    #[must_use]
    pub fn key(&self) -> Option<&str> {
        self.record.key.as_deref()
    }

    /// The number of this attempt, from 1.
    #[must_use]
    pub fn attempt(&self) -> u32 {
        self.record.attempts
    }

    /// Whether a failure of this attempt leaves the message out of attempts.
    #[must_use]
    pub fn is_last_attempt(&self) -> bool {
        matches!(self.failure(None), Fate::Dead(_))
    }

    /// When this attempt fell due.
    #[must_use]
    pub fn due(&self) -> SystemTime {
        time::system_time(self.record.due)
    }

    /// The last error that an earlier attempt left.
    #[must_use]
    pub fn last_error(&self) -> Option<&str> {
        self.record.last_error.as_deref()
    }

    /// Says why this attempt failed. On a retry or a rejection, the first 4,096 bytes become the
    /// message's last error.
    pub fn with_error(mut self, error: impl fmt::Display) -> Self {
        self.error = Some(rules::error_text(error));
        self
    }

    /// Removes the message from the queue: it has been dealt with.
    pub fn ack(self) -> Result<(), QueueError> {
        self.settle(Fate::Done).wait()
    }

    /// The async form of [`ack`](Self::ack).
    pub async fn ack_async(self) -> Result<(), QueueError> {
        self.settle(Fate::Done).get().await
    }

    /// Delays the message by the next step of the queue's [`retry`](super::QueueBuilder::retry)
    /// backoff. If it is out of attempts, it becomes a dead letter.
    pub fn retry(self) -> Result<(), QueueError> {
        self.fail(None).wait()
    }

    /// The async form of [`retry`](Self::retry).
    pub async fn retry_async(self) -> Result<(), QueueError> {
        self.fail(None).get().await
    }

    /// Like [`retry`](Self::retry), with a wait of your own. It uses up an attempt all the same.
    pub fn retry_after(self, wait: Duration) -> Result<(), QueueError> {
        self.fail(Some(wait)).wait()
    }

    /// The async form of [`retry_after`](Self::retry_after).
    pub async fn retry_after_async(self, wait: Duration) -> Result<(), QueueError> {
        self.fail(Some(wait)).get().await
    }

    /// Makes the message a dead letter, whatever attempts it has left.
    pub fn reject(self) -> Result<(), QueueError> {
        self.settle(Fate::Dead(DeadReason::Rejected)).wait()
    }

    /// The async form of [`reject`](Self::reject).
    pub async fn reject_async(self) -> Result<(), QueueError> {
        self.settle(Fate::Dead(DeadReason::Rejected)).get().await
    }

    /// Makes the lease last at least `lease` from now. It never shortens it.
    pub fn extend(&self, lease: Duration) -> Result<(), QueueError> {
        self.submit(Fate::Extend(lease), None).wait()
    }

    /// The async form of [`extend`](Self::extend).
    pub async fn extend_async(&self, lease: Duration) -> Result<(), QueueError> {
        self.submit(Fate::Extend(lease), None).get().await
    }

    fn failure(&self, wait: Option<Duration>) -> Fate {
        self.shared.rules.after_failure(self.attempt(), wait)
    }

    fn fail(self, wait: Option<Duration>) -> Reply<Result<(), QueueError>> {
        let fate = self.failure(wait);
        self.settle(fate)
    }

    #[inline]
    fn settle(mut self, fate: Fate) -> Reply<Result<(), QueueError>> {
        self.settled = true;
        let error = self.error.take();
        self.submit(fate, error)
    }

    #[inline]
    fn submit(&self, fate: Fate, error: Option<Arc<str>>) -> Reply<Result<(), QueueError>> {
        let (id, attempt) = (self.id(), self.attempt());
        self.shared.store.settle(Settlement { id, attempt, fate, error })
    }
}

impl<T> DelayQueue<T> {
    /// [Acknowledges](Delivery::ack) each delivery, and returns a result for each, in order. In a
    /// stored queue they share a commit or a round trip.
    #[must_use = "some leases may have lapsed"]
    pub fn ack_batch(
        &self,
        deliveries: impl IntoIterator<Item = Delivery<T>>,
    ) -> Vec<Result<(), QueueError>> {
        submit_acks(deliveries).into_iter().map(Reply::wait).collect()
    }

    /// The async form of [`ack_batch`](Self::ack_batch).
    #[must_use = "some leases may have lapsed"]
    pub async fn ack_batch_async(
        &self,
        deliveries: impl IntoIterator<Item = Delivery<T>>,
    ) -> Vec<Result<(), QueueError>> {
        let replies = submit_acks(deliveries);
        let mut results = Vec::with_capacity(replies.len());
        for reply in replies {
            results.push(reply.get().await);
        }
        results
    }
}

fn submit_acks<T>(
    deliveries: impl IntoIterator<Item = Delivery<T>>,
) -> Vec<Reply<Result<(), QueueError>>> {
    deliveries.into_iter().map(|delivery| delivery.settle(Fate::Done)).collect()
}

impl<T> Drop for Delivery<T> {
    fn drop(&mut self) {
        if !self.settled {
            let error = self.error.take().unwrap_or_else(|| DROPPED.into());
            // Nobody waits for the reply. If the step fails, the lease lapses to the same effect.
            drop(self.submit(self.failure(None), Some(error)));
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Delivery<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("id", &self.id())
            .field("key", &self.key())
            .field("attempt", &self.attempt())
            .field("payload", self.payload())
            .finish_non_exhaustive()
    }
}
