//! Brings the steps of many callers to one [`Backend`], in order and in rounds.
//!
//! Steps wait in a [`Line`]. Whoever takes the backend out of it runs the steps at its head, as one
//! round, and puts it back; those that arrive meanwhile go in a later round. A blocking caller who
//! finds the backend free runs a round itself, which spares a lone caller two thread switches. All
//! other work falls to the queue's own thread. That is called when a ticket is polled or dropped while
//! the backend is free, and when a round leaves steps behind.

use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::backend::{Answered, Backend};
use super::line::{Door, Line, Mailbox};
use super::round;
use crate::Wheel;
use crate::queue::store::{Lobbies, News, Step};
use crate::queue::types::QueueError;
use crate::sync::{Condvar, Mutex, MutexGuard, now, thread};
use crate::wheel::contain;

pub(super) struct Dispatcher {
    line: Mutex<Line>,
    /// Calls the queue's thread.
    work: Condvar,
    /// Tells `shut` that the backend is back.
    free: Condvar,
    wheel: Wheel,
    lobbies: Lobbies,
    timeout: Duration,
}

impl Dispatcher {
    pub(super) fn start(
        backend: Box<dyn Backend>,
        wheel: Wheel,
        lobbies: Lobbies,
        timeout: Duration,
    ) -> Result<Arc<Self>, QueueError> {
        let line = Mutex::new(Line::new(backend));
        let (work, free) = Default::default();
        let dispatcher = Arc::new(Self { line, work, free, wheel, lobbies, timeout });
        let server = dispatcher.clone();
        let thread = thread::Builder::new().name("tickwheel-store".into());
        thread.spawn(move || server.serve()).map_err(QueueError::no_thread)?;
        Ok(dispatcher)
    }

    /// Puts a step in the line, without starting it.
    pub(super) fn submit(&self, step: Step) -> Arc<Mutex<Mailbox>> {
        let (mailbox, since) = (Arc::new(Mutex::new(Mailbox::Empty(None))), now());
        self.line.lock().join(step, &mailbox, since);
        mailbox
    }

    /// Runs the head of the line on this thread, unless a round is running.
    pub(super) fn run_here(&self) {
        let (wakers, news) = self.run_round(self.line.lock());
        // Wakers are user code, so they run last, with the backend free.
        wake(wakers);
        self.lobbies.announce(news);
    }

    /// Leaves the line to the queue's thread, after taking back an answer that was never read.
    pub(super) fn run_elsewhere(&self, unread: Option<Answered>) {
        let mut line = self.line.lock();
        line.take_back(unread);
        if line.is_ready() {
            self.work.notify_one();
        }
    }

    /// Finishes the line and drops the backend. That is done here and not by the queue's thread,
    /// which may be in a waker that needs a lock of this one's. For the same reason it wakes nobody.
    pub(super) fn shut(&self) {
        let mut wakers = Vec::new();
        let mut line = self.line.lock();
        line.door = Door::Closing;
        while line.backend.is_none() || line.is_ready() {
            if line.backend.is_none() {
                self.free.wait(&mut line);
            } else {
                wakers.append(&mut self.run_round(line).0);
                line = self.line.lock();
            }
        }
        let backend = line.backend.take();
        line.door = Door::Shut(wakers);
        drop(line);
        drop(backend);
        self.work.notify_one();
    }

    fn serve(&self) {
        let mut line = self.line.lock();
        loop {
            if let Door::Shut(wakers) = &mut line.door {
                let wakers = mem::take(wakers);
                drop(line);
                return wake(wakers);
            } else if line.is_ready() {
                MutexGuard::unlocked(&mut line, || self.run_here());
            } else {
                self.work.wait(&mut line);
            }
        }
    }

    /// Returns whom to wake, and what to announce.
    fn run_round(&self, mut line: MutexGuard<'_, Line>) -> (Vec<Waker>, News) {
        let mut news = News::NONE;
        let Some(mut backend) = line.backend.take() else { return (Vec::new(), news) };
        while line.expects_more() {
            MutexGuard::unlocked(&mut line, thread::yield_now);
        }
        let (steps, mailboxes, deadline) = line.take_round(self.timeout);
        let start = now();
        let too_late = line.outage.clone().filter(|_| deadline <= start);
        drop(line);

        let answers = match too_late {
            Some(outage) => steps.iter().map(|_| Err(outage.clone())).collect(),
            None if steps.is_empty() => Vec::new(),
            None => round::run(&mut *backend, steps, &mut news, deadline, &self.wheel),
        };

        let mut line = self.line.lock();
        let wakers = line.end_round(&mailboxes, answers, start);
        line.backend = Some(backend);
        if !line.is_open() {
            self.free.notify_one();
        } else if line.is_ready() {
            self.work.notify_one();
        }
        (wakers, news)
    }
}

fn wake(wakers: Vec<Waker>) {
    for waker in wakers {
        contain(|| waker.wake());
    }
}
