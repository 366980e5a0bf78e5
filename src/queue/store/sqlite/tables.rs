//! One queue's rows, inside a transaction: running SQL on them, and keeping their counts.

use rusqlite::Result;

use super::row::{self, Columns, Query, RawRecord, int};
use super::session::{Reader, Session};
use super::tally::Tally;
use super::values::Values;
use crate::queue::rules::life::{Kind, Life, Marks};
use crate::queue::store::Notice;
use crate::queue::store::engine::{DueCount, Gate, Head};
use crate::queue::types::time::Millis;
use crate::queue::types::{MessageId, Notes, Series, Ties};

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
    /// Whether `stats` has left a count unfinished.
    is_counting: bool,
}

impl Known {
    pub(super) const NOTHING: Self =
        Self { due_count: DueCount::NONE, alarm_floor: 0, guest_commits: 0, is_counting: false };
}

pub(super) struct Tables<'s, 'a> {
    pub(super) session: &'s mut Session<'a>,
    pub(super) queue: i64,
    pub(super) tally: Tally,
    stored_tally: Tally,
    /// About how many bytes have gone into the log.
    pub(super) logged: usize,
    is_guest: bool,
    /// Whether `stats` leaves the ready messages to be counted in one go, after the transaction.
    pub(super) counts_at_once: bool,
    pub(super) is_counting: bool,
    pub(super) notices: Vec<Notice>,
    /// The engine mostly asks for these several times in a row.
    pub(super) last_ties: Option<(MessageId, Ties)>,
    pub(super) last_gate: Option<Gate>,
    pub(super) due_count: DueCount,
    /// No message has an earlier alarm.
    pub(super) alarm_floor: Millis,
}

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

    /// Counts a row in, unless it is spent.
    pub(super) fn take(&mut self, head: &Head) -> bool {
        let has_room = !self.is_spent();
        *self = Self {
            rows: self.rows.saturating_sub(1),
            bytes: self.bytes.saturating_sub(head.size * usize::from(has_room)),
        };
        has_room
    }
}

impl<'s, 'a> Tables<'s, 'a> {
    /// A guest has nothing `known`.
    pub(super) fn read(
        session: &'s mut Session<'a>,
        queue: i64,
        last_id: u64,
        known: Option<Known>,
    ) -> Result<Self> {
        let (tally, is_guest) = (Tally::read(session, queue, last_id)?, known.is_none());
        let still_holds = known.is_some_and(|known| known.guest_commits == tally.guest_commits);
        // Guests who change the file often would have a count in slices start over for ever.
        let counts_at_once =
            is_guest || !still_holds && known.is_some_and(|known| known.is_counting);
        let Known { due_count, alarm_floor, .. } =
            known.filter(|_| still_holds).unwrap_or(Known::NOTHING);
        let (stored_tally, is_counting) = (tally, known.is_some_and(|known| known.is_counting));
        Ok(Self {
            session,
            queue,
            tally,
            stored_tally,
            logged: 0,
            is_guest,
            counts_at_once,
            notices: Vec::new(),
            last_ties: None,
            last_gate: None,
            is_counting,
            due_count,
            alarm_floor,
        })
    }

    /// Writes the tally. Returns about how many bytes have been logged.
    pub(super) fn finish(&mut self) -> Result<u64> {
        let has_written = self.logged > 0 || self.tally != self.stored_tally;
        self.tally.guest_commits += u64::from(has_written && self.is_guest);
        if self.tally != self.stored_tally {
            self.tally.write(self.session, self.queue)?;
        }
        Ok(if has_written { self.logged + COMMIT_LOG_BYTES } else { 0 } as u64)
    }

    /// What to keep once the transaction has committed.
    pub(super) fn known(&self) -> Known {
        let Self {
            due_count, alarm_floor, is_counting, tally: Tally { guest_commits, .. }, ..
        } = *self;
        Known { due_count, alarm_floor, guest_commits, is_counting }
    }

    pub(super) fn execute(&mut self, sql: &'static str, values: impl Values) -> Result<u64> {
        self.logged += ROW_LOG_BYTES;
        self.session.upgrade()?;
        self.session.execute(sql, values)
    }

    pub(super) fn first<R>(
        &mut self,
        sql: Query,
        values: impl Values,
        read: Reader<R>,
    ) -> Result<Option<R>> {
        self.session.first(sql, values, read)
    }

    /// The rows that a budget allows.
    pub(super) fn some<R>(
        &mut self,
        sql: Query,
        values: impl Values,
        budget: &mut Budget,
        read: Reader<(Head, R)>,
    ) -> Result<Vec<(Head, R)>> {
        let (limit, mut found) = (if budget.is_spent() { 0 } else { budget.rows }, Vec::new());
        self.session.each(sql, values, limit, |row| {
            let (head, rest) = read(row)?;
            budget.take(&head);
            found.push((head, rest));
            Ok(!budget.is_spent())
        })?;
        Ok(found)
    }

    /// Live messages, with their series.
    pub(super) fn messages(
        &mut self,
        sql: Query,
        values: impl Values,
        budget: &mut Budget,
    ) -> Result<Vec<(Head, RawRecord)>> {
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
        if life.lease.is_none() && !life.marks.has(Marks::PARKED) {
            self.due_count.note((life.due, id.serial), change);
        }
        if change > 0 {
            self.alarm_floor = self.alarm_floor.min(life.alarm());
        }
    }
}
