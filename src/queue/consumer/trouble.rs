//! What a steward does when its store fails: it tells the hook, and pauses for longer each time.

use std::mem;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use super::options::{ErrorHook, sweep_period};
use crate::Sleep;
use crate::queue::QueueError;
use crate::queue::hub::Hub;
use crate::queue::supervision::has_rung;
use crate::wheel::contain;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Trouble<T> {
    hub: Arc<Hub<T>>,
    on_error: ErrorHook,
    /// The pauses since the store last answered.
    pauses: u32,
    pause: Option<Sleep>,
    last_reported: Option<QueueError>,
}

impl<T> Trouble<T> {
    pub(super) fn new(hub: &Arc<Hub<T>>, on_error: ErrorHook) -> Self {
        Self { hub: hub.clone(), on_error, pauses: 0, pause: None, last_reported: None }
    }

    pub(super) fn report(&self, error: &QueueError) {
        contain(|| (self.on_error)(error));
    }

    /// The steps that shared a round trip fail together. They make one pause, and one report.
    pub(super) fn store_failed(&mut self, error: QueueError) {
        if self.pause.is_none() {
            // A pause is at most a sweep long, so that a renewal gets several tries within a lease.
            let longest = sweep_period(self.hub.settings.lease).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            let pause = (FIRST_PAUSE * (1 << self.pauses.min(16))).min(longest);
            // Jitter spreads the consumers' steps when their server comes back.
            self.pause = Some(self.hub.wheel.sleep(pause.mul_f64(1.0 - fastrand::f64() / 2.0)));
            (self.pauses, self.last_reported) = (self.pauses.saturating_add(1), None);
        }
        if self.last_reported.as_ref() != Some(&error) {
            self.hub.telemetry.store_failed(&error);
            self.report(&error);
            self.last_reported = Some(error);
        }
    }

    pub(super) fn store_answered(&mut self) {
        if mem::take(&mut self.pauses) > 0 {
            self.hub.telemetry.store_is_back();
        }
    }

    pub(super) fn is_failing(&self) -> bool {
        self.pauses > 0
    }

    pub(super) fn has_pause(&self) -> bool {
        self.pause.is_some()
    }

    pub(super) fn is_pausing(&mut self, cx: &Context<'_>) -> bool {
        !has_rung(&mut self.pause, cx) && self.pause.is_some()
    }

    pub(super) fn end_pause(&mut self) {
        self.pause = None;
    }
}
