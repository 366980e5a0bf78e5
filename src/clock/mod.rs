//! System and manual time, and the one place where time becomes ticks.
//!
//! Inside the crate a *time* is a `Duration` since the wheel was built. Unlike an `Instant`, it can
//! saturate, so no delay overflows.

mod counter;
mod manual;
mod recent;

use std::time::{Duration, Instant, SystemTime};

pub use self::manual::ManualClock;
pub(crate) use self::manual::{Driven, Rest, Timers};
use self::recent::Recent;

/// The tick that no clock reaches: 584,000 years away at the finest tick.
pub(crate) const NEVER: u64 = u64::MAX;

const NANOS_PER_SEC: u128 = 1_000_000_000;

/// A wheel with a finer tick than this wants precision, so it reads the clock for every deadline.
const FINEST_TICK_FOR_RECENT: Duration = Duration::from_nanos(20 * recent::MARGIN);

pub(crate) struct Clock {
    manual: Option<ManualClock>,
    recent: Option<Recent>,
    origin: Instant,
    tick_nanos: u64,
    /// `u64::MAX / tick_nanos`. To multiply by it is several times quicker than to divide.
    tick_inverse: u64,
}

impl Clock {
    /// `tick` is not zero, and is shorter than 584 years.
    pub(crate) fn new(tick: Duration, manual: Option<ManualClock>) -> Self {
        let may_reuse = manual.is_none() && tick >= FINEST_TICK_FOR_RECENT;
        let (recent, origin) = may_reuse.then(Recent::starting_now).flatten().unzip();
        let origin = origin.or(manual.as_ref().map(ManualClock::now)).unwrap_or_else(Instant::now);
        let tick_nanos = tick.as_nanos() as u64;
        Self { manual, recent, origin, tick_nanos, tick_inverse: u64::MAX / tick_nanos }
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

    /// A cheaper [`time`](Self::time) to count a delay from: never before the true time, and at most
    /// 25 µs after it. It must not be used to tell whether a deadline has come.
    #[inline]
    pub(crate) fn time_or_later(&self) -> Duration {
        self.nanos_or_later().map_or_else(|| self.time(), Duration::from_nanos)
    }

    /// The same in nanoseconds, if it is cheaper than the true time here.
    #[inline]
    pub(crate) fn nanos_or_later(&self) -> Option<u64> {
        self.recent.as_ref().map(Recent::nanos_or_later)
    }

    /// A cheaper time for statistics, in nanoseconds: at most 16 µs old.
    #[inline]
    pub(crate) fn nanos_or_earlier(&self) -> u128 {
        let recent = self.nanos_or_later().map(|nanos| nanos.saturating_sub(recent::MARGIN));
        recent.map_or_else(|| self.time().as_nanos(), u128::from)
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

    /// The first tick that is not before `time`. Rounding up is what keeps a task from being early.
    #[inline]
    pub(crate) fn deadline(&self, time: Duration) -> u64 {
        self.whole_ticks(time.as_nanos() + u128::from(self.tick_nanos - 1))
    }

    /// The deadline of [`time_or_later`](Self::time_or_later) plus `delay`.
    #[inline]
    pub(crate) fn deadline_after(&self, delay: Duration) -> u64 {
        match &self.recent {
            // With a tick of a day at most, the sum fits in 64 bits for the next 400 years.
            Some(recent) if delay.as_secs() < 1 << 32 => {
                let nanos =
                    recent.nanos_or_later() + delay.as_nanos() as u64 + (self.tick_nanos - 1);
                self.whole_ticks(nanos.into())
            }
            _ => self.deadline_after_in_full(delay),
        }
    }

    #[inline(never)]
    fn deadline_after_in_full(&self, delay: Duration) -> u64 {
        self.whole_ticks(
            self.time_or_later().as_nanos() + delay.as_nanos() + u128::from(self.tick_nanos - 1),
        )
    }

    /// A past instant is due in the present tick, so that it cannot jump the line.
    pub(crate) fn deadline_at(&self, instant: Instant) -> u64 {
        self.deadline(self.time_at(instant)).max(self.tick())
    }

    #[inline]
    pub(crate) fn time_of(&self, tick: u64) -> Duration {
        duration_from_nanos(self.nanos_of(tick)).unwrap_or(Duration::MAX)
    }

    #[inline]
    pub(crate) fn nanos_of(&self, tick: u64) -> u128 {
        u128::from(tick) * u128::from(self.tick_nanos)
    }

    /// `None` if the tick never comes, or is beyond what an `Instant` can hold.
    pub(crate) fn instant_of(&self, tick: u64) -> Option<Instant> {
        self.origin.checked_add(self.time_of(tick)).filter(|_| tick != NEVER)
    }

    #[inline]
    fn whole_ticks(&self, nanos: u128) -> u64 {
        // The first 584 years are spared a division. The estimate is right or one too low.
        let Ok(nanos) = u64::try_from(nanos) else { return self.whole_ticks_far_off(nanos) };
        let estimate = ((u128::from(nanos) * u128::from(self.tick_inverse)) >> 64) as u64;
        estimate + u64::from(nanos - estimate * self.tick_nanos >= self.tick_nanos)
    }

    #[cold]
    fn whole_ticks_far_off(&self, nanos: u128) -> u64 {
        // A delay of `Duration::MAX` is never, at any tick.
        if nanos >= Duration::MAX.as_nanos() {
            return NEVER;
        }
        u64::try_from(nanos / u128::from(self.tick_nanos)).unwrap_or(NEVER)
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

#[cfg(all(test, not(tickwheel_loom)))]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn multiplying_by_the_inverse_is_exact() {
        let mut rng = fastrand::Rng::with_seed(1);
        for tick in [1_000, 1_024, 999_999, 1_000_000, 1 << 40, 86_400_000_000_000] {
            let clock = Clock::new(Duration::from_nanos(tick), None);
            let edges = (0..10_000).map(|_| (rng.u64(..) >> rng.u32(..64)) / tick * tick);
            for nanos in edges.flat_map(|edge| [edge.wrapping_sub(1), edge, edge.wrapping_add(1)]) {
                assert_eq!(clock.whole_ticks(nanos.into()), nanos / tick, "{nanos} / {tick}");
            }
        }
    }

    /// More threads than cores, so that they are preempted and moved.
    #[test]
    fn the_cheaper_time_is_within_its_bounds_on_the_real_clock() {
        let clock = Clock::new(Duration::from_millis(1), None);
        let watch = || {
            let mut latest = Duration::ZERO;
            for round in 0..100_000 {
                let (before, time, after) = (clock.time(), clock.time_or_later(), clock.time());
                assert!(time >= before.max(latest), "{time:?} after {before:?} and {latest:?}");
                assert!(time <= after + Duration::from_nanos(recent::MARGIN));
                latest = time;
                if round % 1_000 == 0 {
                    thread::sleep(Duration::from_micros(round / 1_000));
                }
            }
        };
        thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(watch)));
    }

    #[test]
    fn a_fine_tick_and_a_manual_clock_reuse_no_reading() {
        assert!(Clock::new(Duration::from_micros(499), None).recent.is_none());
        assert!(Clock::new(Duration::from_secs(1), Some(ManualClock::new())).recent.is_none());
    }
}
