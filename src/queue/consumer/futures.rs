//! The crew for an async handler: one future, which polls those of the handlers that were woken.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use slab::Slab;

use super::attempt::{Assignment, Attempt};
use super::failure::Failure;
use super::inbox::Inbox;
use super::options::Options;
use super::parker::Parker;
use super::pool::Pool;
use super::steward::{Crew, Outlook, Steward};
use super::wakeups::Wakeups;
use crate::queue::hub::Hub;
use crate::queue::supervision::has_rung;
use crate::queue::{Delivery, Interruption, QueueError};
use crate::sync::channel::{self, Receiver, Sender};
use crate::wheel::contain;
use crate::{Sleep, Wheel};

/// The most woken handlers that one poll of the crew attends to.
const POLLS_PER_TURN: usize = 64;

/// The steward takes its turns in the [`Pool`].
pub(super) async fn run<T: Send + Sync + 'static, F: Future<Output = Result<(), Failure>>>(
    hub: &Arc<Hub<T>>,
    options: &Options,
    mut handler: impl FnMut(Arc<Delivery<T>>) -> F,
) -> Result<(), QueueError> {
    let (parker, wakeups) = (Arc::<Parker>::default(), Arc::<Wakeups>::default());
    let (inbox, (sender, commands)) = (Inbox::new(parker.clone().into()), channel::unbounded());
    let remote = Arc::new(RemoteCrew { commands: sender, wakeups: wakeups.clone() });
    let mut steward = Some(Steward::new(hub, options, &inbox, remote.clone()));
    let turn = move |cx: &mut Context<'_>| {
        let outlook = panic::catch_unwind(AssertUnwindSafe(|| Some(steward.as_mut()?.turn(cx))));
        let ending = match outlook {
            Ok(Some(Outlook::Waits(wait))) => return Some(wait),
            Ok(Some(Outlook::Done(result))) => Ok(result),
            Ok(None) => return None,
            Err(panic) => Err(panic),
        };
        // The steward is dropped before the run returns. Its hook may hold the queue open, and the
        // caller may want to open it again.
        let dropped = panic::catch_unwind(AssertUnwindSafe(|| steward = None));
        remote.send(Command::Return(dropped.and(ending)));
        None
    };
    let mut crew = Futures {
        handlers: Slab::new(),
        backlog: VecDeque::new(),
        line: Vec::new(),
        random: Rng::with_seed(0),
        commands,
        wakeups,
        inbox,
        wheel: hub.wheel.clone(),
        concurrency: options.concurrency,
        time_limit: options.time_limit,
    };
    let pool = Pool::shared(&hub.wheel);
    parker.run_in(&pool, &hub.wheel, turn).map_err(QueueError::no_thread)?;
    poll_fn(move |cx| crew.poll(&mut handler, cx)).await
}

enum Command<T> {
    Start(Vec<Assignment<T>>),
    Recall,
    CutOff,
    Return(std::thread::Result<Result<(), QueueError>>),
}

/// The crew, as its steward sees it.
struct RemoteCrew<T> {
    commands: Sender<Command<T>>,
    wakeups: Arc<Wakeups>,
}

impl<T> RemoteCrew<T> {
    fn send(&self, command: Command<T>) {
        // If the crew has gone, the command is dropped, which releases its messages.
        _ = self.commands.send(command);
        contain(|| self.wakeups.wake(None));
    }
}

impl<T: Send + Sync> Crew<T> for RemoteCrew<T> {
    fn start(&self, assignments: Vec<Assignment<T>>) {
        self.send(Command::Start(assignments));
    }

    fn recall(&self) {
        self.send(Command::Recall);
    }

    fn cut_off(&self) {
        self.send(Command::CutOff);
    }
}

struct Futures<T, F> {
    handlers: Slab<Running<T, F>>,
    /// What waits for a free handler.
    backlog: VecDeque<Assignment<T>>,
    /// The keys of woken handlers that have yet to be polled.
    line: Vec<usize>,
    random: Rng,
    commands: Receiver<Command<T>>,
    wakeups: Arc<Wakeups>,
    inbox: Arc<Inbox>,
    wheel: Wheel,
    concurrency: usize,
    time_limit: Duration,
}

