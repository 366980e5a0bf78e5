//! Calls that are a part of the caller's own transaction.

mod ack;
mod driver;
mod visit;

use std::fmt;

pub use self::ack::DeliveryWithin;
pub use self::driver::{AsyncTransaction, Transaction};
use super::manage::outcome;
use super::rules::admit::Intent;
use super::rules::life::Event;
use super::store::dispatch::{Answered, encode};
use super::store::{Act, Acted, Answer, Sent, Step, Target};
use super::{
    DelayQueue, Due, Message, MessageId, Outcome, Payload, QueueError, Replaced, SendError,
};

/// A queue's calls, as a part of your transaction. Made by [`DelayQueue::within`].
///
/// # Errors
///
/// Each call has the results and errors of the queue's own, and a refusal leaves the transaction usable.
/// It also fails with [`QueueError::InvalidArgument`] unless the transaction is in the database that holds
/// the queue, and with [`QueueError::Store`] if your driver fails. After that, or if you drop a call's
/// future, roll back.
#[must_use = "this does nothing by itself"]
pub struct Within<'a, T, X> {
    queue: &'a DelayQueue<T>,
    transaction: X,
}

impl<T: Payload> DelayQueue<T> {
    /// Makes calls that take effect if `transaction` commits, and not otherwise. The queue must be in
    /// PostgreSQL, or in SQLite beside your own tables.
    ///
    /// Blocking calls take a [`Transaction`], and async ones an [`AsyncTransaction`].
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")] {
    /// # use std::time::Duration;
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, Store}};
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("shop.db").display().to_string();
    /// let store = Store::builder().sqlite_in_app_file().open(&path)?;
    /// let timeouts = DelayQueue::<String>::builder(&Wheel::new()).open(&store, "timeouts")?;
    /// let mut shop = rusqlite::Connection::open(&path)?;
    /// # shop.execute("CREATE TABLE orders (id)", [])?;
    ///
    /// let tx = shop.transaction()?;
    /// tx.execute("INSERT INTO orders VALUES (42)", [])?;
    /// let timeout = Message::new("close order 42".into()).after(Duration::from_secs(1800));
    /// timeouts.within(&tx).send(timeout.key("order-42"))?;
    /// tx.commit()?;
    /// # }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn within<X>(&self, transaction: X) -> Within<'_, T, X> {
        Within { queue: self, transaction }
    }
}

#[allow(clippy::missing_errors_doc)] // They stand once, on the type.
impl<T: Payload, X> Within<'_, T, X> {
    /// [`DelayQueue::send`], when the transaction commits.
    pub fn send<D>(&mut self, message: Message<T>) -> Result<MessageId, SendError<T>>
    where
        X: Transaction<D>,
    {
        self.insert(message, Intent::Send).map(|sent| sent.id)
    }

    /// The async form of [`send`](Self::send).
    pub async fn send_async<D>(&mut self, message: Message<T>) -> Result<MessageId, SendError<T>>
    where
        X: AsyncTransaction<D>,
    {
        self.insert_async(message, Intent::Send).await.map(|sent| sent.id)
    }

    /// [`DelayQueue::replace`], when the transaction commits.
    pub fn replace<D>(&mut self, message: Message<T>) -> Result<Replaced, SendError<T>>
    where
        X: Transaction<D>,
    {
        self.insert(message, Intent::Replace)
    }

    /// The async form of [`replace`](Self::replace).
    pub async fn replace_async<D>(&mut self, message: Message<T>) -> Result<Replaced, SendError<T>>
    where
        X: AsyncTransaction<D>,
    {
        self.insert_async(message, Intent::Replace).await
    }

    /// [`DelayQueue::debounce`], when the transaction commits.
    pub fn debounce<D>(&mut self, message: Message<T>) -> Result<Replaced, SendError<T>>
    where
        X: Transaction<D>,
    {
        self.insert(message, Intent::Debounce)
    }

    /// The async form of [`debounce`](Self::debounce).
    pub async fn debounce_async<D>(&mut self, message: Message<T>) -> Result<Replaced, SendError<T>>
    where
        X: AsyncTransaction<D>,
    {
        self.insert_async(message, Intent::Debounce).await
    }

    /// [`DelayQueue::cancel_key`], when the transaction commits.
    pub fn cancel_key<D>(&mut self, key: &str) -> Result<Outcome, QueueError>
    where
        X: Transaction<D>,
    {
        let step = on_key(key, Event::Cancel);
        acted(visit::blocking(self.queue.hub(), &mut self.transaction, step)).map(outcome)
    }

    /// The async form of [`cancel_key`](Self::cancel_key).
    pub async fn cancel_key_async<D>(&mut self, key: &str) -> Result<Outcome, QueueError>
    where
        X: AsyncTransaction<D>,
    {
        let step = on_key(key, Event::Cancel);
        acted(visit::awaiting(self.queue.hub(), &mut self.transaction, step).await).map(outcome)
    }

    /// [`DelayQueue::reschedule_key`], when the transaction commits.
    pub fn reschedule_key<D>(
        &mut self,
        key: &str,
        due: impl Into<Due>,
    ) -> Result<Outcome, QueueError>
    where
        X: Transaction<D>,
    {
        let step = on_key(key, Event::Reschedule(due.into()));
        acted(visit::blocking(self.queue.hub(), &mut self.transaction, step)).map(outcome)
    }

    /// The async form of [`reschedule_key`](Self::reschedule_key).
    pub async fn reschedule_key_async<D>(
        &mut self,
        key: &str,
        due: impl Into<Due>,
    ) -> Result<Outcome, QueueError>
    where
        X: AsyncTransaction<D>,
    {
        let step = on_key(key, Event::Reschedule(due.into()));
        acted(visit::awaiting(self.queue.hub(), &mut self.transaction, step).await).map(outcome)
    }

    fn insert<D>(&mut self, message: Message<T>, intent: Intent) -> Sent<T>
    where
        X: Transaction<D>,
    {
        let (message, step) = self.draft(message, intent)?;
        self.queue
            .count(sent(message, visit::blocking(self.queue.hub(), &mut self.transaction, step)))
    }

    async fn insert_async<D>(&mut self, message: Message<T>, intent: Intent) -> Sent<T>
    where
        X: AsyncTransaction<D>,
    {
        let (message, step) = self.draft(message, intent)?;
        self.queue.count(sent(
            message,
            visit::awaiting(self.queue.hub(), &mut self.transaction, step).await,
        ))
    }

    fn draft(
        &self,
        message: Message<T>,
        intent: Intent,
    ) -> Result<(Message<T>, Step), SendError<T>> {
        let (message, terms) = self.queue.check(message, intent)?;
        match encode(&message, terms) {
            Ok(draft) => Ok((message, Step::Insert(vec![draft]))),
            Err(reason) => Err(SendError::new(reason, message)),
        }
    }
}

fn on_key(key: &str, event: Event) -> Step {
    Step::Act(Act::new(Target::Key(key.into()), event))
}

fn sent<T>(message: Message<T>, answer: Answered) -> Sent<T> {
    let result = answer.and_then(|answer| match answer {
        Answer::Inserted(mut results) if results.len() == 1 => results.swap_remove(0),
        other => Err(other.unexpected()),
    });
    result.map_err(|reason| SendError::new(reason, message))
}

fn acted(answer: Answered) -> Result<Acted, QueueError> {
    match answer? {
        Answer::Acted(acted) => Ok(acted),
        other => Err(other.unexpected()),
    }
}

impl<T, X> fmt::Debug for Within<'_, T, X> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Within").field("queue", self.queue).finish_non_exhaustive()
    }
}
