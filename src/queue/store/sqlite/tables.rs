//! One queue's rows, inside a transaction. Every write passes through here, and is counted and announced.
//!
//! Each search names its index, so that no planner or statistic can turn it into a scan.

use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Params, Result, Row};

use super::row::{self, Head, Stored, dead_letter_columns, head_columns, message_columns};
use super::tally::{DueCount, Tally};
use crate::queue::rules;
use crate::queue::signal::News;
use crate::queue::store::Target;
use crate::queue::store::stored::DeadRecord;
use crate::queue::time::{self, Millis, NEVER};
use crate::queue::{Cursor, DeadReason, MAX_PAYLOAD_LEN, MessageId};

/// Selects from the waiting messages of queue `?1`.
macro_rules! waiting {
    ($columns:expr, $rest:literal) => {
        concat!(
            "SELECT ",
            $columns,
            " FROM messages INDEXED BY messages_by_due WHERE queue = ?1 AND leased_until IS NULL ",
            $rest
        )
    };
}

pub(super) struct Tables<'a> {
    connection: &'a Connection,
    queue: i64,
    tally: Tally,
    stored_tally: Tally,
    due_count: DueCount,
    /// No message has an earlier [`Head::alarm`].
    alarm_floor: Millis,
    news: &'a mut News,
}

impl<'a> Tables<'a> {
    pub(super) fn read(
        connection: &'a Connection,
        queue: i64,
        due_count: DueCount,
        news: &'a mut News,
    ) -> Result<Self> {
        let tally = Tally::read(connection, queue)?;
        Ok(Self { connection, queue, tally, stored_tally: tally, due_count, alarm_floor: 0, news })
    }

    /// Writes the tally, and returns what to keep once the transaction has committed.
    pub(super) fn finish(self) -> Result<DueCount> {
        if self.tally != self.stored_tally {
            self.tally.write(self.connection, self.queue)?;
        }
        Ok(self.due_count)
    }

    pub(super) fn tally(&self) -> Tally {
        self.tally
    }

    fn execute(&self, sql: &str, values: impl Params) -> Result<u64> {
        Ok(self.connection.prepare_cached(sql)?.execute(values)? as u64)
    }

    fn first<R>(&self, sql: &str, values: impl Params, read: Reader<R>) -> Result<Option<R>> {
        self.connection.prepare_cached(sql)?.query_row(values, read).optional()
    }

    /// The limit is not in the SQL, where each new value would make SQLite compile it again.
    fn some<R>(
        &self,
        sql: &str,
        values: impl Params,
        limit: usize,
        read: Reader<R>,
    ) -> Result<Vec<R>> {
        self.connection.prepare_cached(sql)?.query_map(values, read)?.take(limit).collect()
    }

    /// Up to `limit` rows, or fewer once their payloads come to [`MAX_PAYLOAD_LEN`] bytes.
    fn with_payloads<R>(
        &self,
        sql: &str,
        params: impl Params,
        limit: usize,
        read: Reader<R>,
        size: fn(&R) -> usize,
    ) -> Result<Vec<R>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let (mut found, mut bytes) = (Vec::new(), 0);
        for row in statement.query_map(params, read)?.take(limit) {
            let row = row?;
            bytes += size(&row);
            found.push(row);
            if bytes >= MAX_PAYLOAD_LEN {
                break;
            }
        }
        Ok(found)
    }
}

