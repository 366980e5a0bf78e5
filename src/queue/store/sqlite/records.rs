//! The SQLite store's [`Records`].

use std::borrow::Cow;
use std::sync::Arc;

use rusqlite::{Error, Result};

use super::piles::{dead, waiting};
use super::row::{self, Columns, Query, RawRecord, int, number, unless_never};
use super::tables::{Budget, Tables};
use crate::queue::rules::life::{Kind, Life};
use crate::queue::rules::process;
use crate::queue::store::engine::{Book, Counts, Head, Listed, Records};
use crate::queue::store::{Mark, Notice, Pile, Target};
use crate::queue::types::time::{Millis, NEVER};
use crate::queue::types::{Cursor, DeadReason, Extras, MessageId, Notes, Receipt};

impl<'s> Records for Tables<'s, '_> {
    type New = Cow<'s, [u8]>;
    type Ready = Vec<(Head, RawRecord)>;

    fn book(&mut self) -> &mut Book {
        &mut self.tally.book
    }

    fn notices(&mut self) -> &mut Vec<Notice> {
        &mut self.notices
    }

    fn counts(&self) -> Counts {
        self.tally.counts
    }

    fn is_full(&self) -> bool {
        self.tally.last_id >= i64::MAX as u64
    }

    fn set_paused(&mut self, paused: bool) -> Result<()> {
        self.tally.counts.paused = paused;
        Ok(())
    }

    fn new_receipt(&mut self) -> Receipt {
        self.tally.last_receipt += 1;
        self.tally.last_receipt
    }

    fn find(&mut self, target: &Target) -> Result<Option<Head>> {
        const BY_ID: Query = Query(Columns::Head, "FROM messages WHERE queue = ? AND id = ?");
        const BY_KEY: Query = Query(
            Columns::Head,
            "FROM messages INDEXED BY messages_by_key WHERE queue = ? AND key = ?",
        );
        match target {
            Target::Id(id) => self.first(BY_ID, (self.queue, int(id.serial)), row::head),
            Target::Key(key) => self.first(BY_KEY, (self.queue, &**key), row::head),
        }
    }

    fn read(&mut self, head: &Head) -> Result<RawRecord> {
        let sql = Query(Columns::Message, "FROM messages WHERE id = ?");
        let mut found =
            self.messages(sql, [int(head.id.serial)], &mut Budget { rows: 1, bytes: 1 })?;
        Ok(found.pop().ok_or(Error::QueryReturnedNoRows)?.1)
    }

    fn ready(&mut self, now: Millis, rows: usize, bytes: usize) -> Result<Self::Ready> {
        let sql = waiting!(Columns::Message, "AND due <= ?2 ORDER BY due, id");
        self.messages(sql, (self.queue, int(now)), &mut Budget { rows, bytes })
    }

    fn first_due(&mut self, now: Millis, max: usize) -> Result<Vec<Head>> {
        let sql = waiting!(Columns::Head, "AND due <= ?2 ORDER BY due, id");
        self.session.all(sql, (self.queue, int(now)), max, row::head)
    }

    fn first_due_aside(&mut self) -> Result<Millis> {
        let due = |row: &dyn row::Cells| {
            Ok(number(row, 0).map_or(0, |due| due % row::PARKED.unsigned_abs()))
        };
        // Leases share their index with expiries. Stopping at the last spares a walk over those.
        let leased = self.tally.counts.leased.try_into().unwrap_or(usize::MAX);
        let sql = Query(
            Columns::Only("due"),
            "FROM messages INDEXED BY messages_by_alarm WHERE queue = ? AND leased_until IS NOT NULL
              AND coalesce(leased_until, expires) IS NOT NULL ORDER BY coalesce(leased_until, expires)",
        );
        let dues = self.session.all(sql, [self.queue], leased, due)?;
        let sql = waiting!(Columns::Only("due"), "AND due >= ?2 ORDER BY due");
        let parked = self.session.all(
            sql,
            (self.queue, row::PARKED),
            (self.tally.book.parked > 0).into(),
            due,
        )?;
        Ok(dues.into_iter().chain(parked).min().unwrap_or(NEVER))
    }

    fn due_floor(&mut self) -> Result<Millis> {
        let first =
            self.first(waiting!(Columns::Only("due"), "ORDER BY due"), [self.queue], |row| {
                Ok(number(row, 0))
            })?;
        Ok(first.map_or(NEVER, |due| due.unwrap_or(0)))
    }

    fn first_alarm(&mut self, now: Millis) -> Result<Option<Head>> {
        let sql = Query(
            Columns::Head,
            "FROM messages INDEXED BY messages_by_alarm
              WHERE queue = ? AND coalesce(leased_until, expires) IS NOT NULL
              ORDER BY coalesce(leased_until, expires), id",
        );
        let first = self.first(sql, [self.queue], row::head)?;
        self.alarm_floor = first.map_or(NEVER, |head| head.life.alarm());
        Ok(first.filter(|head| head.life.alarm() <= now))
    }

    fn alarm_floor(&mut self) -> Millis {
        self.alarm_floor
    }

    fn oldest(&mut self) -> Result<Option<Head>> {
        macro_rules! by_age {
            ($condition:literal) => {
                concat!("FROM messages INDEXED BY messages_by_age WHERE queue = ? AND leased_until IS NULL ", $condition, " ORDER BY id")
            };
        }
        let sql = if self.session.format.has_series {
            by_age!("AND planned IS NULL")
        } else {
            by_age!("")
        };
        self.first(Query(Columns::Head, sql), [self.queue], row::head)
    }

    fn add(
        &mut self,
        payload: Self::New,
        notes: Option<Arc<Notes>>,
        life: &Life,
        sent: Option<Millis>,
    ) -> Result<MessageId> {
        self.tally.last_id += 1;
        let (id, notes) = (MessageId::stored(self.tally.last_id), Notes::or_none(&notes));
        let (row, (due, marks), expires) =
            (int(id.serial), row::due_values(life), unless_never(life.expires));
        let (span, key, sent) = (life.time_to_live.map(int), notes.key.as_deref(), sent.map(int));
        if life.attempts == 0
            && matches!(notes, Notes { slot: None, ties: None, story: None, last_error: None, .. })
            && notes.extras == Extras::NONE
        {
            let sql =
                "INSERT INTO messages (id, queue, due, expires, time_to_live, key, payload, sent)
                       VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
            self.execute(sql, (row, self.queue, due, expires, span, key, &*payload, sent))?;
        } else {
            let sql =
                "INSERT INTO messages (id, queue, due, expires, time_to_live, key, payload, sent,
                           planned, slot, headers, grp, chain, marks, attempts, last_error)
                       VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
            let (planned, slot, extras) =
                (row::planned_value(life.kind), notes.slot.map(int), notes.extras.encode());
            let (group, chain, error) = (
                notes.ties().group.as_deref(),
                notes.ties().chain.as_deref(),
                notes.last_error.as_deref(),
            );
            self.execute(
                sql,
                (
                    row,
                    self.queue,
                    due,
                    expires,
                    span,
                    key,
                    &*payload,
                    sent,
                    planned,
                    slot,
                    extras,
                    group,
                    chain,
                    marks,
                    life.attempts,
                    error,
                ),
            )?;
            notes.series.iter().try_for_each(|series| self.write_series(id, series))?;
            notes.story.iter().try_for_each(|story| self.write_story(id, story))?;
        }
        self.count(id, life, 1);
        self.logged += payload.len();
        Ok(id)
    }

    fn update(&mut self, head: &Head, life: &Life, error: Option<&Arc<str>>) -> Result<()> {
        let ([until, receipt, lapse], id) = (row::lease_values(life.lease), int(head.id.serial));
        let ((due, marks), process) = (row::due_values(life), life.lease.map(|_| &**process()));
        let only_leases =
            Life { attempts: life.attempts, lease: life.lease, marks: life.marks, ..head.life };
        if error.is_none() && *life == only_leases && due == row::due_values(&head.life).0 {
            let sql = "UPDATE messages SET attempts = ?, leased_until = ?, receipt = ?, lapse = ?, marks = ?, process = ?
                       WHERE id = ?";
            self.execute(sql, (life.attempts, until, receipt, lapse, marks, process, id))?;
        } else {
            let sql = "UPDATE messages SET due = ?, attempts = ?, expires = ?, planned = ?, leased_until = ?,
                       receipt = ?, lapse = ?, marks = ?, process = ?, last_error = coalesce(?, last_error)
                       WHERE id = ?";
            let (expires, planned, error) = (
                unless_never(life.expires),
                row::planned_value(life.kind),
                error.map(|error| &**error),
            );
            self.execute(
                sql,
                (
                    due,
                    life.attempts,
                    expires,
                    planned,
                    until,
                    receipt,
                    lapse,
                    marks,
                    process,
                    error,
                    id,
                ),
            )?;
        }
        self.count(head.id, &head.life, -1);
        self.count(head.id, life, 1);
        self.logged += head.size;
        Ok(())
    }

    fn set_payload(&mut self, head: &Head, payload: Self::New) -> Result<()> {
        self.logged += payload.len();
        let sql = "UPDATE messages SET payload = ?1 WHERE id = ?2 AND payload IS NOT ?1";
        self.execute(sql, (&*payload, int(head.id.serial))).map(drop)
    }

    fn edit_series(&mut self, head: &Head, edit: impl FnOnce(&mut Notes)) -> Result<()> {
        let mut notes = self.read(head)?.notes().clone();
        edit(&mut notes);
        self.execute(
            "UPDATE messages SET slot = ? WHERE id = ?",
            (notes.slot.map(int), int(head.id.serial)),
        )?;
        notes.series.iter().try_for_each(|series| self.write_series(head.id, series))
    }

    fn take_key(&mut self, head: &Head) -> Result<()> {
        let id = int(head.id.serial);
        self.execute("UPDATE messages SET key = NULL WHERE id = ?", [id])?;
        self.execute("DELETE FROM series WHERE queue = ? AND id = ?", [self.queue, id]).map(drop)
    }

    fn remove(&mut self, head: &Head) -> Result<()> {
        let id = int(head.id.serial);
        self.execute("DELETE FROM messages WHERE id = ?", [id])?;
        if head.life.kind != Kind::Single {
            self.execute("DELETE FROM series WHERE queue = ? AND id = ?", [self.queue, id])?;
        }
        self.count(head.id, &head.life, -1);
        if self.tally.book.history > 0 {
            // For the copy that `keep` has made.
            self.logged += head.size;
        }
        Ok(())
    }

    fn bury(
        &mut self,
        head: &Head,
        reason: DeadReason,
        died: Millis,
        error: Option<&Arc<str>>,
    ) -> Result<()> {
        let sql = "INSERT INTO dead_letters (number, reason, died, last_error,
                       id, queue, due, attempts, time_to_live, key, payload, slot, headers,
                       sent, first_due, failures, resent_from, grp, chain)
                   SELECT ?, ?, ?, coalesce(?, last_error),
                       id, queue, due % (1 << 60), attempts, time_to_live, key, payload, slot, headers,
                       sent, first_due, failures, resent_from, grp, chain
                   FROM messages WHERE id = ?";
        self.tally.last_death += 1;
        let (number, error) = (int(self.tally.last_death), error.map(|error| &**error));
        let values = (number, reason.name(), int(died), error, int(head.id.serial));
        self.tally.counts.dead += self.execute(sql, values)?;
        self.logged += head.size;
        self.remove(head)
    }

    fn read_dead(&mut self, id: MessageId) -> Result<Option<RawRecord>> {
        let sql = Query(Columns::DeadLetter, "FROM dead_letters WHERE queue = ? AND id = ?");
        Ok(self
            .first(sql, (self.queue, int(id.serial)), row::dead_letter)?
            .map(|(_, letter)| letter))
    }

    fn set_dead_key(&mut self, id: MessageId, key: Arc<str>) -> Result<()> {
        self.execute("UPDATE dead_letters SET key = ? WHERE id = ?", (&*key, int(id.serial)))
            .map(drop)
    }

    fn remove_dead(&mut self, id: MessageId) -> Result<bool> {
        let sql = "DELETE FROM dead_letters WHERE queue = ? AND id = ?";
        let deleted = self.execute(sql, (self.queue, int(id.serial)))?;
        self.tally.counts.dead = self.tally.counts.dead.saturating_sub(deleted);
        Ok(deleted > 0)
    }

    fn drop_dead(&mut self) -> Result<()> {
        match self
            .first(dead!(Columns::Only("id"), ""), [self.queue], |row| Ok(number(row, 0)))?
            .flatten()
        {
            Some(id) => {
                self.tally.counts.dead_dropped +=
                    u64::from(self.remove_dead(MessageId::stored(id))?)
            }
            // Somebody has deleted letters by hand.
            None => self.tally.counts.dead = 0,
        }
        Ok(())
    }

    fn list(
        &mut self,
        pile: Pile,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Option<Listed<Vec<u8>>>> {
        self.list_pile(pile, after, limit).map(Some)
    }

    fn count_ready(&mut self, now: Millis) -> Result<Option<u64>> {
        let count = if self.counts_at_once { Some(0) } else { self.count_slice(now)? };
        self.is_counting = count.is_none();
        Ok(count)
    }

    fn purgeable(&mut self, mark: Option<Mark>) -> Result<(Vec<Head>, Option<Mark>)> {
        self.last_waiting(mark)
    }

    fn purge_dead(&mut self, mark: Option<Mark>) -> Result<(u64, Option<Mark>)> {
        self.remove_letters(mark)
    }

    #[cfg(feature = "test-util")]
    fn move_back(&mut self, by: Millis, leases: bool) -> Result<()> {
        use crate::queue::types::time::earlier;

        self.session.build_annex()?;
        let (queue, span, never) = (self.queue, int(by), int(NEVER));
        let sql = "UPDATE messages
                   SET due = CASE WHEN due < ?3 THEN max(due - ?2, 0) WHEN due >= 1 << 60 THEN max(due - ?2, 1 << 60) ELSE due END,
                       expires = max(expires - ?2, 0), slot = max(slot - ?2, 0),
                       sent = max(sent - ?2, 0), first_due = max(first_due - ?2, 0),
                       leased_until = CASE WHEN ?4 AND leased_until < ?3 THEN max(leased_until - ?2, 0) ELSE leased_until END
                   WHERE queue = ?1";
        self.execute(sql, (queue, span, never, leases))?;
        let sql = "UPDATE lines SET time = max(time - ?2, kind = 1) WHERE queue = ?1 AND time BETWEEN 1 AND ?3 - 1";
        self.execute(sql, (queue, span, never))?;
        for sql in [
            "UPDATE series SET ended = max(ended - ?2, 0), start = max(start - ?2, 0) WHERE queue = ?1",
            "UPDATE dead_letters SET died = max(died - ?2, 0), due = max(due - ?2, 0), slot = max(slot - ?2, 0),
                 sent = max(sent - ?2, 0), first_due = max(first_due - ?2, 0) WHERE queue = ?1",
            "UPDATE finished SET ended = max(ended - ?2, 0), due = max(due - ?2, 0), slot = max(slot - ?2, 0),
                 sent = max(sent - ?2, 0), first_due = max(first_due - ?2, 0) WHERE queue = ?1",
        ] {
            self.execute(sql, (queue, span))?;
        }
        (self.due_count, self.alarm_floor) = (Default::default(), 0);
        self.move_failures_back(by)?;
        self.edit_gates(|gate| {
            (gate.pace.last, gate.served.0) =
                (earlier(gate.pace.last, by), earlier(gate.served.0, by))
        })
    }
}
