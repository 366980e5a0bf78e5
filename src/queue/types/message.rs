use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Due, Notes};

/// A payload on its way into a [`DelayQueue`](crate::queue::DelayQueue), with its due time and options.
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
#[derive(Clone, PartialEq, Eq)]
#[must_use = "a message does nothing until it is sent"]
pub struct Message<T> {
    pub(crate) payload: T,
    pub(crate) timing: Timing,
    pub(crate) time_to_live: Option<Duration>,
    /// Its key, headers, group and chain.
    pub(crate) notes: Option<Arc<Notes>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    Due(Due),
    Level(u32),
}

impl<T> Message<T> {
    /// Creates a message that is due at once, with no key.
    pub fn new(payload: T) -> Self {
        let timing = Timing::Due(Due::After(Duration::ZERO));
        Self { payload, timing, time_to_live: None, notes: None }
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

    /// Makes it due after one of the queue's [`levels`](crate::queue::QueueBuilder::levels), numbered from 1.
    /// The queue refuses a level that it does not have. That includes 0, which in RocketMQ means no
    /// delay: for that, leave this call out.
    pub fn level(mut self, level: u32) -> Self {
        self.timing = Timing::Level(level);
        self
    }

    /// Gives it a business key, such as an order number, which no other live message may have.
    ///
    /// The key is free again once the message is acknowledged, cancelled or dead. Keys are compared
    /// byte for byte. The queue refuses one that is empty or over [`MAX_KEY_LEN`](crate::queue::MAX_KEY_LEN).
    pub fn key(mut self, key: impl AsRef<str>) -> Self {
        Notes::edit(&mut self.notes).key = Some(key.as_ref().into());
        self
    }

    /// Makes it a dead letter if it still waits this long after its due time. If the queue has a
    /// [`time_to_live`](crate::queue::QueueBuilder::time_to_live) too, the smaller wins.
    pub fn time_to_live(mut self, time_to_live: Duration) -> Self {
        self.time_to_live = Some(time_to_live);
        self
    }

    /// Attaches a small text, such as a trace context, which deliveries and dead letters show.
    ///
    /// Names are compared without regard to ASCII case, and the last value for a name counts. The
    /// queue refuses an empty name, more than 64 headers, or more than
    /// [`MAX_HEADERS_LEN`](crate::queue::MAX_HEADERS_LEN) bytes of names and values.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// queue.send(Message::new("close order 42").header("Shop", "berlin"))?;
    /// assert_eq!(queue.recv()?.header("shop"), Some("berlin"));
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn header(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        Notes::edit(&mut self.notes).extras.headers_mut().set(name.as_ref(), value.as_ref());
        self
    }

    /// Puts it in a group, such as a merchant's. Groups take turns for the handlers, and each can have a
    /// [`Limit`](crate::queue::Limit). The name is as for a [key](Self::key).
    pub fn group(mut self, name: impl AsRef<str>) -> Self {
        Notes::edit(&mut self.notes).ties.get_or_insert_default().group =
            Some(name.as_ref().into());
        self
    }

    /// Puts it in a chain, such as an order's, whose messages are delivered one at a time: by their first
    /// due time, and then in the order of sending. The name is as for a [key](Self::key).
    ///
    /// Once delivered, a message keeps its turn through retries and postponements, until it ends in any
    /// way. A dead letter that is sent again joins the chain anew, behind all that is due.
    ///
    /// ```
    /// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
    /// # let queue = DelayQueue::builder(&Wheel::new()).in_memory();
    /// queue.send(Message::new("created").chain("order-42"))?;
    /// queue.send(Message::new("paid").chain("order-42"))?;
    ///
    /// let created = queue.recv()?;
    /// assert!(queue.try_recv()?.is_none());
    /// created.ack()?;
    /// assert_eq!(*queue.recv()?.payload(), "paid");
    /// # Ok::<(), QueueError>(())
    /// ```
    pub fn chain(mut self, name: impl AsRef<str>) -> Self {
        Notes::edit(&mut self.notes).ties.get_or_insert_default().chain =
            Some(name.as_ref().into());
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

    #[inline]
    pub(crate) fn notes(&self) -> &Notes {
        Notes::or_none(&self.notes)
    }
}

impl<T: fmt::Debug> fmt::Debug for Message<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("payload", &self.payload)
            .field("timing", &self.timing)
            .field("key", &self.notes().key)
            .field("group", &self.notes().ties().group)
            .field("chain", &self.notes().ties().chain)
            .field("time_to_live", &self.time_to_live)
            .field("headers", self.notes().extras.headers())
            .finish()
    }
}
