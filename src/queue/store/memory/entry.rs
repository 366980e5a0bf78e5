//! A live message in memory, kept small: what few messages have is behind one pointer.

use std::sync::Arc;
use std::time::Duration;

use crate::Key;
use crate::queue::MessageId;
use crate::queue::store::Record;
use crate::queue::time::Millis;

pub(super) struct Entry<T> {
    body: Body<T>,
    pub(super) place: Place,
    pub(super) attempts: u32,
    pub(super) expires: Millis,
    /// Its timer among the alarms, for the next thing that happens to it unasked.
    pub(super) alarm: Option<Key>,
    extras: Option<Box<Extras>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Place {
    /// Waiting, in the bucket that it was sent to. Its alarm is its expiry.
    Sent,
    /// Waiting for a later due time. Its alarm is that time, or its expiry if that is sooner.
    Moved,
    /// Moved, and due again. Its alarm is its expiry.
    Returned,
    /// Its alarm is the end of the lease.
    Leased,
}

/// A payload gets an allocation only when somebody needs to see it.
enum Body<T> {
    Owned(T),
    Shared(Arc<T>),
    /// Only within `share`.
    Vacant,
}

#[derive(Default)]
pub(super) struct Extras {
    pub(super) key: Option<Arc<str>>,
    /// Only if it differs from the queue's.
    pub(super) time_to_live: Option<Duration>,
    pub(super) last_error: Option<Arc<str>>,
}

impl<T> Entry<T> {
    #[inline]
    pub(super) fn new(payload: T) -> Self {
        Self::with_body(Body::Owned(payload))
    }

    pub(super) fn shared(payload: Arc<T>) -> Self {
        Self::with_body(Body::Shared(payload))
    }

    #[inline]
    fn with_body(body: Body<T>) -> Self {
        Self { body, place: Place::Sent, attempts: 0, expires: 0, alarm: None, extras: None }
    }

    #[inline]
    pub(super) fn key(&self) -> Option<&Arc<str>> {
        self.extras.as_ref()?.key.as_ref()
    }

    pub(super) fn time_to_live(&self) -> Option<Duration> {
        self.extras.as_ref()?.time_to_live
    }

    pub(super) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    #[inline]
    pub(super) fn record(&mut self, id: MessageId, due: Millis) -> Record<Arc<T>> {
        let last_error = self.extras.as_ref().and_then(|extras| extras.last_error.clone());
        let (key, attempts) = (self.key().cloned(), self.attempts);
        Record { id, key, due, attempts, last_error, payload: self.share() }
    }

    #[inline]
    fn share(&mut self) -> Arc<T> {
        let payload = match std::mem::replace(&mut self.body, Body::Vacant) {
            Body::Owned(payload) => Arc::new(payload),
            Body::Shared(payload) => payload,
            Body::Vacant => unreachable!("the body is put back below"),
        };
        self.body = Body::Shared(payload.clone());
        payload
    }
}
