//! One page's way: it is copied, and then removed from the source.
//!
//! In between, the source's services may change a message. The copy of one that was rescheduled follows it,
//! and that of one that has ended or is leased is taken back. A later run cannot tell a message that has
//! ended from one that has left, unless the source's history says so. In doubt, the copy stays.

use std::sync::Arc;

use super::memento::{End, Side, Task};
use super::{Heard, Run};
use crate::queue::rules::life::Event;
use crate::queue::store::{Act, Answer, Look, Pile, Step, Target};
use crate::queue::types::time::{self, Millis};
use crate::queue::types::{
    Cursor, Due, Ending, MAX_BATCH, MessageId, Notes, QueueError, Record, Status,
};

type RawRecord = Record<Vec<u8>>;

const MAX_TAKEN_KEYS: usize = 100;

fn act(id: MessageId, event: Event) -> Step {
    Step::Act(Act::new(Target::Id(id), event))
}

fn look(answer: Heard) -> Result<Look<Vec<u8>>, QueueError> {
    match answer.map(|payload| payload.map_or_else(|it| it.bytes, Arc::unwrap_or_clone)) {
        Answer::Found(look) => Ok(look),
        other => Err(other.unexpected()),
    }
}

/// Whether the step has taken its message out of the queue.
fn has_removed(answer: &Heard) -> bool {
    match answer {
        Answer::Acted(acted) => acted.applied(Event::Depart),
        other => matches!(other, Answer::Removed(true)),
    }
}

fn is_unplanned(record: &RawRecord) -> bool {
    record.notes().series.as_ref().is_some_and(|series| series.ended.is_some())
}

/// Two messages that pass this test can stand for each other.
fn is_copy(copy: &RawRecord, of: &RawRecord) -> bool {
    let (a, b) = (copy.notes(), of.notes());
    (copy.due, copy.sent, &a.key, &a.extras, &a.ties, &copy.payload)
        == (of.due, of.sent, &b.key, &b.extras, &b.ties, &of.payload)
}

