//! What a queue reports about itself.

use std::sync::Arc;
use std::time::SystemTime;

use super::store::{Look, Record};
use super::time::Next;
use super::{MessageId, time};

/// How many messages a queue holds, by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Messages that are not yet due, those waiting for a retry included.
    pub delayed: u64,
    /// Messages that are due, and wait for a consumer.
    pub ready: u64,
    /// Messages that a consumer holds.
    pub leased: u64,
    /// Dead letters that are kept.
    pub dead: u64,
    /// Dead letters that [`max_dead`](super::QueueBuilder::max_dead) has dropped, ever.
    pub dead_dropped: u64,
}

/// Where a live message stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MessageState {
    /// It is not yet due.
    Delayed,
    /// It is due, and waits for a consumer.
    Ready,
    /// A consumer holds it.
    Leased,
}

/// A payload that is being looked at, not delivered: the value, or bytes that do not decode.
pub(super) type Contents<T> = Result<Arc<T>, Vec<u8>>;

/// A live message, as it was when it was looked up or listed.
#[derive(Debug)]
pub struct MessageInfo<T> {
    pub(super) record: Record<Contents<T>>,
    pub(super) state: MessageState,
}

impl<T> MessageInfo<T> {
    /// The message's id.
    #[must_use]
    pub fn id(&self) -> MessageId {
        self.record.id
    }

    /// The message's key.
    #[must_use]
    pub fn key(&self) -> Option<&str> {
        self.record.key.as_deref()
    }

    /// The payload, or `None` if it is stored and cannot be decoded.
    #[must_use]
    pub fn payload(&self) -> Option<&T> {
        self.record.payload.as_deref().ok()
    }

    /// Where the message stands.
    #[must_use]
    pub fn state(&self) -> MessageState {
        self.state
    }

    /// When it falls due, or last fell due.
    #[must_use]
    pub fn due(&self) -> SystemTime {
        time::system_time(self.record.due)
    }

    /// How often it has been delivered.
    #[must_use]
    pub fn attempts(&self) -> u32 {
        self.record.attempts
    }

    /// The last error that an attempt left.
    #[must_use]
    pub fn last_error(&self) -> Option<&str> {
        self.record.last_error.as_deref()
    }
}

/// A part of a listing.
#[derive(Debug)]
#[non_exhaustive]
pub struct Page<I> {
    /// What is on this page. A stored queue ends a page early, at 16 MiB of payloads, so go by
    /// `next` and not by their number.
    pub items: Vec<I>,
    /// Where the next page starts, or `None` if this is the last.
    pub next: Option<Cursor>,
}

impl<I> Page<I> {
    /// Makes a page of `limit` items from up to one more, which shows that a next page exists.
    pub(super) fn new(Look { mut found, next }: Look<(Cursor, I)>, limit: usize) -> Self {
        let more = found.len() > limit || next == Some(Next::AT_ONCE);
        found.truncate(limit);
        let next = found.last().filter(|_| more).map(|&(cursor, _)| cursor);
        Self { items: found.into_iter().map(|(_, item)| item).collect(), next }
    }
}

/// A place in a listing. It stays valid while messages come and go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    /// A waiting message's due time, or a dead letter's number.
    pub(super) rank: u64,
    pub(super) id: MessageId,
}
