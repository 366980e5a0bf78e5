//! Looking at the messages that have ended, and at who is consuming.

use pollster::block_on;

use super::hub::Caller;
use super::store::{Answer, Step, Target};
use super::types::{MAX_BATCH, Record, Status};
use super::{ConsumerInfo, Cursor, DelayQueue, Finished, MessageId, Page, QueueError};

#[allow(clippy::missing_errors_doc)] // Only the store can fail, as the type's docs say.
impl<T> DelayQueue<T> {
    /// Looks up a message in the queue's [history](super::QueueBuilder::history).
    pub fn history_of(&self, id: MessageId) -> Result<Option<Finished<T>>, QueueError> {
        Ok(block_on(self.recall(Some(Target::Id(id)), None, 1, Caller::Thread))?.items.pop())
    }

    /// The async form of [`history_of`](Self::history_of).
    pub async fn history_of_async(&self, id: MessageId) -> Result<Option<Finished<T>>, QueueError> {
        Ok(self.recall(Some(Target::Id(id)), None, 1, Caller::Future).await?.items.pop())
    }

    /// All messages in the history that had this key, oldest first.
    pub fn history_of_key(&self, key: &str) -> Result<Vec<Finished<T>>, QueueError> {
        block_on(self.recall_key(key, Caller::Thread))
    }

    /// The async form of [`history_of_key`](Self::history_of_key).
    pub async fn history_of_key_async(&self, key: &str) -> Result<Vec<Finished<T>>, QueueError> {
        self.recall_key(key, Caller::Future).await
    }

    /// Lists the history, newest first, in pages as [`list`](Self::list) does.
    pub fn list_history(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Page<Finished<T>>, QueueError> {
        block_on(self.recall(None, after, limit.clamp(1, MAX_BATCH), Caller::Thread))
    }

    /// Like [`list_history`](Self::list_history), for one key. That of a series may have very many.
    pub fn list_history_of_key(
        &self,
        key: &str,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Page<Finished<T>>, QueueError> {
        let key = Some(Target::Key(key.into()));
        block_on(self.recall(key, after, limit.clamp(1, MAX_BATCH), Caller::Thread))
    }

    /// The [`Consumer`](super::Consumer)s that are running on this queue, in any process. One that was
    /// killed is listed for another minute and a half.
    pub fn consumers(&self) -> Result<Vec<ConsumerInfo>, QueueError> {
        match block_on(self.hub().ask(Step::Consumers, Caller::Thread))? {
            Answer::Consumers(mut all) => {
                all.sort_by(|a, b| (&a.process, a.concurrency).cmp(&(&b.process, b.concurrency)));
                Ok(all)
            }
            other => Err(other.unexpected()),
        }
    }

    async fn recall_key(&self, key: &str, caller: Caller) -> Result<Vec<Finished<T>>, QueueError> {
        let (key, mut all, mut after) = (Target::Key(key.into()), Vec::new(), None);
        loop {
            let page = self.recall(Some(key.clone()), after, MAX_BATCH, caller).await?;
            all.extend(page.items);
            after = page.next;
            if after.is_none() {
                all.reverse();
                return Ok(all);
            }
        }
    }

    async fn recall(
        &self,
        of: Option<Target>,
        after: Option<Cursor>,
        limit: usize,
        caller: Caller,
    ) -> Result<Page<Finished<T>>, QueueError> {
        let step = Step::History { of, before: after.map(|cursor| cursor.rank), limit };
        let look = self.hub().look(step, caller).await?;
        let next = look.found.last().filter(|_| look.more).map(Record::cursor);
        let finished = |record: Record<_>| match record.status {
            Status::Finished { ending, ended } => Some(Finished { record, ending, ended }),
            _ => None,
        };
        Ok(Page { items: look.found.into_iter().filter_map(finished).collect(), next })
    }
}
