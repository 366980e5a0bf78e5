//! Brings the steps of many callers to one [`Backend`], in order and in rounds.
//!
//! Steps wait in a line. Whoever takes the backend out of the line runs all that waits, as one
//! round, and puts it back; steps that arrive meanwhile make the next round. A blocking caller who
//! finds the backend free runs the round itself, which spares a lone caller two thread switches. All
//! other work falls to the queue's own thread, which is called whenever steps wait and nobody has
//! the backend.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{mem, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::backend::{Answered, Backend};
use super::round;
use crate::Wheel;
use crate::queue::rules::life::Event;
use crate::queue::store::{Act, Answer, Lobbies, News, Step};
use crate::queue::types::{MAX_STEP_BYTES, QueueError};
use crate::wheel::contain;

/// The most steps in a round.
const MAX_STEPS: usize = 1024;

/// The longest that a round waits for the callers of the one before it.
const MAX_GATHER: Duration = Duration::from_micros(200);

/// Where an answer is left for its caller. Unlike with a channel, the caller is woken later, when
/// the backend is free, and a claim that nobody wants is known to be so before the next round.
pub(super) type Mailbox = Arc<Mutex<Post>>;

pub(super) enum Post {
    Awaited(Option<Waker>),
    Arrived(Answered),
    /// The caller has the answer, or has gone.
    Unwanted,
}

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

struct Line {
    waiting: VecDeque<Waiting>,
    /// `None` while a round runs, and once the store is shut.
    backend: Option<Box<dyn Backend>>,
    /// How many steps the next round may hope for, and until when.
    expected: Option<(usize, Instant)>,
    /// When the backend was last reached.
    reached: Instant,
    /// Why it has not been since.
    outage: Option<QueueError>,
    phase: Phase,
}

struct Waiting {
    step: Step,
    mailbox: Mailbox,
    since: Instant,
}

enum Phase {
    Open,
    /// No caller's step is taken. `shut` finishes those in the line.
    Draining,
    /// The queue's thread has these to wake, and then ends.
    Shut(Vec<Waker>),
}

impl Dispatcher {
    pub(super) fn start(
        backend: Box<dyn Backend>,
        wheel: Wheel,
        lobbies: Lobbies,
        timeout: Duration,
    ) -> Result<Arc<Self>, QueueError> {
        let line = Mutex::new(Line {
            waiting: VecDeque::new(),
            backend: Some(backend),
            expected: None,
            reached: Instant::now(),
            outage: None,
            phase: Phase::Open,
        });
        let (work, free) = (Condvar::new(), Condvar::new());
        let dispatcher = Arc::new(Self { line, work, free, wheel, lobbies, timeout });
        let server = dispatcher.clone();
        let thread = thread::Builder::new().name("tickwheel-store".into());
        thread.spawn(move || server.serve()).map_err(QueueError::no_thread)?;
        Ok(dispatcher)
    }

    /// Puts a step in the line, without starting it.
    pub(super) fn submit(&self, step: Step) -> Mailbox {
        let (mailbox, since) = (Arc::new(Mutex::new(Post::Awaited(None))), Instant::now());
        let mut line = self.line.lock();
        if matches!(line.phase, Phase::Open) {
            line.waiting.push_back(Waiting { step, mailbox: mailbox.clone(), since });
        } else {
            *mailbox.lock() = Post::Arrived(Err(QueueError::Closed));
        }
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
        if line.backend.is_some() && !line.waiting.is_empty() {
            self.work.notify_one();
        }
    }

    /// Finishes the line and drops the backend. That is done here and not by the queue's thread,
    /// which may be in a waker that needs a lock of this one's. For the same reason it wakes nobody.
    pub(super) fn shut(&self) {
        let mut wakers = Vec::new();
        let mut line = self.line.lock();
        line.phase = Phase::Draining;
        while line.backend.is_none() || !line.waiting.is_empty() {
            if line.backend.is_none() {
                self.free.wait(&mut line);
            } else {
                wakers.append(&mut self.run_round(line).0);
                line = self.line.lock();
            }
        }
        let backend = line.backend.take();
        line.phase = Phase::Shut(wakers);
        drop(line);
        drop(backend);
        self.work.notify_one();
    }

    fn serve(&self) {
        let mut line = self.line.lock();
        loop {
            if let Phase::Shut(wakers) = &mut line.phase {
                let wakers = mem::take(wakers);
                drop(line);
                return wake(wakers);
            } else if line.backend.is_some() && !line.waiting.is_empty() {
                MutexGuard::unlocked(&mut line, || self.run_here());
            } else {
                self.work.wait(&mut line);
            }
        }
    }

