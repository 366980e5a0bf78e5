//! The steps of a store that runs in this process, as memory and SQLite do.

mod due_count;
mod effects;
mod insert;
mod steps;

use std::sync::Arc;

pub(crate) use self::due_count::DueCount;
pub(crate) use self::effects::Engine;
use super::{Mark, Pile, Target};
use crate::queue::rules::life::Life;
use crate::queue::types::time::Millis;
use crate::queue::types::{Cursor, DeadReason, MessageId, Notes, Receipt, Record};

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
pub(crate) trait Records {
    /// A payload that is read.
    type Payload;
    /// A payload that is written.
    type New: From<Self::Payload>;
    type Ready: IntoIterator<Item = (Head, Record<Self::Payload>)>;
    type Error;

    fn counts(&self) -> Counts;
    /// Whether it could not give another message an id.
    fn is_full(&self) -> bool;
    fn set_paused(&mut self, paused: bool) -> Result<(), Self::Error>;
    fn new_receipt(&mut self) -> Receipt;

    fn find(&mut self, target: &Target) -> Result<Option<Head>, Self::Error>;
    fn read(&mut self, head: &Head) -> Result<Record<Self::Payload>, Self::Error>;
    /// The first waiting messages that are due: at most `max`, and up to `bytes` of payloads. If it
    /// gives none though some are due, `due_floor` says so.
    fn ready(&mut self, now: Millis, max: usize, bytes: usize) -> Result<Self::Ready, Self::Error>;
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
    /// How many it has removed, and where to go on.
    fn purge(&mut self, pile: Pile, mark: Option<Mark>)
    -> Result<(u64, Option<Mark>), Self::Error>;
    /// Moves each time back, lease ends only if `leases`. It is for tests, and takes as long as it must.
    #[cfg(feature = "test-util")]
    fn move_back(&mut self, by: Millis, leases: bool) -> Result<(), Self::Error>;
}
