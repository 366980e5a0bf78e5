//! A round: the steps that a backend is handed at once. All their claims become one, so that one
//! budget of bytes holds for them, and 200 receivers cost a server what one does.

use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;
use std::{iter, mem};

use super::backend::{Answered, Backend};
use crate::Wheel;
use crate::queue::store::{Answer, Look, News, Step};
use crate::queue::types::{MAX_BATCH, QueueError, StoreErrorKind};

pub(super) fn no_answer() -> QueueError {
    QueueError::store(StoreErrorKind::Other, "the store gave no answer")
}

pub(super) fn claim_size(step: &Step) -> Option<usize> {
    match step {
        Step::Claim { max } => Some(*max),
        _ => None,
    }
}

/// Whether it is a step on the whole queue, which works off any backlog first.
pub(super) fn may_take_a_slice(step: &Step) -> bool {
    matches!(step, Step::Stats | Step::List { .. } | Step::Purge { .. })
}

/// Returns an answer to each step.
pub(super) fn run(
    backend: &mut dyn Backend,
    mut steps: Vec<Step>,
    news: &mut News,
    deadline: Instant,
    wheel: &Wheel,
) -> Vec<Answered> {
    let sizes: Vec<_> = steps.iter().map(claim_size).collect();
    // The merged claim takes the place of the last, so it follows what each claimant did before.
    let last_claim = sizes.iter().rposition(Option::is_some);
    let claims = sizes.iter().flatten().count();
    let merged_at = last_claim.map(|last| {
        let max = sizes.iter().flatten().sum::<usize>().min(MAX_BATCH);
        steps.retain(|step| claim_size(step).is_none());
        steps.insert(last + 1 - claims, Step::Claim { max });
        last + 1 - claims
    });

    let asked = wheel.now();
    let apply = AssertUnwindSafe(|| backend.apply(&steps, news, deadline));
    let mut answers = panic::catch_unwind(apply).unwrap_or_default();
    answers.resize_with(steps.len(), || Err(no_answer()));
    let Some(merged_at) = merged_at else { return answers };

    let mut share = shares(answers.remove(merged_at), asked);
    let mut others = answers.into_iter().chain(iter::repeat_with(|| Err(no_answer())));
    sizes.into_iter().filter_map(|size| size.map(&mut share).or_else(|| others.next())).collect()
}

/// Deals out what a claim found, to each claimant up to the number that it asked for.
fn shares(mut merged: Answered, asked: Instant) -> impl FnMut(usize) -> Answered {
    let mut found = match &mut merged {
        Ok(Answer::Found(look)) => mem::take(&mut look.found).into_iter(),
        _ => Default::default(),
    };
    move |max| match &mut merged {
        Ok(Answer::Found(look)) => Ok(Answer::Found(Look {
            unplanned: mem::take(&mut look.unplanned),
            asked: Some(asked),
            ..Look::new(found.by_ref().take(max).collect(), look.now, look.next)
        })),
        Err(error) => Err(error.clone()),
        _ => Err(no_answer()),
    }
}
