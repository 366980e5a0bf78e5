//! Limits on deliveries, and the groups that they are for.

use std::sync::Arc;
use std::time::Duration;

use super::time::{self, Millis};
use super::{MAX_KEY_LEN, QueueError};

/// How many messages of a [group](crate::queue::Message::group), or of a whole queue, may be handed out.
/// It holds for all processes together.
///
/// ```
/// # use std::time::Duration;
/// # use tickwheel::queue::Limit;
/// let gentle = Limit::new().at_once(2).rate(5, Duration::from_secs(1));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use = "a limit does nothing until it is given to a queue"]
pub struct Limit {
    pub(crate) at_once: Option<u32>,
    pub(crate) rate: Option<(u32, Millis)>,
}

impl Limit {
    /// No limit.
    pub const fn new() -> Self {
        Self { at_once: None, rate: None }
    }

    /// At most this many are leased at a time. With 0, none is handed out.
    pub const fn at_once(mut self, leases: u32) -> Self {
        self.at_once = Some(leases);
        self
    }

    /// At most `count` deliveries, retries included, in any stretch of time that is `span` long. They are
    /// spread over it: one at a time, or in a small burst about every 50 ms. The span rounds up to a whole
    /// millisecond, and a queue refuses one of zero.
    pub fn rate(mut self, count: u32, span: Duration) -> Self {
        self.rate = Some((count, time::ceil(span)));
        self
    }

    /// What [`at_once`](Self::at_once) has set.
    #[must_use]
    pub fn max_at_once(&self) -> Option<u32> {
        self.at_once
    }

    /// What [`rate`](Self::rate) has set.
    #[must_use]
    pub fn max_rate(&self) -> Option<(u32, Duration)> {
        self.rate.map(|(count, span)| (count, Duration::from_millis(span)))
    }

    #[inline]
    pub(crate) fn is_none(&self) -> bool {
        self.at_once.is_none() && self.rate.is_none()
    }
}

/// What a message shares with others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Ties {
    pub(crate) group: Option<Arc<str>>,
    pub(crate) chain: Option<Arc<str>>,
}

impl Ties {
    pub(crate) const NONE: Self = Self { group: None, chain: None };

    #[cfg(feature = "_stored")]
    pub(crate) fn unless_empty(self) -> Option<Box<Self>> {
        (self != Self::NONE).then(|| Box::new(self))
    }

    pub(crate) fn check(&self) -> Result<(), QueueError> {
        self.group.iter().try_for_each(|name| check_tie("group", name))?;
        self.chain.iter().try_for_each(|name| check_tie("chain", name))
    }
}

pub(crate) fn check_tie(kind: &str, name: &str) -> Result<(), QueueError> {
    match name.len() {
        1..=MAX_KEY_LEN => Ok(()),
        len => Err(QueueError::InvalidArgument(format!(
            "a {kind}'s name has 1 to {MAX_KEY_LEN} bytes, not {len}"
        ))),
    }
}

/// A group that has messages or a limit of its own, from [`list_groups`](crate::queue::DelayQueue::list_groups).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    pub name: String,
    /// Its backlog: the messages that are delayed, ready or held.
    pub waiting: u64,
    /// Its messages that a consumer holds.
    pub leased: u64,
    /// The limit that it is under: its own, or else the one for all groups.
    pub limit: Limit,
    /// Whether that is its own.
    pub has_own_limit: bool,
}
