//! The crew for an async handler: one future, which polls those of the handlers that were woken.

use std::future::poll_fn;
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use fastrand::Rng;
use slab::Slab;

use super::attempt::Attempt;
use super::failure::Failure;
use super::inbox::Inbox;
use super::options::Options;
use super::parker::Parker;
use super::steward::{Crew, Steward};
use super::wakeups::Wakeups;
use crate::queue::hub::Hub;
use crate::queue::supervision::has_rung;
use crate::queue::{Delivery, Interruption, QueueError};
use crate::sync::channel::{self, Receiver, Sender};
use crate::sync::thread;
use crate::wheel::contain;
use crate::{Sleep, Wheel};

/// The most woken handlers that one poll of the crew attends to.
const POLLS_PER_TURN: usize = 64;

/// The steward gets a thread of its own.
pub(super) async fn run<T: Send + Sync + 'static, F: Future<Output = Result<(), Failure>>>(
    hub: &Arc<Hub<T>>,
    options: &Options,
    mut handler: impl FnMut(Arc<Delivery<T>>) -> F,
) -> Result<(), QueueError> {
    let (parker, wakeups) = (Arc::<Parker>::default(), Arc::<Wakeups>::default());
    let (inbox, (sender, commands)) = (Inbox::new(parker.clone().into()), channel::unbounded());
    let remote = Arc::new(RemoteCrew { commands: sender, wakeups: wakeups.clone() });
    let steward = Steward::new(hub, options, &inbox, remote.clone());
    let registration = parker.register(&hub.wheel);
    let drive = move || {
        // The steward is dropped before the run returns. Its hook may hold the queue open, and the
        // caller may want to open it again.
        let ending = panic::catch_unwind(AssertUnwindSafe(|| parker.run(steward)));
        remote.send(Command::Return(ending));
        drop(registration);
    };
    let (wheel, handlers, random) = (hub.wheel.clone(), Slab::new(), Rng::with_seed(0));
    let mut crew = Futures { handlers, line: Vec::new(), random, commands, wakeups, inbox, wheel };
    let thread = thread::Builder::new().name("tickwheel-consumer".into());
    thread.spawn(drive).map_err(QueueError::no_thread)?;
    poll_fn(move |cx| crew.poll(&mut handler, cx)).await
}

enum Command<T> {
    Start(Vec<Attempt<T>>),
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
    fn start(&self, attempts: Vec<Attempt<T>>) {
        self.send(Command::Start(attempts));
    }

    fn cut_off(&self) {
        self.send(Command::CutOff);
    }
}

struct Futures<T, F> {
    handlers: Slab<Running<T, F>>,
    /// The keys of woken handlers that have yet to be polled.
    line: Vec<usize>,
    random: Rng,
    commands: Receiver<Command<T>>,
    wakeups: Arc<Wakeups>,
    inbox: Arc<Inbox>,
    wheel: Wheel,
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
                Ok(Command::Start(attempts)) => {
                    attempts.into_iter().for_each(|attempt| self.start(attempt, handler));
                }
                Ok(Command::CutOff) => self.drop_handlers(),
                Ok(Command::Return(ending)) => {
                    return Poll::Ready(ending.unwrap_or_else(|panic| panic::resume_unwind(panic)));
                }
                Err(_) => break,
            }
        }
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

    fn start(&mut self, attempt: Attempt<T>, handler: &mut impl FnMut(Arc<Delivery<T>>) -> F) {
        let delivery = attempt.delivery();
        match attempt.guard(|| Box::pin(handler(delivery.clone()))) {
            Ok(future) => {
                let key = self.handlers.vacant_key();
                let waker = self.wakeups.waker_of(key);
                let time_limit = delivery.supervision().time_up.sleep(&self.wheel);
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
