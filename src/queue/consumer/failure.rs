//! How a handler says that it has not dealt with its message.

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use crate::queue::types::error_text;
use crate::wheel::contain;

/// What a [`Consumer`](super::Consumer)'s handler returns when it has not dealt with its message.
///
/// Anything that can be displayed converts into a failure that [retries](crate::queue::Delivery::retry)
/// the message, so `?` works on any error. The text becomes the message's last error. It is written
/// with `{:#}`, which keeps the causes of an `anyhow` error.
///
/// ```
/// # use std::time::Duration;
/// # use tickwheel::queue::{Delivery, Failure};
/// # fn post(_: &str) -> std::io::Result<u16> { Ok(200) }
/// fn call_back(delivery: &Delivery<String>) -> Result<(), Failure> {
///     match post(delivery.payload())? {
///         200 => Ok(()),
///         410 => Err(Failure::reject("the shop is gone")),
///         429 => Err(Failure::postpone(Duration::from_secs(10))),
///         503 => Err(Failure::retry_after(Duration::from_secs(600), "down for maintenance")),
///         status => Err(format!("status {status}").into()),
///     }
/// }
/// ```
// It cannot implement `Display`: its `From<E: Display>` would then overlap with std's `From<T> for T`.
#[derive(Clone, Debug)]
#[must_use = "a failure does nothing unless the handler returns it"]
pub struct Failure {
    pub(super) remedy: Remedy,
    pub(super) why: Option<Arc<str>>,
}

/// What a [`Failure`] asks to become of its message, so that a test can check a handler.
///
/// ```
/// use tickwheel::queue::{Failure, Remedy};
///
/// let failure = Failure::reject("the shop is gone");
/// assert_eq!((failure.remedy(), failure.error()), (Remedy::Reject, Some("the shop is gone")));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Remedy {
    /// Another attempt, after the queue's next wait.
    Retry,
    /// Another attempt, after this wait.
    RetryAfter(Duration),
    /// The same attempt again, after this delay.
    Postpone(Duration),
    /// A dead letter.
    Reject,
}

impl Failure {
    /// Makes the message a dead letter, whatever attempts it has left.
    pub fn reject(why: impl Display) -> Self {
        Self::new(Remedy::Reject, why)
    }

    /// Retries the message after a wait of your own. It uses up an attempt all the same.
    pub fn retry_after(wait: Duration, why: impl Display) -> Self {
        Self::new(Remedy::RetryAfter(wait), why)
    }

    /// Makes the message due after `delay`, and does not count this attempt.
    pub fn postpone(delay: Duration) -> Self {
        Self { remedy: Remedy::Postpone(delay), why: None }
    }

    /// What it asks for.
    #[must_use]
    pub fn remedy(&self) -> Remedy {
        self.remedy
    }

    /// The text that becomes the message's last error. A postponement has none.
    #[must_use]
    pub fn error(&self) -> Option<&str> {
        self.why.as_deref()
    }

    pub(super) fn from_panic(panic: Box<dyn Any + Send>) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let failure = match text.or_else(|| panic.downcast_ref::<&str>().copied()) {
            Some(text) => format_args!("the handler panicked: {text}").into(),
            None => "the handler panicked".into(),
        };
        contain(|| drop(panic));
        failure
    }

    fn new(remedy: Remedy, why: impl Display) -> Self {
        Self { remedy, why: Some(error_text(format_args!("{why:#}"))) }
    }
}

impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(Remedy::Retry, error)
    }
}
