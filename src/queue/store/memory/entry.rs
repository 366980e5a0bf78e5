//! A live message in memory, kept small.

use std::sync::Arc;

use crate::Key;
use crate::queue::rules::life::{Kind, Marks};
use crate::queue::types::Notes;
use crate::queue::types::time::{Millis, NEVER};

pub(super) struct Entry<T> {
    pub(super) body: Body<T>,
    /// They hold its time to live only if that differs from the queue's.
    pub(super) notes: Option<Arc<Notes>>,
    pub(super) berth: Berth,
    pub(super) kind: Kind,
    pub(super) marks: Marks,
    pub(super) attempts: u32,
    /// Never, if that is not known.
    pub(super) sent: Time,
    pub(super) expires: Time,
    /// Its timer among the expiries, or among the leases if it is leased. A young lease has none.
    pub(super) alarm: Alarm,
}

/// A time in six bytes, which reach to `NEVER`.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
pub(super) struct Time(u32, u16);

impl Time {
    #[inline(always)]
    pub(super) fn new(time: Millis) -> Self {
        Self(time as u32, (time >> 32) as u16)
    }

    #[inline(always)]
    pub(super) fn get(self) -> Millis {
        Millis::from(self.0) | (Millis::from(self.1) << 32)
    }
}

const _: () = assert!(NEVER < 1 << 48);

/// An `Option<Key>` without its padding. In place of a key it may hold a young lease's position.
#[derive(Clone, Copy)]
#[repr(Rust, packed)]
pub(super) struct Alarm(u32, u64);

impl Alarm {
    #[inline(always)]
    pub(super) fn new(key: Option<Key>) -> Self {
        let (index, stamp) = key.map_or((0, 0), Key::to_parts);
        Self(index, stamp)
    }

    #[inline(always)]
    pub(super) fn young(position: u32) -> Self {
        Self(position, 0)
    }

    #[inline(always)]
    pub(super) fn position(self) -> u32 {
        self.0
    }

    #[inline(always)]
    pub(super) fn get(self) -> Option<Key> {
        Key::from_parts(self.0, self.1)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Berth {
    /// Waiting, in the bucket that it was sent to.
    Sent,
    /// Waiting, among the moved messages.
    Moved,
    /// Waiting, among the parked.
    Parked,
    Leased,
}

/// A payload gets an allocation only when somebody needs to see it.
pub(crate) enum Body<T> {
    Owned(T),
    Lent(Arc<T>),
    /// Only within `share`.
    Vacant,
}

impl<T> From<Arc<T>> for Body<T> {
    fn from(payload: Arc<T>) -> Self {
        Self::Lent(payload)
    }
}

impl<T> Body<T> {
    #[inline]
    pub(super) fn share(&mut self) -> Arc<T> {
        let payload = match std::mem::replace(self, Self::Vacant) {
            Self::Owned(payload) => Arc::new(payload),
            Self::Lent(payload) => payload,
            Self::Vacant => unreachable!("the body is put back below"),
        };
        *self = Self::Lent(payload.clone());
        payload
    }
}

impl<T> Entry<T> {
    #[inline]
    pub(super) fn sent(&self) -> Option<Millis> {
        Some(self.sent.get()).filter(|&sent| sent < NEVER)
    }

    #[inline]
    pub(super) fn notes(&self) -> &Notes {
        Notes::or_none(&self.notes)
    }

    pub(super) fn notes_mut(&mut self) -> &mut Notes {
        Notes::edit(&mut self.notes)
    }
}
