//! What a queue reports about itself.

use std::time::{Duration, SystemTime};

use super::{Contents, Cursor, Limit, MessageId, Record, Recurrence, Status, record_getters, time};

/// How many messages a queue holds, by state.
///
/// `==` compares the counts by state, `dead_dropped` and `paused`. It ignores ages, totals and settings.
#[derive(Clone, Copy, Debug, Default, Eq)]
#[non_exhaustive]
pub struct QueueStats {
    /// Messages that are not yet due, those waiting for a retry included.
    pub delayed: u64,
    /// Messages that are due, and wait for a consumer.
    pub ready: u64,
    /// Messages that a consumer holds.
    pub leased: u64,
    /// Dead letters that are kept.
    pub dead: u64,
    /// Dead letters that [`max_dead`](crate::queue::QueueBuilder::max_dead) has dropped, ever.
    pub dead_dropped: u64,
    /// How long the first ready message has been due. It grows when consumers fall behind.
    pub oldest_ready: Option<Duration>,
    /// Whether the queue is [paused](crate::queue::DelayQueue::pause).
    pub paused: bool,
    /// Messages that are due, and wait for their chain or behind a [`Limit`]. They are not `ready`. A
    /// message's chain and group are looked at when a receiver first comes to it.
    pub held: u64,
    /// Live messages, in any state, of which an attempt has failed.
    pub retrying: u64,
    /// How long ago the oldest live message first fell due, whatever came after. Unlike `oldest_ready`, it
    /// grows while messages are retried, postponed or held.
    pub oldest_unfinished: Option<Duration>,
    /// Messages that were ever added, occurrences and resent letters included. Two readings of a total
    /// give a rate. Processes of earlier releases do not count.
    pub total_sent: u64,
    /// Messages that were ever acknowledged.
    pub total_acknowledged: u64,
    /// Attempts that ever failed.
    pub total_failed: u64,
    /// Messages that ever became dead letters.
    pub total_dead: u64,
    /// The [limit](crate::queue::DelayQueue::limit) on the whole queue.
    pub limit: Limit,
    /// The [limit](crate::queue::DelayQueue::limit_groups) for each group that has none of its own.
    pub group_limit: Limit,
    /// How long the queue keeps its [history](crate::queue::QueueBuilder::history), if it does.
    pub history: Option<Duration>,
    /// The most messages in that.
    pub max_history: u64,
}

impl PartialEq for QueueStats {
    fn eq(&self, other: &Self) -> bool {
        let state = |it: &Self| {
            (it.delayed, it.ready, it.leased, it.dead, it.dead_dropped, it.paused, it.held)
        };
        state(self) == state(other)
    }
}

/// Where a live message stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MessageState {
    /// It is not yet due.
    Delayed,
    /// It is due, and waits for a consumer, its chain or a limit.
    Ready,
    /// A consumer holds it.
    Leased,
}

/// A live message, as it was when it was looked up or listed.
#[derive(Debug)]
pub struct MessageInfo<T> {
    pub(crate) record: Record<Contents<T>>,
    pub(crate) state: MessageState,
}

impl<T> MessageInfo<T> {
    record_getters!();

    /// The payload, or `None` if it is stored and cannot be decoded.
    #[must_use]
    pub fn payload(&self) -> Option<&T> {
        self.record.payload.as_deref().ok()
    }

    /// The recurrence of its series, if it is an occurrence of one.
    #[must_use]
    pub fn recurrence(&self) -> Option<Recurrence> {
        Recurrence::from_schedule(&self.record.notes().series.as_ref()?.schedule)
    }

    /// When its lease ends, if a consumer holds it.
    #[must_use]
    pub fn leased_until(&self) -> Option<SystemTime> {
        match self.record.status {
            Status::Leased { until, .. } => Some(time::system_time(until)),
            _ => None,
        }
    }

    /// Where the message stands.
    #[must_use]
    pub fn state(&self) -> MessageState {
        self.state
    }

    /// When it falls due, or last fell due.
    #[must_use]
    pub fn due(&self) -> SystemTime {
        time::system_time(self.record.due)
    }

    /// How often it has been delivered.
    #[must_use]
    pub fn attempts(&self) -> u32 {
        self.record.attempts
    }
}

/// A part of a listing.
#[derive(Debug)]
#[non_exhaustive]
pub struct Page<I, C = Cursor> {
    /// What is on this page. A stored queue ends a page early, at 16 MiB of payloads, so go by
    /// `next` and not by their number.
    pub items: Vec<I>,
    /// Where the next page starts, or `None` if this is the last.
    pub next: Option<C>,
}

/// What came of cancelling or rescheduling a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// The message was waiting, and has been removed or moved.
    Done,
    /// A consumer holds the message. Nothing has changed.
    InFlight,
    /// No such message is live: it was acknowledged or cancelled, is dead, or never was.
    Unknown,
}

/// What [`DelayQueue::replace`](crate::queue::DelayQueue::replace) did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replaced {
    /// The new message.
    pub id: MessageId,
    /// The waiting message that had the same key and is now gone, if there was one.
    pub previous: Option<MessageId>,
}
