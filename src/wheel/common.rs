use super::activity::Activity;
use super::alarm::Alarm;
use super::board::Board;
use super::limit::Limit;
use super::panic::PanicGuard;
use crate::clock::{Clock, Driven, Rest};

/// What all shards of a wheel have in common.
///
/// Locks are taken in one order: the count of jobs, a shard's, the board's or the alarm's, a manual
/// clock's. The activity's lock and that of a shard's boxes are each held alone.
pub(crate) struct Common {
    pub(crate) clock: Clock,
    pub(super) limit: Limit,
    pub(super) panics: PanicGuard,
    pub(super) alarm: Alarm,
    pub(super) board: Board,
    pub(super) activity: Activity,
}

impl Driven for Common {
    fn time_moved(&self) {
        self.alarm.time_moved(&self.clock);
    }

    fn settle(&self) -> Rest {
        let Some(rest) = self.alarm.wait_for_rest(&self.clock) else {
            return Rest { wakeups: u64::MAX, until: None };
        };
        self.activity.wait_until_idle();
        rest
    }

    fn is_caller(&self) -> bool {
        self.activity.is_caller()
    }
}
