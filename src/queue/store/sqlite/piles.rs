//! Listing, counting and purging.
//!
//! Going on from a place in an index takes two searches, because one for `(due, id) > (?, ?)` would
//! walk all that share the due time.

use std::cmp::Ordering;

use rusqlite::Result;

use super::row::{self, Cells, Columns, PARKED, Query, int, number};
use super::session::Session;
use super::tables::{Budget, Tables};
use crate::queue::store::engine::{DueCount, Head, Listed, Records};
use crate::queue::store::{Mark, Pile};
use crate::queue::types::time::{Millis, NEVER};
use crate::queue::types::{Cursor, MAX_BATCH, MAX_STEP_BYTES, MessageId, Record};

/// Selects from the waiting messages of queue `?1`. Each search names its index, so that no planner or
/// statistic can turn it into a scan.
macro_rules! waiting {
    ($columns:expr, $rest:literal) => {
        Query($columns, concat!("FROM messages INDEXED BY messages_by_due WHERE queue = ?1 AND leased_until IS NULL ",
            $rest))
    };
}

/// Selects from the dead letters of queue `?1`, oldest first.
macro_rules! dead {
    ($columns:expr, $condition:literal) => {
        Query(
            $columns,
            concat!(
                "FROM dead_letters INDEXED BY dead_letters_by_number WHERE queue = ?1 ",
                $condition,
                " ORDER BY number"
            ),
        )
    };
}

macro_rules! leased {
    ($rest:literal) => {
        Query(Columns::Message, concat!("FROM messages INDEXED BY messages_by_alarm WHERE queue = ?1 AND leased_until IS NOT NULL
              AND coalesce(leased_until, expires) IS NOT NULL AND coalesce(leased_until, expires) ",
            $rest))
    };
}

pub(super) use {dead, waiting};

type Place = (Millis, MessageId);

fn head_only(row: &dyn Cells) -> Result<(Head, ())> {
    Ok((row::head(row)?, ()))
}

