//! Looking at live messages, which changes no message's fate.

use std::time::SystemTime;

use pollster::block_on;

use super::hub::Caller;
use super::rules::life::Event;
use super::rules::slots;
use super::store::{Pile, Step, Target};
use super::types::time::{self, Millis};
use super::types::{Contents, MAX_BATCH, Notes, Record, Status};
use super::{
    Cursor, DelayQueue, MessageId, MessageInfo, MessageState, Page, QueueError, QueueStats,
};

#[allow(clippy::missing_errors_doc)] // Only the store can fail, as the type's docs say.
impl<T> DelayQueue<T> {
    /// Looks up a live message: one that is delayed, ready or leased.
    pub fn get(&self, id: MessageId) -> Result<Option<MessageInfo<T>>, QueueError> {
        block_on(self.find(Target::Id(id), Caller::Thread))
    }

    /// The async form of [`get`](Self::get).
    pub async fn get_async(&self, id: MessageId) -> Result<Option<MessageInfo<T>>, QueueError> {
        self.find(Target::Id(id), Caller::Future).await
    }

    /// Looks up the live message that has this key.
    pub fn get_key(&self, key: &str) -> Result<Option<MessageInfo<T>>, QueueError> {
        block_on(self.find(Target::Key(key.into()), Caller::Thread))
    }

    /// The async form of [`get_key`](Self::get_key).
    pub async fn get_key_async(&self, key: &str) -> Result<Option<MessageInfo<T>>, QueueError> {
        self.find(Target::Key(key.into()), Caller::Future).await
    }

    /// Lists the delayed and ready messages in the order of delivery, from the start or `after` a
    /// page. `limit` is brought into the range 1 to 1,000.
    ///
    /// In memory, the first page takes a pass over the whole queue, during which other calls go on.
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
        self.page(Pile::Waiting, after, limit, |record, now| self.info(record, now))
    }

    /// Lists the delayed messages, in pages as [`list`](Self::list) does. It starts behind the
    /// ready ones, so a backlog does not slow it.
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
    pub fn list_delayed(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Page<MessageInfo<T>>, QueueError> {
        let after = if after.is_some() { after } else { self.end_of_due(|now| now)? };
        let mut page = self.list(after, limit)?;
        page.items.retain(|message| message.state() == MessageState::Delayed);
        Ok(page)
    }

    /// The page of [`list`](Self::list) that starts with the first message due at `time` or later. Those
    /// before it do not slow it. Give its `next` to `list`.
    ///
    /// ```
    /// # use std::time::{Duration, SystemTime};
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let day = Duration::from_secs(86_400);
    /// queue.send(Message::new("today"))?;
    /// let later = queue.send(Message::new("in two days").after(2 * day))?;
    /// assert_eq!(queue.list_from(SystemTime::now() + day, 1)?.items[0].id(), later);
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn list_from(
        &self,
        time: SystemTime,
        limit: usize,
    ) -> Result<Page<MessageInfo<T>>, QueueError> {
        let time = time::ceil(time::since_epoch(time));
        let after = match time.checked_sub(1) {
            Some(before) => self.end_of_due(|_| before)?,
            None => None,
        };
        self.list(after, limit)
    }

    /// Lists the leased messages by the end of their leases, in pages as [`list`](Self::list) does.
    /// One whose lease is extended meanwhile may be listed again.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let id = queue.send(Message::new("report"))?;
    /// let _delivery = queue.recv()?;
    /// let page = queue.list_leased(None, 100)?;
    /// assert_eq!(page.items[0].id(), id);
    /// assert!(page.items[0].leased_until().is_some());
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn list_leased(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Page<MessageInfo<T>>, QueueError> {
        self.page(Pile::Leased, after, limit, |record, now| self.info(record, now))
    }

    /// Lists the present occurrence of each [series](Self::recur), in pages as [`list`](Self::list)
    /// does. A series that moves on meanwhile may be listed again.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, QueueError, Recurrence}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let hourly = Recurrence::every(Duration::from_secs(3600));
    /// queue.recur("sweep", "remove old baskets", hourly.clone())?;
    /// let page = queue.list_series(None, 100)?;
    /// assert_eq!((page.items[0].key(), page.items[0].recurrence()), (Some("sweep"), Some(hourly)));
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn list_series(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Page<MessageInfo<T>>, QueueError> {
        self.page(Pile::Series, after, limit, |record, now| self.info(record, now))
    }

    /// Counts the messages in each state, as of now. After a mass expiry that takes a while, during
    /// which other calls go on.
    pub fn stats(&self) -> Result<QueueStats, QueueError> {
        block_on(self.hub().count(Caller::Thread))
    }

    /// The async form of [`stats`](Self::stats).
    pub async fn stats_async(&self) -> Result<QueueStats, QueueError> {
        self.hub().count(Caller::Future).await
    }

    async fn find(
        &self,
        target: Target,
        caller: Caller,
    ) -> Result<Option<MessageInfo<T>>, QueueError> {
        let mut look = self.hub().look(Step::Get(target), caller).await?;
        Ok(look.found.pop().map(|record| self.info(record, look.now)))
    }

    /// A cursor behind all that is due by a time, if anything is. Only the store knows the present time.
    fn end_of_due(&self, by: impl FnOnce(Millis) -> Millis) -> Result<Option<Cursor>, QueueError> {
        let step = Step::List { pile: Pile::Waiting, after: None, limit: 1 };
        let look = block_on(self.hub().look(step, Caller::Thread))?;
        let Some(first) = look.found.first() else { return Ok(None) };
        // A waiting message's rank is its due time, on the store's clock.
        Ok(by(look.now).checked_sub(first.due).map(|waited| Cursor::behind(first.rank + waited)))
    }

    pub(super) fn page<I>(
        &self,
        pile: Pile,
        after: Option<Cursor>,
        limit: usize,
        item: impl Fn(Record<Contents<T>>, Millis) -> I,
    ) -> Result<Page<I>, QueueError> {
        let step = Step::List { pile, after, limit: limit.clamp(1, MAX_BATCH) };
        let look = block_on(self.hub().look(step, Caller::Thread))?;
        let next = look.found.last().filter(|_| look.more).map(Record::cursor);
        Ok(Page {
            items: look.found.into_iter().map(|record| item(record, look.now)).collect(),
            next,
        })
    }

    fn info(&self, mut record: Record<Contents<T>>, now: Millis) -> MessageInfo<T> {
        // An occurrence that is stored without its slot is shown with the one that it will get.
        if let Some(Event::Plan(Some(slot))) =
            slots::plan(record.notes(), now, self.hub().runs.name.lead())
        {
            record.due = slot;
            Notes::edit(&mut record.notes).slot = Some(slot);
        }
        let state = match record.status {
            Status::Leased { .. } => MessageState::Leased,
            _ if record.due <= now => MessageState::Ready,
            _ => MessageState::Delayed,
        };
        MessageInfo { record, state }
    }
}
