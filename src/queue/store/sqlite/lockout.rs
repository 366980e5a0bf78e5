//! The time for which the application has kept its file locked, while the store wanted to write.
//!
//! No lease can be renewed or settled meanwhile, so that time is added to each that was running.

use std::collections::HashMap;

use parking_lot::Mutex;

use super::row::int;
use super::session::Session;
use crate::queue::rules::process;
use crate::queue::types::time::{self, Millis};

/// A consumer tries again within this. Once nobody has tried for longer, the file may have been free.
const LONGEST_PAUSE: Millis = 3_000;
/// A busy file makes shorter waits all the time.
const LONG_WAIT: Millis = 100;

#[derive(Default)]
pub(super) struct Lockouts(Mutex<State>);

#[derive(Default)]
struct State {
    /// Those that have been added to the leases.
    past: Millis,
    /// When the present one began, and when the lock was last met.
    present: Option<(Millis, Millis)>,
}

#[derive(Clone, Copy)]
pub(super) struct Lockout {
    pub(super) since: Millis,
    span: Millis,
}

impl Lockout {
    /// Lengthens the leases of each queue, which is given by its row, with the longest lease that it takes.
    pub(super) fn excuse(
        self,
        session: &mut Session<'_>,
        queues: &HashMap<i64, Millis>,
    ) -> rusqlite::Result<()> {
        let running = "UPDATE messages INDEXED BY messages_by_alarm SET leased_until = leased_until + ?3
                       WHERE queue = ?1 AND coalesce(leased_until, expires) IS NOT NULL
                         AND coalesce(leased_until, expires) BETWEEN ?2 + 1 AND ?4 AND leased_until IS NOT NULL";
        let ended = "UPDATE messages INDEXED BY messages_by_alarm SET leased_until = ?3
                     WHERE queue = ?1 AND coalesce(leased_until, expires) IS NOT NULL
                       AND coalesce(leased_until, expires) <= ?2 AND leased_until IS NOT NULL AND process <> ?4";
        let (since, end) = (int(self.since), self.since + self.span);
        for (&row, &lease) in queues {
            // A lease that ends later has no need of it. The bound also spares a walk over all expiries.
            session.execute(running, (row, since, int(self.span), int(time::add(end, lease))))?;
            if self.span >= LONG_WAIT {
                // Another process may have met the lock before this one, and gets time to say so.
                session.execute(ended, (row, since, int(end + LONGEST_PAUSE), &**process()))?;
            }
        }
        Ok(())
    }
}

impl Lockouts {
    /// Notes a wait for the lock that has lasted from `since` until `now`.
    pub(super) fn meet(&self, since: Millis, now: Millis) {
        let present = &mut self.0.lock().present;
        *present = Some((present.map_or(since, |(earlier, _)| earlier), now));
    }

    pub(super) fn present(&self, now: Millis) -> Option<Lockout> {
        self.0.lock().present(now)
    }

    pub(super) fn end(&self, lockout: Lockout) {
        let mut state = self.0.lock();
        (state.past, state.present) = (state.past + lockout.span, None);
    }

    pub(super) fn total(&self, now: Millis) -> Millis {
        let state = self.0.lock();
        state.past + state.present(now).map_or(0, |lockout| lockout.span)
    }
}

impl State {
    fn present(&self, now: Millis) -> Option<Lockout> {
        let (since, last) = self.present?;
        Some(Lockout { since, span: now.min(last + LONGEST_PAUSE).saturating_sub(since) })
    }
}
