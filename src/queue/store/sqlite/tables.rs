//! One queue's rows, inside a transaction: running SQL on them, and keeping their counts.

use std::ptr;

use rusqlite::{CachedStatement, Connection, OptionalExtension, Params, Result, Row};

use super::format::Format;
use super::row::{self, Columns, Query, Stored, int};
use super::tally::Tally;
use crate::queue::rules::life::{Kind, Life};
use crate::queue::store::engine::{DueCount, Head};
use crate::queue::types::time::Millis;
use crate::queue::types::{MessageId, Notes, Series};

/// A commit logs a page of each table and index that it touches, and its rows share further pages.
const COMMIT_LOG_BYTES: usize = 12 << 10;
const ROW_LOG_BYTES: usize = 512;

/// What is kept in memory from one commit to the next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Known {
    due_count: DueCount,
    alarm_floor: Millis,
    /// The due count and the floor hold for as long as this stays.
    guest_commits: u64,
}

impl Known {
    pub(super) const NOTHING: Self =
        Self { due_count: DueCount::NONE, alarm_floor: 0, guest_commits: 0 };
}

pub(super) struct Tables<'a> {
    connection: &'a Connection,
    pub(super) queue: i64,
    pub(super) format: &'static Format,
    pub(super) tally: Tally,
    stored_tally: Tally,
    /// About how many bytes have gone into the log.
    pub(super) logged: usize,
    pub(super) is_guest: bool,
    pub(super) due_count: DueCount,
    /// No message has an earlier alarm.
    pub(super) alarm_floor: Millis,
    /// The statements that have been run. To find one here is quicker than in the connection's cache.
    statements: Vec<(Query, CachedStatement<'a>)>,
}

pub(super) type Reader<R> = fn(&Row<'_>) -> Result<R>;

/// How many more rows a step may take.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    pub(super) rows: usize,
    pub(super) bytes: usize,
}

impl Budget {
    pub(super) fn is_spent(self) -> bool {
        self.rows == 0 || self.bytes == 0
    }
}

impl<'a> Tables<'a> {
    /// A guest has nothing `known`.
    pub(super) fn read(
        connection: &'a Connection,
        queue: i64,
        format: &'static Format,
        last_id: u64,
        known: Option<Known>,
    ) -> Result<Self> {
        let (tally, is_guest) = (Tally::read(connection, queue, format, last_id)?, known.is_none());
        let known = known.filter(|known| known.guest_commits == tally.guest_commits);
        let Known { due_count, alarm_floor, .. } = known.unwrap_or(Known::NOTHING);
        Ok(Self {
            connection,
            queue,
            format,
            tally,
            stored_tally: tally,
            logged: 0,
            is_guest,
            due_count,
            alarm_floor,
            statements: Vec::new(),
        })
    }

    /// Writes the tally. Returns about how many bytes have been logged.
    pub(super) fn finish(&mut self) -> Result<u64> {
        let has_written = self.logged > 0 || self.tally != self.stored_tally;
        self.tally.guest_commits += u64::from(has_written && self.is_guest);
        if self.tally != self.stored_tally {
            self.upgrade()?;
            self.tally.write(self.connection, self.queue)?;
        }
        Ok(if has_written { self.logged + COMMIT_LOG_BYTES } else { 0 } as u64)
    }

    /// What to keep once the transaction has committed.
    pub(super) fn known(&self) -> Known {
        let Self { due_count, alarm_floor, tally: Tally { guest_commits, .. }, .. } = *self;
        Known { due_count, alarm_floor, guest_commits }
    }

    fn upgrade(&mut self) -> Result<()> {
        for later in self.format.later() {
            self.statements.clear();
            later.install(self.connection)?;
            self.format = later;
        }
        Ok(())
    }

    pub(super) fn execute(&mut self, sql: &'static str, values: impl Params) -> Result<u64> {
        self.upgrade()?;
        self.logged += ROW_LOG_BYTES;
        Ok(self.statement(Query(Columns::None, sql))?.execute(values)? as u64)
    }

    fn statement(&mut self, query: Query) -> Result<&mut CachedStatement<'a>> {
        let is_same = |other: Query| ptr::eq(other.1, query.1) && other.0 == query.0;
        let known = self.statements.iter().position(|&(other, _)| is_same(other));
        let index = known.unwrap_or(self.statements.len());
        if known.is_none() {
            self.statements.push((query, self.query(query)?));
        }
        Ok(&mut self.statements[index].1)
    }

    pub(super) fn query(&self, query: Query) -> Result<CachedStatement<'a>> {
        let prepare = |format| self.connection.prepare_cached(&query.sql(format));
        // A file that was taken back to an earlier format still has the later columns, and headers in them.
        let later = self.format.later().rev().find_map(|later| prepare(later).ok());
        later.map_or_else(|| prepare(self.format), Ok)
    }

    pub(super) fn first<R>(
        &mut self,
        sql: Query,
        values: impl Params,
        read: Reader<R>,
    ) -> Result<Option<R>> {
        self.statement(sql)?.query_row(values, read).optional()
    }

    /// The rows that a budget allows. The limit is not in the SQL, where each new value would make
    /// SQLite compile it again.
    pub(super) fn some<R>(
        &self,
        sql: Query,
        values: impl Params,
        budget: &mut Budget,
        read: Reader<(Head, R)>,
    ) -> Result<Vec<(Head, R)>> {
        let mut statement = self.query(sql)?;
        let (mut rows, mut found) = (statement.query(values)?, Vec::new());
        while !budget.is_spent() {
            let Some((head, rest)) = rows.next()?.map(read).transpose()? else { break };
            *budget =
                Budget { rows: budget.rows - 1, bytes: budget.bytes.saturating_sub(head.size) };
            found.push((head, rest));
        }
        Ok(found)
    }

    /// Live messages, with their series.
    pub(super) fn messages(
        &mut self,
        sql: Query,
        values: impl Params,
        budget: &mut Budget,
    ) -> Result<Vec<(Head, Stored)>> {
        let mut found = self.some(sql, values, budget, row::message)?;
        for (head, record) in found.iter_mut().filter(|(head, _)| head.life.kind != Kind::Single) {
            Notes::edit(&mut record.notes).series = self.series(head.id)?;
        }
        Ok(found)
    }

    fn series(&mut self, id: MessageId) -> Result<Option<Series>> {
        let sql = Query(
            Columns::Only("schedule, remaining, ended, start"),
            "FROM series WHERE queue = ? AND id = ?",
        );
        self.first(sql, (self.queue, int(id.serial)), row::series)
    }

    pub(super) fn write_series(&mut self, id: MessageId, series: &Series) -> Result<()> {
        let [left, ended, start] = [series.left, series.ended, series.start].map(|n| n.map(int));
        let values = (self.queue, int(id.serial), &*series.schedule, left, ended, start);
        self.execute("REPLACE INTO series VALUES (?, ?, ?, ?, ?, ?)", values).map(drop)
    }

    /// Counts a message in, with 1, or out, with -1.
    pub(super) fn count(&mut self, id: MessageId, life: &Life, change: i64) {
        self.tally.count(life, change);
        if life.lease.is_none() {
            self.due_count.note((life.due, id.serial), change);
        }
        if change > 0 {
            self.alarm_floor = self.alarm_floor.min(life.alarm());
        }
    }
}
