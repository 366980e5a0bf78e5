use std::time::Duration;

use crate::clock::{Clock, duration_from_nanos};

/// What a fixed rate does about runs whose time went by while an earlier run was held up.
///
/// Only `Burst` runs more than once in a tick, so under the others a period shorter than the tick
/// gives one run per tick.
///
/// Say that the period is 100 ms, and the run due at 100 ms ends at 1,050 ms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Missed {
    /// Leave them out and keep the rhythm: the next run is at 1,100 ms.
    #[default]
    Skip,
    /// Make them up: nine runs follow at once, and then the one at 1,100 ms.
    Burst,
    /// Leave them out and start a new rhythm: the next run is at 1,150 ms.
    Delay,
}

impl Missed {
    /// The time of the run that follows the one planned for `last`. Times are exact rather than
    /// whole ticks, so that rounding does not add up to drift.
    pub(crate) fn next(self, last: Duration, period: Duration, clock: &Clock) -> Duration {
        let (planned, now) = (last.saturating_add(period), clock.time());
        // A tick has one run, so a period shorter than a tick misses some.
        let earliest = now.max(clock.time_of(clock.deadline(last)) + Duration::from_nanos(1));
        if clock.time_of(clock.deadline(planned)) >= earliest {
            return planned;
        }
        match self {
            Self::Burst => planned,
            Self::Delay => now.saturating_add(period),
            Self::Skip => {
                let periods = (earliest - last).as_nanos().div_ceil(period.as_nanos());
                let next = last.as_nanos() + periods * period.as_nanos();
                duration_from_nanos(next).unwrap_or(Duration::MAX)
            }
        }
    }
}
