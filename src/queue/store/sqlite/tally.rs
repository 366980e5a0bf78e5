//! A queue's counts, which spare it from ever counting its rows.

use rusqlite::Connection;

use super::row::Head;
use crate::queue::time::Millis;

/// A queue's row in `queues`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tally {
    pub(super) waiting: u64,
    pub(super) leased: u64,
    pub(super) dead: u64,
    pub(super) dead_dropped: u64,
    /// The greatest id that any queue in the file has given.
    pub(super) last_id: u64,
    pub(super) last_death: u64,
}

impl Tally {
    pub(super) fn read(connection: &Connection, queue: i64) -> rusqlite::Result<Self> {
        let sql = "SELECT waiting, leased, dead, dead_dropped, (SELECT max(last_id) FROM queues),
                   last_death FROM queues WHERE id = ?";
        let (waiting, leased, dead, dead_dropped, last_id, last_death) =
            connection.prepare_cached(sql)?.query_row([queue], |row| row.try_into())?;
        Ok(Self { waiting, leased, dead, dead_dropped, last_id, last_death })
    }

    pub(super) fn write(self, connection: &Connection, queue: i64) -> rusqlite::Result<()> {
        let Self { waiting, leased, dead, dead_dropped, last_id, last_death } = self;
        let sql = "UPDATE queues SET waiting = ?, leased = ?, dead = ?, dead_dropped = ?,
                   last_id = ?, last_death = ? WHERE id = ?";
        let values = (waiting, leased, dead, dead_dropped, last_id, last_death, queue);
        connection.prepare_cached(sql)?.execute(values).map(drop)
    }

    /// Counts a message in, with 1, or out, with -1.
    pub(super) fn count(&mut self, head: &Head, change: i64) {
        let count = if head.is_leased() { &mut self.leased } else { &mut self.waiting };
        *count = count.saturating_add_signed(change);
    }
}

/// How many waiting messages are due before a time. Kept in memory, so that `stats` has to count only
/// those that fell due since it was last called.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DueCount {
    pub(super) before: Millis,
    pub(super) messages: u64,
}

impl DueCount {
    pub(super) fn count(&mut self, head: &Head, change: i64) {
        if !head.is_leased() && head.due < self.before {
            self.messages = self.messages.saturating_add_signed(change);
        }
    }
}
