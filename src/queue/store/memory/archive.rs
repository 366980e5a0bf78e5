//! The memory store's history and consumers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::records::{Shelves, Sure};
use crate::queue::rules::process;
use crate::queue::store::Target;
use crate::queue::store::engine::{Archive, Head, Listed, Records};
use crate::queue::types::time::{self, Millis};
use crate::queue::types::{ConsumerInfo, Ending, MessageId, Record, Status, Story};

pub(super) struct Past<T> {
    /// Their ranks have no gaps.
    pub(super) finished: VecDeque<Record<Arc<T>>>,
    by_id: BTreeMap<MessageId, u64>,
    by_key: BTreeSet<(Arc<str>, u64)>,
    /// With their concurrency, and when they were last seen.
    consumers: BTreeMap<u64, (u32, Millis)>,
    memento: Option<Arc<str>>,
}

impl<T> Past<T> {
    pub(super) fn new() -> Self {
        let (finished, by_id, by_key, consumers, memento) = Default::default();
        Self { finished, by_id, by_key, consumers, memento }
    }
}

impl<T> Archive for Shelves<T> {
    type Payload = Arc<T>;

    fn edit_story(&mut self, head: &Head, edit: impl FnOnce(&mut Story, Arc<str>)) -> Sure<()> {
        edit(self.live.entry(head.id).notes_mut().story.get_or_insert_default(), process().clone());
        Ok(())
    }

    fn first_due_of(&mut self, head: &Head) -> Sure<Option<Millis>> {
        Ok(self.live.entry(head.id).notes().story().first_due)
    }

    fn keep(&mut self, id: MessageId, rank: u64, ending: Ending, ended: Millis) -> Sure<()> {
        let live = self.live.find(&Target::Id(id)).map(|head| self.read(&head)).transpose()?;
        if let Some(record) = live.or(self.read_dead(id)?) {
            self.past.by_id.insert(id, rank);
            self.past.by_key.extend(record.notes().key.clone().map(|key| (key, rank)));
            self.past.finished.push_back(Record {
                rank,
                status: Status::Finished { ending, ended },
                ..record
            });
        }
        Ok(())
    }

    fn drop_finished(&mut self, horizon: Millis) -> Sure<bool> {
        let Past { finished, by_id, by_key, .. } = &mut self.past;
        if !matches!(finished.front(), Some(&Record { status: Status::Finished { ended, .. }, .. }) if ended <= horizon)
        {
            return Ok(false);
        }
        if let Some(record) = finished.pop_front() {
            by_id.remove(&record.id);
            record.notes().key.clone().map(|key| by_key.remove(&(key, record.rank)));
            self.trash.add(record.payload);
        }
        if finished.len() < finished.capacity() / 8 {
            finished.shrink_to(2 * finished.len());
        }
        Ok(true)
    }

    fn finished(&mut self, of: Option<&Target>, before: u64, limit: usize) -> Sure<Listed<Arc<T>>> {
        let Past { finished, by_id, by_key, .. } = &self.past;
        let first = finished.front().map_or(0, |first| first.rank);
        let mut ranks = match of {
            None => Vec::from_iter(
                (first..before.min(first + finished.len() as u64)).rev().take(limit + 1),
            ),
            Some(Target::Id(id)) => {
                Vec::from_iter(by_id.get(id).copied().filter(|&rank| rank < before))
            }
            Some(Target::Key(key)) => {
                let entries = by_key.range((key.clone(), 0)..(key.clone(), before));
                entries.rev().take(limit + 1).map(|&(_, rank)| rank).collect()
            }
        };
        let more = ranks.len() > limit;
        ranks.truncate(limit);
        Ok((
            ranks.into_iter().map(|rank| finished[(rank - first) as usize].clone()).collect(),
            more,
        ))
    }

    fn attend(
        &mut self,
        id: u64,
        concurrency: Option<u32>,
        now: Millis,
        horizon: Millis,
    ) -> Sure<()> {
        self.past.consumers.retain(|&other, &mut (_, seen)| other != id && seen >= horizon);
        self.past.consumers.extend(concurrency.map(|concurrency| (id, (concurrency, now))));
        Ok(())
    }

    fn consumers(&mut self, horizon: Millis) -> Sure<Vec<ConsumerInfo>> {
        let present = self.past.consumers.values().filter(|&&(_, seen)| seen >= horizon);
        let info = |&(concurrency, seen)| ConsumerInfo {
            process: process().to_string(),
            concurrency,
            last_seen: time::system_time(seen),
        };
        Ok(present.map(info).collect())
    }

    fn memento(&mut self, new: Option<&str>) -> Sure<Option<Arc<str>>> {
        if let Some(new) = new {
            self.past.memento = (!new.is_empty()).then(|| new.into());
        }
        Ok(self.past.memento.clone())
    }
}