type Reader<R> = fn(&Row<'_>) -> Result<R>;

/// Live messages.
impl Tables<'_> {
    pub(super) fn find(&self, target: &Target<impl AsRef<str>>) -> Result<Option<Head>> {
        const BY_ID: &str =
            concat!("SELECT ", head_columns!(), " FROM messages WHERE queue = ? AND id = ?");
        const BY_KEY: &str = concat!(
            "SELECT ",
            head_columns!(),
            " FROM messages INDEXED BY messages_by_key WHERE queue = ? AND key = ?"
        );
        match target {
            Target::Id(id) => self.first(BY_ID, (self.queue, id.serial), row::head),
            Target::Key(key) => self.first(BY_KEY, (self.queue, key.as_ref()), row::head),
        }
    }

    pub(super) fn message(&self, id: MessageId) -> Result<Option<(Head, Stored)>> {
        let sql = concat!("SELECT ", message_columns!(), " FROM messages WHERE id = ?");
        self.first(sql, [id.serial], row::message)
    }

    /// The waiting messages that are first in the order of delivery.
    pub(super) fn first_waiting(&self, limit: usize) -> Result<Vec<Head>> {
        self.some(waiting!(head_columns!(), "ORDER BY due, id"), [self.queue], limit, row::head)
    }

    /// Up to `limit` messages that are due at `now`; fewer once they hold the largest payload's worth.
    pub(super) fn ready(&self, now: Millis, limit: usize) -> Result<Vec<(Head, Stored)>> {
        let sql = waiting!(message_columns!(), "AND due <= ?2 ORDER BY due, id");
        self.with_payloads(sql, (self.queue, now), limit, row::message, |(head, _)| {
            head.payload_len
        })
    }

    pub(super) fn list(&self, after: Option<Cursor>, limit: usize) -> Result<Vec<(Head, Stored)>> {
        let size = |(_, record): &(Head, Stored)| record.payload.len();
        // Two searches, because one for `(due, id) > (?, ?)` would walk all that share the due time.
        let (mut found, mut due) = (Vec::new(), 0);
        if let Some(Cursor { rank, id }) = after {
            let sql = waiting!(message_columns!(), "AND due = ?2 AND id > ?3 ORDER BY id");
            found =
                self.with_payloads(sql, (self.queue, rank, id.serial), limit, row::message, size)?;
            due = rank + 1;
        }
        if found.iter().map(size).sum::<usize>() < MAX_PAYLOAD_LEN {
            let sql = waiting!(message_columns!(), "AND due >= ?2 ORDER BY due, id");
            let limit = limit - found.len();
            found.extend(self.with_payloads(sql, (self.queue, due), limit, row::message, size)?);
        }
        Ok(found)
    }

    pub(super) fn oldest_waiting(&self) -> Result<Option<Head>> {
        let sql = concat!(
            "SELECT ",
            head_columns!(),
            " FROM messages INDEXED BY messages_by_age WHERE queue = ? AND leased_until IS NULL
              ORDER BY id"
        );
        self.first(sql, [self.queue], row::head)
    }

    /// The message with the first [alarm](Head::alarm), if that is at `time` or before.
    pub(super) fn first_alarm(&mut self, time: Millis) -> Result<Option<Head>> {
        if self.alarm_floor > time {
            return Ok(None);
        }
        let sql = concat!(
            "SELECT ",
            head_columns!(),
            " FROM messages INDEXED BY messages_by_alarm
              WHERE queue = ? AND coalesce(leased_until, expires) IS NOT NULL
              ORDER BY coalesce(leased_until, expires), id"
        );
        let first = self.first(sql, [self.queue], row::head)?;
        self.alarm_floor = first.map_or(NEVER, |head| head.alarm());
        Ok(first.filter(|head| head.alarm() <= time))
    }

    /// No later than the first alarm.
    pub(super) fn alarm_floor(&self) -> Millis {
        self.alarm_floor
    }

    pub(super) fn count_ready(&mut self, now: Millis) -> Result<u64> {
        let (from, to) = (self.due_count.before, now + 1);
        let sql = waiting!("count(*)", "AND due >= ?2 AND due < ?3");
        let between =
            self.first(sql, (self.queue, from.min(to), from.max(to)), |row| row.get(0))?;
        let between: i64 = between.unwrap_or(0);
        // The clock may have been set back.
        let change = if from <= to { between } else { -between };
        let messages = self.due_count.messages.saturating_add_signed(change);
        self.due_count = DueCount { before: to, messages };
        Ok(messages)
    }

    pub(super) fn insert(
        &mut self,
        key: Option<&str>,
        payload: &[u8],
        due: Millis,
        time_to_live: Option<Duration>,
    ) -> Result<MessageId> {
        self.tally.last_id += 1;
        let head = Head {
            id: MessageId::stored(self.tally.last_id),
            due,
            attempts: 0,
            leased_until: None,
            expires: rules::expiry(due, time_to_live),
            time_to_live,
            payload_len: payload.len(),
        };
        let sql = "INSERT INTO messages (id, queue, due, expires, time_to_live, key, payload)
                   VALUES (?, ?, ?, ?, ?, ?, ?)";
        let (expires, span) = (unless_never(head.expires), time_to_live.map(time::ceil));
        self.execute(sql, (head.id.serial, self.queue, due, expires, span, key, payload))?;
        self.count_in(&head);
        Ok(head.id)
    }

    /// Without an `error`, the message keeps its last one.
    pub(super) fn update(&mut self, old: &Head, new: &Head, error: Option<&str>) -> Result<()> {
        let sql = "UPDATE messages SET due = ?, attempts = ?, leased_until = ?, expires = ?,
                   last_error = coalesce(?, last_error) WHERE id = ?";
        let expires = unless_never(new.expires);
        self.execute(
            sql,
            (new.due, new.attempts, new.leased_until, expires, error, old.id.serial),
        )?;
        self.count_out(old);
        self.count_in(new);
        Ok(())
    }

    pub(super) fn delete(&mut self, head: &Head) -> Result<()> {
        self.execute("DELETE FROM messages WHERE id = ?", [head.id.serial])?;
        self.count_out(head);
        Ok(())
    }

    fn count_in(&mut self, head: &Head) {
        self.tally.count(head, 1);
        self.due_count.count(head, 1);
        self.alarm_floor = self.alarm_floor.min(head.alarm());
        self.news.may_die_at(head.alarm());
        if !head.is_leased() {
            self.news.due_at(head.due);
        }
    }

    fn count_out(&mut self, head: &Head) {
        self.tally.count(head, -1);
        self.due_count.count(head, -1);
    }
}

