//! The steps that wait for a backend, which of them make a round, and where their answers go.
//!
//! It waits for nothing and wakes nobody: the [dispatcher](super::dispatcher) has its lock and its
//! thread. A mailbox is locked after the line, or alone.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::backend::{Answered, Backend};
use super::round;
use crate::queue::rules::life::Event;
use crate::queue::store::{Act, Answer, Step};
use crate::queue::types::{MAX_STEP_BYTES, QueueError};
use crate::sync::{Mutex, now};

/// The most steps in a round.
const MAX_STEPS: usize = 1024;

/// The longest that a round waits for the callers of the one before it.
const MAX_GATHER: Duration = Duration::from_micros(200);

/// Where an answer is left for its caller. Unlike with a channel, the caller is woken later, when
/// the backend is free, and a claim that nobody wants is known to be so before the next round.
pub(super) enum Mailbox {
    Empty(Option<Waker>),
    Full(Answered),
    /// The caller has the answer, or has gone.
    Closed,
}

pub(super) struct Line {
    waiting: VecDeque<Waiting>,
    /// `None` while a round runs, and once the store is shut.
    pub(super) backend: Option<Box<dyn Backend>>,
    /// How many steps the next round may hope for, and until when.
    expected: (usize, Instant),
    /// When the backend was last reached.
    reached: Instant,
    /// Why it has not been since.
    pub(super) outage: Option<QueueError>,
    pub(super) door: Door,
}

struct Waiting {
    step: Step,
    mailbox: Arc<Mutex<Mailbox>>,
    since: Instant,
}

pub(super) enum Door {
    Open,
    /// No caller's step is taken. `shut` finishes those in the line.
    Closing,
    /// The queue's thread has these to wake, and then ends.
    Shut(Vec<Waker>),
}

impl Line {
    pub(super) fn new(backend: Box<dyn Backend>) -> Self {
        let (waiting, backend, reached) = (VecDeque::new(), Some(backend), now());
        Self { waiting, backend, expected: (0, reached), reached, outage: None, door: Door::Open }
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.door, Door::Open)
    }

    /// Whether steps wait, and nobody has the backend.
    pub(super) fn is_ready(&self) -> bool {
        self.backend.is_some() && !self.waiting.is_empty()
    }

    pub(super) fn join(&mut self, step: Step, mailbox: &Arc<Mutex<Mailbox>>, since: Instant) {
        if self.is_open() {
            self.waiting.push_back(Waiting { step, mailbox: mailbox.clone(), since });
        } else {
            *mailbox.lock() = Mailbox::Full(Err(QueueError::Closed));
        }
    }

    /// The callers just answered often call again at once, so the next round waits briefly for them.
    /// Otherwise they would split into two groups that commit in turn.
    pub(super) fn expects_more(&self) -> bool {
        self.waiting.len() < self.expected.0 && now() < self.expected.1
    }

    /// Takes the steps at the head that have about the same deadline, and returns the earliest.
    /// Time in the line counts only while the backend is out of reach.
    pub(super) fn take_round(
        &mut self,
        timeout: Duration,
    ) -> (Vec<Step>, Vec<Arc<Mutex<Mailbox>>>, Instant) {
        let first =
            self.waiting.front().map_or(self.reached, |first| first.since.max(self.reached));
        let (mut steps, mut mailboxes, mut bytes) = (Vec::new(), Vec::new(), 0);
        while steps.len() < MAX_STEPS && bytes < MAX_STEP_BYTES {
            let Some(next) = self.waiting.pop_front() else { break };
            // Steps that have waited out one slice of a backlog are not made to wait for the next.
            let would_delay = round::may_take_a_slice(&next.step)
                && steps.first().is_some_and(|first| !round::may_take_a_slice(first));
            if would_delay || next.since > first + timeout / 10 {
                self.waiting.push_front(next);
                break;
            }
            let is_claim = round::claim_size(&next.step).is_some();
            if !is_claim || matches!(*next.mailbox.lock(), Mailbox::Empty(_)) {
                bytes += next.step.bytes();
                steps.push(next.step);
                mailboxes.push(next.mailbox);
            }
        }
        (steps, mailboxes, first + timeout)
    }

    /// Leaves each answer of a round that began at `start` in its mailbox, and returns whom to wake.
    pub(super) fn end_round(
        &mut self,
        mailboxes: &[Arc<Mutex<Mailbox>>],
        answers: Vec<Answered>,
        start: Instant,
    ) -> Vec<Waker> {
        let (outage, mut wakers) = (answers.last().map(|last| outage(last).cloned()), Vec::new());
        for (mailbox, mut answer) in mailboxes.iter().zip(answers) {
            let mut mailbox = mailbox.lock();
            if let Mailbox::Empty(waker) = &mut *mailbox {
                wakers.extend(waker.take());
                // Once the store is shut, its caller could neither settle nor release what it claimed.
                if is_claimed(&answer) && !self.is_open() {
                    self.take_back(Some(mem::replace(&mut answer, Err(QueueError::Closed))));
                }
                *mailbox = Mailbox::Full(answer);
            } else {
                self.take_back(Some(answer));
            }
        }
        let end = now();
        if let Some(outage) = outage {
            self.reached = if outage.is_none() { end } else { self.reached };
            self.outage = outage;
        }
        let until = end + ((end - start) / 2).min(MAX_GATHER);
        self.expected = (self.waiting.len() + wakers.len(), until);
        wakers
    }

    /// Releases the messages of a claim whose caller has gone.
    pub(super) fn take_back(&mut self, unread: Option<Answered>) {
        let Some(Ok(Answer::Found(look))) = unread.filter(is_claimed) else {
            return;
        };
        for record in &look.found {
            self.waiting.push_front(Waiting {
                step: Step::Act(Act::on_lease(record, Event::Release, None)),
                mailbox: Arc::new(Mutex::new(Mailbox::Closed)),
                since: self.waiting.front().map_or_else(now, |first| first.since),
            });
        }
    }
}

fn is_claimed(answer: &Answered) -> bool {
    matches!(answer, Ok(Answer::Found(look)) if look.asked.is_some())
}

fn outage(answer: &Answered) -> Option<&QueueError> {
    let error = match answer {
        Ok(Answer::Inserted(results)) => results.last()?.as_ref().err(),
        Err(error) => Some(error),
        Ok(_) => None,
    };
    error.filter(|error| error.is_unreachable())
}
