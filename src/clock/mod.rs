//! System and manual time, and the one place where time becomes ticks.
//!
//! Inside the crate a *time* is a `Duration` since the wheel was built. Unlike an `Instant`, it can
//! saturate, so no delay overflows.

mod manual;

use std::time::{Duration, Instant, SystemTime};

pub use self::manual::ManualClock;
pub(crate) use self::manual::{Driven, Rest};

/// The tick that no clock reaches: 584,000 years away at the finest tick.
pub(crate) const NEVER: u64 = u64::MAX;

const NANOS_PER_SEC: u128 = 1_000_000_000;

pub(crate) struct Clock {
    manual: Option<ManualClock>,
    origin: Instant,
    tick_nanos: u64,
}

impl Clock {
    /// `tick` is not zero, and is shorter than 584 years.
    pub(crate) fn new(tick: Duration, manual: Option<ManualClock>) -> Self {
        Self {
            origin: manual.as_ref().map_or_else(Instant::now, ManualClock::now),
            manual,
            tick_nanos: tick.as_nanos() as u64,
        }
    }

    pub(crate) fn manual(&self) -> Option<&ManualClock> {
        self.manual.as_ref()
    }

    pub(crate) fn tick_length(&self) -> Duration {
        Duration::from_nanos(self.tick_nanos)
    }

    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.manual().map_or_else(Instant::now, ManualClock::now)
    }

    pub(crate) fn system_time(&self) -> SystemTime {
        self.manual().map_or_else(SystemTime::now, ManualClock::system_time)
    }

    #[inline]
    pub(crate) fn time(&self) -> Duration {
        self.time_at(self.now())
    }

    #[inline]
    pub(crate) fn time_at(&self, instant: Instant) -> Duration {
        instant.saturating_duration_since(self.origin)
    }

    /// The instant of a time that has come.
    pub(crate) fn instant_at(&self, time: Duration) -> Instant {
        self.origin + time
    }

    /// The latest tick that has begun.
    #[inline]
    pub(crate) fn tick(&self) -> u64 {
        self.whole_ticks(self.time().as_nanos())
    }

    /// Whether `tick` is past, if that can be told without the cost of reading the system's clock.
    /// Where it cannot, the ticker finds out a moment later.
    #[inline]
    pub(crate) fn is_known_past(&self, tick: u64) -> bool {
        self.manual.is_some() && tick <= self.tick()
    }

    /// The first tick that is not before `time`. Rounding up is what keeps a task from being early.
    #[inline]
    pub(crate) fn deadline(&self, time: Duration) -> u64 {
        self.whole_ticks(time.as_nanos() + u128::from(self.tick_nanos - 1))
    }

    #[inline]
    pub(crate) fn deadline_after(&self, delay: Duration) -> u64 {
        self.deadline(self.time().saturating_add(delay))
    }

    /// A past instant is due in the present tick, so that it cannot jump the line.
    pub(crate) fn deadline_at(&self, instant: Instant) -> u64 {
        self.deadline(self.time_at(instant)).max(self.tick())
    }

    #[inline]
    pub(crate) fn time_of(&self, tick: u64) -> Duration {
        duration_from_nanos(u128::from(tick) * u128::from(self.tick_nanos)).unwrap_or(Duration::MAX)
    }

    /// `None` if the tick never comes, or is beyond what an `Instant` can hold.
    pub(crate) fn instant_of(&self, tick: u64) -> Option<Instant> {
        self.origin.checked_add(self.time_of(tick)).filter(|_| tick != NEVER)
    }

    #[inline]
    fn whole_ticks(&self, nanos: u128) -> u64 {
        match u64::try_from(nanos) {
            // The first 584 years are spared a 128-bit division.
            Ok(nanos) => nanos / self.tick_nanos,
            // A sum that saturated is never, at any tick.
            Err(_) if nanos >= Duration::MAX.as_nanos() => NEVER,
            Err(_) => u64::try_from(nanos / u128::from(self.tick_nanos)).unwrap_or(NEVER),
        }
    }
}

/// `None` beyond `Duration::MAX`.
#[inline]
pub(crate) fn duration_from_nanos(nanos: u128) -> Option<Duration> {
    if let Ok(nanos) = u64::try_from(nanos) {
        return Some(Duration::from_nanos(nanos));
    }
    let secs = u64::try_from(nanos / NANOS_PER_SEC).ok()?;
    Some(Duration::new(secs, (nanos % NANOS_PER_SEC) as u32))
}
