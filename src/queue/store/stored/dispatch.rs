//! Brings the steps of many callers to one [`Backend`], in order and in batches.
//!
//! Steps wait in a line. Whoever takes the backend out of the line runs all that waits, as one batch,
//! and puts it back; steps that arrive meanwhile make the next batch. A blocking caller who finds the
//! backend free runs the batch itself, which spares a lone caller two thread switches. All other work
//! falls to the queue's own thread, which is called whenever steps wait and nobody has the backend.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{iter, mem};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::backend::{Answer, Backend, Step};
use crate::queue::signal::{News, Signals};
use crate::queue::store::Settlement;
use crate::queue::wait::block_on;
use crate::queue::{QueueError, StoreErrorKind};

/// The most steps in a batch.
const MAX_STEPS: usize = 1024;

/// The longest that a batch waits for the callers of the one before it.
const MAX_GATHER: Duration = Duration::from_micros(200);

pub(super) type StepResult = Result<Answer, QueueError>;

pub(super) struct Dispatcher {
    line: Mutex<Line>,
    /// Calls the queue's thread.
    call: Condvar,
    /// Tells `release` that the backend has been dropped.
    gone: Condvar,
    signals: Arc<Signals>,
}

struct Line {
    steps: VecDeque<(Step, Arc<Mutex<Slot>>)>,
    /// `None` while a batch runs.
    backend: Option<Box<dyn Backend>>,
    /// How many steps the next batch may hope for, and until when.
    expected: Option<(usize, Instant)>,
    phase: Phase,
    thread: Option<JoinHandle<()>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Open,
    /// No caller's step is taken; those in the line are finished.
    Draining,
    Released,
}

/// Where a step's result is left for its caller.
enum Slot {
    Waiting(Option<Waker>),
    Done(StepResult),
    /// The caller has the result, or does not want it.
    Closed,
}

impl Dispatcher {
    pub(super) fn start(
        backend: Box<dyn Backend>,
        signals: Arc<Signals>,
    ) -> Result<Arc<Self>, QueueError> {
        let line = Line {
            steps: VecDeque::new(),
            backend: Some(backend),
            expected: None,
            phase: Phase::Open,
            thread: None,
        };
        let (call, gone) = (Condvar::new(), Condvar::new());
        let dispatcher = Arc::new(Self { line: Mutex::new(line), call, gone, signals });
        let server = dispatcher.clone();
        let thread = thread::Builder::new().name("tickwheel-store".into());
        let thread = thread.spawn(move || server.serve()).map_err(QueueError::no_thread)?;
        dispatcher.line.lock().thread = Some(thread);
        Ok(dispatcher)
    }

    /// Puts a step in the line. It starts when a ticket is waited for, polled or dropped.
    pub(super) fn submit(self: &Arc<Self>, step: Step) -> Ticket {
        let slot = Arc::new(Mutex::new(Slot::Waiting(None)));
        let mut line = self.line.lock();
        if line.phase == Phase::Open {
            line.steps.push_back((step, slot.clone()));
        } else {
            *slot.lock() = Slot::Done(Err(QueueError::Closed));
        }
        Ticket { dispatcher: self.clone(), slot }
    }

    /// Returns once the line is empty and the backend has been dropped.
    pub(super) fn release(&self) {
        let mut line = self.line.lock();
        let Some(thread) = line.thread.take() else { return };
        line.phase = Phase::Draining;
        self.call.notify_one();
        if thread.thread().id() == thread::current().id() {
            // A waker has dropped the queue. This thread finishes the line when it gets back.
            return;
        }
        // Not a join: the thread may go on to run a waker that needs what this one holds.
        while line.phase != Phase::Released {
            self.gone.wait(&mut line);
        }
    }

    fn serve(&self) {
        let mut line = self.line.lock();
        loop {
            if line.backend.is_some() && !line.steps.is_empty() {
                self.run_batch(line);
                line = self.line.lock();
            } else if line.backend.is_some() && line.phase == Phase::Draining {
                let backend = line.backend.take();
                MutexGuard::unlocked(&mut line, || drop(backend));
                line.phase = Phase::Released;
                self.gone.notify_one();
                return;
            } else {
                self.call.wait(&mut line);
            }
        }
    }

