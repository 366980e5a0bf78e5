//! The memory store's gates and lines.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::records::{Shelves, Sure};
use crate::queue::store::engine::{Gate, Head, Indexes, Line, Turn};
use crate::queue::types::time::Millis;
use crate::queue::types::{MessageId, Ties};

#[derive(Default)]
pub(super) struct Gates {
    by_name: BTreeMap<Arc<str>, Gate>,
    by_turn: BTreeMap<Turn, Arc<str>>,
    lines: BTreeSet<(Line, Millis, MessageId)>,
}

#[cfg(feature = "test-util")]
impl Gates {
    /// The engine then gives each gate its new turn.
    pub(super) fn move_back(&mut self, by: Millis) {
        use crate::queue::types::time::earlier;

        for gate in self.by_name.values_mut() {
            (gate.pace.last, gate.served.0) =
                (earlier(gate.pace.last, by), earlier(gate.served.0, by));
        }
        let moved = |(line, time, id)| {
            let least = Millis::from(matches!(line, Line::Chain(_)) && time > 0);
            (line, earlier(time, by).max(least), id)
        };
        self.lines = std::mem::take(&mut self.lines).into_iter().map(moved).collect();
    }
}

impl<T> Indexes for Shelves<T> {
    type Error = Infallible;

    fn ties(&mut self, head: &Head) -> Sure<Ties> {
        Ok(self.live.entry(head.id).notes().ties().clone())
    }

    fn gate(&mut self, name: &str) -> Sure<Option<Gate>> {
        Ok(self.gates.by_name.get(name).cloned())
    }

    fn replace_gate(&mut self, old: Option<&Gate>, new: Option<Gate>) -> Sure<()> {
        let Gates { by_name, by_turn, .. } = &mut self.gates;
        old.and_then(|old| old.turn).and_then(|turn| by_turn.remove(&turn));
        by_turn.extend(new.as_ref().and_then(|new| Some((new.turn?, new.name.clone()))));
        match new {
            Some(new) => by_name.insert(new.name.clone(), new),
            None => old.and_then(|old| by_name.remove(&old.name)),
        };
        Ok(())
    }

    fn gates_in_turn(&mut self, after: Option<Turn>, limit: usize) -> Sure<Vec<Gate>> {
        let names = self.gates.by_turn.range((after.map_or(Unbounded, Excluded), Unbounded));
        Ok(names.take(limit).map(|(_, name)| self.gates.by_name[name].clone()).collect())
    }

    fn gates_by_name(&mut self, after: Option<&str>, limit: usize) -> Sure<Vec<Gate>> {
        let gates =
            self.gates.by_name.range::<str, _>((after.map_or(Unbounded, Excluded), Unbounded));
        Ok(gates.take(limit).map(|(_, gate)| gate.clone()).collect())
    }

    fn refile(
        &mut self,
        line: &Line,
        id: MessageId,
        old: Option<Millis>,
        new: Option<Millis>,
    ) -> Sure<()> {
        old.map(|time| self.gates.lines.remove(&(line.clone(), time, id)));
        self.gates.lines.extend(new.map(|time| (line.clone(), time, id)));
        Ok(())
    }

    fn first_in(&mut self, line: &Line) -> Sure<Option<(Millis, MessageId)>> {
        let first =
            self.gates.lines.range((line.clone(), 0, MessageId { serial: 0, index: 0 })..).next();
        Ok(first.filter(|(found, ..)| found == line).map(|&(_, time, id)| (time, id)))
    }
}
