//! Taking a batch of requests to a server. It goes in runs: each is one round trip and one atomic change.

use std::time::{Duration, Instant};

use crate::queue::rules::admit::{Clash, Draft, Intent};
use crate::queue::rules::life::Event;
use crate::queue::store::dispatch::{Request, Response};
use crate::queue::store::server::rules;
use crate::queue::store::{Act, Answer, Pile, Step, Target};
use crate::queue::types::{MAX_BATCH, MAX_STEP_BYTES, MessageId, QueueError, Receipt, Replaced};

/// The most work in one run, counted in messages. It bounds how long a run holds up other clients.
const MAX_WORK: usize = 2 * MAX_BATCH;

fn work(request: &Request) -> usize {
    match request {
        Request::Insert(drafts) => drafts.len() + request.bytes() / (MAX_STEP_BYTES / MAX_BATCH),
        Request::Step(Step::Claim { max: count } | Step::List { limit: count, .. }) => *count,
        Request::Step(Step::Purge { .. }) => MAX_WORK,
        Request::Step(_) => 1,
    }
}

/// The requests that the next run takes: at least one.
fn next_run(requests: &[Request]) -> &[Request] {
    let mut total = 0;
    let fitting = requests.iter().take_while(|request| {
        total += work(request);
        total <= MAX_WORK
    });
    &requests[..fitting.count().max(1)]
}

/// Hands `send` one run after another. The first has until `deadline`, and each later one `timeout`.
pub(super) fn each(
    requests: &[Request],
    mut deadline: Instant,
    timeout: Duration,
    mut send: impl FnMut(&[Request], Instant) -> Result<Vec<Response>, QueueError>,
) -> Vec<Response> {
    let mut responses = Vec::with_capacity(requests.len());
    while let Some(left @ [_, ..]) = requests.get(responses.len()..) {
        let run = next_run(left);
        match send(run, deadline) {
            Ok(more) => responses.extend(more),
            Err(error) => {
                let failed = if error.is_unreachable() { left } else { run };
                responses.extend(failed.iter().map(|_| Response::Failed(error.clone())));
            }
        }
        deadline = Instant::now() + timeout;
    }
    responses
}

/// The pause before connecting again, after this many failures in a row: none, then up to 1 s.
pub(super) fn pause(failures: u32) -> Duration {
    let millis = ((10u64 << failures.saturating_sub(1).min(7)) - 10).min(1000);
    Duration::from_millis(fastrand::u64(millis / 2..=millis))
}

/// What a server does in one go within a run.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    /// Neighbouring inserts, all with one [`intent`].
    Inserts(&'a [Request]),
    /// Neighbouring acknowledgements.
    Acks(&'a [Request]),
    Step(&'a Step),
    /// Asks whether the queue exists. With `true`, creates it if it does not.
    Open(bool),
}

/// Groups a run's requests, because a server handles many messages at once faster than each alone.
pub(super) fn parts(run: &[Request]) -> Vec<Part<'_>> {
    let alike = |a: &Request, b: &Request| match (intent(a), intent(b)) {
        (Some(Intent::Send), Some(Intent::Send)) => true,
        (Some(Intent::Replace), Some(Intent::Replace)) => true,
        _ => ack(a).and(ack(b)).is_some(),
    };
    let parts = run.chunk_by(alike).map(|requests| match &requests[0] {
        Request::Insert(_) => Part::Inserts(requests),
        first if ack(first).is_some() => Part::Acks(requests),
        Request::Step(step) => Part::Step(step),
    });
    parts.collect()
}

/// The messages of one request come from one call, and so have one intent.
pub(super) fn intent(request: &Request) -> Option<&Intent> {
    drafts(request).first().map(|draft| &draft.terms.intent)
}

pub(super) fn drafts(request: &Request) -> &[Draft<Vec<u8>>] {
    match request {
        Request::Insert(drafts) => drafts,
        Request::Step(_) => &[],
    }
}

/// The id and the receipt of an acknowledgement.
pub(super) fn ack(request: &Request) -> Option<(u64, Receipt)> {
    match request {
        Request::Step(Step::Act(Act {
            target: Target::Id(id),
            event: Event::Ack,
            receipt,
            ..
        })) => Some((id.serial, (*receipt)?)),
        _ => None,
    }
}

pub(super) fn pile_name(pile: Pile) -> &'static str {
    match pile {
        Pile::Waiting => "waiting",
        Pile::Leased => "leased",
        Pile::Series => "series",
        Pile::Dead => "dead",
    }
}

/// The result of a send that was not simply added. `verdict` is the letter of a clash with the key's
/// holder, `other`; any other letter means a full queue. `new` is the id that the message was to have.
pub(super) fn verdict_on(
    verdict: &str,
    new: Option<MessageId>,
    other: Option<MessageId>,
) -> Result<Replaced, QueueError> {
    let (Some(clash), Some(new), Some(other)) = (rules::clash(verdict), new, other) else {
        return Err(QueueError::Full);
    };
    match clash.refusal(other) {
        Some(refusal) => Err(refusal),
        None if clash == Clash::Replace => Ok(Replaced { id: new, previous: Some(other) }),
        None => Ok(Replaced { id: other, previous: None }),
    }
}

/// Whether the caller may now go to sleep, and so needs notifications.
pub(super) fn may_wait((request, response): (&Request, &Response)) -> bool {
    let waits =
        matches!(request, Request::Step(Step::Claim { .. } | Step::List { pile: Pile::Dead, .. }));
    waits
        && matches!(response, Response::Answered(Answer::Found(look)) if !look.next.wait.is_zero())
}
