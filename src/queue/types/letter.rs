//! Dead letters: messages that the queue has given up on.

use std::fmt;
use std::time::SystemTime;

use super::time::{self, Millis};
use super::{Contents, MessageId, Record, record_getters};

/// Why a message became a dead letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeadReason {
    /// A consumer [rejected](crate::queue::Delivery::reject) it.
    Rejected,
    /// Its time to live ran out.
    Expired,
    /// It made room for a newer message in a full queue.
    OverLength,
    /// Its last attempt failed.
    OutOfAttempts,
    /// Its stored payload cannot be decoded.
    Undecodable,
}

impl DeadReason {
    /// The name under which the stores keep it, which must never change.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::OverLength => "over length",
            Self::OutOfAttempts => "out of attempts",
            Self::Undecodable => "undecodable",
        }
    }

    /// A name that is not known is a damaged record.
    #[cfg(feature = "_stored")]
    pub(crate) fn from_name(name: &str) -> Self {
        let known = [Self::Rejected, Self::Expired, Self::OverLength, Self::OutOfAttempts];
        known.into_iter().find(|reason| reason.name() == name).unwrap_or(Self::Undecodable)
    }
}

impl fmt::Display for DeadReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A message that will not be delivered unless it is [sent again](crate::queue::DelayQueue::resend_dead).
#[derive(Debug)]
pub struct DeadLetter<T> {
    pub(crate) record: Record<Contents<T>>,
    pub(crate) reason: DeadReason,
    pub(crate) died: Millis,
}

impl<T> DeadLetter<T> {
    record_getters!();

    /// The payload, or `None` if it is stored and cannot be decoded.
    #[must_use]
    pub fn payload(&self) -> Option<&T> {
        self.record.payload.as_deref().ok()
    }

    /// The stored bytes of a payload that cannot be decoded.
    #[must_use]
    pub fn undecoded(&self) -> Option<&[u8]> {
        self.record.payload.as_ref().err().map(|undecoded| &*undecoded.bytes)
    }

    /// Why it died.
    #[must_use]
    pub fn reason(&self) -> DeadReason {
        self.reason
    }

    /// How often it was delivered.
    #[must_use]
    pub fn attempts(&self) -> u32 {
        self.record.attempts
    }

    /// When it died.
    #[must_use]
    pub fn died_at(&self) -> SystemTime {
        time::system_time(self.died)
    }
}