    /// Returns whom to wake, and what to announce.
    fn run_round(&self, mut line: MutexGuard<'_, Line>) -> (Vec<Waker>, News) {
        let (mut wakers, mut news) = (Vec::new(), News::NONE);
        let Some(mut backend) = line.backend.take() else { return (wakers, news) };
        if let Some((steps, until)) = line.expected.take() {
            while line.waiting.len() < steps && Instant::now() < until {
                MutexGuard::unlocked(&mut line, thread::yield_now);
            }
        }
        let (steps, mailboxes, deadline) = line.take_round(self.timeout);
        let start = Instant::now();
        let too_late = line.outage.clone().filter(|_| deadline <= start);
        drop(line);

        let answers = match too_late {
            Some(outage) => steps.iter().map(|_| Err(outage.clone())).collect(),
            None if steps.is_empty() => Vec::new(),
            None => round::run(&mut *backend, steps, &mut news, deadline, &self.wheel),
        };
        let outage = answers.last().map(|last| outage(last).cloned());

        let mut line = self.line.lock();
        for (mailbox, mut answer) in mailboxes.iter().zip(answers) {
            let mut post = mailbox.lock();
            if let Post::Awaited(waker) = &mut *post {
                wakers.extend(waker.take());
                // Once the store is shut, its caller could neither settle nor release what it claimed.
                if is_claimed(&answer) && !matches!(line.phase, Phase::Open) {
                    line.take_back(Some(mem::replace(&mut answer, Err(QueueError::Closed))));
                }
                *post = Post::Arrived(answer);
            } else {
                line.take_back(Some(answer));
            }
        }
        let end = Instant::now();
        if let Some(outage) = outage {
            line.reached = if outage.is_none() { end } else { line.reached };
            line.outage = outage;
        }
        // The callers just answered often call again at once, so the next round waits briefly for them.
        // Otherwise they would split into two groups that commit in turn.
        let until = end + ((end - start) / 2).min(MAX_GATHER);
        line.expected = Some((line.waiting.len() + wakers.len(), until));
        line.backend = Some(backend);
        if !matches!(line.phase, Phase::Open) {
            self.free.notify_one();
        } else if !line.waiting.is_empty() {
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

fn is_claimed(answer: &Answered) -> bool {
    matches!(answer, Ok(Answer::Found(look)) if look.answered.is_some())
}

fn outage(answer: &Answered) -> Option<&QueueError> {
    let error = match answer {
        Ok(Answer::Inserted(results)) => results.last()?.as_ref().err(),
        Err(error) => Some(error),
        Ok(_) => None,
    };
    error.filter(|error| error.is_unreachable())
}

impl Line {
    /// Takes the steps at the head that have about the same deadline, and returns the earliest.
    /// Time in the line counts only while the backend is out of reach.
    fn take_round(&mut self, timeout: Duration) -> (Vec<Step>, Vec<Mailbox>, Instant) {
        let first =
            self.waiting.front().map_or(self.reached, |first| first.since.max(self.reached));
        let (mut steps, mut mailboxes, mut bytes) = (Vec::new(), Vec::new(), 0);
        while steps.len() < MAX_STEPS && bytes < MAX_STEP_BYTES {
            let Some(next) = self.waiting.pop_front() else { break };
            // Calls that have waited out one slice of a backlog are not made to wait for the next.
            let would_delay = round::may_take_a_slice(&next.step)
                && steps.first().is_some_and(|first| !round::may_take_a_slice(first));
            if would_delay || next.since > first + timeout / 10 {
                self.waiting.push_front(next);
                break;
            }
            let is_claim = round::claim_size(&next.step).is_some();
            if !is_claim || matches!(*next.mailbox.lock(), Post::Awaited(_)) {
                bytes += next.step.bytes();
                steps.push(next.step);
                mailboxes.push(next.mailbox);
            }
        }
        (steps, mailboxes, first + timeout)
    }

    /// Releases the messages of a claim whose caller has gone.
    fn take_back(&mut self, unread: Option<Answered>) {
        let Some(Ok(Answer::Found(look))) = unread.filter(is_claimed) else {
            return;
        };
        for record in &look.found {
            self.waiting.push_front(Waiting {
                step: Step::Act(Act::on_lease(record, Event::Release, None)),
                mailbox: Arc::new(Mutex::new(Post::Unwanted)),
                since: self.waiting.front().map_or_else(Instant::now, |first| first.since),
            });
        }
    }
}