impl Run<'_> {
    /// Moves the page `after` a cursor. Returns where the next begins.
    pub(super) fn carry(
        &mut self,
        pile: Pile,
        after: Option<Cursor>,
    ) -> Result<Option<Cursor>, QueueError> {
        let Look { found: mut parcel, more, now, .. } = self.source.list(pile, after, MAX_BATCH)?;
        let next = parcel.last().filter(|_| more).map(Record::cursor);
        for record in parcel.iter_mut().filter(|it| it.notes().story().resent_from.is_some()) {
            // In the target, that id is another message's.
            let story = &mut Notes::edit(&mut record.notes).story;
            story.iter_mut().for_each(|story| story.resent_from = None);
        }
        let mut is_last_try = false;
        while !parcel.is_empty() {
            let task = Task::new(Side::Source, pile, &parcel);
            match self.target.add(parcel.clone(), task.clone()) {
                Err(QueueError::Duplicate(_)) if !is_last_try => {
                    let before = parcel.len();
                    parcel = self.without_taken_keys(parcel, now)?;
                    is_last_try = parcel.len() == before;
                }
                result => return result.and_then(|()| self.settle(&task, &parcel)).map(|()| next),
            }
        }
        Ok(next)
    }

    fn without_taken_keys(
        &mut self,
        parcel: Vec<RawRecord>,
        now: Millis,
    ) -> Result<Vec<RawRecord>, QueueError> {
        let keys = parcel.iter().filter_map(|record| record.notes().key.clone());
        let mut holders =
            self.target.ask_all(keys.map(|key| Step::Get(Target::Key(key))))?.into_iter();
        let (mut free, mut needless) = (Vec::new(), Vec::new());
        for record in parcel {
            let Notes { key, series, .. } = record.notes();
            let holder = key.as_ref().and_then(|_| holders.next()).map(look).transpose()?;
            let Some(holder) = holder.and_then(|mut look| look.found.pop()) else {
                free.push(record);
                continue;
            };
            // A service that has started on the target has started its series there.
            let both = series.as_ref().zip(holder.notes().series.as_ref());
            let owes_no_run = is_unplanned(&record) || record.due > now && record.attempts == 0;
            if owes_no_run && both.is_some_and(|(a, b)| a.schedule == b.schedule) {
                needless.push(act(record.id, Event::Depart));
            } else if self.report.taken_keys.len() < MAX_TAKEN_KEYS {
                self.report.taken_keys.extend(key.as_deref().map(String::from));
            }
        }
        let departed = self.source.ask_all(needless)?.iter().filter(|it| has_removed(it)).count();
        self.note_moved(Pile::Waiting, departed);
        Ok(free)
    }

    pub(super) fn finish_last_task(&mut self) -> Result<(), QueueError> {
        match self.target.memento.as_ref().map(|memento| memento.task.clone()) {
            Some(task) if task.leave == Side::Source => self.settle(&task, &[]),
            Some(task) => self.take_back(&task),
            None => Ok(()),
        }
    }

    /// Removes from the source what has been copied. `parcel` is that, if this run has copied it.
    fn settle(&mut self, task: &Task, parcel: &[RawRecord]) -> Result<(), QueueError> {
        let mut changes = Changes::default();
        let absent = match task.pile {
            Pile::Dead => Vec::from_iter(0..task.messages.len()),
            _ => self.depart(task, &mut changes)?,
        };
        // One that has expired meanwhile is a dead letter in both queues.
        let removals =
            self.source.ask_all(absent.iter().map(|&at| Step::RemoveDead(task.messages[at].0)))?;
        let gone = absent.iter().zip(&removals).filter(|(_, answer)| !has_removed(answer));
        let gone = Vec::from_iter(gone.map(|(&at, _)| at));
        self.note_moved(task.pile, absent.len() - gone.len());

        if parcel.is_empty() {
            self.recall(gone.iter().map(|&at| task.messages[at]).collect(), &mut changes)?;
        } else {
            changes.unwanted.extend(gone.iter().map(|&at| parcel[at].clone()));
        }
        self.follow(task.pile, changes)
    }

    /// Returns the places in `task` of those that were not live.
    fn depart(&mut self, task: &Task, changes: &mut Changes) -> Result<Vec<usize>, QueueError> {
        let steps = |&(id, _): &(MessageId, _)| [Step::Get(Target::Id(id)), act(id, Event::Depart)];
        let mut answers = self.source.ask_all(task.messages.iter().flat_map(steps))?.into_iter();
        let pairs = std::iter::from_fn(|| answers.next().zip(answers.next()));
        let mut absent = Vec::new();
        for ((at, &(_, due)), (last_seen, departure)) in task.messages.iter().enumerate().zip(pairs)
        {
            let is_live = matches!(departure, Answer::Acted(acted) if acted.standing.is_some());
            let has_left = has_removed(&departure);
            match look(last_seen)?.found.pop().filter(|_| is_live) {
                Some(record) => changes.note(record, due, has_left),
                // A read can come after the departure: when it is put off, or when a trip is repeated.
                None if has_left => {}
                None => absent.push(at),
            }
            self.note_moved(Pile::Waiting, has_left.into());
        }
        Ok(absent)
    }

    /// Asks the source's history what has become of messages that an earlier run may have removed.
    fn recall(
        &self,
        gone: Vec<(MessageId, Millis)>,
        changes: &mut Changes,
    ) -> Result<(), QueueError> {
        let step = |&(id, _): &(MessageId, _)| Step::History {
            of: Some(Target::Id(id)),
            before: None,
            limit: 1,
        };
        for (answer, (_, due)) in self.source.ask_all(gone.iter().map(step))?.into_iter().zip(gone)
        {
            for record in look(answer)?.found {
                let has_left =
                    matches!(record.status, Status::Finished { ending: Ending::Moved, .. });
                changes.note(record, due, has_left);
            }
        }
        Ok(())
    }

    fn follow(
        &mut self,
        pile: Pile,
        Changes { rescheduled, unwanted }: Changes,
    ) -> Result<(), QueueError> {
        let (originals, times): (Vec<_>, Vec<_>) = rescheduled.into_iter().unzip();
        let copies = self.target.find_copies(pile, &originals)?.into_iter().zip(times);
        let to = |due| Event::Reschedule(Due::At(time::system_time(due)));
        self.target.ask_all(copies.filter_map(|(copy, due)| Some(act(copy?, to(due)))))?;

        let copies = self.target.find_copies(pile, &unwanted)?.into_iter().zip(&unwanted);
        let messages = Vec::from_iter(copies.filter_map(|(copy, of)| Some((copy?, of.due))));
        if messages.is_empty() {
            return Ok(());
        }
        // This fails if a later run has begun, which may be the one that has removed the originals.
        let task = Task { leave: Side::Target, pile, messages };
        self.target.set_task(task.clone())?;
        self.take_back(&task)
    }

    fn take_back(&self, task: &Task) -> Result<(), QueueError> {
        let step = |&(id, _): &(MessageId, _)| match task.pile {
            Pile::Dead => Step::RemoveDead(id),
            _ => act(id, Event::Cancel),
        };
        self.target.ask_all(task.messages.iter().map(step)).map(drop)
    }

    fn note_moved(&mut self, pile: Pile, count: usize) {
        let report = &mut self.report;
        let moved =
            if pile == Pile::Dead { &mut report.dead_letters } else { &mut report.messages };
        *moved += count as u64;
        report.left = report.left.saturating_sub(count as u64);
    }
}

