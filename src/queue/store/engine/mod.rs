//! The steps of a store that runs in this process, as memory and SQLite do.

mod book;
mod doors;
mod due_count;
mod effects;
mod gates;
mod insert;
mod steps;
mod story;
#[cfg(all(test, not(tickwheel_loom)))]
mod tests;

use std::sync::Arc;

pub(crate) use self::book::{Book, Gate, Line, Turn};
pub(crate) use self::due_count::DueCount;
pub(crate) use self::effects::Engine;
use super::{Mark, Notice, Pile, Target};
use crate::queue::rules::life::Life;
use crate::queue::types::time::Millis;
use crate::queue::types::{
    ConsumerInfo, Cursor, DeadReason, Ending, MessageId, Notes, Receipt, Record, Story, Ties,
};

/// A live message, without its notes and payload.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Head {
    pub(crate) id: MessageId,
    pub(crate) life: Life,
    /// The bytes that moving or reading it costs.
    pub(crate) size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Counts {
    pub(crate) waiting: u64,
    pub(crate) leased: u64,
    pub(crate) dead: u64,
    pub(crate) dead_dropped: u64,
    pub(crate) paused: bool,
    /// The bound on dead letters that a process was last given.
    pub(crate) max_dead: Option<u64>,
}

/// Up to the limit of a listing, and whether more may follow.
pub(crate) type Listed<P> = (Vec<Record<P>>, bool);

/// Keeps one queue's records, and knows no rule. Times are the store's. Each call does bounded work.
pub(crate) trait Records: Indexes + Archive {
    /// A payload that is written.
    type New: From<Self::Payload>;
    type Ready: IntoIterator<Item = (Head, Record<Self::Payload>)>;

    fn counts(&self) -> Counts;
    fn book(&mut self) -> &mut Book;
    /// For the store to pass on, once the step has taken effect.
    fn notices(&mut self) -> &mut Vec<Notice>;
    /// Whether it could not give another message an id.
    fn is_full(&self) -> bool;
    fn set_paused(&mut self, paused: bool) -> Result<(), Self::Error>;
    fn new_receipt(&mut self) -> Receipt;

    fn find(&mut self, target: &Target) -> Result<Option<Head>, Self::Error>;
    fn read(&mut self, head: &Head) -> Result<Record<Self::Payload>, Self::Error>;
    /// The first messages in the due order, which leaves out the parked, that are due: at most `max`,
    /// and up to `bytes` of payloads. If it gives none though some are due, `due_floor` says so.
    fn ready(&mut self, now: Millis, max: usize, bytes: usize) -> Result<Self::Ready, Self::Error>;
    /// Some of the same, without their contents.
    fn first_due(&mut self, now: Millis, max: usize) -> Result<Vec<Head>, Self::Error>;
    /// The first due time of the messages that are leased or parked.
    fn first_due_aside(&mut self) -> Result<Millis, Self::Error>;
    /// No later than the first due time. It is that time once `count_ready` has counted any.
    fn due_floor(&mut self) -> Result<Millis, Self::Error>;
    /// The message with the first [alarm](Life::alarm), if that has come. If it gives none though
    /// one has, `alarm_floor` says so.
    fn first_alarm(&mut self, now: Millis) -> Result<Option<Head>, Self::Error>;
    /// No later than the first alarm.
    fn alarm_floor(&mut self) -> Millis;
    /// The waiting message with the least id that belongs to no series.
    fn oldest(&mut self) -> Result<Option<Head>, Self::Error>;

    fn add(
        &mut self,
        payload: Self::New,
        notes: Option<Arc<Notes>>,
        life: &Life,
        sent: Option<Millis>,
    ) -> Result<MessageId, Self::Error>;
    /// Without an `error`, the message keeps its last one.
    fn update(
        &mut self,
        head: &Head,
        life: &Life,
        error: Option<&Arc<str>>,
    ) -> Result<(), Self::Error>;
    fn set_payload(&mut self, head: &Head, payload: Self::New) -> Result<(), Self::Error>;
    /// Lets `edit` change the slot and the series.
    fn edit_series(
        &mut self,
        head: &Head,
        edit: impl FnOnce(&mut Notes),
    ) -> Result<(), Self::Error>;
    /// Frees a message's key, and forgets its series.
    fn take_key(&mut self, head: &Head) -> Result<(), Self::Error>;
    fn remove(&mut self, head: &Head) -> Result<(), Self::Error>;

