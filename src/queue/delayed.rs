//! Listing what is yet to fall due, without reading through a backlog.

use pollster::block_on;

use super::shared::Caller;
use super::store::{Pile, Step};
use super::{Cursor, DelayQueue, MessageId, MessageInfo, MessageState, Page, QueueError};

impl<T> DelayQueue<T> {
    /// Lists the delayed messages, in pages as [`list`](Self::list) does. It does not read the ready
    /// ones before them, however many those are.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// queue.send(Message::new("now"))?;
    /// let later = queue.send(Message::new("later").after(Duration::from_secs(3600)))?;
    /// assert_eq!(queue.list_delayed(None, 1)?.items[0].id(), later);
    /// # Ok::<(), QueueError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub fn list_delayed(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Page<MessageInfo<T>>, QueueError> {
        let after = if after.is_some() { after } else { self.end_of_ready()? };
        let mut page = self.list(after, limit)?;
        page.items.retain(|message| message.state() == MessageState::Delayed);
        Ok(page)
    }

    /// The place behind all ready messages, if there are any. Only the store knows its time.
    fn end_of_ready(&self) -> Result<Option<Cursor>, QueueError> {
        let step = Step::List { pile: Pile::Waiting, after: None, limit: 1 };
        let look = block_on(self.shared().look(step, Caller::Thread))?;
        let id = MessageId { serial: i64::MAX.unsigned_abs(), slot: 0 };
        let Some(first) = look.found.first() else { return Ok(None) };
        // A waiting message's rank is its due time, on the store's clock.
        Ok(look.now.checked_sub(first.due).map(|waited| Cursor { rank: first.rank + waited, id }))
    }
}
