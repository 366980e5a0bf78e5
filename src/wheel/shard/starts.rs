//! Starts that are yet to be added to the lateness summary.
//!
//! In a burst, many tasks have one deadline and one reading of the clock. They are added together.

use crate::clock::Clock;
use crate::wheel::Lateness;

#[derive(Default)]
pub(super) struct Starts {
    due: u64,
    now_nanos: u128,
    count: u64,
}

impl Starts {
    #[inline(always)]
    pub(super) fn note(
        &mut self,
        due: u64,
        now_nanos: u128,
        clock: &Clock,
        summary: &mut Lateness,
    ) {
        if (due, now_nanos) != (self.due, self.now_nanos) {
            self.flush(clock, summary);
            (self.due, self.now_nanos) = (due, now_nanos);
        }
        self.count += 1;
    }

    #[inline(never)]
    pub(super) fn flush(&mut self, clock: &Clock, summary: &mut Lateness) {
        if self.count > 0 {
            summary.record(self.now_nanos.saturating_sub(clock.nanos_of(self.due)), self.count);
            self.count = 0;
        }
    }
}
