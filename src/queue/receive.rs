//! Taking messages out.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pollster::block_on;

use super::hub::{Caller, Hub};
use super::rules::life::Event;
use super::store::{Act, Step};
use super::supervision::Term;
use super::types::time::{Millis, NEVER, Next};
use super::types::{MAX_BATCH, Status};
use super::{DelayQueue, Delivery, MessageId, QueueError};

/// However short the lease, a claim that was made less than this long ago is not stale.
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
    /// In a stored queue, the lease starts before the store answers. A future that is then neither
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
        block_on(self.receive_batch(max, Caller::Thread))
    }

    /// The async form of [`recv_batch`](Self::recv_batch). Dropping the future loses no message.
    ///
    /// # Errors
    ///
    /// As for [`recv`](Self::recv).
    pub async fn recv_batch_async(&self, max: usize) -> Result<Vec<Delivery<T>>, QueueError> {
        self.receive_batch(max, Caller::Future).await
    }

    #[inline(always)]
    fn shortcut(&self) -> Option<Delivery<T>> {
        let hub = self.hub();
        hub.check_open().ok()?;
        hub.store.claim_at_once().map(|record| Delivery::new(hub.clone(), record))
    }

    async fn receive_batch(
        &self,
        max: usize,
        caller: Caller,
    ) -> Result<Vec<Delivery<T>>, QueueError> {
        let (hub, max, mut at_once) = (self.hub(), max.min(MAX_BATCH), Vec::new());
        hub.check_open()?;
        hub.store.claim_some_at_once(max, &mut |record| {
            at_once.reserve(max - at_once.len());
            at_once.push(Delivery::new(hub.clone(), record));
        });
        if max == 0 || !at_once.is_empty() {
            return Ok(at_once);
        }
        self.receive(max, caller, Duration::MAX).await
    }

    async fn receive(
        &self,
        max: usize,
        caller: Caller,
        patience: Duration,
    ) -> Result<Vec<Delivery<T>>, QueueError> {
        let hub = self.hub();
        hub.wait_for(&hub.lobbies.receivers, caller, patience, || hub.claim(max, caller)).await
    }
}

impl<T> Hub<T> {
    /// Leases up to `max` messages that are due, without waiting for any.
    pub(super) async fn lease(
        self: &Arc<Self>,
        max: usize,
        caller: Caller,
    ) -> Result<Claim<T>, QueueError> {
        let look = self.look(Step::Claim { max: max.min(MAX_BATCH) }, caller).await?;
        let mut claim = Claim {
            deliveries: Vec::with_capacity(look.found.len()),
            next: if look.unplanned.is_empty() { look.next } else { Next::AT_ONCE },
            unplanned: look.unplanned,
            asked: look.asked,
            now: look.now,
        };
        for record in look.found {
            match &record.payload {
                Ok(payload) => {
                    let payload = payload.clone();
                    claim.deliveries.push(Delivery::new(self.clone(), record.map(|_| payload)));
                }
                Err(undecoded) => {
                    let event = self.settings.failure_to_decode(record.attempts);
                    // A decoder's error can quote the payload, so that stays out of the logs.
                    self.telemetry.settled(&record, event, None);
                    let error = Some(undecoded.error.clone());
                    drop(self.store.act(Act::on_lease(&record, event, error)));
                    claim.next = Next::AT_ONCE;
                }
            }
        }
        Ok(claim)
    }

    /// Makes a claim, plans the occurrences that it came across, and says when to look again.
    pub(super) async fn claim(
        self: &Arc<Self>,
        max: usize,
        caller: Caller,
    ) -> Result<(Vec<Delivery<T>>, Next), QueueError> {
        let mut claim = self.lease(max, caller).await?;
        if !claim.unplanned.is_empty() {
            self.try_to_plan(&claim.unplanned, caller).await;
        }
        // After a late answer, or in a future that was left unpolled, a message may be another's by now.
        if let Some(asked) = claim.asked {
            let now = self.wheel.now();
            for delivery in mem::take(&mut claim.deliveries) {
                if claim.term(&delivery, asked).at_least(SHORTEST_STALL).end().has_come(now) {
                    self.telemetry.settled(&delivery.record, Event::Release, None);
                    drop(delivery.settle(Event::Release));
                    claim.next = Next::AT_ONCE;
                } else {
                    claim.deliveries.push(delivery);
                }
            }
        }
        Ok((mem::take(&mut claim.deliveries), claim.next))
    }
}

/// What a claim has found.
pub(super) struct Claim<T> {
    /// No caller has seen them, so those that are dropped here cost no attempt.
    pub(super) deliveries: Vec<Delivery<T>>,
    /// The occurrences that it is for the claimant to plan.
    pub(super) unplanned: Vec<MessageId>,
    pub(super) next: Next,
    /// When the store was asked, unless it answered at once.
    pub(super) asked: Option<Instant>,
    /// The store's time.
    now: Millis,
}

impl<T> Claim<T> {
    /// What was left of a lease when the store looked. A server may hand over one that began earlier.
    pub(super) fn term(&self, delivery: &Delivery<T>, asked: Instant) -> Term {
        let left = match delivery.record.status {
            Status::Leased { until, .. } if until < NEVER => {
                Duration::from_millis(until.saturating_sub(self.now))
            }
            _ => Duration::MAX,
        };
        // The store rounds the end up, and its time down.
        Term { asked, span: left.min(delivery.hub.settings.lease) }
    }
}

impl<T> Drop for Claim<T> {
    fn drop(&mut self) {
        self.deliveries.drain(..).for_each(|delivery| drop(delivery.settle(Event::Release)));
    }
}
