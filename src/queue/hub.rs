//! The hub: what a queue's clones, deliveries, consumers and watches share, and how they ask its store.

use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Poll;
use std::time::Duration;

use super::rules::Settings;
use super::runs::Runs;
use super::store::{Answer, Lobbies, Look, Reply, Step, Storage};
use super::telemetry::Telemetry;
use super::types::Contents;
use super::{QueueError, QueueStats};
use crate::Wheel;
use crate::sync::{AtomicBool, Condvar, Mutex};

/// The longest that a drop waits for stewards. One may be in a hook that needs a lock of the dropper's.
const TIME_TO_HAND_BACK: Duration = Duration::from_secs(1);

pub(super) struct Hub<T> {
    pub(super) wheel: Wheel,
    pub(super) settings: Settings,
    pub(super) lobbies: Lobbies,
    pub(super) store: Box<dyn Storage<T>>,
    pub(super) telemetry: Telemetry,
    pub(super) runs: Arc<Runs>,
    shifts: Mutex<usize>,
    shift_ended: Condvar,
    closed: AtomicBool,
}

/// A steward's time at work. The store is not shut before it ends, or [`TIME_TO_HAND_BACK`] is over.
pub(super) struct Shift<T>(Arc<Hub<T>>);

impl<T> Shift<T> {
    pub(super) fn begin(hub: &Arc<Hub<T>>) -> Self {
        *hub.shifts.lock() += 1;
        Self(hub.clone())
    }
}

impl<T> Drop for Shift<T> {
    fn drop(&mut self) {
        *self.0.shifts.lock() -= 1;
        self.0.shift_ended.notify_one();
    }
}

/// Who is asking. A call is written once, as a future, and a thread blocks on that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Caller {
    /// It may do the store's work itself.
    Thread,
    /// It must not block.
    Future,
}

impl Caller {
    pub(super) async fn wait<R>(self, reply: Reply<R>) -> R {
        match self {
            Self::Thread => reply.wait(),
            Self::Future => reply.get().await,
        }
    }

    /// Lets the executor's other tasks run, between two slices of a store that answers at once.
    pub(super) async fn take_a_breath(self) {
        let mut has_yielded = self == Self::Thread;
        poll_fn(|cx| {
            if mem::replace(&mut has_yielded, true) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }
}

impl<T> Hub<T> {
    pub(super) fn new(
        wheel: Wheel,
        settings: Settings,
        lobbies: Lobbies,
        store: Box<dyn Storage<T>>,
        telemetry: Telemetry,
        runs: Arc<Runs>,
    ) -> Self {
        let (shifts, shift_ended, closed) = Default::default();
        Self { wheel, settings, lobbies, store, telemetry, runs, shifts, shift_ended, closed }
    }

    #[inline]
    pub(super) fn check_open(&self) -> Result<(), QueueError> {
        if self.closed.load(SeqCst) { Err(QueueError::Closed) } else { Ok(()) }
    }

    pub(super) fn time_locked_out(&self) -> Duration {
        self.store.lodging().map_or(Duration::ZERO, |lodging| lodging.time_locked_out())
    }

    pub(super) fn close(&self) {
        self.closed.store(true, SeqCst);
        self.lobbies.receivers.call_everybody();
        self.lobbies.watchers.call_everybody();
    }

    /// Closes, and lets go of the store. A drop can come under any lock, so no waker runs here.
    pub(super) fn shut(&self) {
        self.closed.store(true, SeqCst);
        self.lobbies.receivers.call_everybody_from_afar();
        self.lobbies.watchers.call_everybody_from_afar();
        // The steward of a dropped `run_async` may still have messages to release.
        self.shift_ended.wait_while_for(&mut self.shifts.lock(), |n| *n > 0, TIME_TO_HAND_BACK);
        self.store.shut();
        self.runs.name.audience.remove(&self.lobbies);
    }

    /// Asks until the store is no longer behind.
    pub(super) async fn ask(
        &self,
        step: Step,
        caller: Caller,
    ) -> Result<Answer<Contents<T>>, QueueError> {
        loop {
            match caller.wait(self.store.submit(step.clone())).await? {
                Answer::Behind => {}
                answer => return Ok(answer),
            }
            caller.take_a_breath().await;
        }
    }

    pub(super) async fn count(&self, caller: Caller) -> Result<QueueStats, QueueError> {
        match self.ask(Step::Stats, caller).await? {
            Answer::Stats(stats) => {
                self.telemetry.counted(&stats);
                Ok(*stats)
            }
            other => Err(other.unexpected()),
        }
    }

    pub(super) async fn look(
        &self,
        step: Step,
        caller: Caller,
    ) -> Result<Look<Contents<T>>, QueueError> {
        match self.ask(step, caller).await? {
            Answer::Found(look) => Ok(look),
            other => Err(other.unexpected()),
        }
    }
}
