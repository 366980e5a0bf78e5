//! The steps of one open queue that wait for a round, and where their answers go.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::backend::Answered;
use super::batch::{Batch, Mailbox, Sender, may_take_a_slice};
use crate::queue::rules::life::Event;
use crate::queue::store::{Act, Answer, Look, Step};
use crate::queue::types::QueueError;
use crate::sync::{Mutex, now};

/// The most messages that a queue brings to a shared round. Each 4 KiB of payload counts as one more.
const LIGHT: usize = 64;

/// A repeat that takes this long may be what spoilt the shared round, so its queue stays out for a while.
const SLOW_REPEAT: Duration = Duration::from_millis(20);
const TIME_APART: Duration = Duration::from_secs(1);

/// When a backend was last reached, and why it has not been since.
pub(super) struct Contact {
    reached: Instant,
    pub(super) outage: Option<QueueError>,
}

impl Contact {
    pub(super) fn new() -> Self {
        Self { reached: now(), outage: None }
    }

    pub(super) fn note(&mut self, answers: &[Answered], time: Instant) {
        let error = match answers.last() {
            None => return,
            Some(Ok(Answer::Inserted(results))) => results.last().and_then(|it| it.as_ref().err()),
            Some(last) => last.as_ref().err(),
        };
        self.outage = error.filter(|error| error.is_unreachable()).cloned();
        if self.outage.is_none() {
            self.reached = time;
        }
    }
}

pub(super) struct Line {
    waiting: VecDeque<(Step, Sender)>,
    /// What a shared round has left unanswered. It goes before all else.
    unanswered: Option<Batch>,
    pub(super) contact: Contact,
    /// How many messages its last claim found.
    last_found: usize,
    stays_apart_until: Option<Instant>,
    /// Once it is closed, no caller's step is taken.
    pub(super) is_open: bool,
}

impl Line {
    pub(super) fn new() -> Self {
        Self {
            waiting: VecDeque::new(),
            unanswered: None,
            contact: Contact::new(),
            last_found: 0,
            stays_apart_until: None,
            is_open: true,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.waiting.len() + usize::from(self.unanswered.is_some())
    }

    pub(super) fn join(&mut self, step: Step, sender: Sender) {
        self.waiting.push_back((step, sender));
    }

    /// Whether its next batch is likely to be quick, and so may share a round.
    pub(super) fn is_light(&self) -> bool {
        let mut total = 0;
        let fits = |(step, _): &(Step, Sender)| {
            total += match *step {
                Step::Claim { max } => max.min(self.last_found + 1),
                _ if may_take_a_slice(step) || step.drafts().len() > LIGHT => LIGHT + 1,
                _ => step.drafts().len().max(1) + step.bytes() / 4096,
            };
            total <= LIGHT
        };
        let is_troubled = self.contact.outage.is_some() || self.stays_apart_until.is_some();
        self.unanswered.is_none() && !is_troubled && self.waiting.iter().all(fits)
    }

    /// Time in the line counts only while the backend is out of reach, for this queue or for the `store`.
    pub(super) fn take_batch(&mut self, store: &Contact, timeout: Duration) -> Batch {
        self.unanswered.take().unwrap_or_else(|| {
            let reached = if self.contact.outage.is_some() { &self.contact } else { store }.reached;
            let start = self.waiting.front().map_or(reached, |(_, first)| first.since.max(reached));
            Batch::take(&mut self.waiting, start, timeout)
        })
    }

    pub(super) fn repeat(&mut self, mut batch: Batch) {
        batch.is_repeat = true;
        self.unanswered = Some(batch);
    }

    /// Leaves each answer in its mailbox, and adds whom to wake. The round ran from `start` to `end`.
    pub(super) fn deliver(
        &mut self,
        batch: &mut Batch,
        answers: Vec<Answered>,
        (start, end): (Instant, Instant),
        wakers: &mut Vec<Waker>,
    ) {
        self.contact.note(&answers, end);
        self.stays_apart_until = match batch.is_repeat && end - start >= SLOW_REPEAT {
            true => Some(end + TIME_APART),
            false => self.stays_apart_until.filter(|&until| end < until),
        };
        if batch.claims() {
            self.last_found = 0;
        }
        let undone = batch.deal(answers, |sender, mut answer| {
            self.last_found += claimed(&answer).map_or(0, |look| look.found.len());
            let mut mailbox = sender.mailbox.lock();
            let Mailbox::Empty(waker) = &mut *mailbox else { return self.take_back(&answer) };
            wakers.extend(waker.take());
            // Once the queue is shut, its caller could neither settle nor release what it claimed.
            if claimed(&answer).is_some() && !self.is_open {
                self.take_back(&mem::replace(&mut answer, Err(QueueError::Closed)));
            }
            *mailbox = Mailbox::Full(answer);
        });
        // They keep their order, and let a claim or a verdict have the rest of the round.
        for (step, sender) in undone.into_iter().rev() {
            self.waiting.push_front((step, Sender { since: end, ..sender }));
        }
    }

    /// Releases the messages of a claim whose caller has gone.
    pub(super) fn take_back(&mut self, unread: &Answered) {
        for record in claimed(unread).into_iter().flat_map(|look| &look.found) {
            let since = self.waiting.front().map_or_else(now, |(_, first)| first.since);
            let sender = Sender { mailbox: Arc::new(Mutex::new(Mailbox::Closed)), since };
            self.waiting
                .push_front((Step::Act(Act::on_lease(record, Event::Release, None)), sender));
        }
    }
}

fn claimed(answer: &Answered) -> Option<&Look<Vec<u8>>> {
    match answer {
        Ok(Answer::Found(look)) if look.asked.is_some() => Some(look),
        _ => None,
    }
}
