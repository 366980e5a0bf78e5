//! The stores' time: whole milliseconds since the Unix epoch.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch, on a store's clock. At most [`NEVER`].
pub(crate) type Millis = u64;

/// The last millisecond of the year 9999, which no store's clock reaches. Later times are cut to it,
/// so every time fits an `i64`, a Redis score and a `SystemTime`.
pub(crate) const NEVER: Millis = 253_402_300_799_999;

const NANOS_PER_MILLI: u32 = 1_000_000;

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

/// One reading of a store's clock.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Now {
    millis: Millis,
    /// Past that millisecond.
    nanos: u32,
    /// How far the wall clock is ahead of the store's, in nanoseconds. Only the memory store, whose
    /// clock is monotonic, has any.
    skew: i64,
}

impl Now {
    #[inline]
    pub(crate) fn new(time: Duration) -> Self {
        Self {
            millis: floor(time).min(NEVER - 1),
            nanos: time.subsec_nanos() % NANOS_PER_MILLI,
            skew: 0,
        }
    }

    #[inline]
    pub(crate) fn later_by(self, nanos: u64) -> Self {
        let (nanos, per_milli) = (nanos + u64::from(self.nanos), u64::from(NANOS_PER_MILLI));
        Self { millis: self.millis + nanos / per_milli, nanos: (nanos % per_milli) as u32, ..self }
    }

    #[inline]
    pub(crate) fn skewed(self, skew: i64) -> Self {
        Self { skew, ..self }
    }

    #[inline]
    pub(crate) fn not_before(self, other: Self) -> Self {
        if (self.millis, self.nanos) < (other.millis, other.nanos) { other } else { self }
    }

    /// The same clock at an earlier time.
    pub(crate) fn back_at(self, time: Millis) -> Self {
        Self { millis: time.min(NEVER - 1), nanos: 0, ..self }
    }

    /// All that is set for this millisecond, or an earlier one, has come.
    #[inline]
    pub(crate) fn millis(self) -> Millis {
        self.millis
    }

    /// No earlier than now.
    pub(crate) fn ceil(self) -> Millis {
        self.millis + Millis::from(self.nanos > 0)
    }

    /// The time `delay` from now, rounded up. No delay at all gives a time that has come.
    #[inline]
    pub(crate) fn after(self, delay: Duration) -> Millis {
        let past = if delay.is_zero() { 0 } else { self.nanos };
        let part = (delay.subsec_nanos() + past).div_ceil(NANOS_PER_MILLI);
        add(self.millis + Millis::from(part), delay.as_secs().saturating_mul(1000))
    }

    #[inline(always)]
    pub(crate) fn resolve(self, due: Due) -> Millis {
        match due {
            Due::After(delay) => self.after(delay),
            Due::At(wall) => self.time_of(wall),
        }
    }

    fn time_of(self, wall: SystemTime) -> Millis {
        let (wall, size) = (since_epoch(wall), Duration::from_nanos(self.skew.unsigned_abs()));
        ceil(if self.skew < 0 { wall.saturating_add(size) } else { wall.saturating_sub(size) })
    }

    /// What the wall clock shows at a time of the store's.
    #[inline]
    pub(crate) fn to_wall(self, time: Millis) -> Millis {
        time.saturating_add_signed(self.skew / i64::from(NANOS_PER_MILLI))
    }

    /// The reverse of `to_wall`.
    pub(crate) fn to_own(self, wall: Millis) -> Millis {
        wall.saturating_add_signed(-self.skew / i64::from(NANOS_PER_MILLI))
    }

    /// The wall time that `due` stands for.
    pub(crate) fn wall_time(self, due: Due) -> Millis {
        match due {
            Due::After(delay) => self.to_wall(self.after(delay)),
            Due::At(wall) => ceil(since_epoch(wall)),
        }
    }

    /// Says to look again at `at`.
    pub(crate) fn next(self, at: Millis) -> Next {
        match at {
            NEVER.. => Next::NEVER,
            _ => Next {
                at,
                wait: Duration::from_millis(at.saturating_sub(self.millis))
                    .saturating_sub(Duration::new(0, self.nanos)),
            },
        }
    }
}

/// When to look in a store again, unless news comes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Next {
    /// A change at this time or later is no news.
    pub(crate) at: Millis,
    /// How long to sleep.
    pub(crate) wait: Duration,
}

impl Next {
    pub(crate) const AT_ONCE: Self = Self { at: 0, wait: Duration::ZERO };
    pub(crate) const NEVER: Self = Self { at: NEVER, wait: Duration::MAX };

    /// Cuts the sleep short, for a store that can change without news.
    #[cfg(feature = "_stored")]
    pub(crate) fn within(self, recheck: Duration) -> Self {
        Self { wait: self.wait.min(recheck), ..self }
    }
}

#[inline]
pub(crate) fn floor(time: Duration) -> Millis {
    let whole = time.as_secs().saturating_mul(1000);
    whole.saturating_add(time.subsec_millis().into()).min(NEVER)
}

#[inline]
pub(crate) fn ceil(time: Duration) -> Millis {
    add(time.subsec_nanos().div_ceil(NANOS_PER_MILLI).into(), time.as_secs().saturating_mul(1000))
}

/// `span` after `start`, or never.
#[inline]
pub(crate) fn add(start: Millis, span: Millis) -> Millis {
    start.saturating_add(span).min(NEVER)
}

/// `span` before `time`, unless that is never.
#[cfg(feature = "test-util")]
pub(crate) fn earlier(time: Millis, span: Millis) -> Millis {
    if time >= NEVER { time } else { time.saturating_sub(span) }
}

/// A time before the epoch counts as the epoch.
pub(crate) fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub(crate) fn system_time(time: Millis) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(time.min(NEVER))
}
