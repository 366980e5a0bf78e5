//! The SQLite store's gates and lines.

use rusqlite::{Error, Result};

use super::row::{self, Cells, Columns, Query, int, number};
use super::tables::Tables;
use super::text::Numbers;
use crate::queue::store::engine::{Gate, Head, Indexes, Line, Turn};
use crate::queue::types::time::Millis;
use crate::queue::types::{MessageId, Ties};

const GATE: Columns = Columns::Only("name, state, turn_time, turn_number");

fn gate(row: &dyn Cells) -> Result<Gate> {
    let (name, state) =
        (row::text(row, 0)?.unwrap_or_default(), row::text(row, 1)?.unwrap_or_default());
    Ok(Gate { name, turn: number(row, 2).zip(number(row, 3)), ..Gate::decode(&state) })
}

fn kind_and_name(line: &Line) -> (i64, &str) {
    match line {
        Line::Group(name) => (0, name),
        Line::Chain(name) => (1, name),
        Line::Returned => (2, ""),
    }
}

impl Tables<'_, '_> {
    /// Lets `edit` change each gate.
    #[cfg(feature = "test-util")]
    pub(super) fn edit_gates(&mut self, edit: impl Fn(&mut Gate)) -> Result<()> {
        for old in self.gates_by_name(None, usize::MAX)? {
            let mut new = old.clone();
            edit(&mut new);
            self.replace_gate(Some(&old), Some(new))?;
        }
        Ok(())
    }
}

impl Indexes for Tables<'_, '_> {
    type Error = Error;

    fn ties(&mut self, head: &Head) -> Result<Ties> {
        if let Some((_, ties)) = self.last_ties.as_ref().filter(|(id, _)| *id == head.id) {
            return Ok(ties.clone());
        }
        let sql = Query(Columns::Only("grp, chain"), "FROM messages WHERE id = ?");
        let ties =
            self.first(sql, [int(head.id.serial)], |row| row::ties(row, 0))?.unwrap_or_default();
        Ok(self.last_ties.insert((head.id, ties)).1.clone())
    }

    fn gate(&mut self, name: &str) -> Result<Option<Gate>> {
        if let Some(gate) = self.last_gate.as_ref().filter(|gate| *gate.name == *name) {
            return Ok(Some(gate.clone()));
        } else if !self.session.has_annex()? {
            return Ok(None);
        }
        self.last_gate = self.first(
            Query(GATE, "FROM gates WHERE queue = ? AND name = ?"),
            (self.queue, name),
            gate,
        )?;
        Ok(self.last_gate.clone())
    }

    fn replace_gate(&mut self, old: Option<&Gate>, new: Option<Gate>) -> Result<()> {
        self.session.keep_out_earlier_releases()?;
        match (old, &new) {
            (Some(old), Some(new)) if old.turn == new.turn => {
                let sql = "UPDATE gates SET state = ? WHERE queue = ? AND name = ?";
                self.execute(sql, (new.encode(), self.queue, &*new.name))?;
            }
            (_, Some(new)) => {
                let (time, number) =
                    new.turn.map(|(time, number)| (int(time), int(number))).unzip();
                let values = (self.queue, &*new.name, new.encode(), time, number);
                self.execute("REPLACE INTO gates VALUES (?, ?, ?, ?, ?)", values)?;
            }
            (Some(old), None) => {
                _ = self.execute(
                    "DELETE FROM gates WHERE queue = ? AND name = ?",
                    (self.queue, &*old.name),
                )?
            }
            (None, None) => {}
        }
        self.last_gate = new;
        Ok(())
    }

    fn gates_in_turn(&mut self, after: Option<Turn>, limit: usize) -> Result<Vec<Gate>> {
        if !self.session.has_annex()? {
            return Ok(Vec::new());
        }
        let (time, number) = after.map_or((-1, 0), |(time, number)| (int(time), int(number)));
        let sql = Query(
            GATE,
            "FROM gates INDEXED BY gates_by_turn WHERE queue = ? AND turn_time IS NOT NULL
              AND (turn_time, turn_number) > (?, ?) ORDER BY turn_time, turn_number",
        );
        self.session.all(sql, (self.queue, time, number), limit, gate)
    }

    fn gates_by_name(&mut self, after: Option<&str>, limit: usize) -> Result<Vec<Gate>> {
        if !self.session.has_annex()? {
            return Ok(Vec::new());
        }
        let sql = Query(GATE, "FROM gates WHERE queue = ? AND name > ? ORDER BY name");
        self.session.all(sql, (self.queue, after.unwrap_or("")), limit, gate)
    }

    fn refile(
        &mut self,
        line: &Line,
        id: MessageId,
        old: Option<Millis>,
        new: Option<Millis>,
    ) -> Result<()> {
        let (queue, (kind, name), id) = (self.queue, kind_and_name(line), int(id.serial));
        match (old.map(int), new.map(int)) {
            (old, new) if old == new => Ok(0),
            (None, time) => self.execute("REPLACE INTO lines VALUES (?, ?, ?, ?, ?)", (queue, kind, name, time, id)),
            (time, None) => {
                let sql = "DELETE FROM lines WHERE queue = ? AND kind = ? AND name = ? AND time = ? AND id = ?";
                self.execute(sql, (queue, kind, name, time, id))
            }
            (time, new) => {
                let sql = "UPDATE lines SET time = ? WHERE queue = ? AND kind = ? AND name = ? AND time = ? AND id = ?";
                self.execute(sql, (new, queue, kind, name, time, id))
            }
        }
        .map(drop)
    }

    fn first_in(&mut self, line: &Line) -> Result<Option<(Millis, MessageId)>> {
        if !self.session.format.has_stories {
            return Ok(None);
        }
        let (kind, name) = kind_and_name(line);
        let sql = Query(
            Columns::Only("time, id"),
            "FROM lines WHERE queue = ? AND kind = ? AND name = ? ORDER BY time, id",
        );
        let first = self
            .first(sql, (self.queue, kind, name), |row| Ok(number(row, 0).zip(number(row, 1))))?;
        Ok(first.flatten().map(|(time, id)| (time, MessageId::stored(id))))
    }
}
