//! A handler's go at one message, and the verdict that it ends in.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use super::failure::{Failure, Remedy};
use super::inbox::{Inbox, Submitted, Verdict};
use crate::queue::rules::life::Event;
use crate::queue::supervision::{Deadline, Tenure, Term};
use crate::queue::telemetry::Handling;
use crate::queue::{DeadReason, Delivery};

/// A lease that is shorter than a trip to the store is over when it arrives. So that a handler still
/// gets to run, one may start for this long after the claim, unless the store has said no.
const SHORTEST_START: Duration = Duration::from_millis(100);

const NOT_COMMITTED: &str = "the transaction that acknowledged it did not commit";

/// A leased message that the steward has given to the crew. If it is dropped, the message is released.
pub(super) struct Assignment<T> {
    /// `None` once its verdict is submitted.
    delivery: Option<Arc<Delivery<T>>>,
    /// Its key in the steward's ledger.
    key: usize,
    lease: Term,
    /// Whether it was leased while no handler was free for it.
    pub(super) is_prefetched: bool,
    inbox: Arc<Inbox>,
}

/// An assignment whose handler has started.
pub(super) struct Attempt<T> {
    assignment: Assignment<T>,
    handling: Handling,
}

impl<T> Assignment<T> {
    pub(super) fn new(
        delivery: Arc<Delivery<T>>,
        key: usize,
        lease: Term,
        is_prefetched: bool,
        inbox: Arc<Inbox>,
    ) -> Self {
        Self { delivery: Some(delivery), key, lease, is_prefetched, inbox }
    }

    /// Call this just before the handler. With `None` that must not start, and the message is released.
    pub(super) fn begin(self, time_limit: Duration) -> Option<Attempt<T>> {
        let delivery = self.delivery();
        let (hub, supervision, now) = (&delivery.hub, delivery.supervision(), delivery.now());
        let Tenure::Until(lease_ends) = supervision.tenure() else { return None };
        let is_lost = lease_ends
            .max(self.lease.at_least(SHORTEST_START).end())
            .has_come(delivery.lease_time(now));
        if is_lost || self.is_prefetched && delivery.is_stopping() {
            return None;
        }
        supervision.start(Deadline::after(now, time_limit));
        let handling = hub.telemetry.handler_begins(&delivery.record, &hub.wheel);
        Some(Attempt { assignment: self, handling })
    }

    fn delivery(&self) -> &Arc<Delivery<T>> {
        self.delivery.as_ref().expect("an assignment has its delivery until its verdict")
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

impl<T> Drop for Assignment<T> {
    fn drop(&mut self) {
        if self.delivery.is_some() {
            self.submit(Event::Release, None);
            self.inbox.steward.wake_by_ref();
        }
    }
}

impl<T> Attempt<T> {
    pub(super) fn delivery(&self) -> &Arc<Delivery<T>> {
        self.assignment.delivery()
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
        // If that transaction has committed, the store refuses this failure, and the ledger counts a success.
        let result =
            if delivery.is_acked_within() { result.and(Err(NOT_COMMITTED.into())) } else { result };
        let Err(Failure { remedy, why }) = result else {
            return self.assignment.submit(Event::Ack, None);
        };
        let (event, why) = match remedy {
            // An async handler would have been dropped by now at no cost, so this failure is free too.
            Remedy::Retry | Remedy::RetryAfter(_) if delivery.is_past_grace() => {
                (Event::Release, None)
            }
            Remedy::Retry => (delivery.failure(None), why),
            Remedy::RetryAfter(wait) => (delivery.failure(Some(wait)), why),
            Remedy::Reject => (Event::GiveUp(DeadReason::Rejected), why),
            Remedy::Postpone(delay) => (Event::Postpone(delay), why),
        };
        self.assignment.submit(event, why);
    }
}
