//! Runs a server on which each queue has connections of its own.
#![allow(dead_code, clippy::type_complexity)]

use std::time::Instant;

use crate::queue::store::dispatch::{self, Answered, Opening, Part};
use crate::queue::store::{News, Step};
use crate::queue::types::QueueError;

pub(crate) trait Backend: Send + 'static {
    fn apply(&mut self, steps: &[Step], news: &mut News, deadline: Instant) -> Vec<Answered>;
}

pub(crate) struct Apart<B> {
    pub(crate) open: Box<dyn Fn(Opening<'_>) -> Result<B, QueueError> + Send + Sync>,
    pub(crate) names: Box<dyn Fn() -> Result<Vec<String>, QueueError> + Send + Sync>,
    pub(crate) migrate: Box<dyn Fn() -> Result<(), QueueError> + Send + Sync>,
}

impl<B: Backend> dispatch::Backend for Apart<B> {
    type Queue = B;

    const LANES: usize = 3;
    const HAS_OWN_CLOCK: bool = true;

    fn migrate(&self) -> Result<(), QueueError> {
        (self.migrate)()
    }

    fn names(&self) -> Result<Vec<String>, QueueError> {
        (self.names)()
    }

    fn open(&self, opening: Opening<'_>) -> Result<B, QueueError> {
        (self.open)(opening)
    }

    fn apply(&self, parts: &mut [Part<'_, B>], deadline: Instant) {
        if let [part] = parts {
            part.answers = Some(part.queue.apply(part.steps, &mut part.news, deadline));
        }
    }
}
