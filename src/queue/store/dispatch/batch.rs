//! A batch: the steps that one queue brings to a round. All their claims become one, so that one budget
//! of bytes holds for them, and 200 receivers cost a server what one does.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{iter, mem};

use super::backend::Answered;
use crate::queue::store::{Answer, Look, Step};
use crate::queue::types::{MAX_BATCH, MAX_STEP_BYTES, QueueError, StoreErrorKind};
use crate::sync::Mutex;

const MAX_STEPS: usize = 1024;

/// Where an answer is left for its caller. Unlike with a channel, the caller is woken later, when
/// the round is over, and a claim that nobody wants is known to be so before the next.
pub(super) enum Mailbox {
    Empty(Option<Waker>),
    Full(Answered),
    /// The caller has the answer, or has gone.
    Closed,
}

pub(super) struct Sender {
    pub(super) mailbox: Arc<Mutex<Mailbox>>,
    pub(super) since: Instant,
}

pub(super) struct Batch {
    pub(super) steps: Vec<Step>,
    /// For each step. The merged claim has none.
    senders: Vec<Option<Sender>>,
    /// With how many messages each wants.
    claimants: Vec<(Sender, usize)>,
    pub(super) deadline: Instant,
    /// When it first went out, on the wheel's clock.
    pub(super) asked: Option<Instant>,
    pub(super) is_repeat: bool,
}

pub(super) fn no_answer() -> QueueError {
    QueueError::store(StoreErrorKind::Other, "the store gave no answer")
}

/// Whether it is a step on the whole queue, which works off any backlog first.
pub(super) fn may_take_a_slice(step: &Step) -> bool {
    matches!(
        step,
        Step::Stats
            | Step::List { .. }
            | Step::Purge { .. }
            | Step::Groups { .. }
            | Step::History { of: None, .. }
            | Step::Import { .. }
    )
}

impl Batch {
    /// Takes the steps at the head that have about the same deadline. Their time counts from `start`.
    pub(super) fn take(
        waiting: &mut VecDeque<(Step, Sender)>,
        start: Instant,
        timeout: Duration,
    ) -> Self {
        let (mut steps, mut senders, mut claimants) = (Vec::new(), Vec::new(), Vec::new());
        let takes_slices = waiting.front().is_some_and(|(first, _)| may_take_a_slice(first));
        let (mut bytes, mut claim_at) = (0, 0);
        while steps.len() + claimants.len() < MAX_STEPS && bytes < MAX_STEP_BYTES {
            let Some((step, sender)) = waiting.pop_front() else { break };
            // Steps that have waited out one slice of a backlog are not made to wait for the next.
            if may_take_a_slice(&step) && !takes_slices || sender.since > start + timeout / 10 {
                waiting.push_front((step, sender));
                break;
            }
            match step {
                Step::Claim { .. } if !matches!(*sender.mailbox.lock(), Mailbox::Empty(_)) => {}
                Step::Claim { max } => {
                    // The merged claim takes the place of the last, so it follows what each claimant did before.
                    claim_at = steps.len();
                    claimants.push((sender, max));
                }
                step => {
                    bytes += step.bytes();
                    steps.push(step);
                    senders.push(Some(sender));
                }
            }
        }
        if !claimants.is_empty() {
            let max = claimants.iter().map(|(_, max)| max).sum::<usize>().min(MAX_BATCH);
            steps.insert(claim_at, Step::Claim { max });
            senders.insert(claim_at, None);
        }
        Self { steps, senders, claimants, deadline: start + timeout, asked: None, is_repeat: false }
    }

    pub(super) fn claims(&self) -> bool {
        !self.claimants.is_empty()
    }

    /// Gives each sender its answer. Returns the newcomers' steps for which room is still being made.
    pub(super) fn deal(
        &mut self,
        answers: Vec<Answered>,
        mut give: impl FnMut(Sender, Answered),
    ) -> Vec<(Step, Sender)> {
        let answers = answers.into_iter().chain(iter::repeat_with(|| Err(no_answer())));
        let mut undone = Vec::new();
        for ((step, sender), answer) in
            self.steps.iter_mut().zip(self.senders.drain(..)).zip(answers)
        {
            match (sender, answer) {
                (Some(sender), Ok(Answer::Behind)) if step.newcomers() > 0 => {
                    undone.push((mem::replace(step, Step::Stats), sender));
                }
                (Some(sender), answer) => give(sender, answer),
                (None, merged) => {
                    let mut share = shares(merged, self.asked);
                    self.claimants.drain(..).for_each(|(sender, max)| give(sender, share(max)));
                }
            }
        }
        undone
    }
}

/// Deals out what a claim found, to each claimant up to the number that it asked for.
fn shares(mut merged: Answered, asked: Option<Instant>) -> impl FnMut(usize) -> Answered {
    let mut found = match &mut merged {
        Ok(Answer::Found(look)) => mem::take(&mut look.found).into_iter(),
        _ => Default::default(),
    };
    move |max| match &mut merged {
        Ok(Answer::Found(look)) => Ok(Answer::Found(Look {
            unplanned: mem::take(&mut look.unplanned),
            asked: look.asked.or(asked),
            ..Look::new(found.by_ref().take(max).collect(), look.now, look.next)
        })),
        Err(error) => Err(error.clone()),
        _ => Err(no_answer()),
    }
}
