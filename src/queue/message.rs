use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::Due;

/// A payload on its way into a [`DelayQueue`](super::DelayQueue), with its due time and options.
///
/// It is due at once, unless [`after`](Self::after), [`at`](Self::at) or [`level`](Self::level) says
/// otherwise; the last of those calls counts. Due times round up to a whole millisecond.
///
/// ```
/// use std::time::Duration;
/// use tickwheel::queue::Message;
///
/// let reminder = Message::new("your basket is waiting")
///     .after(Duration::from_secs(30 * 60))
///     .key("basket-7")
///     .time_to_live(Duration::from_secs(3600));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a message does nothing until it is sent"]
pub struct Message<T> {
    pub(super) payload: T,
    pub(super) timing: Timing,
    pub(super) key: Option<Arc<str>>,
    pub(super) time_to_live: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Timing {
    Due(Due),
    Level(u32),
}

impl<T> Message<T> {
    /// Creates a message that is due at once, with no key.
    pub fn new(payload: T) -> Self {
        let timing = Timing::Due(Due::After(Duration::ZERO));
        Self { payload, timing, key: None, time_to_live: None }
    }

    /// Makes it due `delay` after it is sent. Any delay works; `Duration::MAX` is never.
    pub fn after(mut self, delay: Duration) -> Self {
        self.timing = Timing::Due(Due::After(delay));
        self
    }

    /// Makes it due at a wall-clock time. With a time in the past, it is ready at once.
    pub fn at(mut self, time: SystemTime) -> Self {
        self.timing = Timing::Due(Due::At(time));
        self
    }

    /// Makes it due after one of the queue's [`levels`](super::QueueBuilder::levels), numbered from 1.
    /// The queue refuses a level that it does not have.
    pub fn level(mut self, level: u32) -> Self {
        self.timing = Timing::Level(level);
        self
    }

    /// Gives it a business key, such as an order number, which no other live message may have.
    ///
    /// The key is free again once the message is acknowledged, cancelled or dead. Keys are compared
    /// byte for byte. The queue refuses one that is empty or over [`MAX_KEY_LEN`](super::MAX_KEY_LEN).
    pub fn key(mut self, key: impl AsRef<str>) -> Self {
        self.key = Some(key.as_ref().into());
        self
    }

    /// Makes it a dead letter if it still waits this long after its due time. If the queue has a
    /// [`time_to_live`](super::QueueBuilder::time_to_live) too, the smaller wins.
    pub fn time_to_live(mut self, time_to_live: Duration) -> Self {
        self.time_to_live = Some(time_to_live);
        self
    }

    /// The payload.
    pub fn payload(&self) -> &T {
        &self.payload
    }

    /// Takes the payload out.
    pub fn into_payload(self) -> T {
        self.payload
    }
}
