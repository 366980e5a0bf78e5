//! A queue's row in `queues`, whose counts spare it from ever counting its messages.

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

impl Tally {
    pub(super) fn read(connection: &Connection, queue: i64, format: &Format) -> Result<Self> {
        let sql = &format!(
            "SELECT waiting, leased, dead, dead_dropped, (SELECT max(last_id) FROM queues), last_death,
             {} FROM queues WHERE id = ?",
            format.tally_columns
        );
        connection.prepare_cached(sql)?.query_row([queue], |row| {
            let count = |column| number(row, column).unwrap_or(0);
            let (waiting, leased, dead, dead_dropped) = (count(0), count(1), count(2), count(3));
            let (paused, max_dead) = (count(6) > 0, number(row, 7));
            Ok(Self {
                counts: Counts { waiting, leased, dead, dead_dropped, paused, max_dead },
                last_id: count(4),
                last_death: count(5),
                last_receipt: count(8),
                guest_commits: count(9),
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