/// Dead letters.
impl Tables<'_> {
    /// Moves a message to the dead letters, with its bytes as they are.
    pub(super) fn bury(
        &mut self,
        head: &Head,
        reason: DeadReason,
        died: Millis,
        error: Option<&str>,
    ) -> Result<()> {
        let sql = "INSERT INTO dead_letters (number, reason, died, last_error,
                       id, queue, due, attempts, time_to_live, key, payload)
                   SELECT ?, ?, ?, coalesce(?, last_error),
                       id, queue, due, attempts, time_to_live, key, payload
                   FROM messages WHERE id = ?";
        self.tally.last_death += 1;
        let values = (self.tally.last_death, reason.name(), died, error, head.id.serial);
        self.tally.dead += self.execute(sql, values)?;
        self.news.may_die_at(died);
        self.delete(head)
    }

    pub(super) fn list_dead(&self, after: u64, limit: usize) -> Result<Vec<DeadRecord>> {
        let sql = concat!(
            "SELECT ",
            dead_letter_columns!(),
            " FROM dead_letters INDEXED BY dead_letters_by_number WHERE queue = ? AND number > ?
              ORDER BY number"
        );
        self.with_payloads(sql, (self.queue, after), limit, row::dead_letter, |dead| {
            dead.record.payload.len()
        })
    }

    pub(super) fn find_dead(&self, id: MessageId) -> Result<Option<Revival>> {
        let sql = concat!(
            "SELECT ",
            dead_letter_columns!(),
            " FROM dead_letters WHERE queue = ? AND id = ?"
        );
        let found = self.first(sql, (self.queue, id.serial), row::message)?;
        Ok(found.map(|(Head { time_to_live, .. }, Stored { key, payload, .. })| Revival {
            key,
            payload,
            time_to_live,
        }))
    }

    pub(super) fn delete_dead(&mut self, id: MessageId) -> Result<bool> {
        let sql = "DELETE FROM dead_letters WHERE queue = ? AND id = ?";
        let deleted = self.execute(sql, (self.queue, id.serial))?;
        self.tally.dead = self.tally.dead.saturating_sub(deleted);
        Ok(deleted > 0)
    }

    /// Returns how many there were.
    pub(super) fn delete_oldest_dead(&mut self, limit: usize) -> Result<u64> {
        let sql = "SELECT id FROM dead_letters INDEXED BY dead_letters_by_number WHERE queue = ?
                   ORDER BY number";
        let oldest = self.some(sql, [self.queue], limit, |row| row.get(0))?;
        for &id in &oldest {
            self.delete_dead(MessageId::stored(id))?;
        }
        Ok(oldest.len() as u64)
    }

    /// Drops the oldest dead letters, and counts them, until at most `max` are left.
    pub(super) fn trim_dead(&mut self, max: u64) -> Result<()> {
        if self.tally.dead > max {
            let excess = usize::try_from(self.tally.dead - max).unwrap_or(usize::MAX);
            self.tally.dead_dropped += self.delete_oldest_dead(excess)?;
        }
        Ok(())
    }
}

/// What a dead letter passes on when it is sent again.
pub(super) struct Revival {
    pub(super) key: Option<Arc<str>>,
    pub(super) payload: Vec<u8>,
    pub(super) time_to_live: Option<Duration>,
}

fn unless_never(time: Millis) -> Option<Millis> {
    (time < NEVER).then_some(time)
}
