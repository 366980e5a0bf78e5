//! What a store is asked, and what it answers.

use std::sync::Arc;
use std::time::Instant;

use crate::queue::rules::admit::Draft;
use crate::queue::rules::life::{Event, Standing};
use crate::queue::types::time::{Millis, Next};
use crate::queue::types::{
    ConsumerInfo, Cursor, GroupInfo, Limit, MessageId, QueueError, QueueStats, Receipt, Record,
    Replaced, Status, StoreErrorKind,
};

#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// Adds each message that is admitted: 1 to `MAX_BATCH` of one intent, of which all but the last come
    /// to less than `MAX_STEP_BYTES`. Gives [`Answer::Inserted`]. Memory takes messages as they are instead.
    Insert(Vec<Draft>),
    /// Leases up to `max` due messages, by due time and then id, as far as their chains, the limits and the
    /// groups' turns allow, unless the queue is paused. `max` is 1 to `MAX_BATCH`. Gives [`Answer::Found`];
    /// if that is dropped unread, they are released.
    Claim { max: usize },
    /// Gives [`Answer::Acted`].
    Act(Act),
    /// Reads a live message. Gives [`Answer::Found`].
    Get(Target),
    /// Reads the first `limit` of a pile after a cursor, by rank and then id. Gives [`Answer::Found`].
    List { pile: Pile, after: Option<Cursor>, limit: usize },
    /// Removes a dead letter and inserts it, due now, with a new id, no attempts and no last error.
    /// It keeps its group and chain, and names the letter. An occurrence leaves its key to its series. If it
    /// is not admitted, nothing changes. Gives [`Answer::Resent`].
    Resend(MessageId),
    /// Gives [`Answer::Removed`].
    RemoveDead(MessageId),
    /// Removes a part of the waiting or the dead pile. Gives [`Answer::Purged`].
    Purge { pile: Pile, mark: Option<Mark> },
    /// Gives [`Answer::Done`].
    Pause(bool),
    /// Gives [`Answer::Stats`].
    Stats,
    /// Sets a limit, and wakes whom it frees. `Limit::new()` removes one. Gives [`Answer::Done`].
    Limit(Scope, Limit),
    /// Reads the first `limit` groups after a name, in the order of their bytes. Gives [`Answer::Groups`].
    Groups { after: Option<Arc<str>>, limit: usize },
    /// Stores those settings of the history that are given. A span of 0 is none. Gives [`Answer::Done`].
    KeepHistory { span: Option<Millis>, most: Option<u64> },
    /// Reads the finished messages with an id or a key, or all, that have a rank below `before`: newest
    /// first, and none that is older than the history's span. Gives [`Answer::Found`].
    History { of: Option<Target>, before: Option<u64>, limit: usize },
    /// Notes that a consumer of this process is running, or with `None` that it has ended, and forgets those
    /// that are absent. Gives [`Answer::Done`].
    Attend { id: u64, concurrency: Option<u32> },
    /// Gives [`Answer::Consumers`], without those that are absent.
    Consumers,
    /// Adds waiting messages and dead letters from another store, as they are but for their ids, whatever
    /// `max_len` and `max_dead` say. It is bounded as an insert is. If a key is taken, nothing changes and it
    /// fails with `Duplicate`. A `memento` replaces the queue's in the same change, and an empty one removes
    /// that. Before all else, the queue's memento is compared with `expected`, which is empty for none. If
    /// they differ, nothing changes: of two imports that race, one takes effect. Gives [`Answer::Memento`].
    Import { records: Vec<Record<Vec<u8>>>, expected: Arc<str>, memento: Option<Arc<str>> },
    /// Moves each time of the queue back, lease ends only if `leases`. Gives [`Answer::Done`].
    #[cfg(feature = "test-util")]
    Advance { by: Millis, leases: bool },
}

impl Step {
    /// How many messages it may add.
    pub(crate) fn newcomers(&self) -> usize {
        if matches!(self, Self::Resend(_)) { 1 } else { self.drafts().len() }
    }
}

/// What a limit is for.
#[derive(Clone, Debug)]
pub(crate) enum Scope {
    Queue,
    /// Each group that has no limit of its own.
    Groups,
    Group(Arc<str>),
}

/// An event for one message.
#[derive(Clone, Debug)]
pub(crate) struct Act {
    pub(crate) target: Target,
    pub(crate) event: Event,
    pub(crate) receipt: Option<Receipt>,
    /// The message's new last error. `None` keeps the one that it has.
    pub(crate) error: Option<Arc<str>>,
}

