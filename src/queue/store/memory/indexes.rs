//! The memory store's gates and lines.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::by_name::ByName;
use super::records::{Shelves, Sure};
use crate::queue::store::engine::{Gate, Head, Indexes, Line, Turn};
use crate::queue::types::time::Millis;
use crate::queue::types::{MessageId, Ties};

type Place = (Millis, MessageId);

#[derive(Default)]
pub(super) struct Gates {
    by_name: ByName<Gate>,
    /// For listing them.
    names: BTreeSet<Arc<str>>,
    by_turn: BTreeMap<Turn, Arc<str>>,
    groups: ByName<Members>,
    chains: ByName<Members>,
    returned: BTreeSet<Place>,
}

/// Those in a line. Most lines have one, which then needs no allocation.
struct Members {
    first: Place,
    rest: BTreeSet<Place>,
}

impl Members {
    /// Returns whether any is left.
    fn refile(&mut self, old: Option<Place>, mut new: Option<Place>) -> bool {
        if old == Some(self.first) {
            let Some(next) = self.rest.pop_first().or_else(|| new.take()) else { return false };
            self.first = next;
        } else if let Some(old) = old {
            self.rest.remove(&old);
        }
        if let Some(new) = new {
            self.rest.insert(new.max(self.first));
            self.first = new.min(self.first);
        }
        true
    }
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
        // In a chain, 0 is for the one that has the turn.
        let moved =
            |&(time, id): &Place, least: Millis| (earlier(time, by).max(least.min(time)), id);
        for (lines, least) in [(&mut self.groups, 0), (&mut self.chains, 1)] {
            for Members { first, rest } in lines.values_mut() {
                *rest = rest.iter().chain([&*first]).map(|place| moved(place, least)).collect();
                *first = rest.pop_first().unwrap_or(*first);
            }
        }
        self.returned = self.returned.iter().map(|place| moved(place, 0)).collect();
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
        let Gates { by_name, names, by_turn, .. } = &mut self.gates;
        old.and_then(|old| old.turn).and_then(|turn| by_turn.remove(&turn));
        by_turn.extend(new.as_ref().and_then(|new| Some((new.turn?, new.name.clone()))));
        match (old, new) {
            (_, Some(new)) => {
                names.extend(old.is_none().then(|| new.name.clone()));
                by_name.insert(new.name.clone(), new);
            }
            (Some(old), None) => {
                names.remove(&old.name);
                by_name.remove(&old.name);
            }
            (None, None) => {}
        }
        Ok(())
    }

    fn gates_in_turn(&mut self, after: Option<Turn>, limit: usize) -> Sure<Vec<Gate>> {
        let names = self.gates.by_turn.range((after.map_or(Unbounded, Excluded), Unbounded));
        Ok(names
            .take(limit)
            .filter_map(|(_, name)| self.gates.by_name.get(name).cloned())
            .collect())
    }

    fn gates_by_name(&mut self, after: Option<&str>, limit: usize) -> Sure<Vec<Gate>> {
        let names =
            self.gates.names.range::<str, _>((after.map_or(Unbounded, Excluded), Unbounded));
        Ok(names.take(limit).filter_map(|name| self.gates.by_name.get(name).cloned()).collect())
    }

    fn refile(
        &mut self,
        line: &Line,
        id: MessageId,
        old: Option<Millis>,
        new: Option<Millis>,
    ) -> Sure<()> {
        let [old, new] = [old, new].map(|time| time.map(|time| (time, id)));
        let (lines, name) = match line {
            _ if old == new => return Ok(()),
            Line::Group(name) => (&mut self.gates.groups, name),
            Line::Chain(name) => (&mut self.gates.chains, name),
            Line::Returned => {
                old.map(|old| self.gates.returned.remove(&old));
                self.gates.returned.extend(new);
                return Ok(());
            }
        };
        match (lines.get_mut(name).map(|members| members.refile(old, new)), new) {
            (Some(false), _) => lines.remove(name),
            (None, Some(first)) => {
                lines.insert(name.clone(), Members { first, rest: BTreeSet::new() })
            }
            _ => {}
        }
        Ok(())
    }

    fn first_in(&mut self, line: &Line) -> Sure<Option<Place>> {
        Ok(match line {
            Line::Group(name) => self.gates.groups.get(name).map(|members| members.first),
            Line::Chain(name) => self.gates.chains.get(name).map(|members| members.first),
            Line::Returned => self.gates.returned.first().copied(),
        })
    }
}
