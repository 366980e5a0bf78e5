//! The stores' time: whole milliseconds since the Unix epoch.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch, on a store's clock. At most [`NEVER`].
pub(super) type Millis = u64;

/// The last millisecond of the year 9999, which no store's clock reaches. Later times are cut to it,
/// so every time fits an `i64`, a Redis score and a `SystemTime`.
pub(super) const NEVER: Millis = 253_402_300_799_999;

/// When a message falls due. A [`Duration`] or a [`SystemTime`] converts into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Due {
    /// After this delay, counted from the call.
    After(Duration),
    /// At this wall-clock time, which may be in the past.
    At(SystemTime),
}

impl From<Duration> for Due {
    fn from(delay: Duration) -> Self {
        Self::After(delay)
    }
}

impl From<SystemTime> for Due {
    fn from(time: SystemTime) -> Self {
        Self::At(time)
    }
}

/// One reading of a store's clock: the exact time since the Unix epoch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Now(pub(super) Duration);

impl Now {
    /// All that is set for this millisecond, or an earlier one, has come.
    #[inline]
    pub(super) fn millis(self) -> Millis {
        floor(self.0).min(NEVER - 1)
    }

    /// The time `delay` from now, rounded up. No delay at all gives a time that has come.
    #[inline]
    pub(super) fn after(self, delay: Duration) -> Millis {
        if delay.is_zero() { self.millis() } else { ceil(self.0.saturating_add(delay)) }
    }

    pub(super) fn resolve(self, due: Due) -> Millis {
        match due {
            Due::After(delay) => self.after(delay),
            Due::At(time) => ceil(since_epoch(time)),
        }
    }

    /// Says to look again at `at`, or gives `None` if that is never.
    pub(super) fn next(self, at: Millis) -> Option<Next> {
        let wait = Duration::from_millis(at).saturating_sub(self.0);
        (at < NEVER).then_some(Next { at, wait })
    }
}

/// When a caller who found nothing should look again, unless a signal comes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Next {
    /// Signals of this time or later are no news to the caller.
    pub(super) at: Millis,
    /// How long to sleep. A store may cut it short, to check its clock or its server.
    pub(super) wait: Duration,
}

impl Next {
    pub(super) const AT_ONCE: Self = Self { at: 0, wait: Duration::ZERO };
}

#[inline]
pub(super) fn floor(time: Duration) -> Millis {
    let whole = time.as_secs().saturating_mul(1000);
    whole.saturating_add(time.subsec_millis().into()).min(NEVER)
}

#[inline]
pub(super) fn ceil(time: Duration) -> Millis {
    floor(time.saturating_add(Duration::from_nanos(999_999)))
}

/// `span` after `start`, rounded up.
#[inline]
pub(super) fn add(start: Millis, span: Duration) -> Millis {
    start.saturating_add(ceil(span)).min(NEVER)
}

/// A time before the epoch counts as the epoch.
pub(super) fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub(super) fn system_time(time: Millis) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(time.min(NEVER))
}
