//! A message as a store hands it out.

use std::sync::Arc;

use super::time::Millis;
use super::{Cursor, DeadReason, Extras, MessageId};

/// Tells one lease on a message from all its others. Above 0 and below 2^53.
pub(crate) type Receipt = u64;

/// What is known of a message in any state. Its times are wall-clock times.
#[derive(Clone, Debug)]
pub(crate) struct Record<P> {
    pub(crate) id: MessageId,
    /// What its listing is sorted by, before the id.
    pub(crate) rank: u64,
    pub(crate) status: Status,
    pub(crate) due: Millis,
    /// Deliveries so far, one that is under way included.
    pub(crate) attempts: u32,
    pub(crate) notes: Option<Arc<Notes>>,
    pub(crate) payload: P,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Status {
    Waiting,
    Leased { until: Millis, receipt: Receipt },
    Dead { reason: DeadReason, died: Millis },
}

/// What only some messages have. It is behind one pointer, so that the others stay small.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Notes {
    pub(crate) key: Option<Arc<str>>,
    pub(crate) last_error: Option<Arc<str>>,
    pub(crate) extras: Extras,
    /// A dead letter has it here for when it is sent again, and an occurrence for when it is planned.
    /// Other records may leave it out.
    pub(crate) time_to_live: Option<Millis>,
    /// The slot of a series that the message is for. While it is unplanned, the slot before.
    pub(crate) slot: Option<Millis>,
    pub(crate) series: Option<Series>,
}

/// What one occurrence of a series passes on to the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Series {
    /// A [`Recurrence`](super::Recurrence) as text. Stores only compare it.
    pub(crate) schedule: Arc<str>,
    /// How many occurrences follow this one, if there is a count.
    pub(crate) left: Option<u64>,
    /// When the occurrence before this one ended, for as long as this one is unplanned.
    pub(crate) ended: Option<Millis>,
    /// The next slot, where it does not follow from the last: the first of a schedule that was set during
    /// a lease, or the one that an early run has left unspent.
    pub(crate) start: Option<Millis>,
}

/// A payload as a caller gets it: the value, or bytes that do not decode.
pub(crate) type Contents<T> = Result<Arc<T>, Box<Undecoded>>;

#[derive(Debug)]
pub(crate) struct Undecoded {
    pub(crate) bytes: Vec<u8>,
    pub(crate) error: Arc<str>,
}

impl Notes {
    pub(crate) const NONE: Self = Self {
        key: None,
        last_error: None,
        extras: Extras::NONE,
        time_to_live: None,
        slot: None,
        series: None,
    };

    #[inline]
    pub(crate) fn unless_empty(self) -> Option<Arc<Self>> {
        (self != Self::NONE).then(|| Arc::new(self))
    }

    #[inline]
    pub(crate) fn or_none(notes: &Option<Arc<Self>>) -> &Self {
        static NONE: Notes = Notes::NONE;
        notes.as_deref().unwrap_or(&NONE)
    }

    pub(crate) fn edit(notes: &mut Option<Arc<Self>>) -> &mut Self {
        Arc::make_mut(notes.get_or_insert_default())
    }
}

impl<P> Record<P> {
    #[inline]
    pub(crate) fn notes(&self) -> &Notes {
        Notes::or_none(&self.notes)
    }

    pub(crate) fn cursor(&self) -> Cursor {
        Cursor { rank: self.rank, id: self.id }
    }

    #[inline]
    pub(crate) fn map<Q>(self, convert: impl FnOnce(P) -> Q) -> Record<Q> {
        let Self { id, rank, status, due, attempts, notes, payload } = self;
        Record { id, rank, status, due, attempts, notes, payload: convert(payload) }
    }
}

/// The getters that each public view of a `record` has.
macro_rules! record_getters {
    () => {
        /// The message's id, which is the same in each attempt and in its dead letter.
        #[must_use]
        pub fn id(&self) -> MessageId {
            self.record.id
        }

        /// The message's key. A dead letter's may be another message's by now.
        #[must_use]
        pub fn key(&self) -> Option<&str> {
            self.record.notes().key.as_deref()
        }

        /// The value of a [header](crate::queue::Message::header).
        #[must_use]
        pub fn header(&self, name: &str) -> Option<&str> {
            self.record.notes().extras.headers().get(name)
        }

        /// The names and values of all its headers.
        pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
            self.record.notes().extras.headers().iter()
        }

        /// The slot that it is for, if it is an occurrence of a [series](crate::queue::DelayQueue::recur).
        /// Unlike the due time, that is the same in each attempt.
        #[must_use]
        pub fn slot(&self) -> Option<SystemTime> {
            self.record.notes().slot.map(time::system_time)
        }

        /// The last error that an attempt has left.
        #[must_use]
        pub fn last_error(&self) -> Option<&str> {
            self.record.notes().last_error.as_deref()
        }
    };
}
pub(crate) use record_getters;

#[cfg(feature = "test-util")]
impl Notes {
    pub(crate) fn move_back(notes: &mut Option<Arc<Self>>, by: Millis) {
        let Some(Self { slot, series, .. }) = notes.as_mut().map(Arc::make_mut) else { return };
        let of_series = series.iter_mut().flat_map(|series| [&mut series.ended, &mut series.start]);
        for time in of_series.chain([slot]).flatten() {
            *time = super::time::earlier(*time, by);
        }
    }
}
