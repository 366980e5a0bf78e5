//! What the engine keeps for a whole queue, and for each of its groups.

use std::sync::Arc;

use crate::queue::rules::gate::{Allowance, Pace};
use crate::queue::types::Limit;
use crate::queue::types::time::{Millis, NEVER};

/// A gate's place among those that wait to be served: a time, and a number that rises with each turn.
pub(crate) type Turn = (Millis, u64);

/// The engine changes it, and a store only keeps it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Book {
    pub(crate) sent: u64,
    pub(crate) acknowledged: u64,
    pub(crate) failed: u64,
    pub(crate) died: u64,
    pub(crate) retrying: u64,

    /// Live messages that have a group or a chain; those that are parked; and those of them that would not
    /// be leased now.
    pub(crate) tied: u64,
    pub(crate) parked: u64,
    pub(crate) held: u64,
    /// The gates that have a turn.
    pub(crate) queuing: u64,
    pub(crate) limit: Limit,
    pub(crate) pace: Pace,
    pub(crate) group_limit: Limit,
    /// The gates after this turn have yet to learn of a new `group_limit`.
    pub(crate) review: Option<Turn>,
    pub(crate) last_turn: u64,
    /// The number of the last turn of the messages that have no group, which take turns as one.
    pub(crate) plain_turn: u64,

    /// 0 for no history.
    pub(crate) history: Millis,
    pub(crate) max_history: Option<u64>,
    pub(crate) finished: u64,
    pub(crate) last_finished: u64,
}

impl Book {
    /// Whether a claim has more to do than to take what is due.
    #[inline(always)]
    pub(crate) fn has_gates(&self) -> bool {
        self.tied | self.queuing > 0 || !self.limit.is_none()
    }
}

/// A group. It exists while it has members, a limit of its own, or a pace that still matters.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Gate {
    pub(crate) name: Arc<str>,
    pub(crate) members: u64,
    pub(crate) leases: u64,
    pub(crate) parked: u64,
    /// How many of those the book counts as held: all or none.
    pub(crate) held: u64,
    pub(crate) limit: Limit,
    pub(crate) pace: Pace,
    /// When it was last served, and its number then. One that never was has the number that it was made with.
    pub(crate) served: Turn,
    /// When it next needs a claim: to be served, or to be forgotten.
    pub(crate) turn: Option<Turn>,
}

impl Gate {
    pub(crate) fn limit(&self, book: &Book) -> Limit {
        if self.limit.is_none() { book.group_limit } else { self.limit }
    }

    pub(crate) fn opens_at(&self, book: &Book) -> Millis {
        Allowance::from(self.limit(book)).opens_at(self.leases, self.pace)
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.members == 0 && self.limit.is_none()
    }

    /// Works out `turn` and `held`, and keeps the book's counts of them.
    pub(crate) fn settle(&mut self, book: &mut Book, now: Millis) {
        let (opens_at, rested_at) =
            (self.opens_at(book), Allowance::from(self.limit(book)).rested_at(self.pace));
        let time = match self.parked {
            0 => Some(rested_at).filter(|&time| self.is_unused() && time > now),
            _ => Some(opens_at.max(self.served.0.min(now)).min(NEVER)),
        };
        let held = if opens_at > now { self.parked } else { 0 };
        book.held = (book.held + held).saturating_sub(self.held);
        book.queuing =
            (book.queuing + u64::from(time.is_some())).saturating_sub(self.turn.is_some().into());
        (self.turn, self.held) = (time.map(|time| (time, self.served.1)), held);
    }
}

/// A set of messages in the order of a time, and then of their ids.
#[derive(Debug)]
pub(crate) enum Line {
    /// Those parked at a group, by due time.
    Group(Arc<str>),
    /// All of a chain, by due time. The one that has the turn has 0.
    Chain(Arc<str>),
    /// Those that have been put off, by their first due time.
    Returned,
}
