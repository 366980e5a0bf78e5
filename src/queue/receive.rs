//! Taking messages out.

use std::time::Duration;

use super::rules::MAX_BATCH;
use super::store::{Leased, Settlement};
use super::wait::{Caller, block_on};
use super::{DelayQueue, Delivery, QueueError};

/// However short the lease, an answer that took less than this is not taken for a stale one.
const SLOWEST_ANSWER: Duration = Duration::from_secs(1);

impl<T> DelayQueue<T> {
    /// Waits for the next message to fall due, and leases it. An empty queue is no reason to return.
    ///
    /// # Errors
    ///
    /// [`QueueError::Closed`] once the queue is closed.
    pub fn recv(&self) -> Result<Delivery<T>, QueueError> {
        self.recv_timeout(Duration::MAX)?.ok_or(QueueError::Closed)
    }

    /// The async form of [`recv`](Self::recv). Dropping the future loses no message and costs no
    /// attempt, so it is safe in a `select!` or under a timeout.
    ///
    /// With SQLite or Redis, the lease starts when the store answers. A future that is then neither
    /// polled nor dropped for a whole lease costs that attempt, and waits for another.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # futures_lite::future::block_on(async {
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// queue.send_async(Message::new("ping").after(Duration::from_millis(5))).await?;
    ///
    /// let delivery = queue.recv_async().await?;
    /// assert_eq!(*delivery.payload(), "ping");
    /// delivery.ack_async().await?;
    /// # Ok::<(), QueueError>(())
    /// # }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for `recv`.
    pub async fn recv_async(&self) -> Result<Delivery<T>, QueueError> {
        if let Some(delivery) = self.shortcut() {
            return Ok(delivery);
        }
        let found = self.claim(1, Caller::Async).await?;
        self.deliver(found).next().ok_or(QueueError::Closed)
    }

    /// Leases the next message if one is due.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub fn try_recv(&self) -> Result<Option<Delivery<T>>, QueueError> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Like [`recv`](Self::recv), but returns `None` after `timeout` on the wheel's clock.
    ///
    /// # Errors
    ///
    /// As for `recv`.
    pub fn recv_timeout(&self, timeout: Duration) -> Result<Option<Delivery<T>>, QueueError> {
        if let Some(delivery) = self.shortcut() {
            return Ok(Some(delivery));
        }
        let found = block_on(self.claim(1, Caller::Blocking(timeout)))?;
        Ok(self.deliver(found).next())
    }

    /// Waits for a message to fall due, then leases those that are due: up to `max`, and up to 1,000.
    /// All their leases start now. With a `max` of zero, it returns none at once.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub fn recv_batch(&self, max: usize) -> Result<Vec<Delivery<T>>, QueueError> {
        let found = block_on(self.claim(max, Caller::PATIENT))?;
        Ok(self.deliver(found).collect())
    }

    /// The async form of [`recv_batch`](Self::recv_batch). Dropping the future loses no message.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub async fn recv_batch_async(&self, max: usize) -> Result<Vec<Delivery<T>>, QueueError> {
        let found = self.claim(max, Caller::Async).await?;
        Ok(self.deliver(found).collect())
    }

    #[inline]
    fn shortcut(&self) -> Option<Delivery<T>> {
        let shared = self.shared();
        shared.check_open().ok()?;
        shared.store.claim_at_once().map(|record| Delivery::new(shared.clone(), record))
    }

    async fn claim(&self, max: usize, caller: Caller) -> Result<Vec<Leased<T>>, QueueError> {
        let shared = self.shared();
        if max == 0 {
            return shared.check_open().map(|()| Vec::new());
        }
        loop {
            let mut asked = None;
            let look = || {
                asked = matches!(caller, Caller::Async).then(|| shared.wheel.now());
                shared.store.claim(max.min(MAX_BATCH))
            };
            let found = shared.wait_for(&shared.signals.receivers, caller, look).await?;
            // A future that was left unpolled for a whole lease holds what may be another's by now.
            let stale_after = shared.rules.lease.max(SLOWEST_ANSWER);
            if asked.is_none_or(|asked| shared.wheel.now() - asked < stale_after) {
                return Ok(found);
            }
            for record in found {
                drop(shared.store.settle(Settlement::release(&record)));
            }
        }
    }

    fn deliver(&self, found: Vec<Leased<T>>) -> impl Iterator<Item = Delivery<T>> {
        found.into_iter().map(|record| Delivery::new(self.shared().clone(), record))
    }
}