impl Act {
    #[inline]
    pub(crate) fn new(target: Target, event: Event) -> Self {
        Self { target, event, receipt: None, error: None }
    }

    /// The word of the one who has leased `record`.
    #[inline]
    pub(crate) fn on_lease<P>(record: &Record<P>, event: Event, error: Option<Arc<str>>) -> Self {
        let receipt = match record.status {
            Status::Leased { receipt, .. } => Some(receipt),
            _ => None,
        };
        Self { target: Target::Id(record.id), event, receipt, error }
    }
}

/// A live message, by id or by key.
#[derive(Clone, Debug)]
pub(crate) enum Target {
    Id(MessageId),
    Key(Arc<str>),
}

/// A part of a queue that can be listed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pile {
    /// Delayed and ready messages. The rank is the due time.
    Waiting,
    /// The rank is the end of the lease.
    Leased,
    /// The present occurrence of each series. The rank is 0.
    Series,
    /// The rank is a number that rises with each death, and is never reused.
    Dead,
}

/// How far a purge has come. The store makes it, and is given it back.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    /// The greatest id, or dead letter's rank, when the purge began. Later ones stay.
    pub(crate) newest: u64,
    /// Where to go on, in the store's own terms.
    pub(crate) place: (u64, u64),
}

#[derive(Debug)]
pub(crate) enum Answer<P> {
    /// One result for each message.
    Inserted(Vec<Result<Replaced, QueueError>>),
    Found(Look<P>),
    Acted(Acted),
    /// The new id, if there was such a letter.
    Resent(Option<MessageId>),
    Removed(bool),
    Purged {
        count: u64,
        rest: Option<Mark>,
    },
    Stats(Box<QueueStats>),
    /// With whether more may follow.
    Groups(Vec<GroupInfo>, bool),
    Consumers(Vec<ConsumerInfo>),
    /// The text that an import has last left with the queue.
    Memento(Option<Arc<str>>),
    Done,
    /// The store has done a slice of work and not yet the step. Ask again.
    Behind,
}

#[derive(Debug)]
pub(crate) struct Look<P> {
    /// It ends early at `MAX_STEP_BYTES`.
    pub(crate) found: Vec<Record<P>>,
    /// Whether a listing may go on.
    pub(crate) more: bool,
    /// The occurrences that a claim came across, and has put off by `TIME_TO_PLAN`.
    pub(crate) unplanned: Vec<MessageId>,
    /// The store's wall time.
    pub(crate) now: Millis,
    /// After a claim: no later than the next due time or lease end. After a listing of the dead: no
    /// later than the next expiry or lease end.
    pub(crate) next: Next,
    /// When a claim's round began, on the wheel's clock: no later than `now`. `None` if it took no time.
    pub(crate) asked: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Acted {
    /// Where the message stood, if it was live.
    pub(crate) standing: Option<Standing>,
    /// The unplanned occurrence that follows one which has ended.
    pub(crate) successor: Option<MessageId>,
}

impl Acted {
    #[inline]
    pub(crate) fn applied(self, event: Event) -> bool {
        self.standing.is_some_and(|standing| event.rule().applies_to.contains(&standing))
    }
}

impl<P> Look<P> {
    pub(crate) fn new(found: Vec<Record<P>>, now: Millis, next: Next) -> Self {
        Self { found, more: false, unplanned: Vec::new(), now, next, asked: None }
    }
}

impl<P> Answer<P> {
    pub(crate) fn map<Q>(self, mut convert: impl FnMut(P) -> Q) -> Answer<Q> {
        match self {
            Self::Found(Look { found, more, unplanned, now, next, asked }) => {
                let found = found.into_iter().map(|record| record.map(&mut convert)).collect();
                Answer::Found(Look { found, more, unplanned, now, next, asked })
            }
            Self::Inserted(results) => Answer::Inserted(results),
            Self::Acted(acted) => Answer::Acted(acted),
            Self::Resent(id) => Answer::Resent(id),
            Self::Removed(removed) => Answer::Removed(removed),
            Self::Purged { count, rest } => Answer::Purged { count, rest },
            Self::Stats(stats) => Answer::Stats(stats),
            Self::Groups(groups, more) => Answer::Groups(groups, more),
            Self::Consumers(consumers) => Answer::Consumers(consumers),
            Self::Memento(memento) => Answer::Memento(memento),
            Self::Done => Answer::Done,
            Self::Behind => Answer::Behind,
        }
    }

    /// The error for an answer of another kind than its step gives.
    pub(crate) fn unexpected(&self) -> QueueError {
        QueueError::store(StoreErrorKind::Other, "the store's answer does not fit the step")
    }
}
