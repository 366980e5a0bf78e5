//! Finding, moving and removing messages that wait.

use super::rules::MAX_BATCH;
use super::store::{Pile, Reply, Target};
use super::{Cursor, DelayQueue, Due, MessageId, MessageInfo, Page, QueueError, QueueStats};

/// What came of cancelling or rescheduling a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The message was waiting, and has been removed or moved.
    Done,
    /// A consumer holds the message. Nothing has changed.
    InFlight,
    /// No such message is live: it was acknowledged or cancelled, is dead, or never was.
    Unknown,
}

#[allow(clippy::missing_errors_doc)] // Only the store can fail, as the type's docs say.
impl<T> DelayQueue<T> {
    /// Removes a message that is delayed or ready. In memory this takes O(1).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, Outcome, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let id = queue.send(Message::new("close it").after(Duration::from_secs(1800)))?;
    /// assert_eq!(queue.cancel(id)?, Outcome::Done);
    /// assert_eq!(queue.cancel(id)?, Outcome::Unknown);
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn cancel(&self, id: MessageId) -> Result<Outcome, QueueError> {
        self.shared().store.cancel(Target::Id(id)).wait()
    }

    /// The async form of [`cancel`](Self::cancel).
    pub async fn cancel_async(&self, id: MessageId) -> Result<Outcome, QueueError> {
        self.shared().store.cancel(Target::Id(id)).get().await
    }

    /// [Cancels](Self::cancel) the message that has this key.
    pub fn cancel_key(&self, key: &str) -> Result<Outcome, QueueError> {
        self.shared().store.cancel(Target::Key(key)).wait()
    }

    /// The async form of [`cancel_key`](Self::cancel_key).
    pub async fn cancel_key_async(&self, key: &str) -> Result<Outcome, QueueError> {
        self.shared().store.cancel(Target::Key(key)).get().await
    }

    /// Gives a message that is delayed or ready a new due time: a `Duration` from now, or a
    /// `SystemTime`. It keeps its id and attempts; its time to live counts from the new time.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let id = queue.send(Message::new("report").after(Duration::from_secs(3600)))?;
    /// queue.reschedule(id, Duration::ZERO)?;
    /// queue.recv()?.ack()?;
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn reschedule(&self, id: MessageId, due: impl Into<Due>) -> Result<Outcome, QueueError> {
        self.move_to(Target::Id(id), due.into()).wait()
    }

    /// The async form of [`reschedule`](Self::reschedule).
    pub async fn reschedule_async(
        &self,
        id: MessageId,
        due: impl Into<Due>,
    ) -> Result<Outcome, QueueError> {
        self.move_to(Target::Id(id), due.into()).get().await
    }

    /// [Reschedules](Self::reschedule) the message that has this key.
    pub fn reschedule_key(&self, key: &str, due: impl Into<Due>) -> Result<Outcome, QueueError> {
        self.move_to(Target::Key(key), due.into()).wait()
    }

    /// The async form of [`reschedule_key`](Self::reschedule_key).
    pub async fn reschedule_key_async(
        &self,
        key: &str,
        due: impl Into<Due>,
    ) -> Result<Outcome, QueueError> {
        self.move_to(Target::Key(key), due.into()).get().await
    }

    /// Looks up a live message: one that is delayed, ready or leased.
    pub fn get(&self, id: MessageId) -> Result<Option<MessageInfo<T>>, QueueError> {
        self.shared().store.get(Target::Id(id)).wait()
    }

    /// The async form of [`get`](Self::get).
    pub async fn get_async(&self, id: MessageId) -> Result<Option<MessageInfo<T>>, QueueError> {
        self.shared().store.get(Target::Id(id)).get().await
    }

    /// Looks up the live message that has this key.
    pub fn get_key(&self, key: &str) -> Result<Option<MessageInfo<T>>, QueueError> {
        self.shared().store.get(Target::Key(key)).wait()
    }

    /// The async form of [`get_key`](Self::get_key).
    pub async fn get_key_async(&self, key: &str) -> Result<Option<MessageInfo<T>>, QueueError> {
        self.shared().store.get(Target::Key(key)).get().await
    }

    /// Lists the delayed and ready messages in the order of delivery, from the start or `after` a
    /// page. `limit` is brought into the range 1 to 1,000.
    ///
    /// In memory, each page takes a pass over the whole queue, during which other calls go on.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// # queue.send(Message::new("report"))?;
    /// let mut after = None;
    /// loop {
    ///     let page = queue.list(after, 100)?;
    ///     for message in &page.items {
    ///         println!("{} is due at {:?}", message.id(), message.due());
    ///     }
    ///     after = page.next;
    ///     if after.is_none() {
    ///         break;
    ///     }
    /// }
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn list(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Page<MessageInfo<T>>, QueueError> {
        let limit = limit.clamp(1, MAX_BATCH);
        Ok(Page::new(self.shared().store.list(after, limit + 1).wait()?, limit))
    }

    /// Removes every delayed and ready message, and returns how many. Leased messages and dead letters
    /// stay. It works in slices, so a message that is sent meanwhile may stay or go.
    pub fn purge(&self) -> Result<u64, QueueError> {
        self.purge_pile(Pile::Waiting)
    }

    /// Counts the messages in each state, as of now.
    pub fn stats(&self) -> Result<QueueStats, QueueError> {
        self.shared().store.stats().wait()
    }

    /// The async form of [`stats`](Self::stats).
    pub async fn stats_async(&self) -> Result<QueueStats, QueueError> {
        self.shared().store.stats().get().await
    }

    fn move_to(&self, target: Target<&str>, due: Due) -> Reply<Result<Outcome, QueueError>> {
        self.shared().store.reschedule(target, due)
    }

    pub(super) fn purge_pile(&self, pile: Pile) -> Result<u64, QueueError> {
        let mut total = 0;
        loop {
            let purged = self.shared().store.purge(pile).wait()?;
            total += purged.count;
            if !purged.more {
                return Ok(total);
            }
        }
    }
}
