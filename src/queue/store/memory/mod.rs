//! The memory store: [`Shelves`] behind one lock. It is held for one step, which may take up to a batch
//! of messages, and never while a waker or a payload's destructor runs.

mod archive;
mod by_name;
mod clock;
mod entry;
mod graveyard;
mod indexes;
mod listing;
mod messages;
mod records;
mod shared;
mod young;

use std::mem;
use std::sync::Arc;

use self::clock::Clock;
use self::entry::Body;
use self::records::{Shelves, Sure};
pub(crate) use self::shared::Shared;
use super::engine::Engine;
use super::{
    Act, Acted, Answer, Checked, Lobbies, News, Reply, Sent, Step, Storage, Target, Witness,
};
use crate::Wheel;
use crate::queue::rules::Settings;
use crate::queue::rules::admit::{Intent, Terms};
use crate::queue::rules::life::Event;
use crate::queue::types::{Contents, Due, MAX_BATCH, Message, QueueError, Record, SendError};
use crate::sync::{PatientGuard, PatientMutex};
use crate::wheel::contain;

pub(crate) struct Memory<T> {
    clock: Clock,
    settings: Settings,
    lobbies: Lobbies,
    witness: Witness,
    /// `None` once the store is shut.
    shelves: PatientMutex<Option<Shelves<T>>>,
}

/// The shelves of an open store, locked and set to the present time.
struct Open<'a, T> {
    store: &'a Memory<T>,
    guard: PatientGuard<'a, Option<Shelves<T>>>,
    news: News,
}

impl<T> Memory<T> {
    pub(crate) fn new(
        wheel: Wheel,
        settings: Settings,
        lobbies: Lobbies,
        witness: Witness,
    ) -> Self {
        let shelves = PatientMutex::new(Some(Shelves::new(&settings)));
        Self { clock: Clock::new(wheel), settings, lobbies, witness, shelves }
    }

    #[inline(always)]
    fn lock(&self) -> Option<Open<'_, T>> {
        self.unless_shut(self.shelves.lock())
    }

    /// For a caller who may be straight back for another slice of work: those who wait go first.
    fn lock_in_turn(&self) -> Option<Open<'_, T>> {
        self.unless_shut(self.shelves.lock_in_turn())
    }

    #[inline(always)]
    fn unless_shut<'a>(
        &'a self,
        mut guard: PatientGuard<'a, Option<Shelves<T>>>,
    ) -> Option<Open<'a, T>> {
        guard.as_mut()?.set_time(&self.clock);
        Some(Open { store: self, guard, news: News::NONE })
    }

    /// Locks a bounded queue, once no backlog hides whether there is room for this many.
    #[inline(never)]
    fn lock_for(&self, newcomers: usize) -> Option<Open<'_, T>> {
        let mut open = self.lock()?;
        loop {
            let shelves = open.guard.as_mut()?;
            let now = shelves.now;
            let mut engine = Engine::new(shelves, &self.settings, now, &mut open.news);
            if matches!(engine.is_ready_for(newcomers), Ok(true)) {
                return Some(open);
            }
            open.run(|_| ());
            open = self.lock_in_turn()?;
        }
    }

    #[inline(always)]
    fn apply(&self, act: &Act) -> Reply<Result<Acted, QueueError>> {
        let Some(open) = self.lock() else { return Reply::Ready(Err(QueueError::Closed)) };
        let Ok(acted) = open.run(
            #[inline(always)]
            |engine| engine.act(act),
        );
        Reply::Ready(Ok(acted))
    }

    /// A wall time is about to be turned into the store's.
    #[inline]
    fn prepare_for(&self, terms: &Terms) {
        if matches!(terms.due, Due::At(_)) || matches!(terms.intent, Intent::Recur(_)) {
            self.clock.compare();
        }
    }
}

impl<T> Open<'_, T> {
    /// Runs a step, unlocks, and then wakes whom it concerns and drops what it removed.
    #[inline(always)]
    fn run<R>(self, step: impl FnOnce(&mut Engine<'_, Shelves<T>>) -> R) -> R {
        let Self { store, mut guard, mut news } = self;
        let shelves = guard.as_mut().expect("an open store has its shelves");
        let now = shelves.now;
        let result = step(&mut Engine::new(shelves, &store.settings, now, &mut news));

        let removed = shelves.trash.first.take();
        if !shelves.trash.rest.is_empty() || !shelves.notices.is_empty() || shelves.live.has_spare()
        {
            Self { store, guard, news }.tidy();
        } else {
            drop(guard);
            store.lobbies.announce(news);
        }
        drop(removed);
        result
    }

    #[cold]
    fn tidy(mut self) {
        let garbage =
            self.guard.as_mut().map(|it| (mem::take(&mut it.trash.rest), it.live.take_spare()));
        let notices = self.guard.as_mut().map(|it| mem::take(&mut it.notices));
        drop(self.guard);
        notices.into_iter().flatten().for_each(|notice| contain(|| (self.store.witness)(notice)));
        self.store.lobbies.announce(self.news);
        drop(garbage);
    }
}

