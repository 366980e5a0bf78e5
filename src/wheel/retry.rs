//! Tasks that run until they succeed.

use std::time::Duration;

use super::task::Series;
use super::{ScheduleError, TaskHandle, Wheel};
use crate::backoff::Backoff;
use crate::clock::Clock;

impl Wheel {
    /// Runs `task` now, and again after each wait of `backoff` for as long as it fails.
    ///
    /// `task` is given the number of the attempt, from 1. When the attempts run out, `give_up` is
    /// given the last error. One handle serves all attempts. If a cancel or a shutdown cuts them
    /// short, `give_up` is not called.
    ///
    /// A panic is reported and counts as a failed attempt. It leaves no error, so if every attempt
    /// panics, only the [panic hook](crate::WheelBuilder::on_panic) hears of it.
    ///
    /// ```
    /// use std::sync::mpsc;
    ///
    /// let wheel = tickwheel::Wheel::new();
    /// let (report, reports) = mpsc::channel();
    /// wheel.retry(
    ///     "1ms 5ms".parse()?,
    ///     |attempt| Err(format!("no answer to attempt {attempt}")),
    ///     move |error| report.send(error).unwrap(),
    /// )?;
    /// assert_eq!(reports.recv()?, "no answer to attempt 3");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the wheel is full or shut down. Once accepted, no attempt is refused for lack of room.
    pub fn retry<E: Send + 'static>(
        &self,
        backoff: Backoff,
        task: impl FnMut(u32) -> Result<(), E> + Send + 'static,
        give_up: impl FnOnce(E) + Send + 'static,
    ) -> Result<TaskHandle, ScheduleError> {
        let series = Retrying { backoff, attempt: 0, last: None, task, give_up };
        self.submit_series(self.clock().deadline_after(Duration::ZERO), series)
    }
}

struct Retrying<F, G, E> {
    backoff: Backoff,
    attempt: u32,
    /// What the latest attempt that did not panic returned.
    last: Option<Result<(), E>>,
    task: F,
    give_up: G,
}

impl<F, G, E> Series for Retrying<F, G, E>
where
    F: FnMut(u32) -> Result<(), E> + Send,
    G: FnOnce(E) + Send,
    E: Send,
{
    fn run(&mut self) {
        self.attempt += 1;
        self.last = Some((self.task)(self.attempt));
    }

    fn next(&mut self, _due: u64, clock: &Clock) -> Option<Duration> {
        if matches!(self.last, Some(Ok(()))) {
            return None;
        }
        Some(clock.time().saturating_add(self.backoff.delay_after(self.attempt)?))
    }

    fn end(self: Box<Self>) {
        if let Some(Err(error)) = self.last {
            (self.give_up)(error);
        }
    }
}