    /// Makes a message a dead letter, which keeps its slot but not its series.
    fn bury(
        &mut self,
        head: &Head,
        reason: DeadReason,
        died: Millis,
        error: Option<&Arc<str>>,
    ) -> Result<(), Self::Error>;
    fn read_dead(&mut self, id: MessageId) -> Result<Option<Record<Self::Payload>>, Self::Error>;
    fn set_dead_key(&mut self, id: MessageId, key: Arc<str>) -> Result<(), Self::Error>;
    fn remove_dead(&mut self, id: MessageId) -> Result<bool, Self::Error>;
    /// Removes the oldest dead letter, and counts it as dropped.
    fn drop_dead(&mut self) -> Result<(), Self::Error>;

    /// `None` if it has done a slice of the work, and must be asked again.
    fn list(
        &mut self,
        pile: Pile,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Option<Listed<Self::Payload>>, Self::Error>;
    /// `None` as for `list`.
    fn count_ready(&mut self, now: Millis) -> Result<Option<u64>, Self::Error>;
    /// The next waiting messages for a purge to remove, and where to go on.
    fn purgeable(&mut self, mark: Option<Mark>) -> Result<(Vec<Head>, Option<Mark>), Self::Error>;
    /// How many it has removed, and where to go on.
    fn purge_dead(&mut self, mark: Option<Mark>) -> Result<(u64, Option<Mark>), Self::Error>;
    /// Moves each time back, lease ends only if `leases`. It is for tests, and takes as long as it must.
    #[cfg(feature = "test-util")]
    fn move_back(&mut self, by: Millis, leases: bool) -> Result<(), Self::Error>;
}

/// The gates and lines of a queue.
pub(crate) trait Indexes {
    type Error;

    fn ties(&mut self, head: &Head) -> Result<Ties, Self::Error>;
    fn gate(&mut self, name: &str) -> Result<Option<Gate>, Self::Error>;
    fn replace_gate(&mut self, old: Option<&Gate>, new: Option<Gate>) -> Result<(), Self::Error>;
    /// Of those that have a turn.
    fn gates_in_turn(
        &mut self,
        after: Option<Turn>,
        limit: usize,
    ) -> Result<Vec<Gate>, Self::Error>;
    fn gates_by_name(
        &mut self,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Gate>, Self::Error>;
    /// Moves a message in a line from one time to another. `None` is outside the line.
    fn refile(
        &mut self,
        line: &Line,
        id: MessageId,
        old: Option<Millis>,
        new: Option<Millis>,
    ) -> Result<(), Self::Error>;
    fn first_in(&mut self, line: &Line) -> Result<Option<(Millis, MessageId)>, Self::Error>;
}

/// The stories, the history and the consumers of a queue. Their times are wall-clock times, but for an ending's.
pub(crate) trait Archive: Indexes {
    /// A payload that is read.
    type Payload;

    /// `edit` is also given the process that has the message's lease.
    fn edit_story(
        &mut self,
        head: &Head,
        edit: impl FnOnce(&mut Story, Arc<str>),
    ) -> Result<(), Self::Error>;
    /// What its story says.
    fn first_due_of(&mut self, head: &Head) -> Result<Option<Millis>, Self::Error>;

    /// Copies a live message into the history, or with [`Ending::Resent`] a dead letter.
    fn keep(
        &mut self,
        id: MessageId,
        rank: u64,
        ending: Ending,
        time: Millis,
    ) -> Result<(), Self::Error>;
    /// Drops the oldest finished message, if there is one and it ended by `horizon`.
    fn drop_finished(&mut self, horizon: Millis) -> Result<bool, Self::Error>;
    /// Newest first.
    fn finished(
        &mut self,
        of: Option<&Target>,
        before: u64,
        limit: usize,
    ) -> Result<Listed<Self::Payload>, Self::Error>;

    /// Also forgets those that were last seen before `horizon`.
    fn attend(
        &mut self,
        id: u64,
        concurrency: Option<u32>,
        now: Millis,
        horizon: Millis,
    ) -> Result<(), Self::Error>;
    fn consumers(&mut self, horizon: Millis) -> Result<Vec<ConsumerInfo>, Self::Error>;
    /// Replaces it if one is given, and returns it. An empty one is none.
    fn memento(&mut self, new: Option<&str>) -> Result<Option<Arc<str>>, Self::Error>;
}
