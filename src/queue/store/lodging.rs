//! Taking a step in a transaction that is the caller's, through the caller's driver.
//!
//! The driver may be async, and the code that takes a step is not. So that code is run again and again
//! against a [`Transcript`]. Each run gets the replies that there are so far, and stops at the first statement
//! that has none. The caller runs that statement, and the next run gets further.

#![cfg_attr(not(any(feature = "sqlite", feature = "postgres")), allow(dead_code))]

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::Step;
use super::dispatch::Answered;
use crate::queue::types::time::Next;
use crate::queue::types::{QueueError, StoreErrorKind};

/// The kind of database that a [`Transaction`](crate::queue::Transaction) is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Database {
    /// PostgreSQL.
    Postgres,
    /// SQLite.
    Sqlite,
}

/// How one open queue takes steps in its callers' transactions.
pub(crate) trait Lodging: Send + Sync {
    fn database(&self) -> Database;

    /// Takes an insert of one message, or an act. Given the same replies it must ask the same statements,
    /// and it must pass on the error of one that has no reply yet. A refusal leaves the transaction usable.
    fn take(&self, step: &Step, transcript: &Transcript) -> Answered;

    /// For how long, in all, such transactions have kept leases from being renewed. The store has added
    /// that to each lease that was running.
    fn time_locked_out(&self) -> Duration {
        Duration::ZERO
    }

    /// When to look again, if `error` only says that such a transaction is in the way. It may last for
    /// as long as it likes, and those who wait for a message wait on.
    fn outwait(&self, _error: &QueueError) -> Option<Next> {
        None
    }
}

/// Each value is bound as bytes, and each row has one column, `answer`, which is text.
pub(crate) struct Statement {
    pub(crate) sql: String,
    pub(crate) values: Vec<Vec<u8>>,
}

pub(crate) type Rows = Result<Vec<String>, QueueError>;

#[derive(Default)]
pub(crate) struct Transcript {
    replies: RefCell<Vec<Rows>>,
    next: Cell<usize>,
    unanswered: RefCell<Option<Statement>>,
}

impl Transcript {
    pub(crate) fn ask(&self, statement: impl FnOnce() -> Statement) -> Rows {
        self.replay().unwrap_or_else(|| {
            self.unanswered.borrow_mut().get_or_insert_with(statement);
            Err(QueueError::store(StoreErrorKind::Other, "the statement has yet to run"))
        })
    }

    /// A reading, as of a clock, that must be the same in each run.
    #[cfg_attr(not(feature = "sqlite"), allow(dead_code, reason = "a server reads its own clock"))]
    pub(crate) fn once(&self, read: impl FnOnce() -> u128) -> u128 {
        let known = self.replay().and_then(|rows| rows.ok()?.first()?.parse().ok());
        known.unwrap_or_else(|| {
            let value = read();
            if self.unanswered.borrow().is_none() {
                self.replies.borrow_mut().push(Ok(vec![value.to_string()]));
            }
            value
        })
    }

    fn replay(&self) -> Option<Rows> {
        self.replies.borrow().get(self.next.replace(self.next.get() + 1)).cloned()
    }

    /// Ends a run. If it has stopped at a statement, its result means nothing.
    pub(crate) fn rewind(&mut self) -> Option<Statement> {
        self.next.set(0);
        self.unanswered.take()
    }

    pub(crate) fn add(&mut self, reply: Rows) {
        self.replies.get_mut().push(reply);
    }
}

pub(crate) fn another_database() -> QueueError {
    QueueError::InvalidArgument(
        "the transaction is not in the database that holds this queue".into(),
    )
}