    /// Runs the steps at the head of the line, unless a batch is running.
    fn run_batch(&self, mut line: MutexGuard<'_, Line>) {
        let Some(mut backend) = line.backend.take() else { return };
        if let Some((steps, until)) = line.expected.take() {
            while line.steps.len() < steps && Instant::now() < until {
                MutexGuard::unlocked(&mut line, thread::yield_now);
            }
        }
        let count = line.steps.len().min(MAX_STEPS);
        let wanted = line.steps.drain(..count).filter(|(step, slot)| {
            !matches!(step, Step::Claim { .. }) || !matches!(*slot.lock(), Slot::Closed)
        });
        let (steps, mut slots): (Vec<_>, Vec<_>) = wanted.unzip();
        let backlog = line.steps.len();
        drop(line);

        let (mut news, start) = (News::NONE, Instant::now());
        let apply = || if steps.is_empty() { Vec::new() } else { backend.apply(&steps, &mut news) };
        let results = panic::catch_unwind(AssertUnwindSafe(apply)).unwrap_or_default();
        let outage = results.last().and_then(outage).cloned();
        if outage.is_some() {
            // Those who have waited through it fail too, or a long line would wait once for each batch.
            let mut line = self.line.lock();
            slots.extend(line.steps.drain(..backlog).map(|(_, slot)| slot));
        }
        let unanswered = || QueueError::store(StoreErrorKind::Other, "the store gave no answer");
        let failure = || Err(outage.clone().unwrap_or_else(unanswered));
        let results = results.into_iter().chain(iter::repeat_with(failure));

        let (mut wakers, mut unwanted) = (Vec::new(), Vec::new());
        for (slot, result) in slots.iter().zip(results) {
            let mut slot = slot.lock();
            if let Slot::Waiting(waker) = &mut *slot {
                wakers.extend(waker.take());
                *slot = Slot::Done(result);
            } else {
                unwanted.push(result);
            }
        }

        let mut line = self.line.lock();
        unwanted.into_iter().for_each(|result| line.give_back(result));
        // Busy callers are back in a moment. Without them, two halves would take turns to commit.
        let until = Instant::now() + (start.elapsed() / 2).min(MAX_GATHER);
        line.expected = Some((line.steps.len() + wakers.len(), until));
        line.backend = Some(backend);
        self.call_if_needed(&line);
        drop(line);

        // Wakers are user code, so they run last, with the backend free.
        for waker in wakers {
            drop(panic::catch_unwind(|| waker.wake()));
        }
        drop(panic::catch_unwind(AssertUnwindSafe(|| self.signals.announce(news))));
    }

    fn call_if_needed(&self, line: &Line) {
        if line.backend.is_some() && (!line.steps.is_empty() || line.phase == Phase::Draining) {
            self.call.notify_one();
        }
    }
}

fn outage(result: &StepResult) -> Option<&QueueError> {
    let error = match result {
        Ok(Answer::Inserted(results)) => results.last()?.as_ref().err(),
        result => result.as_ref().err(),
    };
    error.filter(|error| error.is_unreachable())
}

impl Line {
    /// Releases the messages of a claim whose caller has gone.
    fn give_back(&mut self, result: StepResult) {
        let Ok(Answer::Claimed(look)) = result else { return };
        for record in look.found {
            let step = Step::Settle(Settlement::release(&record));
            self.steps.push_front((step, Arc::new(Mutex::new(Slot::Closed))));
        }
    }
}

/// A caller's claim on the result of its step.
pub(super) struct Ticket {
    dispatcher: Arc<Dispatcher>,
    slot: Arc<Mutex<Slot>>,
}

impl Ticket {
    pub(super) fn wait(&self) -> StepResult {
        if matches!(*self.slot.lock(), Slot::Waiting(_)) {
            self.dispatcher.run_batch(self.dispatcher.line.lock());
        }
        block_on(std::future::poll_fn(|cx| self.poll_slot(cx)))
    }

    pub(super) fn poll(&self, cx: &Context<'_>) -> Poll<StepResult> {
        let poll = self.poll_slot(cx);
        if poll.is_pending() {
            self.dispatcher.call_if_needed(&self.dispatcher.line.lock());
        }
        poll
    }

    fn poll_slot(&self, cx: &Context<'_>) -> Poll<StepResult> {
        let waiting = Slot::Waiting(Some(cx.waker().clone()));
        let mut slot = self.slot.lock();
        let next = if matches!(*slot, Slot::Waiting(_)) { waiting } else { Slot::Closed };
        let previous = mem::replace(&mut *slot, next);
        drop(slot);
        match previous {
            Slot::Done(result) => Poll::Ready(result),
            _ => Poll::Pending,
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let slot = mem::replace(&mut *self.slot.lock(), Slot::Closed);
        if matches!(slot, Slot::Closed) {
            return;
        }
        let mut line = self.dispatcher.line.lock();
        if let Slot::Done(result) = slot {
            line.give_back(result);
        }
        self.dispatcher.call_if_needed(&line);
    }
}
