//! A queue's row in `queues`, whose counts spare it from ever counting its messages.

use std::collections::HashMap;

use rusqlite::{Error, Result};

use super::format::Format;
use super::row::{Columns, Query, int, number, text};
use super::session::Session;
use super::text::Numbers;
use crate::queue::rules::life::Life;
use crate::queue::store::engine::{Book, Counts};
use crate::queue::types::Receipt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tally {
    pub(super) counts: Counts,
    /// The greatest id that any queue in the file has given.
    pub(super) last_id: u64,
    pub(super) last_death: u64,
    pub(super) last_receipt: Receipt,
    pub(super) guest_commits: u64,
    pub(super) book: Book,
}

pub(super) fn last_id(session: &mut Session<'_>) -> Result<u64> {
    let sql = Query(Columns::Only("max(last_id)"), "FROM queues");
    Ok(session.first(sql, [0; 0], |row| Ok(number(row, 0)))?.flatten().unwrap_or(0))
}

/// By the queue's row.
pub(super) fn guest_commits(session: &mut Session<'_>) -> Result<HashMap<u64, u64>> {
    let sql = Query(Columns::Only("id, guest_commits"), "FROM queues WHERE guest_commits > 0");
    let counts =
        session.all(sql, [0; 0], usize::MAX, |row| Ok(number(row, 0).zip(number(row, 1))))?;
    Ok(counts.into_iter().flatten().collect())
}

impl Tally {
    pub(super) fn read(session: &mut Session<'_>, queue: i64, last_id: u64) -> Result<Self> {
        let sql = Query(Columns::Only(session.format.tally_columns), "FROM queues WHERE id = ?");
        let tally = session.first(sql, [queue], |row| {
            let count = |column| number(row, column).unwrap_or(0);
            let (waiting, leased, dead, dead_dropped) = (count(0), count(1), count(2), count(3));
            let (paused, max_dead) = (count(5) > 0, number(row, 6));
            Ok(Self {
                counts: Counts { waiting, leased, dead, dead_dropped, paused, max_dead },
                last_id: 0,
                last_death: count(4),
                last_receipt: count(7),
                guest_commits: count(8),
                book: Book::decode(&text(row, 9)?.unwrap_or_default()),
            })
        })?;
        Ok(Self { last_id, ..tally.ok_or(Error::QueryReturnedNoRows)? })
    }

    pub(super) fn write(&self, session: &mut Session<'_>, queue: i64) -> Result<()> {
        let Counts { waiting, leased, dead, dead_dropped, paused, max_dead } = self.counts;
        let Self { last_id, last_death, last_receipt, guest_commits, book, .. } = *self;
        let [a, b, c, d] = [waiting, leased, dead, dead_dropped].map(int);
        let [e, f, g, h] = [last_id, last_death, last_receipt, guest_commits].map(int);
        let max_dead = max_dead.map(int);
        macro_rules! update {
            ($more:literal) => {
                concat!(
                    "UPDATE queues SET waiting = ?, leased = ?, dead = ?, dead_dropped = ?, paused = ?, last_id = ?,
                     last_death = ?, last_receipt = ?, guest_commits = ?, max_dead = ?", $more, " WHERE id = ?"
                )
            };
        }
        if book == Book::default() && !session.format.has_stories {
            session.upgrade_to(Format::THIRD)?;
            return session
                .execute(update!(""), (a, b, c, d, paused, e, f, g, h, max_dead, queue))
                .map(drop);
        }
        session.upgrade()?;
        if book.has_gates() || book.history > 0 || !book.group_limit.is_none() {
            session.keep_out_earlier_releases()?;
        }
        let values = (a, b, c, d, paused, e, f, g, h, max_dead, book.encode(), queue);
        session.execute(update!(", book = ?"), values).map(drop)
    }

    /// Counts a message in, with 1, or out, with -1.
    pub(super) fn count(&mut self, life: &Life, change: i64) {
        let counts = &mut self.counts;
        let count = if life.lease.is_some() { &mut counts.leased } else { &mut counts.waiting };
        *count = count.saturating_add_signed(change);
    }
}
