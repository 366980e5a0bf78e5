//! Where messages are kept.
//!
//! A [`Store`] is a set of atomic steps, and decides nothing: it asks the [`Rules`](super::rules::Rules).
//! The memory store implements it directly. SQLite and Redis share an implementation, `Stored`, which
//! encodes payloads and batches the steps of concurrent callers for a `Backend`.
//!
//! # Catching up
//!
//! No store works in the background. Instead, every step first reads the store's clock and carries
//! out, in bounded slices and in order of time, all that has come to pass:
//!
//! - A lease that has ended is a failed attempt *at the time of its end*, with the error
//!   [`LEASE_LAPSED`](super::rules::LEASE_LAPSED) and the fate that `Rules::after_failure` gives.
//! - A waiting message whose expiry has come is a dead letter *of that time*.
//!
//! So a caller cannot tell that nothing happened while nobody looked. Those who wait are told when to
//! look again, by [`Look::next`] and by [`News`](super::signal::News).

pub(super) mod memory;
#[cfg(feature = "redis")]
mod redis;
mod reply;
#[cfg(feature = "sqlite")]
pub(super) mod sqlite;
#[cfg(any(feature = "sqlite", feature = "redis"))]
mod stored;

use std::sync::Arc;

pub(super) use self::reply::Reply;
use super::rules::{Fate, Terms};
use super::time::{Millis, Next};
use super::{
    Cursor, DeadLetter, Due, Message, MessageId, MessageInfo, Outcome, QueueError, QueueStats,
    Replaced, SendError,
};

/// The atomic steps of a queue. A step is under way once its method returns, whether or not anyone
/// waits for the [`Reply`]; steps that one thread starts take effect in that order.
pub(super) trait Store<T>: Send + Sync {
    /// Adds a message, as `Rules::admit` allows, with an id above all before it. It expires at
    /// `rules::expiry`.
    fn insert(&self, message: Message<T>, terms: Terms) -> Reply<Sent<T>>;

    /// Inserts each in turn. Refusals pass through, to keep their place among the results.
    fn insert_batch(&self, batch: Vec<Checked<T>>) -> Reply<Vec<Sent<T>>>;

    /// Leases up to `max` due messages, by due time and then id, counting an attempt for each.
    ///
    /// If there are none, `next` is no later than the next due time or lease end. If the reply is
    /// dropped, the messages are released.
    fn claim(&self, max: usize) -> Fallible<Look<Leased<T>>>;

    /// A shortcut to a `claim` of one message, for a store that can do that without waiting. After
    /// `None`, the caller takes the long way.
    fn claim_at_once(&self) -> Option<Leased<T>> {
        None
    }

    /// Carries out the fate of a message that is leased for that very attempt, or else fails with
    /// [`QueueError::LeaseLost`].
    fn settle(&self, settlement: Settlement) -> Fallible<()>;

    /// Removes a waiting message.
    fn cancel(&self, target: Target<&str>) -> Fallible<Outcome>;

    /// Gives a waiting message a new due time, and the expiry that follows from it.
    fn reschedule(&self, target: Target<&str>, due: Due) -> Fallible<Outcome>;

    /// Reads a live message.
    fn get(&self, target: Target<&str>) -> Fallible<Option<MessageInfo<T>>>;

    /// Reads the first `limit` waiting messages after a cursor, by due time and then id.
    ///
    /// Here and in `list_dead`, a store that stops early to bound the bytes says to look again at once.
    fn list(&self, after: Option<Cursor>, limit: usize)
    -> Fallible<Look<(Cursor, MessageInfo<T>)>>;

    /// Reads the first `limit` dead letters after a cursor, by their numbers, which rise with each
    /// death and are never reused.
    ///
    /// If there are none, `next` is no later than the next expiry or lease end.
    fn list_dead(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Fallible<Look<(Cursor, DeadLetter<T>)>>;

    /// Removes a dead letter and inserts it, due now, with a new id, no attempts and no last error. If
    /// it is not admitted, nothing changes.
    fn resend_dead(&self, id: MessageId) -> Fallible<Option<MessageId>>;

    /// Removes a dead letter.
    fn remove_dead(&self, id: MessageId) -> Fallible<bool>;

    /// Removes some or all of a pile.
    fn purge(&self, pile: Pile) -> Fallible<Purged>;

    fn stats(&self) -> Fallible<QueueStats>;

    /// Finishes the steps under way, and lets go of the memory, the file or the connection. Later
    /// steps fail with [`QueueError::Closed`].
    fn release(&self);
}

pub(super) type Fallible<R> = Reply<Result<R, QueueError>>;
pub(super) type Checked<T> = Result<(Message<T>, Terms), SendError<T>>;
pub(super) type Sent<T> = Result<Replaced, SendError<T>>;
pub(super) type Leased<T> = Record<Arc<T>>;

/// What is known of a message in any state.
#[derive(Clone, Debug)]
pub(super) struct Record<P> {
    pub(super) id: MessageId,
    pub(super) key: Option<Arc<str>>,
    pub(super) due: Millis,
    /// Deliveries so far, one that is under way included.
    pub(super) attempts: u32,
    pub(super) last_error: Option<Arc<str>>,
    pub(super) payload: P,
}

impl<P> Record<P> {
    pub(super) fn map<Q>(self, convert: impl FnOnce(P) -> Q) -> Record<Q> {
        let Self { id, key, due, attempts, last_error, payload } = self;
        Record { id, key, due, attempts, last_error, payload: convert(payload) }
    }
}

/// The result of looking for something that may come later.
#[derive(Debug)]
pub(super) struct Look<I> {
    pub(super) found: Vec<I>,
    /// When to look again if nothing was found. `None` is: not before a signal.
    pub(super) next: Option<Next>,
}

/// A consumer's word on one attempt.
#[derive(Clone, Debug)]
pub(super) struct Settlement {
    pub(super) id: MessageId,
    pub(super) attempt: u32,
    pub(super) fate: Fate,
    /// The message's new last error. `None` keeps the one that it has.
    pub(super) error: Option<Arc<str>>,
}

impl Settlement {
    /// Gives back a leased message that no consumer has seen.
    pub(super) fn release<P>(record: &Record<P>) -> Self {
        Self { id: record.id, attempt: record.attempts, fate: Fate::Release, error: None }
    }
}

/// A live message, by id or by key.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target<K> {
    Id(MessageId),
    Key(K),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pile {
    /// The delayed and ready messages.
    Waiting,
    Dead,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Purged {
    pub(super) count: u64,
    /// Whether the step stopped at its bound, and should be repeated.
    pub(super) more: bool,
}
