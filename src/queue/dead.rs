//! Reading, resending and removing dead letters.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use pollster::block_on;

use super::hub::{Caller, Hub};
use super::store::{Answer, Pile, Step};
use super::types::{Contents, MAX_BATCH, Record, Status};
use super::{Cursor, DeadLetter, DeadReason, DelayQueue, MessageId, Page, QueueError};

/// How many dead letters a watch reads at a time.
const READ_AHEAD: usize = 32;

#[allow(clippy::missing_errors_doc)] // Only the store can fail, as the type's docs say.
impl<T> DelayQueue<T> {
    /// Lists the dead letters, oldest first, in pages as [`list`](Self::list) does.
    pub fn list_dead(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Page<DeadLetter<T>>, QueueError> {
        self.page(Pile::Dead, after, limit, |record, _| letter(record))
    }

    /// The dead letter that [`list_dead`](Self::list_dead) would give last. It reads only a few of the others.
    pub fn newest_dead(&self) -> Result<Option<DeadLetter<T>>, QueueError> {
        // A store lists forwards only, so this gallops past the last rank and then bisects.
        let (mut newest, mut stride, mut ceiling) = (None::<DeadLetter<T>>, 1u64, u64::MAX);
        loop {
            let floor = newest.as_ref().map(|letter| letter.record.rank);
            if floor >= Some(ceiling) {
                return Ok(newest);
            }
            let probe = floor.map(|floor| floor + stride.min((ceiling - floor) / 2));
            let mut page = self.list_dead(probe.map(Cursor::behind), 1)?;
            match (page.items.pop(), probe) {
                (Some(last), _) if page.next.is_none() => return Ok(Some(last)),
                (Some(later), _) => (newest, stride) = (Some(later), stride.saturating_mul(8)),
                (None, Some(probe)) => ceiling = probe,
                (None, None) => return Ok(None),
            }
        }
    }

    /// Watches the dead letters: first those that are kept now, then each as it arrives.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DeadReason, DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// let mut watch = queue.watch_dead();
    /// queue.send(Message::new("nonsense"))?;
    /// queue.recv()?.with_error("no such order").reject()?;
    ///
    /// let letter = watch.recv()?;
    /// assert_eq!(letter.reason(), DeadReason::Rejected);
    /// assert_eq!(letter.last_error(), Some("no such order"));
    /// # Ok::<(), QueueError>(())
    /// ```
    #[must_use]
    pub fn watch_dead(&self) -> DeadWatch<T> {
        DeadWatch { hub: self.hub().clone(), after: None, unread: VecDeque::new() }
    }

    /// Turns a dead letter into a new message that is due now, with the same payload, key, headers, group,
    /// chain and time to live, and no attempt used. Returns the new id, or `None` if there is no such letter.
    /// If it was an occurrence of a series, the series keeps the key and the message has none.
    ///
    /// # Errors
    ///
    /// [`QueueError::Duplicate`], [`QueueError::Full`] or [`QueueError::Closed`], as for
    /// [`send`](Self::send). The dead letter then stays.
    pub fn resend_dead(&self, id: MessageId) -> Result<Option<MessageId>, QueueError> {
        block_on(self.resend_letter(id, Caller::Thread))
    }

    /// The async form of [`resend_dead`](Self::resend_dead).
    pub async fn resend_dead_async(&self, id: MessageId) -> Result<Option<MessageId>, QueueError> {
        self.resend_letter(id, Caller::Future).await
    }

    /// [Resends](Self::resend_dead) each dead letter, and returns a result for each id, in order. In a
    /// stored queue up to 1,000 share a commit or a round trip.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// # queue.send(Message::new("report"))?;
    /// # queue.recv()?.reject()?;
    /// let letters = queue.list_dead(None, 1000)?.items;
    /// for result in queue.resend_batch(letters.iter().map(|letter| letter.id())) {
    ///     result?;
    /// }
    /// assert_eq!(queue.stats()?.dead, 0);
    /// # Ok::<(), QueueError>(())
    /// ```
    #[must_use = "some letters may have been refused"]
    pub fn resend_batch(
        &self,
        ids: impl IntoIterator<Item = MessageId>,
    ) -> Vec<Result<Option<MessageId>, QueueError>> {
        block_on(self.resend_letters(Vec::from_iter(ids), Caller::Thread))
    }

    /// The async form of [`resend_batch`](Self::resend_batch).
    #[must_use = "some letters may have been refused"]
    pub async fn resend_batch_async(
        &self,
        ids: impl IntoIterator<Item = MessageId>,
    ) -> Vec<Result<Option<MessageId>, QueueError>> {
        self.resend_letters(Vec::from_iter(ids), Caller::Future).await
    }

    /// Removes a dead letter. Returns whether it was there.
    pub fn remove_dead(&self, id: MessageId) -> Result<bool, QueueError> {
        block_on(self.remove_letter(id, Caller::Thread))
    }

    /// The async form of [`remove_dead`](Self::remove_dead).
    pub async fn remove_dead_async(&self, id: MessageId) -> Result<bool, QueueError> {
        self.remove_letter(id, Caller::Future).await
    }

    /// Removes every dead letter, and returns how many.
    pub fn purge_dead(&self) -> Result<u64, QueueError> {
        self.purge_pile(Pile::Dead)
    }

    async fn resend_letter(
        &self,
        id: MessageId,
        caller: Caller,
    ) -> Result<Option<MessageId>, QueueError> {
        self.hub().check_open()?;
        match self.hub().ask(Step::Resend(id), caller).await? {
            Answer::Resent(new) => Ok(new),
            other => Err(other.unexpected()),
        }
    }

    async fn resend_letters(
        &self,
        ids: Vec<MessageId>,
        caller: Caller,
    ) -> Vec<Result<Option<MessageId>, QueueError>> {
        let (hub, mut results) = (self.hub(), Vec::with_capacity(ids.len()));
        for part in ids.chunks(MAX_BATCH) {
            let go_on = match results.last() {
                // Each further part would wait out a timeout of its own.
                Some(Err(error)) if QueueError::is_unreachable(error) => Err(error.clone()),
                _ => hub.check_open(),
            };
            if let Err(error) = go_on {
                results.resize(ids.len(), Err(error));
                break;
            }
            let replies = Vec::from_iter(part.iter().map(|&id| hub.store.submit(Step::Resend(id))));
            for (&id, reply) in part.iter().zip(replies) {
                results.push(match caller.wait(reply).await {
                    Ok(Answer::Resent(new)) => Ok(new),
                    Ok(_) => self.resend_letter(id, caller).await,
                    Err(error) => Err(error),
                });
            }
            caller.take_a_breath().await;
        }
        results
    }

    async fn remove_letter(&self, id: MessageId, caller: Caller) -> Result<bool, QueueError> {
        match self.hub().ask(Step::RemoveDead(id), caller).await? {
            Answer::Removed(removed) => Ok(removed),
            other => Err(other.unexpected()),
        }
    }
}

/// Reads a queue's dead letters in the order of their arrival, without removing them.
///
/// Each watch sees each letter once, unless the letter is removed or dropped before the watch gets to
/// it. Made by [`DelayQueue::watch_dead`].
///
/// # Errors
///
/// Each receive fails with [`QueueError::Closed`] once the queue is closed.
pub struct DeadWatch<T> {
    hub: Arc<Hub<T>>,
    after: Option<Cursor>,
    unread: VecDeque<Record<Contents<T>>>,
}

#[allow(clippy::missing_errors_doc)] // They stand once, on the type.
impl<T> DeadWatch<T> {
    /// Waits for the next dead letter.
    pub fn recv(&mut self) -> Result<DeadLetter<T>, QueueError> {
        self.recv_timeout(Duration::MAX)?.ok_or(QueueError::Closed)
    }

