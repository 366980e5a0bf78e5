//! The SQLite store's stories, history and consumers.

use std::sync::Arc;

use rusqlite::Result;

use super::row::{self, Cells, Columns, Query, int, number};
use super::tables::{Budget, Tables};
use super::text::encode_failures;
use crate::queue::rules::process;
use crate::queue::store::Target;
use crate::queue::store::engine::{Archive, Head, Listed};
use crate::queue::types::time::{self, Millis};
use crate::queue::types::{ConsumerInfo, Ending, MAX_STEP_BYTES, MessageId, Story};

macro_rules! keep_from {
    ($table:literal) => {
        concat!(
            "REPLACE INTO finished SELECT id, queue, ?, ?, ?, due % (1 << 60), attempts, time_to_live, key, last_error,
                 slot, headers, sent, first_due, failures, resent_from, grp, chain, payload FROM ",
            $table,
            " WHERE id = ?"
        )
    };
}

impl Tables<'_, '_> {
    pub(super) fn write_story(&mut self, id: MessageId, story: &Story) -> Result<()> {
        let sql = "UPDATE messages SET first_due = ?, failures = ?, resent_from = ? WHERE id = ?";
        let (failures, letter) =
            (encode_failures(&story.failures), story.resent_from.map(|id| int(id.serial)));
        self.execute(sql, (story.first_due.map(int), failures, letter, int(id.serial))).map(drop)
    }

    /// Each table is searched for failures, whose times SQL cannot reach.
    #[cfg(feature = "test-util")]
    pub(super) fn move_failures_back(&mut self, by: Millis) -> Result<()> {
        macro_rules! of {
            ($table:literal) => {
                (
                    concat!("FROM ", $table, " WHERE queue = ? AND failures IS NOT NULL"),
                    concat!("UPDATE ", $table, " SET failures = ? WHERE id = ?"),
                )
            };
        }
        for (from, update) in [of!("messages"), of!("dead_letters"), of!("finished")] {
            let sql = Query(Columns::Only("id, NULL, failures, NULL"), from);
            for (id, mut story) in self.session.all(sql, [self.queue], usize::MAX, |row| {
                Ok((number(row, 0), row::story(row, 1)?))
            })? {
                story.move_back(by);
                self.execute(update, (encode_failures(&story.failures), id.map(int)))?;
            }
        }
        Ok(())
    }
}

impl Archive for Tables<'_, '_> {
    type Payload = Vec<u8>;

    fn edit_story(&mut self, head: &Head, edit: impl FnOnce(&mut Story, Arc<str>)) -> Result<()> {
        self.session.upgrade()?;
        let sql = Query(
            Columns::Only("first_due, failures, resent_from, process"),
            "FROM messages WHERE id = ?",
        );
        let found = self.first(sql, [int(head.id.serial)], |row| {
            Ok((row::story(row, 0)?, row::text(row, 3)?))
        })?;
        let (mut story, process) = found.unwrap_or_default();
        edit(&mut story, process.unwrap_or_default());
        self.logged += head.size;
        self.write_story(head.id, &story)
    }

    fn first_due_of(&mut self, head: &Head) -> Result<Option<Millis>> {
        let sql = Query(Columns::Only("first_due"), "FROM messages WHERE id = ?");
        Ok(self.first(sql, [int(head.id.serial)], |row| Ok(number(row, 0)))?.flatten())
    }

    fn keep(&mut self, id: MessageId, rank: u64, ending: Ending, time: Millis) -> Result<()> {
        self.session.build_annex()?;
        let sql = if ending == Ending::Resent {
            keep_from!("dead_letters")
        } else {
            keep_from!("messages")
        };
        self.execute(sql, (int(rank), ending.name(), int(time), int(id.serial))).map(drop)
    }

