//! The memory store: a [`State`] behind one lock, which is never held for more than a slice of work,
//! nor while a waker or a payload's destructor runs.

mod clock;
mod entry;
mod graveyard;
mod state;

use std::collections::BinaryHeap;
use std::mem;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use self::clock::Clock;
use self::entry::{Entry, Place};
use self::state::{SLICE, State, id_of};
use super::{
    Checked, Fallible, Leased, Look, Pile, Purged, Record, Reply, Sent, Settlement, Store, Target,
};
use crate::queue::info::Contents;
use crate::queue::rules::{Fate, Rules, Terms};
use crate::queue::signal::{News, Signals};
use crate::queue::time::{Millis, Now};
use crate::queue::{
    Cursor, DeadLetter, Due, Message, MessageId, MessageInfo, Outcome, QueueError, QueueStats,
    Replaced, SendError,
};
use crate::{Key, Wheel};

pub(in crate::queue) struct Memory<T> {
    clock: Clock,
    signals: Arc<Signals>,
    /// `None` once released.
    state: Mutex<Option<State<T>>>,
}

impl<T> Memory<T> {
    pub(in crate::queue) fn new(wheel: Wheel, rules: Rules, signals: Arc<Signals>) -> Self {
        Self { clock: Clock::new(wheel), signals, state: Mutex::new(Some(State::new(rules))) }
    }

    /// Catches up, then runs `step` until it gives a result. Others get the lock between the slices.
    #[inline]
    fn sliced<R>(
        &self,
        mut step: impl FnMut(&mut State<T>, Now) -> Option<R>,
    ) -> Result<R, QueueError> {
        loop {
            let mut guard = self.state.lock();
            let state = guard.as_mut().ok_or(QueueError::Closed)?;
            let now = self.clock.now();
            let result = if state.catch_up(now.millis()) { step(state, now) } else { None };

            let news = mem::replace(&mut state.news, News::NONE);
            let untidy =
                !state.trash.is_empty() || state.messages.has_spare() || state.alarms.has_spare();
            if untidy || result.is_none() {
                self.finish_slice(guard, news);
            } else {
                drop(guard);
                self.signals.announce(news);
            }
            if let Some(result) = result {
                return Ok(result);
            }
        }
    }

    #[cold]
    fn finish_slice(&self, mut guard: MutexGuard<'_, Option<State<T>>>, news: News) {
        let garbage = guard.as_mut().map(|state| {
            (mem::take(&mut state.trash), state.messages.take_spare(), state.alarms.take_spare())
        });
        MutexGuard::unlock_fair(guard);
        self.signals.announce(news);
        drop(garbage);
    }

    /// Catches up, then runs `step` once.
    #[inline]
    fn step<R>(&self, step: impl FnOnce(&mut State<T>, Now) -> R) -> Result<R, QueueError> {
        let mut step = Some(step);
        self.sliced(|state, now| step.take().map(|step| step(state, now)))
    }

    /// Runs `change` on a message if it waits.
    fn change<R>(
        &self,
        target: Target<&str>,
        change: impl FnOnce(&mut State<T>, Key, Now) -> R,
    ) -> Fallible<Outcome> {
        let result = self.step(|state, now| match state.find(target) {
            None => (Outcome::Unknown, None),
            Some((_, true)) => (Outcome::InFlight, None),
            Some((key, false)) => (Outcome::Done, Some(change(state, key, now))),
        });
        Reply::Ready(result.map(|(outcome, _removed)| outcome))
    }

    #[inline]
    fn add(&self, state: &mut State<T>, now: Now, message: Message<T>, terms: Terms) -> Sent<T> {
        match state.admit(message.key.as_deref(), terms.replace) {
            Ok(admission) => {
                let previous = state.make_way(admission, now);
                let due = self.clock.resolve(now, terms.due);
                // A wheel that knows the time puts the message in a lower level.
                state.find_due(now.millis(), false);
                let entry = Entry::new(message.payload);
                Ok(Replaced {
                    id: state.add(entry, message.key, due, terms.time_to_live),
                    previous,
                })
            }
            Err(reason) => Err(SendError::new(reason, message)),
        }
    }

