//! A queue's row in `queues`, whose counts spare it from ever counting its messages.

use std::collections::HashMap;

use rusqlite::{Connection, Result};

use super::format::Format;
use super::row::{int, number};
use crate::queue::rules::life::Life;
use crate::queue::store::engine::Counts;
use crate::queue::types::Receipt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tally {
    pub(super) counts: Counts,
    /// The greatest id that any queue in the file has given.
    pub(super) last_id: u64,
    pub(super) last_death: u64,
    pub(super) last_receipt: Receipt,
    pub(super) guest_commits: u64,
}

pub(super) fn last_id(connection: &Connection) -> Result<u64> {
    let mut statement = connection.prepare_cached("SELECT max(last_id) FROM queues")?;
    statement.query_row([], |row| Ok(number(row, 0).unwrap_or(0)))
}

/// By the queue's row.
pub(super) fn guest_commits(connection: &Connection) -> Result<HashMap<i64, u64>> {
    let sql = "SELECT id, guest_commits FROM queues WHERE guest_commits > 0";
    let mut statement = connection.prepare_cached(sql)?;
    statement.query_map([], |row| Ok((row.get(0)?, number(row, 1).unwrap_or(0))))?.collect()
}

impl Tally {
    pub(super) fn read(
        connection: &Connection,
        queue: i64,
        format: &Format,
        last_id: u64,
    ) -> Result<Self> {
        let sql = &format!(
            "SELECT waiting, leased, dead, dead_dropped, last_death, {} FROM queues WHERE id = ?",
            format.tally_columns
        );
        connection.prepare_cached(sql)?.query_row([queue], |row| {
            let count = |column| number(row, column).unwrap_or(0);
            let (waiting, leased, dead, dead_dropped) = (count(0), count(1), count(2), count(3));
            let (paused, max_dead) = (count(5) > 0, number(row, 6));
            Ok(Self {
                counts: Counts { waiting, leased, dead, dead_dropped, paused, max_dead },
                last_id,
                last_death: count(4),
                last_receipt: count(7),
                guest_commits: count(8),
            })
        })
    }

    pub(super) fn write(&self, connection: &Connection, queue: i64) -> Result<()> {
        let Counts { waiting, leased, dead, dead_dropped, paused, max_dead } = self.counts;
        let sql =
            "UPDATE queues SET waiting = ?, leased = ?, dead = ?, dead_dropped = ?, paused = ?,
                   last_id = ?, last_death = ?, last_receipt = ?, guest_commits = ?, max_dead = ?
                   WHERE id = ?";
        let Self { last_id, last_death, last_receipt, guest_commits, .. } = *self;
        let counts = [waiting, leased, dead, dead_dropped, paused.into()];
        let numbers = counts.into_iter().chain([last_id, last_death, last_receipt, guest_commits]);
        let values = numbers.map(Some).chain([max_dead]).map(|value| value.map(int));
        let values = rusqlite::params_from_iter(values.chain([Some(queue)]));
        connection.prepare_cached(sql)?.execute(values).map(drop)
    }

    /// Counts a message in, with 1, or out, with -1.
    pub(super) fn count(&mut self, life: &Life, change: i64) {
        let counts = &mut self.counts;
        let count = if life.lease.is_some() { &mut counts.leased } else { &mut counts.waiting };
        *count = count.saturating_add_signed(change);
    }
}
