//! What one process was told about its queue.

use std::time::Duration;

use super::life::{Event, Lapse};
use crate::Backoff;
use crate::queue::types::{DeadReason, time};

pub(crate) const USUAL_MAX_DEAD: u64 = 100_000;

/// What a queue at its [`max_len`](crate::queue::QueueBuilder::max_len) does with a new message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// Gives it back to the sender, with [`QueueError::Full`](crate::queue::QueueError::Full).
    #[default]
    Refuse,
    /// Takes it, and makes a dead letter of the waiting message that was sent first. If all are
    /// leased or belong to a series, the new one is refused.
    DeadLetterOldest,
}

/// What a receiver does with a stored payload that it cannot decode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Undecodable {
    /// Makes it a dead letter at once.
    #[default]
    DeadLetter,
    /// Counts a failed attempt, so that during a deploy a newer consumer can take the next one.
    Retry,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) lease: Duration,
    pub(crate) retry: Backoff,
    /// Whether `retry` was given, and is not the default.
    pub(crate) retry_given: bool,
    pub(crate) levels: Backoff,
    pub(crate) time_to_live: Option<Duration>,
    /// The bound on live messages: delayed, ready and leased.
    pub(crate) max_len: Option<u64>,
    pub(crate) overflow: Overflow,
    /// If it is given, the store keeps it for the processes that are given none.
    pub(crate) max_dead: Option<u64>,
    pub(crate) undecodable: Undecodable,
    /// Whether the queue is somebody else's, and this process a tool.
    pub(crate) guest: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            retry: Backoff::ladder([1, 5, 30, 120, 600, 1800, 3600].map(Duration::from_secs)),
            retry_given: false,
            levels: Backoff::rocketmq(),
            time_to_live: None,
            max_len: None,
            overflow: Overflow::default(),
            max_dead: None,
            undecodable: Undecodable::default(),
            guest: false,
        }
    }
}

impl Settings {
    /// The failure of this attempt. The consumer may choose the `wait`, but gets no more attempts by that.
    pub(crate) fn failure(&self, attempt: u32, wait: Option<Duration>) -> Event {
        match self.retry.delay_after(attempt) {
            Some(step) => Event::Retry(wait.unwrap_or(step)),
            None => Event::GiveUp(DeadReason::OutOfAttempts),
        }
    }

    /// What follows when the payload of this attempt cannot be decoded.
    pub(crate) fn failure_to_decode(&self, attempt: u32) -> Event {
        match (self.undecodable, self.retry.delay_after(attempt)) {
            (Undecodable::Retry, Some(step)) => Event::Retry(step),
            _ => Event::GiveUp(DeadReason::Undecodable),
        }
    }

    /// What a lease on this attempt is to carry.
    #[inline]
    pub(crate) fn lapse(&self, attempt: u32) -> Lapse {
        self.retry.delay_after(attempt).map_or(Lapse::Dead, |wait| Lapse::Retry(time::ceil(wait)))
    }

    /// The bound on dead letters where none was ever given.
    pub(crate) fn usual_max_dead(&self) -> u64 {
        if self.guest { u64::MAX } else { USUAL_MAX_DEAD }
    }

    pub(crate) fn evicts(&self) -> bool {
        self.max_len.is_some() && self.overflow == Overflow::DeadLetterOldest
    }
}
