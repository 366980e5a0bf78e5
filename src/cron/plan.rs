//! When a cron series runs next. It reads no clock: the time is an argument.
//!
//! The wheel counts monotonic time, and a calendar is in wall time. A plan holds the coming slot in
//! both, and so can tell when the wall clock has been stepped.

use std::time::{Duration, Instant, SystemTime};

use super::Cron;

/// A smaller difference between the clocks may come from reading one after the other.
const LEAST_STEP: Duration = Duration::from_millis(100);

/// A clock that goes back further than this was wrong before. To wait until it has caught up with the
/// last run could stop the series for years.
const LONGEST_REPLAY: Duration = Duration::from_secs(7 * 24 * 3_600);

/// One moment on both clocks.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) wall: SystemTime,
    pub(super) instant: Instant,
}

pub(super) struct Plan {
    cron: Cron,
    /// No slot up to this time runs again.
    done: Option<SystemTime>,
    /// `None` during a run, and while the series waits for a delay that a run named.
    slot: Option<Moment>,
}

impl Plan {
    pub(super) fn new(cron: Cron) -> Self {
        Self { cron, done: None, slot: None }
    }

    /// Chooses the next slot, and returns the wait for it. `None` if the calendar has ended.
    pub(super) fn choose_slot(&mut self, now: Moment) -> Option<Duration> {
        Some(self.aim_at(self.first_open_slot(now)?, now))
    }

    /// The wheel says that the series is due. Starts a run, or returns how much longer to wait.
    pub(super) fn start_run(&mut self, now: Moment) -> Result<(), Duration> {
        let mut reached = now.wall;
        if let Some(slot) = self.slot {
            // Before the slot's instant, it is a reset of the handle that made the series due.
            if now.instant >= slot.instant && now.wall < slot.wall {
                return Err(self.aim_again(slot, now));
            }
            reached = reached.max(slot.wall);
        }
        (self.done, self.slot) = (self.done.max(Some(reached)), None);
        Ok(())
    }

    /// If the wall clock has been stepped, asks `reset` to give the series a new wait. If that fails,
    /// a run is starting or ending, and the next call tries again.
    pub(super) fn follow_wall(&mut self, now: Moment, reset: impl FnOnce(Duration) -> bool) {
        let Some(slot) = self.slot else { return };
        let by_wall = slot.wall.duration_since(now.wall).unwrap_or_default();
        let by_wheel = slot.instant.saturating_duration_since(now.instant);
        if by_wall.abs_diff(by_wheel) >= LEAST_STEP && !reset(self.aim_again(slot, now)) {
            self.slot = Some(slot);
        }
    }

    /// After a step forward the slot stands, though it may be past. A step back may open an earlier one.
    fn aim_again(&mut self, slot: Moment, now: Moment) -> Duration {
        self.done.take_if(|done| done.duration_since(now.wall).is_ok_and(|by| by > LONGEST_REPLAY));
        self.aim_at(self.first_open_slot(now).map_or(slot.wall, |open| open.min(slot.wall)), now)
    }

    fn first_open_slot(&self, now: Moment) -> Option<SystemTime> {
        self.cron.next_after(self.done.map_or(now.wall, |done| done.max(now.wall)))
    }

    fn aim_at(&mut self, wall: SystemTime, now: Moment) -> Duration {
        let wait = wall.duration_since(now.wall).unwrap_or_default();
        self.slot = now.instant.checked_add(wait).map(|instant| Moment { wall, instant });
        wait
    }
}
