//! [`Store::memory`](crate::queue::Store::memory): shelves of bytes under names, which outlive their handles.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::clock::Clock;
use super::entry::Body;
use super::records::Shelves;
use crate::queue::rules::{Overflow, Settings};
use crate::queue::store::Step;
use crate::queue::store::dispatch::{Backend, Opening, Part};
use crate::queue::store::engine::Engine;
use crate::queue::types::QueueError;

type Named = Arc<Mutex<Shelves<Vec<u8>>>>;

#[derive(Default)]
pub(crate) struct Shared(Mutex<BTreeMap<String, Named>>);

pub(crate) struct Handle {
    shelves: Named,
    clock: Clock,
    settings: Settings,
}

impl Backend for Shared {
    type Queue = Handle;

    const LANES: usize = 1;
    const HAS_PLAIN_IDS: bool = false;

    fn names(&self) -> Result<Vec<String>, QueueError> {
        Ok(self.0.lock().keys().cloned().collect())
    }

    fn open(
        &self,
        Opening { name, settings, wheel, .. }: Opening<'_>,
    ) -> Result<Handle, QueueError> {
        let mut all = self.0.lock();
        if settings.guest && !all.contains_key(name) {
            return Err(QueueError::no_such_queue(name));
        }
        // Any later handle may want to evict.
        let evicting = Settings {
            max_len: Some(0),
            overflow: Overflow::DeadLetterOldest,
            ..Settings::default()
        };
        let new = || Arc::new(Mutex::new(Shelves::new(&evicting)));
        let shelves = all.entry(name.to_owned()).or_insert_with(new).clone();
        if settings.max_dead.is_some() {
            shelves.lock().max_dead = settings.max_dead;
        }
        Ok(Handle { shelves, clock: Clock::new(wheel.clone()), settings: settings.clone() })
    }

    fn apply(&self, parts: &mut [Part<'_, Handle>], _: Instant) {
        for Part { queue, steps, news, notices, answers, .. } in parts {
            let shelves = &mut *queue.shelves.lock();
            queue.clock.compare();
            shelves.set_time(&queue.clock);
            let now = shelves.now;
            let answer = |step: &Step| {
                let mut engine = Engine::new(shelves, &queue.settings, now, news);
                let Ok(answer) = engine.run_on_bytes(step, |bytes| Body::Owned(bytes.to_vec()));
                answer.map(|answer| answer.map(Arc::unwrap_or_clone))
            };
            *answers = Some(steps.iter().map(answer).collect());
            *notices = mem::take(&mut shelves.notices);
            drop((shelves.trash.first.take(), mem::take(&mut shelves.trash.rest)));
            while shelves.live.has_spare() {
                drop(shelves.live.take_spare());
            }
        }
    }
}
