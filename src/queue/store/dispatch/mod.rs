//! What all queues of a [`Store`](crate::queue::Store) share: their steps go through one dispatcher to one
//! [`Backend`].
//!
//! | Module | Job |
//! |---|---|
//! | `stored`, `ticket` | A caller's side: payloads as bytes, and the hold on an answer |
//! | `line`, `batch` | One queue's steps that wait, and those that go out together |
//! | `hall`, `round` | Which queues go next, and their call of the backend |
//! | `dispatcher` | The lock and the threads |

mod backend;
mod batch;
mod dispatcher;
mod hall;
mod line;
#[cfg(all(test, tickwheel_loom, feature = "_stored"))]
pub(crate) mod models;
mod round;
mod stored;
mod ticket;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::backend::{Answered, Backend, Opening, Part};
use self::dispatcher::Dispatcher;
use self::round::Seat;
pub(crate) use self::stored::{Opened, Stored, answer_if_hopeless, encode};
use super::Witness;
use crate::queue::types::QueueError;

/// A backend of any kind, with its dispatcher.
pub(crate) trait Depot: Send + Sync {
    fn has_own_clock(&self) -> bool;
    fn reach(&self) -> Result<(), QueueError>;
    fn migrate(&self) -> Result<(), QueueError>;
    fn names(&self) -> Result<Vec<String>, QueueError>;
    fn open(&self, opening: Opening<'_>, witness: Witness) -> Result<Opened, QueueError>;
}

/// `timeout` is how long a call keeps trying while the backend is unreachable.
pub(crate) fn depot<B: Backend>(backend: B, timeout: Duration) -> Box<dyn Depot> {
    Box::new(Dispatched { backend: Arc::new(backend), dispatcher: Dispatcher::new(timeout) })
}

struct Dispatched<B: Backend> {
    backend: Arc<B>,
    dispatcher: Arc<Dispatcher<B>>,
}

impl<B: Backend> Depot for Dispatched<B> {
    fn has_own_clock(&self) -> bool {
        B::HAS_OWN_CLOCK
    }

    fn reach(&self) -> Result<(), QueueError> {
        self.backend.reach()
    }

    fn migrate(&self) -> Result<(), QueueError> {
        self.backend.migrate()
    }

    fn names(&self) -> Result<Vec<String>, QueueError> {
        self.backend.names()
    }

    fn open(&self, opening: Opening<'_>, witness: Witness) -> Result<Opened, QueueError> {
        let (wheel, audience) = (opening.wheel.clone(), opening.audience.clone());
        let queue = self.backend.open(opening)?;
        let lodging = self.backend.lodging(&queue);
        let desk = self.dispatcher.seat(Seat {
            backend: self.backend.clone(),
            queue,
            wheel,
            audience,
            witness,
        })?;
        Ok(Opened { desk, lodging, has_plain_ids: B::HAS_PLAIN_IDS })
    }
}
