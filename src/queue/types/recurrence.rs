use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Missed;

/// When the occurrences of a [series](crate::queue::DelayQueue::recur) fall due. Each such time is a
/// *slot*. The options are those of a wheel's [`Repeat`](crate::Repeat).
///
/// ```
/// use std::time::Duration;
/// use tickwheel::Missed;
/// use tickwheel::queue::Recurrence;
///
/// let hourly = Recurrence::every(Duration::from_secs(3600));
/// let reminders = hourly.first_after(Duration::from_secs(60)).times(3).missed(Missed::Burst);
/// assert_eq!(reminders.to_string(), "every 1h; first after 1m; times 3; missed burst");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a recurrence does nothing until it is given to `recur`"]
pub struct Recurrence {
    pub(crate) rhythm: Rhythm,
    pub(crate) first: Duration,
    pub(crate) times: Option<u64>,
    pub(crate) missed: Missed,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Rhythm {
    Every(Duration),
    /// As text, which a process without the feature `cron` can still keep and show.
    Cron(Arc<str>),
}

impl Recurrence {
    /// A slot each `period`, which rounds up to a whole millisecond.
    pub fn every(period: Duration) -> Self {
        Self::new(Rhythm::Every(period))
    }

    /// The slots of a calendar. Needs the feature `cron`.
    ///
    /// ```
    /// use tickwheel::{Cron, queue::Recurrence};
    ///
    /// let nightly = Recurrence::cron("30 2 * * *".parse::<Cron>()?.in_zone("Europe/Berlin")?);
    /// assert_eq!(nightly.to_string(), "cron CRON_TZ=Europe/Berlin 30 2 * * *");
    /// # Ok::<(), tickwheel::CronError>(())
    /// ```
    #[cfg(feature = "cron")]
    pub fn cron(cron: crate::Cron) -> Self {
        Self::new(Rhythm::Cron(cron.stored_text().into()))
    }

    pub(super) fn new(rhythm: Rhythm) -> Self {
        Self { first: rhythm.usual_first(), rhythm, times: None, missed: Missed::Skip }
    }

    /// Sets the delay before the first slot, which is otherwise one period. A calendar starts with
    /// its first slot after the delay.
    pub fn first_after(self, delay: Duration) -> Self {
        Self { first: delay, ..self }
    }

    /// Ends the series after this many occurrences. Skipped slots do not count.
    pub fn times(self, occurrences: u64) -> Self {
        Self { times: Some(occurrences), ..self }
    }

    /// What becomes of the slots that pass before an occurrence has ended. By default they are skipped.
    /// A calendar's slots cannot shift, so for it [`Missed::Delay`] is the same as `Skip`.
    pub fn missed(self, missed: Missed) -> Self {
        Self { missed, ..self }
    }
}

impl Rhythm {
    pub(super) fn usual_first(&self) -> Duration {
        match self {
            Self::Every(period) => *period,
            Self::Cron(_) => Duration::ZERO,
        }
    }
}

impl fmt::Display for Recurrence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.schedule())
    }
}