/// What has happened in the source to messages that were copied. The records are as they were copied.
#[derive(Default)]
struct Changes {
    /// With the new due time.
    rescheduled: Vec<(RawRecord, Millis)>,
    unwanted: Vec<RawRecord>,
}

impl Changes {
    fn note(&mut self, last_seen: RawRecord, copied_due: Millis, has_left: bool) {
        let (due, copied) = (last_seen.due, Record { due: copied_due, ..last_seen });
        if !has_left {
            self.unwanted.push(copied);
        } else if due != copied_due && !is_unplanned(&copied) {
            self.rescheduled.push((copied, due));
        }
    }
}

impl End<'_> {
    fn list(
        &self,
        pile: Pile,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Look<Vec<u8>>, QueueError> {
        look(self.ask(Step::List { pile, after, limit })?)
    }

    /// The id of a copy of each, if there is one. It reads the dead letters, or what is due among the `originals`.
    fn find_copies(
        &self,
        pile: Pile,
        originals: &[RawRecord],
    ) -> Result<Vec<Option<MessageId>>, QueueError> {
        let (mut copies, times) = (vec![None; originals.len()], originals.iter().map(|it| it.due));
        let Some((first, last)) = times.clone().min().zip(times.max()) else { return Ok(copies) };
        let mut after = if pile == Pile::Waiting { self.cursor_before(first)? } else { None };
        loop {
            let Look { found, more, .. } = self.list(pile, after, MAX_BATCH)?;
            for record in &found {
                let mut wanted =
                    copies.iter_mut().zip(originals).filter(|(copy, _)| copy.is_none());
                if let Some((copy, _)) = wanted.find(|(_, original)| is_copy(record, original)) {
                    *copy = Some(record.id);
                }
            }
            after = found
                .last()
                .filter(|it| more && (pile == Pile::Dead || it.due <= last))
                .map(Record::cursor);
            if after.is_none() || !copies.contains(&None) {
                return Ok(copies);
            }
        }
    }

    /// A waiting message's rank is its due time, on the store's own clock.
    fn cursor_before(&self, due: Millis) -> Result<Option<Cursor>, QueueError> {
        let first = self.list(Pile::Waiting, None, 1)?.found.pop();
        let id = MessageId { serial: 0, index: 0 };
        Ok(first
            .and_then(|first| Some(Cursor { rank: first.rank + due.checked_sub(first.due)?, id })))
    }
}
