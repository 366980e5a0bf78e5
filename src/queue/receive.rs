//! Taking messages out.

use std::sync::Arc;
use std::time::Duration;

use pollster::block_on;

use super::hub::{Caller, Hub};
use super::rules::life::Event;
use super::store::{Act, Step, Target};
use super::types::MAX_BATCH;
use super::types::time::Next;
use super::{DelayQueue, Delivery, QueueError};

/// However short the lease, an answer that has lain unread for less than this is not stale.
const SHORTEST_STALL: Duration = Duration::from_secs(1);

impl<T> DelayQueue<T> {
    /// Waits for the next message to fall due, and leases it. An empty queue is no reason to return.
    ///
    /// # Errors
    ///
    /// [`QueueError::Closed`] once the queue is closed.
    pub fn recv(&self) -> Result<Delivery<T>, QueueError> {
        match self.shortcut() {
            Some(delivery) => Ok(delivery),
            None => self.wait_for_one(Duration::MAX)?.ok_or(QueueError::Closed),
        }
    }

    /// The async form of [`recv`](Self::recv). Dropping the future loses no message and costs no
    /// attempt, so it is safe in a `select!` or under a timeout.
    ///
    /// In a stored queue, the lease starts when the store answers. A future that is then neither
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
        self.receive(1, Caller::Future, Duration::MAX).await?.pop().ok_or(QueueError::Closed)
    }

    /// Leases the next message if one is due. To be sure that none is, it works off any backlog of
    /// lapsed leases and expiries; [`recv_timeout`](Self::recv_timeout) gives up on time.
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
        self.shortcut().map_or_else(|| self.wait_for_one(timeout), |delivery| Ok(Some(delivery)))
    }

    #[inline(never)]
    fn wait_for_one(&self, timeout: Duration) -> Result<Option<Delivery<T>>, QueueError> {
        Ok(block_on(self.receive(1, Caller::Thread, timeout))?.pop())
    }

    /// Waits for a message to fall due, then leases those that are due: up to `max`, and up to 1,000.
    /// All their leases start now. With a `max` of zero, it returns none at once.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub fn recv_batch(&self, max: usize) -> Result<Vec<Delivery<T>>, QueueError> {
        block_on(self.receive(max, Caller::Thread, Duration::MAX))
    }

    /// The async form of [`recv_batch`](Self::recv_batch). Dropping the future loses no message.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub async fn recv_batch_async(&self, max: usize) -> Result<Vec<Delivery<T>>, QueueError> {
        self.receive(max, Caller::Future, Duration::MAX).await
    }

    #[inline(always)]
    fn shortcut(&self) -> Option<Delivery<T>> {
        let hub = self.hub();
        hub.check_open().ok()?;
        hub.store.claim_at_once().map(|record| Delivery::new(hub.clone(), record))
    }

    async fn receive(
        &self,
        max: usize,
        caller: Caller,
        patience: Duration,
    ) -> Result<Vec<Delivery<T>>, QueueError> {
        let hub = self.hub();
        if max == 0 {
            return hub.check_open().map(|()| Vec::new());
        }
        let look = || hub.claim(max, caller);
        hub.wait_for(&hub.lobbies.receivers, caller, patience, look).await
    }
}

impl<T> Hub<T> {
    /// Leases up to `max` messages that are due, without waiting for any, and says when to look again.
    pub(super) async fn claim(
        self: &Arc<Self>,
        max: usize,
        caller: Caller,
    ) -> Result<(Vec<Delivery<T>>, Next), QueueError> {
        let look = self.look(Step::Claim { max: max.min(MAX_BATCH) }, caller).await?;
        // A future that was left unpolled for a whole lease holds what may be another's by now.
        let stale_after = self.settings.lease.max(SHORTEST_STALL);
        let has_aged = || look.asked.is_some_and(|at| self.wheel.now() - at >= stale_after);
        let is_stale = caller == Caller::Future && has_aged();
        let (mut deliveries, mut next) = (Unseen(Vec::with_capacity(look.found.len())), look.next);
        for record in look.found {
            let (event, error) = match &record.payload {
                _ if is_stale => (Event::Release, None),
                Ok(payload) => {
                    let payload = payload.clone();
                    deliveries.0.push(Delivery::new(self.clone(), record.map(|_| payload)));
                    continue;
                }
                Err(undecoded) => (
                    self.settings.failure_to_decode(record.attempts),
                    Some(undecoded.error.clone()),
                ),
            };
            // A decoder's error can quote the payload, so that stays out of the logs.
            self.telemetry.settled(&record, event, None);
            drop(self.store.act(Act::on_lease(&record, event, error)));
            next = Next::AT_ONCE;
        }
        for id in look.unplanned {
            next = Next::AT_ONCE;
            let has_failed = self.plan(Target::Id(id), caller).await.is_err();
            if has_aged() {
                return Ok((Vec::new(), next));
            } else if has_failed {
                break;
            }
        }
        Ok((std::mem::take(&mut deliveries.0), next))
    }
}

/// Deliveries that no caller has seen, and that cost no attempt if they are dropped.
struct Unseen<T>(Vec<Delivery<T>>);

impl<T> Drop for Unseen<T> {
    fn drop(&mut self) {
        self.0.drain(..).for_each(|delivery| drop(delivery.settle(Event::Release)));
    }
}
