//! Letting time pass in a test, on any store.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pollster::block_on;

use super::hub::Caller;
use super::store::Step;
use super::types::time;
use super::{DelayQueue, QueueError};

impl<T> DelayQueue<T> {
    /// Makes this queue behave as if `span` had passed, for all who share it. Needs the feature `test-util`.
    ///
    /// No clock moves. The queue's stored times move back instead, so this works on a server too, and a
    /// time that you then take from `SystemTime::now()` means what it says. Messages fall due or expire,
    /// and receivers wake. Leases lapse too, unless a [`Consumer`](super::Consumer) of this store is
    /// running on the queue, since that would have renewed them.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError, Store}};
    /// # let orders = DelayQueue::<String>::builder(&Wheel::new()).open(&Store::memory(), "orders")?;
    /// let time_to_pay = Duration::from_secs(30 * 60);
    /// orders.send(Message::new("close order 42".into()).after(time_to_pay))?;
    ///
    /// orders.advance(time_to_pay)?;
    /// assert!(orders.try_recv()?.is_some());
    /// # Ok::<(), QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Only the store can fail.
    pub fn advance(&self, span: Duration) -> Result<(), QueueError> {
        block_on(self.move_back(span, Caller::Thread))
    }

    /// The async form of [`advance`](Self::advance).
    ///
    /// # Errors
    ///
    /// As for `advance`.
    pub async fn advance_async(&self, span: Duration) -> Result<(), QueueError> {
        self.move_back(span, Caller::Future).await
    }

    async fn move_back(&self, span: Duration, caller: Caller) -> Result<(), QueueError> {
        let (hub, name) = (self.hub(), &self.hub().runs.name);
        // A due time is rounded up, so on a running clock it may lie a part of a millisecond beyond its delay.
        let is_running = hub.wheel.clock().manual().is_none() && !span.is_zero();
        let by = time::add(time::ceil(span), is_running.into());
        name.lead.fetch_add(by, SeqCst);
        let leases = name.consumers.load(SeqCst) == 0;
        hub.ask(Step::Advance { by, leases }, caller).await.map(drop)
    }
}