    /// The async form of [`recv`](Self::recv). Dropping the future skips no letter.
    pub async fn recv_async(&mut self) -> Result<DeadLetter<T>, QueueError> {
        self.read(Caller::Future, Duration::MAX).await?.ok_or(QueueError::Closed)
    }

    /// The next dead letter, if one has arrived.
    pub fn try_recv(&mut self) -> Result<Option<DeadLetter<T>>, QueueError> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Like [`recv`](Self::recv), but returns `None` after `timeout` on the wheel's clock.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<DeadLetter<T>>, QueueError> {
        block_on(self.read(Caller::Thread, timeout))
    }

    async fn read(
        &mut self,
        caller: Caller,
        patience: Duration,
    ) -> Result<Option<DeadLetter<T>>, QueueError> {
        let (hub, after) = (&self.hub, self.after);
        hub.check_open()?;
        if self.unread.is_empty() {
            let look = || async move {
                let step = Step::List { pile: Pile::Dead, after, limit: READ_AHEAD };
                hub.look(step, caller).await.map(|look| (look.found, look.next))
            };
            self.unread = hub.wait_for(&hub.lobbies.watchers, caller, patience, look).await?.into();
        }
        self.after = self.unread.front().map(Record::cursor).or(after);
        Ok(self.unread.pop_front().map(letter))
    }
}

fn letter<T>(record: Record<Contents<T>>) -> DeadLetter<T> {
    let (reason, died) = match record.status {
        Status::Dead { reason, died } => (reason, died),
        _ => (DeadReason::Undecodable, 0),
    };
    DeadLetter { record, reason, died }
}

impl<T> fmt::Debug for DeadWatch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadWatch").field("after", &self.after).finish_non_exhaustive()
    }
}
