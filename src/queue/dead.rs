//! Dead letters: messages that the queue has given up on.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::delay_queue::Shared;
use super::info::Contents;
use super::rules::MAX_BATCH;
use super::store::{Pile, Record};
use super::time::{self, Millis};
use super::wait::{Caller, block_on};
use super::{Cursor, DelayQueue, MessageId, Page, QueueError};

/// How many dead letters a watch reads at a time.
const READ_AHEAD: usize = 32;

/// Why a message became a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeadReason {
    /// A consumer [rejected](super::Delivery::reject) it.
    Rejected,
    /// Its time to live ran out.
    Expired,
    /// It made room for a newer message in a full queue.
    OverLength,
    /// Its last attempt failed.
    OutOfAttempts,
    /// Its stored payload cannot be decoded.
    Undecodable,
}

impl DeadReason {
    /// The name under which the stores keep it, which must never change.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::OverLength => "over length",
            Self::OutOfAttempts => "out of attempts",
            Self::Undecodable => "undecodable",
        }
    }

    /// A name that is not known is a damaged record.
    pub(super) fn from_name(name: &str) -> Self {
        let known = [Self::Rejected, Self::Expired, Self::OverLength, Self::OutOfAttempts];
        known.into_iter().find(|reason| reason.name() == name).unwrap_or(Self::Undecodable)
    }
}

impl fmt::Display for DeadReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A message that will not be delivered unless it is [sent again](DelayQueue::resend_dead).
#[derive(Debug)]
pub struct DeadLetter<T> {
    pub(super) record: Record<Contents<T>>,
    pub(super) reason: DeadReason,
    pub(super) died: Millis,
}

impl<T> DeadLetter<T> {
    /// The id that the message had.
    #[must_use]
    pub fn id(&self) -> MessageId {
        self.record.id
    }

    /// The key that the message had. Another message may have it by now.
    #[must_use]
    pub fn key(&self) -> Option<&str> {
        self.record.key.as_deref()
    }

    /// The payload, or `None` if it is stored and cannot be decoded.
    #[must_use]
    pub fn payload(&self) -> Option<&T> {
        self.record.payload.as_deref().ok()
    }

    /// The stored bytes of a payload that cannot be decoded.
    #[must_use]
    pub fn undecoded(&self) -> Option<&[u8]> {
        self.record.payload.as_ref().err().map(Vec::as_slice)
    }

    /// Why it died.
    #[must_use]
    pub fn reason(&self) -> DeadReason {
        self.reason
    }

    /// How often it was delivered.
    #[must_use]
    pub fn attempts(&self) -> u32 {
        self.record.attempts
    }

    /// The last error that an attempt left.
    #[must_use]
    pub fn last_error(&self) -> Option<&str> {
        self.record.last_error.as_deref()
    }

    /// When it died.
    #[must_use]
    pub fn died_at(&self) -> SystemTime {
        time::system_time(self.died)
    }
}

#[allow(clippy::missing_errors_doc)] // Only the store can fail, as the type's docs say.
impl<T> DelayQueue<T> {
    /// Lists the dead letters, oldest first, in pages as [`list`](Self::list) does.
    pub fn list_dead(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Page<DeadLetter<T>>, QueueError> {
        let limit = limit.clamp(1, MAX_BATCH);
        Ok(Page::new(self.shared().store.list_dead(after, limit + 1).wait()?, limit))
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
        DeadWatch { shared: self.shared().clone(), after: None, unread: VecDeque::new() }
    }

    /// Turns a dead letter into a new message that is due now, with the same payload, key and time to
    /// live, and all its attempts before it. Returns the new id, or `None` if there is no such letter.
    ///
    /// # Errors
    ///
    /// [`QueueError::Duplicate`], [`QueueError::Full`] or [`QueueError::Closed`], as for
    /// [`send`](Self::send). The dead letter then stays.
    pub fn resend_dead(&self, id: MessageId) -> Result<Option<MessageId>, QueueError> {
        self.shared().check_open()?;
        self.shared().store.resend_dead(id).wait()
    }

    /// Removes a dead letter. Returns whether it was there.
    pub fn remove_dead(&self, id: MessageId) -> Result<bool, QueueError> {
        self.shared().store.remove_dead(id).wait()
    }

    /// Removes every dead letter, and returns how many.
    pub fn purge_dead(&self) -> Result<u64, QueueError> {
        self.purge_pile(Pile::Dead)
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
    shared: Arc<Shared<T>>,
    after: Option<Cursor>,
    unread: VecDeque<(Cursor, DeadLetter<T>)>,
}

#[allow(clippy::missing_errors_doc)] // They stand once, on the type.
impl<T> DeadWatch<T> {
    /// Waits for the next dead letter.
    pub fn recv(&mut self) -> Result<DeadLetter<T>, QueueError> {
        block_on(self.read(Caller::PATIENT))?.ok_or(QueueError::Closed)
    }

    /// The async form of [`recv`](Self::recv). Dropping the future skips no letter.
    pub async fn recv_async(&mut self) -> Result<DeadLetter<T>, QueueError> {
        self.read(Caller::Async).await?.ok_or(QueueError::Closed)
    }

    /// The next dead letter, if one has arrived.
    pub fn try_recv(&mut self) -> Result<Option<DeadLetter<T>>, QueueError> {
        self.recv_timeout(Duration::ZERO)
    }

    /// Like [`recv`](Self::recv), but returns `None` after `timeout` on the wheel's clock.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<DeadLetter<T>>, QueueError> {
        block_on(self.read(Caller::Blocking(timeout)))
    }

    async fn read(&mut self, caller: Caller) -> Result<Option<DeadLetter<T>>, QueueError> {
        let (shared, after) = (&self.shared, self.after);
        shared.check_open()?;
        if self.unread.is_empty() {
            let look = || shared.store.list_dead(after, READ_AHEAD);
            self.unread = shared.wait_for(&shared.signals.watchers, caller, look).await?.into();
        }
        Ok(self.unread.pop_front().map(|(cursor, letter)| {
            self.after = Some(cursor);
            letter
        }))
    }
}

impl<T> fmt::Debug for DeadWatch<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadWatch").field("after", &self.after).finish_non_exhaustive()
    }
}
