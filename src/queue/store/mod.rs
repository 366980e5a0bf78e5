//! Where messages are kept.
//!
//! Every store answers the same [`Step`]s. They differ in who applies the rules, and in how a step
//! gets there:
//!
//! | Store | The rules are applied by | A step |
//! |---|---|---|
//! | `memory` | The `engine` | Runs on the caller's thread, under a lock |
//! | `sqlite`, `memory::Shared` | The `engine` | Goes through `dispatch`, and shares a commit with others |
//! | `server::redis`, `server::postgres` | Lua or SQL, which is sent each rule as data | Goes through `dispatch`, and shares a round trip |
//!
//! # Catching up
//!
//! Leases lapse and messages expire while nobody looks. The record says what is to become of it, and
//! the change is written with the time at which it happened, so it is the same whoever writes it and
//! whenever. That work, and trimming the dead letters, is done in slices of at most [`SLICE`]:
//!
//! - A step that names a message or a key brings that one message up to date, and no other.
//! - An insert takes on [`SLICE_PER_INSERT`] for each message, so senders leave no growing backlog.
//!   In a full queue it waits for slices until they have made room, or a server has spent its budget.
//! - A claim does one slice, and goes on with what is ready.
//! - A step on the whole queue does one slice, and answers [`Answer::Behind`] while more is left.

pub(crate) mod dispatch;
mod engine;
pub(crate) mod lobby;
pub(crate) mod lodging;
pub(crate) mod memory;
mod news;
mod reply;
#[cfg(feature = "_server")]
pub(crate) mod server;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
mod step;

use std::sync::Arc;

pub(crate) use self::news::{Audience, Lobbies, News, Notice, Witness};
pub(crate) use self::reply::Reply;
pub(crate) use self::step::{Act, Acted, Answer, Look, Mark, Pile, Scope, Step, Target};
use crate::queue::rules::admit::Terms;
use crate::queue::types::{Contents, Message, QueueError, Record, Replaced, SendError};

/// The most messages that one step catches up on.
pub(crate) const SLICE: usize = 32;
pub(crate) const SLICE_PER_INSERT: usize = 2;

/// A queue's messages. A step is under way once its method returns, whether or not anyone waits for
/// the [`Reply`]. Each is atomic, and those that one thread starts take effect in that order.
pub(crate) trait Storage<T>: Send + Sync {
    /// Adds a message if it is admitted, with an id above all before it.
    fn insert(&self, message: Message<T>, terms: Terms) -> Reply<Sent<T>>;

    /// Takes as many messages as make one step, and inserts each in turn. Refusals pass through, to
    /// keep their place among the results.
    fn insert_some(&self, messages: &mut dyn Iterator<Item = Checked<T>>) -> Reply<Vec<Sent<T>>>;

    fn submit(&self, step: Step) -> Reply<Result<Answer<Contents<T>>, QueueError>>;

    /// A shortcut for [`Step::Act`].
    fn act(&self, act: Act) -> Reply<Result<Acted, QueueError>>;

    /// A shortcut for a [`Step::Claim`] of one message, in a store that can do that without waiting.
    /// After `None`, the caller takes the long way.
    fn claim_at_once(&self) -> Option<Record<Arc<T>>> {
        None
    }

    /// The same for a claim of up to `max`, whose messages go to `take`. That must not run user code.
    fn claim_some_at_once(&self, _max: usize, _take: &mut dyn FnMut(Record<Arc<T>>)) {}

    /// A shortcut for acknowledging up to `MAX_BATCH` messages, in a store that can do that without waiting.
    fn ack_at_once(
        &self,
        _leased: &mut dyn Iterator<Item = &Record<Arc<T>>>,
    ) -> Option<Vec<Acted>> {
        None
    }

    fn lodging(&self) -> Option<&dyn lodging::Lodging> {
        None
    }

    /// Finishes the steps under way, and lets go of the memory, the file or the connection. Later
    /// steps fail with [`QueueError::Closed`]. It runs no waker on this thread.
    fn shut(&self);
}

pub(crate) type Checked<T> = Result<(Message<T>, Terms), SendError<T>>;
pub(crate) type Sent<T> = Result<Replaced, SendError<T>>;
