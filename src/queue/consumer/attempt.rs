//! A handler's go at one message, and the verdict that it ends in.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use super::failure::{Failure, Remedy};
use super::inbox::{Inbox, Submitted, Verdict};
use crate::queue::rules::life::Event;
use crate::queue::telemetry::Handling;
use crate::queue::{DeadReason, Delivery};

/// If it is dropped before it ends, its message is released.
pub(super) struct Attempt<T> {
    /// `None` once it has ended.
    delivery: Option<Arc<Delivery<T>>>,
    /// Its key in the steward's ledger.
    key: usize,
    inbox: Arc<Inbox>,
    handling: Handling,
}

impl<T> Attempt<T> {
    pub(super) fn new(delivery: Arc<Delivery<T>>, key: usize, inbox: Arc<Inbox>) -> Self {
        let hub = &delivery.hub;
        let handling = hub.telemetry.handler_begins(&delivery.record, &hub.wheel);
        Self { delivery: Some(delivery), key, inbox, handling }
    }

    pub(super) fn delivery(&self) -> &Arc<Delivery<T>> {
        self.delivery.as_ref().expect("an attempt has its delivery until it ends")
    }

    /// Runs a part of the handler. A panic becomes a failure.
    pub(super) fn guard<R>(&self, code: impl FnOnce() -> R) -> Result<R, Failure> {
        let guarded = || panic::catch_unwind(AssertUnwindSafe(code));
        self.handling.within(guarded).map_err(Failure::from_panic)
    }

    /// Submits the verdict. It is for the crew to wake the steward afterwards.
    pub(super) fn end(mut self, result: Result<(), Failure>) {
        let delivery = self.delivery();
        delivery.hub.telemetry.handler_ended(&self.handling, &delivery.hub.wheel);
        let Err(Failure { remedy, why }) = result else { return self.submit(Event::Ack, None) };
        match remedy {
            // An async handler would have been dropped by now at no cost, so this failure is free too.
            Remedy::Retry(_) if delivery.supervision().is_past_grace(delivery.now()) => {
                self.submit(Event::Release, None);
            }
            Remedy::Retry(wait) => self.submit(delivery.failure(wait), why),
            Remedy::Reject => self.submit(Event::GiveUp(DeadReason::Rejected), why),
            Remedy::Postpone(delay) => self.submit(Event::Postpone(delay), why),
        }
    }

    fn submit(&mut self, event: Event, why: Option<Arc<str>>) {
        let Some(delivery) = self.delivery.take() else { return };
        delivery.supervision().end();
        let reply = delivery.submit(event, why.clone());
        // Dropped before the steward can drop its own reference, so that the payload's destructor runs
        // there, where a panic is caught.
        drop(delivery);
        self.inbox.push(Submitted { key: self.key, verdict: Verdict { event, why }, reply });
    }
}

impl<T> Drop for Attempt<T> {
    fn drop(&mut self) {
        if self.delivery.is_some() {
            self.submit(Event::Release, None);
            self.inbox.steward.wake_by_ref();
        }
    }
}
