//! A message as a store hands it out.

use std::sync::Arc;

use super::time::Millis;
use super::{Cursor, DeadReason, Ending, Extras, MessageId, Story, Ties};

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
    /// When it expires if it waits until then, or `NEVER`. It means nothing once the message has ended.
    pub(crate) expires: Millis,
    /// Unless an earlier release stored it.
    pub(crate) sent: Option<Millis>,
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
    Finished { ending: Ending, ended: Millis },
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
    pub(crate) ties: Option<Box<Ties>>,
    pub(crate) story: Option<Box<Story>>,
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
        ties: None,
        story: None,
    };

    pub(crate) fn ties(&self) -> &Ties {
        static NONE: Ties = Ties::NONE;
        self.ties.as_deref().unwrap_or(&NONE)
    }

    pub(crate) fn story(&self) -> &Story {
        static NONE: Story = Story::NONE;
        self.story.as_deref().unwrap_or(&NONE)
    }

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
        let Self { id, rank, status, due, expires, sent, attempts, notes, payload } = self;
        Record { id, rank, status, due, expires, sent, attempts, notes, payload: convert(payload) }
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

        /// Its latest failed attempts, oldest first: up to [`MAX_FAILURES`](crate::queue::MAX_FAILURES).
        #[must_use]
        pub fn failures(&self) -> &[$crate::queue::FailedAttempt] {
            &self.record.notes().story().failures
        }

        /// When it was sent. `None` if an earlier release stored it.
        #[must_use]
        pub fn sent_at(&self) -> Option<SystemTime> {
            self.record.sent.map(time::system_time)
        }

        /// When it first fell due, or will, whatever retries and postponements came after. `None` if an
        /// earlier release stored it.
        #[must_use]
        pub fn first_due(&self) -> Option<SystemTime> {
            let first = self.record.notes().story().first_due.unwrap_or(self.record.due);
            self.record.sent.map(|_| time::system_time(first))
        }

        /// The dead letter that it was made from, if it was [sent again](crate::queue::DelayQueue::resend_dead).
        #[must_use]
        pub fn resent_from(&self) -> Option<MessageId> {
            self.record.notes().story().resent_from
        }

        /// Its [group](crate::queue::Message::group).
        #[must_use]
        pub fn group(&self) -> Option<&str> {
            self.record.notes().ties().group.as_deref()
        }

        /// Its [chain](crate::queue::Message::chain).
        #[must_use]
        pub fn chain(&self) -> Option<&str> {
            self.record.notes().ties().chain.as_deref()
        }
    };
}
pub(crate) use record_getters;

#[cfg(feature = "test-util")]
impl Notes {
    pub(crate) fn move_back(notes: &mut Option<Arc<Self>>, by: Millis) {
        let Some(Self { slot, series, story, .. }) = notes.as_mut().map(Arc::make_mut) else {
            return;
        };
        let of_series = series.iter_mut().flat_map(|series| [&mut series.ended, &mut series.start]);
        for time in of_series.chain([slot]).flatten() {
            *time = super::time::earlier(*time, by);
        }
        story.iter_mut().for_each(|story| story.move_back(by));
    }
}

#[cfg(feature = "test-util")]
impl Story {
    pub(crate) fn move_back(&mut self, by: Millis) {
        let failures = self.failures.iter_mut().map(|failure| &mut failure.time);
        failures
            .chain(&mut self.first_due)
            .for_each(|time| *time = super::time::earlier(*time, by));
    }
}

#[cfg(feature = "test-util")]
impl<P> Record<P> {
    /// For one that is no longer live.
    pub(crate) fn move_back(&mut self, by: Millis) {
        Notes::move_back(&mut self.notes, by);
        let end = match &mut self.status {
            Status::Dead { died: time, .. } | Status::Finished { ended: time, .. } => Some(time),
            _ => None,
        };
        for time in [Some(&mut self.due), self.sent.as_mut(), end].into_iter().flatten() {
            *time = super::time::earlier(*time, by);
        }
    }
}
