//! How long a queue's receivers sleep while no notification reaches them, as behind a pooler. Nothing
//! tells them of the commit of a call `within` then, so for a while after one they look often.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::listener::Hearing;
use crate::queue::store::{Audience, News};

pub(super) const DEAF_RECHECK: Duration = Duration::from_secs(1);
const GLANCE: Duration = Duration::from_millis(50);
/// Few transactions last longer.
const LENGTH: Duration = Duration::from_secs(10);

/// All of a store's handles on one queue share it.
pub(super) struct Vigil {
    audience: Audience,
    state: Mutex<State>,
}

struct State {
    until: Instant,
    /// Whether a receiver may be asleep for longer than a glance, with nothing to wake it.
    is_dozing: bool,
}

impl Vigil {
    pub(super) fn new(audience: Audience) -> Self {
        Self { audience, state: Mutex::new(State { until: Instant::now(), is_dozing: false }) }
    }

    /// The longest that a receiver may sleep from now.
    pub(super) fn recheck(&self, hearing: Hearing) -> Duration {
        let mut state = self.state.lock();
        match hearing {
            Hearing::Proven => Duration::MAX,
            _ if Instant::now() < state.until => GLANCE,
            _ => {
                state.is_dozing = true;
                DEAF_RECHECK
            }
        }
    }

    /// It may run wakers.
    pub(super) fn await_commit(&self) {
        let watchful = State { until: Instant::now() + LENGTH, is_dozing: false };
        let before = std::mem::replace(&mut *self.state.lock(), watchful);
        if before.is_dozing {
            self.audience.announce(News::ANYTHING);
        }
    }
}