#[inline(always)]
fn insert<T>(engine: &mut Engine<'_, Shelves<T>>, message: Message<T>, terms: &Terms) -> Sent<T> {
    let Ok(way) = engine.admit(message.notes().key.as_ref(), &terms.intent);
    match way {
        Ok(way) => {
            let Ok(sent) = engine.insert(way, Body::Owned(message.payload), message.notes, terms);
            Ok(sent)
        }
        Err(reason) => Err(SendError::new(reason, message)),
    }
}

fn closed<T>(message: Message<T>) -> Sent<T> {
    Err(SendError::new(QueueError::Closed, message))
}

impl<T: Send + Sync> Storage<T> for Memory<T> {
    fn insert(&self, message: Message<T>, terms: Terms) -> Reply<Sent<T>> {
        self.prepare_for(&terms);
        let open = if self.settings.max_len.is_some() { self.lock_for(1) } else { self.lock() };
        let Some(open) = open else { return Reply::Ready(closed(message)) };
        Reply::Ready(open.run(
            #[inline(always)]
            |engine| insert(engine, message, &terms),
        ))
    }

    fn insert_some(&self, messages: &mut dyn Iterator<Item = Checked<T>>) -> Reply<Vec<Sent<T>>> {
        // The iterator is user code, so it runs before the lock is taken.
        let batch: Vec<_> = messages.take(MAX_BATCH).collect();
        if let Some((_, terms)) =
            batch.iter().flatten().find(|(_, terms)| matches!(terms.due, Due::At(_)))
        {
            self.prepare_for(terms);
        }
        let is_bounded = self.settings.max_len.is_some();
        let Some(open) =
            (if is_bounded { self.lock_for(batch.len()) } else { self.lock_in_turn() })
        else {
            return Reply::Ready(batch.into_iter().map(|checked| closed(checked?.0)).collect());
        };
        Reply::Ready(open.run(|engine| {
            let insert = |checked: Checked<T>| {
                checked.and_then(|(message, terms)| insert(engine, message, &terms))
            };
            batch.into_iter().map(insert).collect()
        }))
    }

    fn submit(&self, step: Step) -> Reply<Result<Answer<Contents<T>>, QueueError>> {
        if !matches!(step, Step::Claim { .. }) {
            self.clock.compare();
        }
        let open = if step.newcomers() > 0 { self.lock_for(1) } else { self.lock_in_turn() };
        let Some(open) = open else { return Reply::Ready(Err(QueueError::Closed)) };
        let Ok(answer) = open.run(|engine| engine.run(&step));
        Reply::Ready(answer.map(|answer| answer.map(Ok)))
    }

    fn act(&self, act: Act) -> Reply<Result<Acted, QueueError>> {
        let Act { target: Target::Id(id), event: Event::Ack, receipt, .. } = act else {
            if matches!(act.event, Event::Reschedule(Due::At(_)) | Event::Plan(_)) {
                self.clock.compare();
            }
            return self.apply(&act);
        };
        // With the event known, the compiler leaves little of the rules in the commonest call.
        self.apply(&Act { target: Target::Id(id), event: Event::Ack, receipt, error: None })
    }

    fn claim_at_once(&self) -> Option<Record<Arc<T>>> {
        let Ok(record) = self.lock()?.run(
            #[inline(always)]
            |engine| engine.claim_one(),
        );
        record
    }

    fn claim_some_at_once(&self, max: usize, take: &mut dyn FnMut(Record<Arc<T>>)) {
        let Some(open) = self.lock() else { return };
        open.run(|engine| (0..max).map_while(|_| engine.claim_one().ok()?).for_each(take));
    }

    fn ack_at_once(&self, leased: &mut dyn Iterator<Item = &Record<Arc<T>>>) -> Option<Vec<Acted>> {
        let ack = |engine: &mut Engine<'_, _>, record| {
            engine.act(&Act::on_lease(record, Event::Ack, None))
        };
        let Ok(acted) = self.lock()?.run(|engine| {
            let mut all = Vec::with_capacity(leased.size_hint().0);
            engine.records.trash.rest.reserve(all.capacity().saturating_sub(1));
            for record in leased {
                all.push(ack(engine, record)?);
            }
            Sure::Ok(all)
        });
        Some(acted)
    }

    fn shut(&self) {
        let shelves = self.shelves.lock().take();
        drop(shelves);
    }
}
