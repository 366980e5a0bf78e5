//! A round: the requests that a backend is handed at once. All their claims become one, so that one
//! budget of bytes holds for them, and 200 receivers cost a server what one does.

use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;
use std::{iter, mem};

use super::backend::{Backend, Request, Response};
use crate::Wheel;
use crate::queue::store::{Answer, Look, News, Step};
use crate::queue::types::{MAX_BATCH, QueueError, StoreErrorKind};

pub(super) fn no_answer() -> QueueError {
    QueueError::store(StoreErrorKind::Other, "the store gave no answer")
}

pub(super) fn claim_size(request: &Request) -> Option<usize> {
    match request {
        Request::Step(Step::Claim { max }) => Some(*max),
        _ => None,
    }
}

/// Whether it is a step on the whole queue, which works off any backlog first.
pub(super) fn may_take_a_slice(request: &Request) -> bool {
    matches!(request, Request::Step(Step::Stats | Step::List { .. } | Step::Purge { .. }))
}

/// Returns a response to each request.
pub(super) fn run(
    backend: &mut dyn Backend,
    mut requests: Vec<Request>,
    news: &mut News,
    deadline: Instant,
    wheel: &Wheel,
) -> Vec<Response> {
    let sizes: Vec<_> = requests.iter().map(claim_size).collect();
    // The merged claim takes the place of the last, so it follows what each claimant did before.
    let last_claim = sizes.iter().rposition(Option::is_some);
    let claims = sizes.iter().flatten().count();
    let merged_at = last_claim.map(|last| {
        let max = sizes.iter().flatten().sum::<usize>().min(MAX_BATCH);
        requests.retain(|request| claim_size(request).is_none());
        requests.insert(last + 1 - claims, Request::Step(Step::Claim { max }));
        last + 1 - claims
    });

    let apply = AssertUnwindSafe(|| backend.apply(&requests, news, deadline));
    let mut responses = panic::catch_unwind(apply).unwrap_or_default();
    responses.resize_with(requests.len(), || Response::Failed(no_answer()));
    let Some(merged_at) = merged_at else { return responses };

    let mut share = shares(responses.remove(merged_at), wheel.now());
    let mut others =
        responses.into_iter().chain(iter::repeat_with(|| Response::Failed(no_answer())));
    sizes.into_iter().filter_map(|size| size.map(&mut share).or_else(|| others.next())).collect()
}

/// Deals out what a claim found, to each claimant up to the number that it asked for.
fn shares(mut merged: Response, answered: Instant) -> impl FnMut(usize) -> Response {
    let mut found = match &mut merged {
        Response::Answered(Answer::Found(look)) => mem::take(&mut look.found).into_iter(),
        _ => Default::default(),
    };
    move |max| match &mut merged {
        Response::Answered(Answer::Found(look)) => Response::Answered(Answer::Found(Look {
            unplanned: mem::take(&mut look.unplanned),
            answered: Some(answered),
            ..Look::new(found.by_ref().take(max).collect(), look.now, look.next)
        })),
        Response::Failed(error) => Response::Failed(error.clone()),
        _ => Response::Failed(no_answer()),
    }
}
