//! How long to wait between attempts.

mod error;
mod text;

use std::sync::Arc;
use std::time::Duration;

pub use self::error::BackoffError;
#[cfg(feature = "queue")]
pub(crate) use self::text::stored_span;

use crate::clock::duration_from_nanos;

const ROCKETMQ_LEVEL_SECS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1_200, 1_800, 3_600, 7_200];

/// The waits between the attempts at something that may fail. With n waits there are n + 1 attempts.
///
/// A *ladder* lists its waits, and can be read from text and printed back:
///
/// ```
/// use std::time::Duration;
/// use tickwheel::Backoff;
///
/// let backoff: Backoff = "3s, 5 sec, 1.5MIN, 1h30m".parse()?;
/// assert_eq!(backoff.to_string(), "3s 5s 90s 90m");
/// assert_eq!(backoff.attempts(), 5);
/// assert_eq!(backoff.delay_after(2), Some(Duration::from_secs(5)));
/// assert_eq!(backoff.delay_after(5), None);
/// # Ok::<(), tickwheel::BackoffError>(())
/// ```
///
/// Steps are parted by spaces, commas, semicolons, slashes or `、`. The units are `ns`, `us`, `ms`,
/// `s`, `m`, `h` and `d`, also written out, in either case. A step can also be an ISO 8601
/// duration, such as `PT5S` or `P1DT12H`. The text `none` is the ladder with no steps.
///
/// Whatever could be misread is an error that names the step: a number with no unit, a capital
/// `M`, which elsewhere means months, `1 hour 30 minutes`, and `1h 30m` between commas.
#[derive(Clone, Debug, PartialEq)]
pub struct Backoff {
    waits: Waits,
    jitter: f64,
}

#[derive(Clone, Debug, PartialEq)]
enum Waits {
    Ladder(Arc<[Duration]>),
    Exponential { first: Duration, cap: Duration, attempts: u32 },
}

impl Backoff {
    /// Waits for each of `steps` in turn. With none, there is a single attempt.
    #[must_use]
    pub fn ladder(steps: impl IntoIterator<Item = Duration>) -> Self {
        Self { waits: Waits::Ladder(steps.into_iter().collect()), jitter: 0.0 }
    }

    /// Waits for `first`, then twice as long each time up to `cap`, for `attempts` attempts in all.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let (first, cap) = (Duration::from_secs(1), Duration::from_secs(5));
    /// let backoff = tickwheel::Backoff::exponential(first, cap, 5)?;
    /// let waits = (1..).map_while(|attempt| backoff.delay_after(attempt));
    /// assert!(waits.eq([1, 2, 4, 5].map(Duration::from_secs)));
    /// # Ok::<(), tickwheel::BackoffError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If `first` or `attempts` is zero, or `cap` is less than `first`.
    pub fn exponential(
        first: Duration,
        cap: Duration,
        attempts: u32,
    ) -> Result<Self, BackoffError> {
        if first.is_zero() {
            return Err(BackoffError::ZeroFirstDelay);
        }
        if cap < first {
            return Err(BackoffError::CapBelowFirstDelay);
        }
        if attempts == 0 {
            return Err(BackoffError::ZeroAttempts);
        }
        Ok(Self { waits: Waits::Exponential { first, cap, attempts }, jitter: 0.0 })
    }

    /// RocketMQ's 18 delay levels: `1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h`.
    ///
    /// ```
    /// use tickwheel::Backoff;
    ///
    /// let levels = Backoff::rocketmq();
    /// assert_eq!(levels.level(16)?.as_secs(), 30 * 60);
    /// // Its consumers retry along levels 3 to 18.
    /// let retries = Backoff::ladder((3..=18).flat_map(|level| levels.level(level)));
    /// assert_eq!(retries.attempts(), 17);
    /// # Ok::<(), tickwheel::BackoffError>(())
    /// ```
    #[must_use]
    pub fn rocketmq() -> Self {
        Self::ladder(ROCKETMQ_LEVEL_SECS.map(Duration::from_secs))
    }

    /// Shortens each wait at random by up to `fraction` of it, so that those who failed together do
    /// not retry together.
    ///
    /// # Errors
    ///
    /// If `fraction` is not between 0 and 1.
    pub fn jitter(self, fraction: f64) -> Result<Self, BackoffError> {
        if !(0.0..=1.0).contains(&fraction) {
            return Err(BackoffError::JitterOutOfRange);
        }
        Ok(Self { jitter: fraction, ..self })
    }

    /// The number of attempts, the first included.
    #[inline]
    #[must_use]
    pub fn attempts(&self) -> u32 {
        match &self.waits {
            Waits::Ladder(steps) => u32::try_from(steps.len() + 1).unwrap_or(u32::MAX),
            Waits::Exponential { attempts, .. } => *attempts,
        }
    }

    /// The wait, with jitter, after the failure of this attempt, from 1. `None` if it was the last.
    #[inline]
    #[must_use]
    pub fn delay_after(&self, attempt: u32) -> Option<Duration> {
        let wait = self.level(attempt).ok()?;
        if self.jitter == 0.0 {
            return Some(wait);
        }
        let most = (wait.as_nanos() as f64 * self.jitter) as u128;
        Some(wait.saturating_sub(duration_from_nanos(fastrand::u128(..=most)).unwrap_or(wait)))
    }

    /// How many levels there are before all the rest equal the last of them, and the jitter.
    #[cfg(feature = "_server")]
    pub(crate) fn shape(&self) -> (u32, f64) {
        // A wait that doubles has passed any cap after this many steps.
        let most = if matches!(self.waits, Waits::Ladder(_)) { u32::MAX } else { u128::BITS };
        ((self.attempts() - 1).min(most), self.jitter)
    }

    /// The wait with this number, from 1, without jitter.
    ///
    /// # Errors
    ///
    /// If there is no such level. It is not taken to mean the last.
    #[inline]
    pub fn level(&self, level: u32) -> Result<Duration, BackoffError> {
        let levels = self.attempts() - 1;
        if !(1..=levels).contains(&level) {
            return Err(BackoffError::NoSuchLevel { level, levels });
        }
        Ok(match &self.waits {
            Waits::Ladder(steps) => steps[level as usize - 1],
            Waits::Exponential { first, cap, .. } => {
                let nanos = first.as_nanos().saturating_mul(2_u128.saturating_pow(level - 1));
                duration_from_nanos(nanos).map_or(*cap, |wait| wait.min(*cap))
            }
        })
    }
}
