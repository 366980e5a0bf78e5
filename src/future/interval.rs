use std::future;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::Sleep;
use crate::wheel::{Missed, ScheduleError, Wheel};

impl Wheel {
    /// A fixed rate for async code. Unlike tokio's, it is first due one `period` from now, not at once.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let wheel = tickwheel::Wheel::new();
    /// # futures_lite::future::block_on(async {
    /// let mut flush = wheel.interval(Duration::from_millis(2))?;
    /// for _ in 0..3 {
    ///     flush.tick().await;
    /// }
    /// # Ok::<(), tickwheel::ScheduleError>(())
    /// # }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// If `period` is zero.
    pub fn interval(&self, period: Duration) -> Result<Interval, ScheduleError> {
        if period.is_zero() {
            return Err(ScheduleError::ZeroPeriod);
        }
        let now = self.clock().time();
        let planned = now.saturating_add(period);
        let sleep = Sleep::new(self.tether(), planned, now);
        Ok(Interval { sleep, planned, period, missed: Missed::default() })
    }
}

/// Comes due once a period, without drift. Made by [`Wheel::interval`].
#[derive(Debug)]
#[must_use = "an interval does nothing unless its `tick` is awaited"]
pub struct Interval {
    sleep: Sleep,
    planned: Duration,
    period: Duration,
    missed: Missed,
}

impl Interval {
    /// Chooses what happens when [`tick`](Self::tick) is awaited more than a period late.
    pub fn missed(mut self, missed: Missed) -> Self {
        self.missed = missed;
        self
    }

    /// Waits until the interval is next due, and returns the instant that was planned for that.
    ///
    /// If the future is dropped, as in a `select!`, nothing is lost.
    pub async fn tick(&mut self) -> Instant {
        future::poll_fn(|cx| self.poll_tick(cx)).await
    }

    /// [`tick`](Self::tick), for a hand-written future or stream.
    pub fn poll_tick(&mut self, cx: &mut Context<'_>) -> Poll<Instant> {
        ready!(Pin::new(&mut self.sleep).poll(cx));
        let clock = self.sleep.clock();
        let due = clock.instant_at(self.planned);
        self.planned = self.missed.next(self.planned, self.period, clock);
        self.sleep.reset_to(self.planned, clock.time());
        Poll::Ready(due)
    }
}
