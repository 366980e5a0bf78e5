//! The time for which the application has kept its file locked, while the store wanted to write.
//!
//! No lease can be renewed or settled meanwhile, so that time is added to each that was running.

use parking_lot::Mutex;

use crate::queue::types::time::Millis;

/// A consumer tries again within this. Once nobody has tried for longer, the file may have been free.
const LONGEST_PAUSE: Millis = 3_000;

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
    pub(super) span: Millis,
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
