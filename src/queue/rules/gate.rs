//! When a [`Limit`] lets another message through.
//!
//! A rate becomes *bursts* with a *gap* after each. No stretch of the rate's span has room for more gaps than
//! it has bursts, so one count and one time are all that must be kept.

use crate::queue::types::Limit;
use crate::queue::types::time::{self, Millis, NEVER};

/// With much shorter gaps, the time that it takes to wake a receiver would lower the rate by much.
const USUAL_GAP: Millis = 50;

/// A limit, in the form that is applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Allowance {
    pub(crate) at_once: u32,
    pub(crate) burst: u32,
    pub(crate) gap: Millis,
}

/// What a gate keeps of its deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Pace {
    /// The time of the last, rounded up.
    pub(crate) last: Millis,
    /// How many there have been since the last gap.
    pub(crate) used: u32,
}

impl From<Limit> for Allowance {
    fn from(Limit { at_once, rate }: Limit) -> Self {
        let at_once = at_once.unwrap_or(u32::MAX);
        let Some((count, span)) = rate else { return Self { at_once, burst: u32::MAX, gap: 0 } };
        let Some(count) = Some(u64::from(count)).filter(|&count| count > 0) else {
            return Self { at_once: 0, burst: u32::MAX, gap: 0 };
        };
        let usual = (span / USUAL_GAP).clamp(1, count);
        // Of the numbers of bursts near that, the one that wastes least of the count.
        let near =
            usual.div_ceil(2).max(usual.saturating_sub(32))..=count.min(2 * usual).min(usual + 32);
        let bursts =
            near.min_by_key(|&bursts| (count % bursts, bursts.abs_diff(usual))).unwrap_or(usual);
        Self { at_once, burst: (count / bursts) as u32, gap: span.div_ceil(bursts) }
    }
}

impl Allowance {
    /// When the next message may be leased. It is never while `leases` leave no place.
    pub(crate) fn opens_at(self, leases: u64, pace: Pace) -> Millis {
        match () {
            () if leases >= self.at_once.into() => NEVER,
            () if pace.used >= self.burst => self.rested_at(pace),
            () => 0,
        }
    }

    /// From this time on, `pace` makes no difference.
    pub(crate) fn rested_at(self, pace: Pace) -> Millis {
        if self.gap == 0 { 0 } else { time::add(pace.last, self.gap) }
    }

    pub(crate) fn after_delivery(self, pace: Pace, now: time::Now) -> Pace {
        let used = if now.millis() >= self.rested_at(pace) { 0 } else { pace.used };
        Pace { last: now.ceil(), used: used.saturating_add(1) }
    }
}

#[cfg(all(test, not(tickwheel_loom)))]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_rate_is_cut_into_the_bursts_near_the_usual_gap_that_waste_least() {
        for (count, span, burst, gap) in [
            (5, 1000, 1, 200),
            (1000, 1000, 50, 50),
            (1000, 10, 1000, 10),
            // A prime count is kept whole only while that takes at most twice the usual bursts, and 32 more.
            (37, 1000, 1, 28),
            (41, 1000, 2, 50),
            (131, 5000, 1, 39),
            (199, 5000, 2, 51),
        ] {
            let allowance = Allowance::from(Limit { at_once: None, rate: Some((count, span)) });
            assert_eq!((allowance.burst, allowance.gap), (burst, gap), "{count} in {span}");
        }
    }

    #[test]
    fn no_span_has_more_than_the_count_and_a_backlog_gets_nearly_all() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..300 {
            let (count, span) = (random.u32(1..400), random.u64(1..3000));
            let allowance = Allowance::from(Limit { at_once: None, rate: Some((count, span)) });
            let (mut pace, mut now, mut times, pauses) =
                (Pace::default(), 10_000, Vec::new(), round % 2 == 0);
            while times.len() < 5 * count as usize {
                now += if pauses && random.u8(..9) == 0 {
                    random.u64(..span.div_ceil(4) + 1)
                } else {
                    0
                };
                now = now.max(allowance.opens_at(0, pace));
                pace = allowance.after_delivery(pace, time::Now::new(Duration::from_millis(now)));
                times.push(now);
            }
            let too_close = |run: &[Millis]| run[count as usize] - run[0] < span;
            assert!(!times.windows(count as usize + 1).any(too_close), "{count} in {span}");
            assert!(
                pauses || now - 10_000 <= 5 * span * 11 / 10,
                "{count} in {span}: {allowance:?}"
            );
        }
    }
}
