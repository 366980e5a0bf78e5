//! The memory store: [`Shelves`] behind one lock, which is never held for more than a slice of work,
//! nor while a waker or a payload's destructor runs.

mod clock;
mod entry;
mod graveyard;
mod keys;
mod listing;
mod messages;
mod records;

use std::mem;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use self::clock::Clock;
use self::entry::Body;
use self::records::Shelves;
use super::local::Engine;
use super::{Act, Acted, Answer, Checked, Lobbies, News, Reply, Sent, Step, Store};
use crate::Wheel;
use crate::queue::rules::Settings;
use crate::queue::rules::admit::{Draft, Intent, Terms};
use crate::queue::rules::life::Event;
use crate::queue::types::{Contents, Due, MAX_BATCH, Message, QueueError, Record, SendError};

pub(crate) struct Memory<T> {
    clock: Clock,
    settings: Settings,
    lobbies: Lobbies,
    /// `None` once the store is shut.
    shelves: Mutex<Option<Shelves<T>>>,
}

/// How long a step may have held the lock.
#[derive(Clone, Copy, PartialEq)]
enum Hold {
    Brief,
    /// Its caller may be back at once for the next slice, so those who wait go first.
    Slice,
}

impl<T> Memory<T> {
    pub(crate) fn new(wheel: Wheel, settings: Settings, lobbies: Lobbies) -> Self {
        let shelves = Mutex::new(Some(Shelves::new(&settings)));
        Self { clock: Clock::new(wheel), settings, lobbies, shelves }
    }

    /// Runs `step` on `input`, or gives that back if the store is shut.
    #[inline(always)]
    fn run<I, R>(
        &self,
        hold: Hold,
        input: I,
        step: impl FnOnce(&mut Engine<'_, Shelves<T>>, I) -> R,
    ) -> Result<R, I> {
        let mut guard = self.shelves.lock();
        let Some(shelves) = guard.as_mut() else { return Err(input) };
        let (now, mut news) = (self.clock.now(shelves.now), News::NONE);
        if now.millis() > shelves.now.millis() {
            shelves.live.keep_up(now.millis());
        }
        shelves.now = now;
        let result = step(&mut Engine::new(shelves, &self.settings, now, &mut news), input);

        let removed = shelves.trash.first.take();
        if hold == Hold::Slice || !shelves.trash.rest.is_empty() || shelves.live.has_spare() {
            self.tidy(guard, news);
        } else {
            drop(guard);
            self.lobbies.announce(news);
        }
        drop(removed);
        Ok(result)
    }

    #[cold]
    fn tidy(&self, mut guard: MutexGuard<'_, Option<Shelves<T>>>, news: News) {
        let garbage =
            guard.as_mut().map(|it| (mem::take(&mut it.trash.rest), it.live.take_spare()));
        MutexGuard::unlock_fair(guard);
        self.lobbies.announce(news);
        drop(garbage);
    }

    /// A wall time is about to be turned into the store's.
    #[inline]
    fn prepare_for(&self, terms: &Terms) {
        if matches!(terms.due, Due::At(_)) || matches!(terms.intent, Intent::Recur(_)) {
            self.clock.compare();
        }
    }
}

#[inline(always)]
fn insert<T>(
    engine: &mut Engine<'_, Shelves<T>>,
    (message, terms): (Message<T>, Terms),
) -> Sent<T> {
    let Ok(way) = engine.admit(message.key.as_ref(), &terms.intent);
    match way {
        Ok(way) => {
            let Message { payload, key, headers, .. } = message;
            let Ok(sent) =
                engine.insert(way, Draft { payload: Body::Owned(payload), key, headers, terms });
            Ok(sent)
        }
        Err(reason) => Err(SendError::new(reason, message)),
    }
}

fn closed<T>((message, _): (Message<T>, Terms)) -> Sent<T> {
    Err(SendError::new(QueueError::Closed, message))
}

impl<T: Send + Sync> Store<T> for Memory<T> {
    fn insert(&self, message: Message<T>, terms: Terms) -> Reply<Sent<T>> {
        self.prepare_for(&terms);
        Reply::Ready(self.run(Hold::Brief, (message, terms), insert).unwrap_or_else(closed))
    }

    fn insert_some(&self, messages: &mut dyn Iterator<Item = Checked<T>>) -> Reply<Vec<Sent<T>>> {
        // The iterator is user code, so it runs before the lock is taken.
        let batch: Vec<_> = messages.take(MAX_BATCH).collect();
        if let Some((_, terms)) =
            batch.iter().flatten().find(|(_, terms)| matches!(terms.due, Due::At(_)))
        {
            self.prepare_for(terms);
        }
        let sent = self.run(Hold::Slice, batch, |engine, batch| {
            batch.into_iter().map(|checked| insert(engine, checked?)).collect()
        });
        Reply::Ready(
            sent.unwrap_or_else(|batch| batch.into_iter().map(|next| closed(next?)).collect()),
        )
    }

    fn submit(&self, step: Step) -> Reply<Result<Answer<Contents<T>>, QueueError>> {
        if !matches!(step, Step::Claim { .. }) {
            self.clock.compare();
        }
        Reply::Ready(match self.run(Hold::Slice, (), |engine, ()| engine.run(&step)) {
            Ok(Ok(answer)) => answer.map(|answer| answer.map(Ok)),
            Err(()) => Err(QueueError::Closed),
        })
    }

    fn act(&self, act: Act) -> Reply<Result<Acted, QueueError>> {
        let acted = match act.event {
            // With the event known, the compiler leaves little of the rules in the commonest call.
            Event::Ack => self
                .run(Hold::Brief, act, |engine, act| engine.act(&Act { event: Event::Ack, ..act })),
            event => {
                if matches!(event, Event::Reschedule(Due::At(_)) | Event::Plan(_)) {
                    self.clock.compare();
                }
                self.run(Hold::Brief, act, |engine, act| engine.act(&act))
            }
        };
        Reply::Ready(acted.map(|Ok(acted)| acted).map_err(|_| QueueError::Closed))
    }

    fn claim_at_once(&self) -> Option<Record<Arc<T>>> {
        let Ok(record) = self.run(Hold::Brief, (), |engine, ()| engine.claim_one()).ok()?;
        record
    }

    fn shut(&self) {
        let shelves = self.shelves.lock().take();
        drop(shelves);
    }
}
