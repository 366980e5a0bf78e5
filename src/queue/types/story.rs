//! What has happened to a message.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use super::time::{self, Millis};
use super::{Contents, MessageId, Record, record_getters};

/// How many of its latest failed attempts a message keeps: 10.
pub const MAX_FAILURES: usize = 10;

/// An attempt that ended in a retry, a rejection or the lapse of its lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailedAttempt {
    pub(crate) attempt: u32,
    pub(crate) time: Millis,
    pub(crate) process: Arc<str>,
    pub(crate) error: Option<Arc<str>>,
}

impl FailedAttempt {
    /// Its number, from 1.
    #[must_use]
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// When it failed.
    #[must_use]
    pub fn time(&self) -> SystemTime {
        time::system_time(self.time)
    }

    /// The process that had the lease, as its host's name, a colon and its id. Empty if that was of an
    /// earlier release.
    #[must_use]
    pub fn process(&self) -> &str {
        &self.process
    }

    /// The error that it left.
    #[must_use]
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }
}

/// What only a message that has met with trouble has.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Story {
    /// Once a retry or a postponement has given it another due time.
    pub(crate) first_due: Option<Millis>,
    /// Oldest first.
    pub(crate) failures: Vec<FailedAttempt>,
    pub(crate) resent_from: Option<MessageId>,
}

impl Story {
    pub(crate) const NONE: Self = Self { first_due: None, failures: Vec::new(), resent_from: None };

    pub(crate) fn unless_empty(self) -> Option<Box<Self>> {
        (self != Self::NONE).then(|| Box::new(self))
    }
}

/// How a message has ended, other than by becoming a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ending {
    /// A consumer has dealt with it.
    Acknowledged,
    /// It was [cancelled](crate::queue::DelayQueue::cancel).
    Cancelled,
    /// A newer message with its key has taken its place.
    Replaced,
    /// It was [revoked](crate::queue::DelayQueue::revoke).
    Revoked,
    /// It was [skipped](crate::queue::DelayQueue::skip_key).
    Skipped,
    /// It was [purged](crate::queue::DelayQueue::purge).
    Purged,
    /// It was a dead letter, and was [sent again](crate::queue::DelayQueue::resend_dead) under a new id.
    Resent,
    /// It was taken to another store.
    Moved,
}

impl Ending {
    /// The name under which the stores keep it, which must never change.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Acknowledged => "acknowledged",
            Self::Cancelled => "cancelled",
            Self::Replaced => "replaced",
            Self::Revoked => "revoked",
            Self::Skipped => "skipped",
            Self::Purged => "purged",
            Self::Resent => "resent",
            Self::Moved => "moved",
        }
    }

    /// A name that is not known is a damaged record.
    #[cfg(feature = "_stored")]
    pub(crate) fn from_name(name: &str) -> Self {
        use Ending::*;
        let known = [Acknowledged, Replaced, Revoked, Skipped, Purged, Resent, Moved];
        known.into_iter().find(|ending| ending.name() == name).unwrap_or(Cancelled)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A message that has ended, from its queue's [history](crate::queue::QueueBuilder::history).
#[derive(Debug)]
pub struct Finished<T> {
    pub(crate) record: Record<Contents<T>>,
    pub(crate) ending: Ending,
    pub(crate) ended: Millis,
}

impl<T> Finished<T> {
    record_getters!();

    /// The payload, or `None` if it is stored and cannot be decoded.
    #[must_use]
    pub fn payload(&self) -> Option<&T> {
        self.record.payload.as_deref().ok()
    }

    /// How it ended.
    #[must_use]
    pub fn ending(&self) -> Ending {
        self.ending
    }

    /// When it ended.
    #[must_use]
    pub fn ended_at(&self) -> SystemTime {
        time::system_time(self.ended)
    }

    /// How often it was delivered.
    #[must_use]
    pub fn attempts(&self) -> u32 {
        self.record.attempts
    }
}

/// A consumer that is running on a queue, from [`consumers`](crate::queue::DelayQueue::consumers).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// Its host's name, a colon and its process's id.
    pub process: String,
    /// How many handlers it has.
    pub concurrency: u32,
    /// When it last told the store so, which it does twice a minute.
    pub last_seen: SystemTime,
}
