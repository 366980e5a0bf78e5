//! What SQLite and Redis each implement: the steps of a [`Store`](crate::queue::store::Store) as data,
//! with payloads as bytes. Each means what the method of the same name says there.

use std::sync::Arc;

use crate::queue::rules::Terms;
use crate::queue::signal::News;
use crate::queue::store::{Look, Pile, Purged, Record, Settlement, Target};
use crate::queue::time::Millis;
use crate::queue::{
    Cursor, DeadReason, Due, MessageId, MessageState, Outcome, QueueError, QueueStats, Replaced,
};

/// A file or a server that holds one queue. Dropping it lets go of that.
///
/// One thread uses it at a time: a blocking caller's or the queue's own, never the ticker or an async
/// caller's. Ids are made by [`MessageId::stored`], and never reused.
pub(in crate::queue::store) trait Backend: Send + 'static {
    /// Catches up, carries out the steps in order, and returns a result for each once all are durable.
    ///
    /// The steps are those of all callers who were waiting, and should share one commit or round trip.
    /// Each is atomic. A step's own refusal, such as [`QueueError::LeaseLost`], must not undo another.
    ///
    /// Every due time, expiry, lease end and death that is written goes into `news`, unless the backend
    /// announces it by itself.
    fn apply(&mut self, steps: &[Step], news: &mut News) -> Vec<Result<Answer, QueueError>>;
}

#[derive(Debug)]
pub(in crate::queue::store) enum Step {
    /// Gives [`Answer::Inserted`]. At most `MAX_BATCH` messages.
    Insert(Vec<NewMessage>),
    /// Gives [`Answer::Claimed`]. `max` is 1 to `MAX_BATCH`; fewer may be leased, to bound the bytes.
    Claim { max: usize },
    /// Gives [`Answer::Settled`].
    Settle(Settlement),
    /// Gives [`Answer::Changed`].
    Cancel(Target<String>),
    /// Gives [`Answer::Changed`].
    Reschedule(Target<String>, Due),
    /// Gives [`Answer::Live`], with one message or none.
    Get(Target<String>),
    /// Gives [`Answer::Live`]. The cursor's rank is a due time.
    List { after: Option<Cursor>, limit: usize },
    /// Gives [`Answer::Dead`], with the letters whose numbers are above `after`.
    ListDead { after: u64, limit: usize },
    /// Gives [`Answer::Resent`].
    ResendDead(MessageId),
    /// Gives [`Answer::Removed`].
    RemoveDead(MessageId),
    /// Gives [`Answer::Purged`].
    Purge(Pile),
    /// Gives [`Answer::Stats`].
    Stats,
}

#[derive(Debug)]
pub(in crate::queue::store) enum Answer {
    /// One result for each message.
    Inserted(Vec<Result<Replaced, QueueError>>),
    Claimed(Look<Record<Vec<u8>>>),
    Settled,
    Changed(Outcome),
    Live(Vec<(Record<Vec<u8>>, MessageState)>),
    Dead(Look<DeadRecord>),
    Resent(Option<MessageId>),
    Removed(bool),
    Purged(Purged),
    Stats(QueueStats),
}

impl Answer {
    /// Whether the caller may now wait for a signal.
    pub(in crate::queue::store) fn found_nothing(&self) -> bool {
        match self {
            Self::Claimed(look) => look.found.is_empty(),
            Self::Dead(look) => look.found.is_empty(),
            _ => false,
        }
    }
}

/// A message whose key and payload are within the limits.
#[derive(Debug)]
pub(in crate::queue::store) struct NewMessage {
    pub(in crate::queue::store) payload: Vec<u8>,
    pub(in crate::queue::store) key: Option<Arc<str>>,
    pub(in crate::queue::store) terms: Terms,
}

#[derive(Debug)]
pub(in crate::queue::store) struct DeadRecord {
    /// Above 0, rising with each death, and never reused.
    pub(in crate::queue::store) number: u64,
    pub(in crate::queue::store) record: Record<Vec<u8>>,
    pub(in crate::queue::store) reason: DeadReason,
    pub(in crate::queue::store) died: Millis,
}
