//! What a queue decides: which messages get in, when they expire, and what follows a failure.
//! Nothing here has state or reads a clock. The stores ask, and carry out the answer atomically.

use std::sync::Arc;
use std::time::Duration;

use super::message::Timing;
use super::time::{self, Millis, NEVER};
use super::{DeadReason, Due, Message, MessageId, QueueError};
use crate::Backoff;

/// The most bytes in a message's key: 1,024.
pub const MAX_KEY_LEN: usize = 1024;

/// The most bytes in the encoded payload of a SQLite or Redis queue: 16 MiB.
pub const MAX_PAYLOAD_LEN: usize = 16 << 20;

/// The most bytes in the name of a stored queue.
const MAX_NAME_LEN: usize = 255;

/// The most bytes of an error's text that a message keeps.
const MAX_ERROR_LEN: usize = 4096;

/// The most messages that one step of a store adds, leases or lists.
pub(super) const MAX_BATCH: usize = 1000;

/// The last error of a message whose lease lapsed.
pub(super) const LEASE_LAPSED: &str = "the lease lapsed";

/// What a queue at its [`max_len`](super::QueueBuilder::max_len) does with a new message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// Gives it back to the sender, with [`QueueError::Full`].
    #[default]
    Refuse,
    /// Takes it, and makes a dead letter of the waiting message that was sent first. If all are
    /// leased, the new one is refused.
    DeadLetterOldest,
}

#[derive(Clone, Debug)]
pub(super) struct Rules {
    pub(super) lease: Duration,
    pub(super) retry: Backoff,
    pub(super) levels: Backoff,
    pub(super) time_to_live: Option<Duration>,
    /// The bound on live messages: delayed, ready and leased.
    pub(super) max_len: Option<u64>,
    pub(super) overflow: Overflow,
    /// Past this many dead letters, the oldest are dropped and counted.
    pub(super) max_dead: u64,
}

/// The terms on which a message enters a store.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub(super) due: Due,
    /// The smaller of the message's and the queue's.
    pub(super) time_to_live: Option<Duration>,
    /// Whether it takes the place of a waiting message with the same key.
    pub(super) replace: bool,
}

/// The live message that has a newcomer's key.
#[derive(Clone, Copy, Debug)]
pub(super) struct Holder {
    pub(super) id: MessageId,
    pub(super) leased: bool,
}

/// What to do before adding a message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Admission {
    /// Nothing.
    Add,
    /// Remove this message.
    Replace(MessageId),
    /// Make the waiting message with the least id a dead letter, as [`DeadReason::OverLength`]. If
    /// none waits, fail with [`QueueError::Full`].
    Evict,
}

/// What becomes of a leased message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    /// It is removed.
    Done,
    /// It is due again after this wait. Its expiry stays, but is moved up to now if it has passed: a
    /// message does not expire in a consumer's hands.
    Retry(Duration),
    /// It becomes a dead letter.
    Dead(DeadReason),
    /// Its lease lasts at least this long from now.
    Extend(Duration),
    /// No consumer ever saw it. It waits again, with its due time, and the attempt is not counted.
    Release,
}

impl Rules {
    pub(super) fn terms<T>(
        &self,
        message: &Message<T>,
        replace: bool,
    ) -> Result<Terms, QueueError> {
        if let Some(key) = &message.key {
            check_key(key)?;
        }
        let due = match message.timing {
            Timing::Due(due) => due,
            Timing::Level(n) => Due::After(self.levels.level(n).map_err(QueueError::UnknownLevel)?),
        };
        let time_to_live = message.time_to_live.into_iter().chain(self.time_to_live).min();
        Ok(Terms { due, time_to_live, replace })
    }

    /// Decides on a newcomer. `live` need only be right if there is a `max_len`.
    #[inline]
    pub(super) fn admit(
        &self,
        holder: Option<Holder>,
        replace: bool,
        live: u64,
    ) -> Result<Admission, QueueError> {
        match holder {
            Some(Holder { id, .. }) if !replace => Err(QueueError::Duplicate(id)),
            Some(Holder { id, leased: true }) => Err(QueueError::InFlight(id)),
            Some(Holder { id, .. }) => Ok(Admission::Replace(id)),
            None if self.max_len.is_none_or(|max| live < max) => Ok(Admission::Add),
            None if self.overflow == Overflow::Refuse => Err(QueueError::Full),
            None => Ok(Admission::Evict),
        }
    }

    /// What follows the failure of attempt number `attempt`: [`Fate::Retry`] or [`Fate::Dead`].
    /// The consumer may choose the `wait`, but gets no more attempts by that.
    pub(super) fn after_failure(&self, attempt: u32, wait: Option<Duration>) -> Fate {
        match self.retry.delay_after(attempt) {
            Some(step) => Fate::Retry(wait.unwrap_or(step)),
            None => Fate::Dead(DeadReason::OutOfAttempts),
        }
    }
}

/// When a message expires, given the due time with which it was sent or rescheduled.
#[inline]
pub(super) fn expiry(due: Millis, time_to_live: Option<Duration>) -> Millis {
    time_to_live.map_or(NEVER, |span| time::add(due, span))
}

pub(super) fn check_key(key: &str) -> Result<(), QueueError> {
    match key.len() {
        1..=MAX_KEY_LEN => Ok(()),
        len => Err(QueueError::InvalidKey(len)),
    }
}

pub(super) fn check_name(name: &str) -> Result<(), QueueError> {
    match name.len() {
        1..=MAX_NAME_LEN => Ok(()),
        len => Err(QueueError::InvalidArgument(format!(
            "a queue's name has 1 to {MAX_NAME_LEN} bytes, not {len}"
        ))),
    }
}

/// As much of an error's text as a message keeps.
pub(super) fn error_text(error: impl ToString) -> Arc<str> {
    let text = error.to_string();
    let end = (0..=MAX_ERROR_LEN.min(text.len())).rfind(|&end| text.is_char_boundary(end));
    text[..end.unwrap_or(0)].into()
}