struct Running<T, F> {
    future: Pin<Box<F>>,
    waker: Waker,
    time_limit: Option<Sleep>,
    attempt: Attempt<T>,
}

impl<T, F: Future<Output = Result<(), Failure>>> Futures<T, F> {
    /// Each handler is polled once at most, so that the executor's other tasks get their turn.
    fn poll(
        &mut self,
        handler: &mut impl FnMut(Arc<Delivery<T>>) -> F,
        cx: &Context<'_>,
    ) -> Poll<Result<(), QueueError>> {
        self.poll_woken(cx);
        for _ in 0..self.commands.len() {
            match self.commands.try_recv() {
                Ok(Command::Start(assignments)) => self.backlog.extend(assignments),
                Ok(Command::Recall) => self.backlog.retain(|it| !it.is_prefetched),
                Ok(Command::CutOff) => self.drop_handlers(),
                Ok(Command::Return(ending)) => {
                    return Poll::Ready(ending.unwrap_or_else(|panic| panic::resume_unwind(panic)));
                }
                Err(_) => break,
            }
        }
        self.start_some(handler, cx);
        self.inbox.wake_steward_for_verdicts();
        Poll::Pending
    }

    /// On tokio a task has a budget for each poll, and handlers that come after it is spent make no
    /// progress. So turns are short, and the order changes.
    fn poll_woken(&mut self, cx: &Context<'_>) {
        let is_new_line = self.line.is_empty();
        if is_new_line {
            self.line = self.wakeups.take(cx.waker());
            self.random.shuffle(&mut self.line);
        }
        for _ in 0..POLLS_PER_TURN {
            let Some(key) = self.line.pop() else { break };
            self.poll_handler(key);
        }
        // Only `take` leaves this task's waker with the handlers.
        if !is_new_line || !self.line.is_empty() {
            cx.waker().wake_by_ref();
        }
    }

    fn start_some(&mut self, handler: &mut impl FnMut(Arc<Delivery<T>>) -> F, cx: &Context<'_>) {
        for _ in 0..self.concurrency.max(POLLS_PER_TURN) {
            if self.handlers.len() == self.concurrency {
                return;
            }
            let Some(assignment) = self.backlog.pop_front() else { return };
            if let Some(attempt) = assignment.begin(self.time_limit) {
                self.start(attempt, handler);
            }
        }
        if !self.backlog.is_empty() {
            cx.waker().wake_by_ref();
        }
    }

    fn start(&mut self, attempt: Attempt<T>, handler: &mut impl FnMut(Arc<Delivery<T>>) -> F) {
        let delivery = attempt.delivery();
        match attempt.guard(|| Box::pin(handler(delivery.clone()))) {
            Ok(future) => {
                let key = self.handlers.vacant_key();
                let waker = self.wakeups.waker_of(key);
                let time_limit = delivery.supervision().time_up().sleep(&self.wheel);
                self.handlers.insert(Running { future, waker, time_limit, attempt });
                self.poll_handler(key);
            }
            Err(panic) => attempt.end(Err(panic)),
        }
    }

    fn poll_handler(&mut self, key: usize) {
        let Some(Running { future, waker, time_limit, attempt }) = self.handlers.get_mut(key)
        else {
            return;
        };
        let mut cx = Context::from_waker(waker);
        let result = match attempt.guard(|| future.as_mut().poll(&mut cx)) {
            Ok(Poll::Ready(result)) => result,
            Ok(Poll::Pending) if has_rung(time_limit, &cx) => Err(Interruption::TimeUp.into()),
            Ok(Poll::Pending) => return,
            Err(panic) => Err(panic),
        };
        self.handlers.remove(key).drop_handler().end(result);
    }
}

impl<T, F> Futures<T, F> {
    /// Releases their messages.
    fn drop_handlers(&mut self) {
        self.handlers.drain().for_each(|running| drop(running.drop_handler()));
        self.backlog.clear();
    }
}

impl<T, F> Running<T, F> {
    /// Drops the future first, so that it is gone before its message can be delivered again.
    fn drop_handler(self) -> Attempt<T> {
        contain(|| drop(self.future));
        self.attempt
    }
}

impl<T, F> Drop for Futures<T, F> {
    fn drop(&mut self) {
        self.inbox.crew_is_going();
        self.drop_handlers();
    }
}
