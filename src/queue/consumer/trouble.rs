//! What a steward does when its store fails: it tells the hook, and pauses for longer each time.

use std::mem;
use std::task::Context;
use std::time::Duration;

use super::parker::has_rung;
use super::{Options, contain};
use crate::Sleep;
use crate::queue::QueueError;
use crate::queue::shared::Shared;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Trouble<'a, T> {
    shared: &'a Shared<T>,
    options: &'a Options,
    /// The pauses since the store last answered.
    pauses: u32,
    pause: Option<Sleep>,
    last_told: Option<QueueError>,
}

impl<'a, T> Trouble<'a, T> {
    pub(super) fn new(shared: &'a Shared<T>, options: &'a Options) -> Self {
        Self { shared, options, pauses: 0, pause: None, last_told: None }
    }

    pub(super) fn tell(&self, error: &QueueError) {
        contain(|| (self.options.on_error)(error));
    }

    /// The calls that shared a round trip fail together. They make one pause, and are told of once.
    pub(super) fn store_failed(&mut self, error: QueueError) {
        if self.pause.is_none() {
            // A short lease needs several tries too.
            let longest = (self.shared.settings.lease / 6).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            let pause = (FIRST_PAUSE * (1 << self.pauses.min(16))).min(longest);
            // The jitter keeps the consumers of a server that is back from coming all at once.
            self.pause = Some(self.shared.wheel.sleep(pause.mul_f64(1.0 - fastrand::f64() / 2.0)));
            (self.pauses, self.last_told) = (self.pauses.saturating_add(1), None);
        }
        if self.last_told.as_ref() != Some(&error) {
            self.shared.telemetry.store_failed(&error);
            self.tell(&error);
            self.last_told = Some(error);
        }
    }

    pub(super) fn store_answered(&mut self) {
        if mem::take(&mut self.pauses) > 0 {
            self.shared.telemetry.store_is_back();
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
