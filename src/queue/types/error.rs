use std::error::Error;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use super::{MAX_KEY_LEN, MAX_PAYLOAD_LEN, Message, MessageId};
use crate::BackoffError;

/// Why a call on a queue or a delivery failed.
///
/// The call has changed nothing, except after a [`StoreError`], where it may or may not have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum QueueError {
    /// The queue was closed or dropped.
    Closed,
    /// The queue is at its maximum length.
    Full,
    /// This live message has the same key.
    Duplicate(MessageId),
    /// This message has the same key, and cannot be replaced while a consumer holds it.
    InFlight(MessageId),
    /// The delivery's lease has lapsed, or its message was revoked. The message may be with another
    /// consumer by now.
    LeaseLost,
    /// The queue has no such delay level.
    UnknownLevel(BackoffError),
    /// The key, of this many bytes, is empty or over [`MAX_KEY_LEN`].
    InvalidKey(usize),
    /// The encoded payload, of this many bytes, is over [`MAX_PAYLOAD_LEN`].
    PayloadTooLarge(usize),
    /// [`Payload::encode`](crate::queue::Payload::encode) failed, with this message.
    Encode(String),
    /// An argument, such as a queue's name, a URL or a header, cannot be used for this reason.
    InvalidArgument(String),
    /// The file, the server or the operating system failed.
    Store(StoreError),
}

impl QueueError {
    pub(crate) fn store(kind: StoreErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self::Store(StoreError { kind, message, source: None })
    }

    /// A failure of the caller's own driver, which the caller may want to look into.
    pub(crate) fn of_driver(error: Box<dyn Error + Send + Sync>) -> Self {
        let causes = std::iter::successors(Some(&*error as &dyn Error), |&error| error.source());
        let mut causes = Vec::from_iter(causes.map(ToString::to_string));
        causes.dedup_by(|cause, outer| outer.contains(&**cause));
        let message = format!("the transaction failed: {}", causes.join(": "));
        let source = Some(Arc::new(AssertUnwindSafe(error)));
        Self::Store(StoreError { kind: StoreErrorKind::Other, message, source })
    }

    pub(crate) fn is_unreachable(&self) -> bool {
        matches!(self, Self::Store(error) if error.kind == StoreErrorKind::Unreachable)
    }

    pub(crate) fn no_such_queue(name: &str) -> Self {
        Self::store(StoreErrorKind::NotFound, format_args!("there is no queue {name:?}"))
    }

    pub(crate) fn no_thread(error: std::io::Error) -> Self {
        Self::store(StoreErrorKind::Other, format_args!("cannot start a thread: {error}"))
    }
}

impl fmt::Display for QueueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed => f.write_str("the queue is closed"),
            Self::Full => f.write_str("the queue is at its maximum length"),
            Self::Duplicate(id) => write!(f, "message {id} already has this key"),
            Self::InFlight(id) => write!(f, "message {id} has this key, and a consumer holds it"),
            Self::LeaseLost => {
                f.write_str("the delivery's lease has lapsed, or its message was revoked")
            }
            Self::UnknownLevel(error) => error.fmt(f),
            Self::InvalidKey(0) => f.write_str("the key is empty"),
            Self::InvalidKey(len) => {
                write!(f, "the key has {len} bytes, over the limit of {MAX_KEY_LEN}")
            }
            Self::PayloadTooLarge(len) => {
                write!(f, "the payload has {len} bytes, over the limit of {MAX_PAYLOAD_LEN}")
            }
            Self::Encode(cause) => write!(f, "cannot encode the payload: {cause}"),
            Self::InvalidArgument(cause) => f.write_str(cause),
            Self::Store(error) => error.fmt(f),
        }
    }
}

impl Error for QueueError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        if let Self::Store(error) = self { error.source() } else { None }
    }
}

/// A failure of the file or the server that holds a queue.
///
/// After a call [within](crate::queue::DelayQueue::within) your transaction, its `source` is your driver's error.
#[derive(Clone, Debug)]
pub struct StoreError {
    kind: StoreErrorKind,
    message: String,
    source: Option<Arc<AssertUnwindSafe<Box<dyn Error + Send + Sync>>>>,
}

impl PartialEq for StoreError {
    fn eq(&self, other: &Self) -> bool {
        (self.kind, &self.message) == (other.kind, &other.message)
    }
}

impl Eq for StoreError {}

impl StoreError {
    /// The kind of failure. The error's text has the details.
    #[must_use]
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_ref().map(|source| &*source.0 as _)
    }
}

/// The kinds of [`StoreError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The queue or its file is held by someone else.
    InUse,
    /// A later release wrote the queue, in a format that this one does not know.
    NewerFormat,
    /// The file or the keys hold something other than a queue, or are damaged.
    NotAQueue,
    /// The folder does not exist, or a [guest](crate::queue::QueueBuilder::guest) named a queue that does not.
    NotFound,
    /// The file or folder is read-only, the server refused the user or the password, or one side
    /// does not trust the other's TLS certificate.
    PermissionDenied,
    /// The disk, or the server's memory, is full.
    OutOfSpace,
    /// The server cannot be reached, did not answer in time, or cannot serve for now, as in a failover.
    /// This may pass by itself, so the call is worth making again.
    Unreachable,
    /// Any other failure. A later release may give it a kind of its own.
    Other,
    /// The store must be migrated for this release, which a [guest](crate::queue::QueueBuilder::guest)
    /// never does.
    OlderFormat,
}

/// A message that the queue refused, and the reason. `?` turns it into a [`QueueError`].
///
/// ```
/// # use tickwheel::{Wheel, queue::{DelayQueue, Message, QueueError}};
/// let queue = DelayQueue::builder(&Wheel::new()).max_len(1).in_memory();
/// queue.send(Message::new("first"))?;
///
/// let refused = queue.send(Message::new("second")).unwrap_err();
/// assert_eq!(*refused.reason(), QueueError::Full);
/// assert_eq!(refused.into_message().into_payload(), "second");
/// # Ok::<(), QueueError>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct SendError<T>(Box<(QueueError, Message<T>)>);

impl<T> SendError<T> {
    pub(crate) fn new(reason: QueueError, message: Message<T>) -> Self {
        Self(Box::new((reason, message)))
    }

    /// Why the message was refused.
    #[must_use]
    pub fn reason(&self) -> &QueueError {
        &self.0.0
    }

    /// The message as it was given, to send again or elsewhere.
    pub fn into_message(self) -> Message<T> {
        self.0.1
    }
}

impl<T> From<SendError<T>> for QueueError {
    fn from(error: SendError<T>) -> Self {
        error.0.0
    }
}

impl<T> fmt::Debug for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SendError").field("reason", self.reason()).finish_non_exhaustive()
    }
}

impl<T> fmt::Display for SendError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason().fmt(f)
    }
}

impl<T> Error for SendError<T> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.reason().source()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_send_shows_the_driver_s_error() {
        let refused = SendError::new(QueueError::of_driver(fmt::Error.into()), Message::new(()));
        assert!(refused.source().unwrap().is::<fmt::Error>());
    }
}