    fn drop_finished(&mut self, horizon: Millis) -> Result<bool> {
        // Unlike a `DELETE` that finds nothing, this needs no write lock.
        let sql = Query(
            Columns::Only("id, ended"),
            "FROM finished INDEXED BY finished_by_number WHERE queue = ? ORDER BY number",
        );
        match self.first(sql, [self.queue], |row| Ok((number(row, 0), number(row, 1))))? {
            Some((Some(id), ended)) if ended <= Some(horizon) => {
                self.execute("DELETE FROM finished WHERE id = ?", [int(id)]).map(|_| true)
            }
            _ => Ok(false),
        }
    }

    fn finished(
        &mut self,
        of: Option<&Target>,
        before: u64,
        limit: usize,
    ) -> Result<Listed<Vec<u8>>> {
        let (queue, before, budget) =
            (self.queue, int(before), &mut Budget { rows: limit + 1, bytes: MAX_STEP_BYTES });
        let query = |rest| Query(Columns::Finished, rest);
        let found = match of {
            None => {
                let sql = "FROM finished INDEXED BY finished_by_number WHERE queue = ? AND number < ? ORDER BY number DESC";
                self.some(query(sql), (queue, before), budget, row::finished)
            }
            Some(Target::Id(id)) => {
                let sql = "FROM finished WHERE id = ? AND +queue = ? AND +number < ?";
                self.some(query(sql), (int(id.serial), queue, before), budget, row::finished)
            }
            Some(Target::Key(key)) => {
                let sql = "FROM finished INDEXED BY finished_by_key WHERE queue = ? AND key = ? AND number < ? ORDER BY number DESC";
                self.some(query(sql), (queue, &**key, before), budget, row::finished)
            }
        }?;
        let more = found.len() > limit || budget.bytes == 0;
        Ok((found.into_iter().take(limit).map(|(_, record)| record).collect(), more))
    }

    fn attend(
        &mut self,
        id: u64,
        concurrency: Option<u32>,
        now: Millis,
        horizon: Millis,
    ) -> Result<()> {
        self.session.build_annex()?;
        let sql = "DELETE FROM consumers WHERE queue = ? AND (id = ? OR seen < ?)";
        self.execute(sql, (self.queue, int(id), int(horizon)))?;
        let Some(concurrency) = concurrency else { return Ok(()) };
        let values = (self.queue, int(id), &**process(), concurrency, int(now));
        self.execute("INSERT INTO consumers VALUES (?, ?, ?, ?, ?)", values).map(drop)
    }

    fn consumers(&mut self, horizon: Millis) -> Result<Vec<ConsumerInfo>> {
        if !self.session.has_annex()? {
            return Ok(Vec::new());
        }
        let sql = Query(
            Columns::Only("process, concurrency, seen"),
            "FROM consumers WHERE queue = ? AND seen >= ?",
        );
        self.session.all(sql, (self.queue, int(horizon)), usize::MAX, |row: &dyn Cells| {
            Ok(ConsumerInfo {
                process: row::text(row, 0)?.unwrap_or_default().to_string(),
                concurrency: number(row, 1).and_then(|count| count.try_into().ok()).unwrap_or(0),
                last_seen: time::system_time(number(row, 2).unwrap_or(0)),
            })
        })
    }

    fn memento(&mut self, new: Option<&str>) -> Result<Option<Arc<str>>> {
        if new.is_some() {
            self.session.build_annex()?;
        }
        match new {
            Some("") => {
                self.execute("DELETE FROM mementos WHERE queue = ?", [self.queue]).map(|_| None)
            }
            Some(new) => self
                .execute("REPLACE INTO mementos VALUES (?, ?)", (self.queue, new))
                .map(|_| Some(new.into())),
            None if !self.session.has_annex()? => Ok(None),
            None => {
                let sql = Query(Columns::Only("memento"), "FROM mementos WHERE queue = ?");
                Ok(self.first(sql, [self.queue], |row| row::text(row, 0))?.flatten())
            }
        }
    }
}