    fn show(&self, record: Record<Arc<T>>) -> Record<Contents<T>> {
        Record { due: self.clock.to_wall(record.due), ..record.map(Ok) }
    }

    fn info(&self, state: &mut State<T>, key: Key, now: Now) -> (Cursor, MessageInfo<T>) {
        let (record, state) = state.inspect(key, now);
        let cursor = Cursor { rank: record.due, id: record.id };
        (cursor, MessageInfo { record: self.show(record), state })
    }

    /// Passes each waiting message to `visit`, a page of memory at a time.
    fn scan(&self, mut visit: impl FnMut(&mut State<T>, Key, Millis)) -> Result<(), QueueError> {
        let (mut page, mut waiting) = (0, Vec::new());
        self.sliced(|state, _| {
            if page >= state.messages.page_count() {
                return Some(());
            }
            let entries = state.messages.iter_page(page);
            let entries = entries.filter(|(_, _, entry)| entry.place != Place::Leased);
            waiting.extend(entries.map(|(key, due, _)| (key, due)));
            waiting.drain(..).for_each(|(key, due)| visit(state, key, due));
            page += 1;
            None
        })
    }

    /// The due times and ids of the first `limit` waiting messages after a cursor.
    fn first_waiting(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Result<Vec<(Millis, MessageId)>, QueueError> {
        let after = after.map(|cursor| (cursor.rank, cursor.id));
        let mut first = BinaryHeap::new();
        self.scan(|_, key, due| {
            let place = (due, id_of(key));
            if Some(place) > after && (first.len() < limit || Some(&place) < first.peek()) {
                first.push(place);
                if first.len() > limit {
                    first.pop();
                }
            }
        })?;
        Ok(first.into_sorted_vec())
    }

    fn list_waiting(
        &self,
        mut after: Option<Cursor>,
        limit: usize,
    ) -> Result<Vec<(Cursor, MessageInfo<T>)>, QueueError> {
        self.clock.compare();
        let mut page = Vec::new();
        // Messages can leave between the scan and the reading, and a short page would end the listing.
        loop {
            let wanted = limit - page.len();
            let first = self.first_waiting(after, wanted)?;
            self.step(|state, now| {
                for &(due, id) in &first {
                    match state.find(Target::Id(id)) {
                        Some((key, false)) if state.messages.deadline(key) == Some(due) => {
                            page.push(self.info(state, key, now));
                        }
                        _ => {}
                    }
                }
            })?;
            if first.len() < wanted || page.len() == limit {
                return Ok(page);
            }
            after = first.last().map(|&(rank, id)| Cursor { rank, id });
        }
    }
}

impl<T: Send + Sync> Store<T> for Memory<T> {
    fn insert(&self, message: Message<T>, terms: Terms) -> Reply<Sent<T>> {
        let mut unsent = Some(message);
        let sent = self.sliced(|state, now| Some(self.add(state, now, unsent.take()?, terms)));
        Reply::Ready(sent.unwrap_or_else(|closed| {
            Err(SendError::new(closed, unsent.expect("a step that fails has not run")))
        }))
    }

    fn insert_batch(&self, batch: Vec<Checked<T>>) -> Reply<Vec<Sent<T>>> {
        let mut results = Vec::with_capacity(batch.len());
        let mut batch = batch.into_iter();
        let ran = self.step(|state, now| {
            let add =
                |next: Checked<T>| next.and_then(|(new, terms)| self.add(state, now, new, terms));
            results.extend(batch.by_ref().map(add));
        });
        if let Err(closed) = ran {
            results.extend(batch.map(|next| Err(SendError::new(closed.clone(), next?.0))));
        }
        Reply::Ready(results)
    }

