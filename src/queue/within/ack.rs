use std::fmt;

use super::{AsyncTransaction, Transaction, acted, visit};
use crate::queue::rules::life::Event;
use crate::queue::store::dispatch::Answered;
use crate::queue::store::{Act, Step};
use crate::queue::{Delivery, QueueError};

/// A delivery's acknowledgement, as a part of your transaction. Made by [`Delivery::within`].
#[must_use = "this does nothing by itself"]
pub struct DeliveryWithin<'a, T, X> {
    delivery: &'a Delivery<T>,
    transaction: X,
}

impl<T> Delivery<T> {
    /// Lets the handler's writes and its acknowledgement commit together, so that they happen exactly
    /// once. `transaction` is as for [`DelayQueue::within`](crate::queue::DelayQueue::within).
    ///
    /// If the transaction commits, the message is gone, and needs no other settling. If it does not, the
    /// message is still held: settle it as usual, or acknowledge it in another transaction. A
    /// [`Consumer`](crate::queue::Consumer) retries it then, even if the handler returns `Ok`.
    pub fn within<X>(&self, transaction: X) -> DeliveryWithin<'_, T, X> {
        DeliveryWithin { delivery: self, transaction }
    }
}

impl<T, X> DeliveryWithin<'_, T, X> {
    /// Removes the message when the transaction commits.
    ///
    /// # Errors
    ///
    /// [`QueueError::LeaseLost`] if the lease has lapsed or the message was revoked: roll back, for
    /// another consumer may have it. Otherwise as for [`Within`](super::Within).
    pub fn ack<D>(mut self) -> Result<(), QueueError>
    where
        X: Transaction<D>,
    {
        let step = self.step();
        let answer = visit::blocking(&self.delivery.hub, &mut self.transaction, step);
        self.confirm(answer)
    }

    /// The async form of [`ack`](Self::ack).
    ///
    /// # Errors
    ///
    /// As for `ack`.
    pub async fn ack_async<D>(mut self) -> Result<(), QueueError>
    where
        X: AsyncTransaction<D>,
    {
        let step = self.step();
        let answer = visit::awaiting(&self.delivery.hub, &mut self.transaction, step).await;
        self.confirm(answer)
    }

    fn step(&self) -> Step {
        Step::Act(Act::on_lease(&self.delivery.record, Event::Ack, None))
    }

    /// The next receiver plans a series' successor, which nobody else can see before the commit.
    fn confirm(&self, answer: Answered) -> Result<(), QueueError> {
        if !acted(answer)?.applied(Event::Ack) {
            return Err(QueueError::LeaseLost);
        }
        self.delivery.note_ack_within();
        Ok(())
    }
}

impl<T, X> fmt::Debug for DeliveryWithin<'_, T, X> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeliveryWithin").field("id", &self.delivery.id()).finish_non_exhaustive()
    }
}
