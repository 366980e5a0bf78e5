//! What the queue's models stand on: a real wheel, on a manual clock.
//!
//! loom allows five threads in all. The ticker and a worker are two, so a model may start two more.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, UNIX_EPOCH};

use super::thread;
use crate::{ManualClock, Wheel};

/// Runs `race` in each order of events that takes no more than this many `preemptions`.
pub(crate) fn model(
    preemptions: usize,
    race: impl Fn(&ManualClock, &Wheel) + Send + Sync + 'static,
) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    (model.max_branches, model.expect_explicit_explore) = (10_000, true);
    model.check(move || {
        // A model must take the same course in each of its executions.
        fastrand::seed(0);
        let clock = ManualClock::new();
        clock.set_system_time(UNIX_EPOCH + Duration::from_secs(1 << 30));
        let wheel = Wheel::builder().workers(1).clock(&clock).build().unwrap();
        // The wheel's start and shutdown have models of their own.
        thread::yield_now();
        clock.advance(Duration::ZERO);
        loom::explore();
        race(&clock, &wheel);
        loom::stop_exploring();
    });
}

/// Does `work` in one order of events, where that is no part of the race.
pub(crate) fn unexplored<R>(work: impl FnOnce() -> R) -> R {
    loom::stop_exploring();
    let result = work();
    loom::explore();
    result
}

/// Polls as a task that ignores its wake-up.
pub(crate) fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}
