use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use crate::clock::Clock;
use crate::raw::Key;
use crate::wheel::{Tether, Wheel};

impl Wheel {
    /// A future that completes when `delay` has passed, counted from this call.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let wheel = tickwheel::Wheel::new();
    /// # futures_lite::future::block_on(async {
    /// let start = wheel.now();
    /// wheel.sleep(Duration::from_millis(5)).await;
    /// assert!(wheel.now() - start >= Duration::from_millis(5));
    /// # });
    /// ```
    #[inline]
    pub fn sleep(&self, delay: Duration) -> Sleep {
        let now = self.clock().time();
        Sleep::new(self.tether(), now.saturating_add(delay), now)
    }

    /// A future that completes at an instant on the wheel's clock.
    pub fn sleep_until(&self, deadline: Instant) -> Sleep {
        Sleep::new(self.tether(), self.clock().time_at(deadline), self.clock().time())
    }
}

/// The future of [`Wheel::sleep`] and [`Wheel::sleep_until`].
///
/// It works on any executor. It enters the wheel when first polled, and leaves when dropped. It
/// completes on time even if every worker is blocked, or the wheel has been shut down or dropped.
///
/// A poll does not read the system's clock. So if the time runs out before the first poll, that poll
/// may be pending, and is then followed by a wake at once.
#[must_use = "a sleep does nothing unless it is awaited"]
pub struct Sleep {
    tether: Arc<Tether>,
    deadline: u64,
    state: State,
}

enum State {
    Unpolled,
    Waiting(Key),
    Ended,
}

impl Sleep {
    #[inline]
    pub(super) fn new(tether: Arc<Tether>, time: Duration, now: Duration) -> Self {
        Self {
            deadline: tether.shard.shared.clock.deadline(time),
            state: if time <= now { State::Ended } else { State::Unpolled },
            tether,
        }
    }

    /// Makes the sleep complete after `delay` from now, whether or not it has completed before.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let wheel = tickwheel::Wheel::new();
    /// # futures_lite::future::block_on(async {
    /// let mut sleep = wheel.sleep(Duration::from_secs(3_600));
    /// sleep.reset(Duration::from_millis(1));
    /// (&mut sleep).await;
    /// # });
    /// ```
    pub fn reset(&mut self, delay: Duration) {
        let now = self.clock().time();
        self.reset_to(now.saturating_add(delay), now);
    }

    /// Like [`reset`](Self::reset), to an instant on the wheel's clock.
    pub fn reset_at(&mut self, deadline: Instant) {
        self.reset_to(self.clock().time_at(deadline), self.clock().time());
    }

    /// When the sleep completes, rounded up to a tick. `None` if it never does.
    #[must_use]
    pub fn deadline(&self) -> Option<Instant> {
        self.clock().instant_of(self.deadline)
    }

    pub(super) fn reset_to(&mut self, time: Duration, now: Duration) {
        self.deadline = self.clock().deadline(time);
        if time <= now {
            if let Some(waker) = self.end() {
                waker.wake();
            }
            return;
        }
        // If the ticker has taken the waker, a poll is on its way and will register again.
        match self.state {
            State::Waiting(key) if self.tether.shard.move_sleep(key, self.deadline) => {}
            _ => self.state = State::Unpolled,
        }
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.tether.shard.shared.clock
    }

    #[inline]
    fn end(&mut self) -> Option<Waker> {
        match mem::replace(&mut self.state, State::Ended) {
            State::Waiting(key) => self.tether.shard.cancel_sleep(key),
            State::Unpolled | State::Ended => None,
        }
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let shard = &self.tether.shard;
        match self.state {
            State::Unpolled if !self.clock().is_known_past(self.deadline) => {
                self.state = State::Waiting(shard.start_sleep(self.deadline, cx.waker().clone()));
                Poll::Pending
            }
            State::Waiting(key) if shard.renew_sleep(key, cx.waker()) => Poll::Pending,
            _ => {
                self.state = State::Ended;
                Poll::Ready(())
            }
        }
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").field("deadline", &self.deadline()).finish_non_exhaustive()
    }
}