    fn claim(&self, max: usize) -> Fallible<Look<Leased<T>>> {
        let mut found = Vec::new();
        Reply::Ready(self.sliced(|state, now| {
            while found.len() < max {
                if !state.find_due(now.millis(), false) {
                    return None;
                }
                let Some(record) = state.lease_next(now) else { break };
                if found.is_empty() {
                    found.reserve_exact(max.min(state.messages.due_len() + 1));
                }
                found.push(Record { due: self.clock.to_wall(record.due), ..record });
            }
            let next = state.messages.next_turn().min(state.alarms.next_turn());
            let next = if found.is_empty() { now.next(next) } else { None };
            Some(Look { found: mem::take(&mut found), next })
        }))
    }

    fn claim_at_once(&self) -> Option<Leased<T>> {
        let claim = |state: &mut State<T>, now: Now| {
            state.find_due(now.millis(), false).then(|| state.lease_next(now))
        };
        let mut record = self.sliced(claim).ok()??;
        record.due = self.clock.to_wall(record.due);
        Some(record)
    }

    fn settle(&self, Settlement { id, attempt, fate, error }: Settlement) -> Fallible<()> {
        let result = self.step(|state, now| {
            let key = state.find_lease(id, attempt).ok_or(QueueError::LeaseLost)?;
            if fate == Fate::Done {
                // The common case goes without the trash, which allocates.
                return Ok(Some(state.remove(key)));
            }
            state.settle(key, fate, error, now);
            Ok(None)
        });
        Reply::Ready(result.and_then(|removed| removed.map(drop)))
    }

    fn cancel(&self, target: Target<&str>) -> Fallible<Outcome> {
        self.change(target, |state, key, _| state.remove(key))
    }

    fn reschedule(&self, target: Target<&str>, due: Due) -> Fallible<Outcome> {
        self.change(target, |state, key, now| state.reschedule(key, self.clock.resolve(now, due)))
    }

    fn get(&self, target: Target<&str>) -> Fallible<Option<MessageInfo<T>>> {
        self.clock.compare();
        Reply::Ready(self.step(|state, now| {
            let (key, _) = state.find(target)?;
            Some(self.info(state, key, now).1)
        }))
    }

    fn list(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Fallible<Look<(Cursor, MessageInfo<T>)>> {
        Reply::Ready(self.list_waiting(after, limit).map(|found| Look { found, next: None }))
    }

    fn list_dead(
        &self,
        after: Option<Cursor>,
        limit: usize,
    ) -> Fallible<Look<(Cursor, DeadLetter<T>)>> {
        self.clock.compare();
        Reply::Ready(self.step(|state, now| {
            let graves = state.dead.after(after.map_or(0, |cursor| cursor.rank)).take(limit);
            let letters = graves.map(|(rank, grave)| {
                let (record, died) =
                    (self.show(grave.record.clone()), self.clock.to_wall(grave.died));
                (Cursor { rank, id: record.id }, DeadLetter { record, reason: grave.reason, died })
            });
            Look { found: letters.collect(), next: now.next(state.alarms.next_turn()) }
        }))
    }

    fn resend_dead(&self, id: MessageId) -> Fallible<Option<MessageId>> {
        Reply::Ready(self.step(|state, now| state.resend(id, now)).and_then(|sent| sent))
    }

    fn remove_dead(&self, id: MessageId) -> Fallible<bool> {
        Reply::Ready(self.step(|state, _| state.dead.remove(id)).map(|grave| grave.is_some()))
    }

    fn purge(&self, pile: Pile) -> Fallible<Purged> {
        Reply::Ready(match pile {
            Pile::Waiting => {
                let mut count = 0;
                let scanned = self.scan(|state, key, _| {
                    state.discard(key);
                    count += 1;
                });
                scanned.map(|()| Purged { count, more: false })
            }
            Pile::Dead => self
                .step(|state, _| {
                    Vec::from_iter((0..SLICE).map_while(|_| state.dead.remove_oldest()))
                })
                .map(|graves| Purged { count: graves.len() as u64, more: graves.len() == SLICE }),
        })
    }

    fn stats(&self) -> Fallible<QueueStats> {
        Reply::Ready(
            self.sliced(|state, now| state.find_due(now.millis(), true).then(|| state.stats())),
        )
    }

    fn release(&self) {
        let state = self.state.lock().take();
        drop(state);
    }
}