impl Tables<'_, '_> {
    pub(super) fn list_pile(
        &mut self,
        pile: Pile,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Listed<Vec<u8>>> {
        let (rank, id) = after.map_or((0, 0), |cursor| (int(cursor.rank), int(cursor.id.serial)));
        let (queue, budget) = (self.queue, &mut Budget { rows: limit + 1, bytes: MAX_STEP_BYTES });
        if pile == Pile::Leased {
            // Leases share their index with expiries. Stopping at the last spares a walk over those.
            budget.rows =
                budget.rows.min(self.tally.counts.leased.try_into().unwrap_or(usize::MAX));
        }
        let found = match pile {
            Pile::Waiting => self.merged(
                budget,
                |tables, offset, budget| {
                    let (due, end) = (rank.min(int(NEVER)) + offset, offset + PARKED);
                    let sql = waiting!(Columns::Message, "AND due = ?2 AND id > ?3 ORDER BY id");
                    let mut found = tables.messages(sql, (queue, due, id), budget)?;
                    let sql =
                        waiting!(Columns::Message, "AND due > ?2 AND due < ?3 ORDER BY due, id");
                    found.extend(tables.messages(sql, (queue, due, end), budget)?);
                    Ok(found)
                },
                Ord::cmp,
            )?,
            Pile::Leased => {
                let mut found = self.messages(
                    leased!("= ?2 AND id > ?3 ORDER BY id"),
                    (queue, rank, id),
                    budget,
                )?;
                let sql = leased!("> ?2 ORDER BY coalesce(leased_until, expires), id");
                found.extend(self.messages(sql, (queue, rank), budget)?);
                found
            }
            Pile::Series if !self.session.format.has_series => Vec::new(),
            Pile::Series => {
                let sql = Query(
                    Columns::Message,
                    "FROM series CROSS JOIN messages USING (id)
                      WHERE series.queue = ? AND series.id > ? ORDER BY series.id",
                );
                self.messages(sql, (queue, id), budget)?
            }
            Pile::Dead => {
                let sql = dead!(Columns::DeadLetter, "AND number > ?2");
                self.some(sql, (queue, rank), budget, row::dead_letter)?
            }
        };
        let more = found.len() > limit || budget.bytes == 0;
        let ranked = found.into_iter().take(limit).map(|(head, record)| match pile {
            Pile::Leased => Record { rank: head.life.alarm(), ..record },
            Pile::Series => Record { rank: 0, ..record },
            Pile::Waiting | Pile::Dead => record,
        });
        Ok((ranked.collect(), more))
    }

    pub(super) fn count_slice(&mut self, now: Millis) -> Result<Option<u64>> {
        let place =
            |row: &dyn Cells| Ok((number(row, 0).unwrap_or(0), number(row, 1).unwrap_or(0)));
        let (due, id) = self.due_count.through;
        let (columns, most) = (Columns::Only("due, id"), DueCount::SLICE);
        let sql = waiting!(columns, "AND due = ?2 AND id > ?3 ORDER BY id");
        let mut places = self.session.all(sql, (self.queue, int(due), int(id)), most, place)?;
        let sql = waiting!(columns, "AND due > ?2 AND due <= ?3 ORDER BY due, id");
        places.extend(self.session.all(
            sql,
            (self.queue, int(due), int(now)),
            most - places.len(),
            place,
        )?);
        Ok(self.due_count.count(now, places.into_iter()))
    }

    /// Goes from the last due time to the first, so that what is sent meanwhile is soon behind it.
    pub(super) fn last_waiting(&mut self, mark: Option<Mark>) -> Result<(Vec<Head>, Option<Mark>)> {
        let start = Mark { newest: self.tally.last_id, place: (NEVER + 1, 0) };
        let (Mark { newest, place: (due, id) }, queue) = (mark.unwrap_or(start), self.queue);
        let budget = &mut Budget { rows: MAX_BATCH, bytes: MAX_STEP_BYTES };
        let search = |tables: &mut Self, offset: i64, budget: &mut Budget| {
            let (least, due) = (
                if offset > 0 { offset } else { i64::MIN },
                if mark.is_some() { int(due) + offset } else { offset + PARKED },
            );
            let sql = waiting!(Columns::Head, "AND due = ?2 AND id < ?3 ORDER BY id DESC");
            let mut heads = tables.some(sql, (queue, due, int(id)), budget, head_only)?;
            let sql = waiting!(
                Columns::Head,
                "AND due < ?2 AND due >= ?4 AND +id <= ?3 ORDER BY due DESC, id DESC"
            );
            heads.extend(tables.some(sql, (queue, due, int(newest), least), budget, head_only)?);
            Ok(heads)
        };
        let heads = Vec::from_iter(
            self.merged(budget, search, |a, b| b.cmp(a))?.into_iter().map(|(head, ())| head),
        );
        let last = heads.last().filter(|_| budget.is_spent());
        let rest = last.map(|head| Mark { newest, place: (head.life.due, head.id.serial) });
        Ok((heads, rest))
    }

    /// Runs `search` on the messages in the due order, and on the parked with their offset. Keeps the first
    /// of both that `budget` allows.
    fn merged<R>(
        &mut self,
        budget: &mut Budget,
        search: impl Fn(&mut Self, i64, &mut Budget) -> Result<Vec<(Head, R)>>,
        order: fn(&Place, &Place) -> Ordering,
    ) -> Result<Vec<(Head, R)>> {
        if self.tally.book.parked == 0 {
            return search(self, 0, budget);
        }
        let mut found = search(self, 0, &mut { *budget })?;
        found.extend(search(self, PARKED, &mut { *budget })?);
        found.sort_by(|(a, _), (b, _)| order(&(a.life.due, a.id), &(b.life.due, b.id)));
        found.retain(|(head, _)| budget.take(head));
        Ok(found)
    }

    pub(super) fn remove_letters(&mut self, mark: Option<Mark>) -> Result<(u64, Option<Mark>)> {
        let mark = mark.unwrap_or(Mark { newest: self.tally.last_death, place: (0, 0) });
        let budget = &mut Budget { rows: MAX_BATCH, bytes: MAX_STEP_BYTES };
        let sql = dead!(
            Columns::Only("id, 0, 0, NULL, NULL, NULL, length(payload), NULL, NULL, NULL, NULL"),
            "AND number <= ?2"
        );
        let heads = self.some(sql, (self.queue, int(mark.newest)), budget, head_only)?;
        heads.iter().try_for_each(|(head, ())| self.remove_dead(head.id).map(drop))?;
        Ok((heads.len() as u64, budget.is_spent().then_some(mark)))
    }
}

/// Counts in one go. Outside a transaction, that holds up no other connection.
pub(super) fn count_ready(session: &mut Session<'_>, queue: i64, now: Millis) -> Result<u64> {
    let sql = waiting!(Columns::Only("count(*)"), "AND due <= ?2");
    Ok(session.first(sql, (queue, int(now)), |row| Ok(number(row, 0)))?.flatten().unwrap_or(0))
}
