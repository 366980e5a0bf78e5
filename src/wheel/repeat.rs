//! Tasks that run again and again.

use std::time::Duration;

use super::task::Series;
use super::{Missed, ScheduleError, TaskHandle, Wheel};
use crate::clock::Clock;

/// When the runs of a [repeating task](Wheel::repeat) take place.
///
/// ```
/// use std::time::Duration;
/// use tickwheel::{Missed, Repeat};
///
/// let samples = Repeat::fixed_rate(Duration::from_secs(1))
///     .first_after(Duration::ZERO)
///     .times(60)
///     .missed(Missed::Burst);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Repeat {
    period: Duration,
    from_end: bool,
    first: Duration,
    times: Option<u64>,
    missed: Missed,
}

impl Repeat {
    /// A run is due every `period`, without drift, however long each takes.
    pub const fn fixed_rate(period: Duration) -> Self {
        Self { period, from_end: false, first: period, times: None, missed: Missed::Skip }
    }

    /// Each run is due `period` after the one before has ended.
    pub const fn fixed_delay(period: Duration) -> Self {
        Self { from_end: true, ..Self::fixed_rate(period) }
    }

    /// Sets the delay before the first run. The default is one period.
    pub const fn first_after(self, delay: Duration) -> Self {
        Self { first: delay, ..self }
    }

    /// Ends the series after this many runs. Skipped runs do not count.
    pub const fn times(self, runs: u64) -> Self {
        Self { times: Some(runs), ..self }
    }

    /// Chooses what a fixed rate does about missed runs. A fixed delay misses none.
    pub const fn missed(self, missed: Missed) -> Self {
        Self { missed, ..self }
    }
}

/// A [repeating task](Wheel::repeat)'s view of the present run, and its say in the next.
#[derive(Debug)]
pub struct Run {
    number: u64,
    stopped: bool,
    next_delay: Option<Duration>,
}

impl Run {
    /// Which run this is, from 1.
    #[must_use]
    pub fn number(&self) -> u64 {
        self.number
    }

    /// Makes this the last run.
    pub fn stop(&mut self) {
        self.stopped = true;
    }

    /// Makes the next run, if there is one, due `delay` after this one ends. A fixed rate counts on
    /// from there.
    pub fn next_after(&mut self, delay: Duration) {
        self.next_delay = Some(delay);
    }
}

#[cfg(feature = "cron")]
impl Run {
    pub(crate) fn has_named_next(&self) -> bool {
        self.next_delay.is_some()
    }

    /// Gives this run's number to the next one.
    pub(crate) fn skip(&mut self) {
        self.number -= 1;
    }
}

impl Wheel {
    /// Runs `task` again and again, under one handle.
    ///
    /// Runs never overlap. One that panics is reported, and the series goes on. It ends when the task
    /// calls [`Run::stop`], when the handle is cancelled, or after its [`times`](Repeat::times).
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickwheel::{Repeat, Wheel};
    ///
    /// let wheel = Wheel::new();
    /// let heartbeat = wheel.repeat(Repeat::fixed_rate(Duration::from_secs(10)), |run| {
    ///     println!("heartbeat {}", run.number());
    /// })?;
    /// assert!(heartbeat.cancel());
    /// # Ok::<(), tickwheel::ScheduleError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the period or the number of runs is zero, or the wheel is full or shut down.
    pub fn repeat(
        &self,
        repeat: Repeat,
        task: impl FnMut(&mut Run) + Send + 'static,
    ) -> Result<TaskHandle, ScheduleError> {
        if repeat.period.is_zero() {
            return Err(ScheduleError::ZeroPeriod);
        }
        if repeat.times == Some(0) {
            return Err(ScheduleError::ZeroRuns);
        }
        let planned = self.clock().time().saturating_add(repeat.first);
        let run = Run { number: 0, stopped: false, next_delay: None };
        let series = Repeating { repeat, planned, run, task };
        self.submit_series(self.clock().deadline(planned), series)
    }
}

struct Repeating<F> {
    repeat: Repeat,
    /// The exact time of the present or coming run.
    planned: Duration,
    run: Run,
    task: F,
}

impl<F: FnMut(&mut Run) + Send> Series for Repeating<F> {
    fn run(&mut self) {
        self.run.number += 1;
        (self.task)(&mut self.run);
    }

    fn next(&mut self, due: u64, clock: &Clock) -> Option<Duration> {
        let Repeat { period, from_end, times, missed, .. } = self.repeat;
        if self.run.stopped || times == Some(self.run.number) {
            return None;
        }
        let was_reset = due != clock.deadline(self.planned);
        let last = if was_reset { clock.time_of(due) } else { self.planned };
        self.planned = match self.run.next_delay.take().or(from_end.then_some(period)) {
            Some(delay) => clock.time().saturating_add(delay),
            None => missed.next(last, period, clock),
        };
        Some(self.planned)
    }
}
