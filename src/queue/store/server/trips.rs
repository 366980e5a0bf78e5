//! Taking a round of steps to a server. It goes in *trips*: each is one call, one reply and one atomic change.

use std::time::{Duration, Instant};

use crate::queue::store::dispatch::Answered;
use crate::queue::store::{Answer, Pile, Step};
use crate::queue::types::{MAX_BATCH, MAX_STEP_BYTES, QueueError};

/// The most work in one trip, counted in messages. It bounds how long a trip holds up other clients.
pub(super) const MAX_WORK: usize = 2 * MAX_BATCH;

pub(super) fn work(step: &Step) -> usize {
    match step {
        Step::Insert(drafts) => drafts.len() + step.bytes() / (MAX_STEP_BYTES / MAX_BATCH),
        Step::Claim { max: count }
        | Step::List { limit: count, .. }
        | Step::Groups { limit: count, .. }
        | Step::History { limit: count, .. } => *count,
        Step::Purge { .. } | Step::Import { .. } => MAX_WORK,
        _ => 1,
    }
}

/// The steps that the next trip takes: at least one.
pub(super) fn next_trip(steps: &[Step], work: fn(&Step) -> usize) -> &[Step] {
    let mut total = 0;
    let fitting = steps.iter().take_while(|step| {
        total += work(step);
        total <= MAX_WORK
    });
    &steps[..fitting.count().max(1)]
}

/// Hands `send` one trip after another. The first has until `deadline`, and each later one `timeout`.
pub(super) fn each(
    steps: &[Step],
    mut deadline: Instant,
    timeout: Duration,
    work: fn(&Step) -> usize,
    mut send: impl FnMut(&[Step], Instant) -> Result<Vec<Answered>, QueueError>,
) -> Vec<Answered> {
    let mut answers = Vec::with_capacity(steps.len());
    while let Some(left @ [_, ..]) = steps.get(answers.len()..) {
        let trip = next_trip(left, work);
        match send(trip, deadline) {
            Ok(more) => answers.extend(more),
            Err(error) => {
                let failed = if error.is_unreachable() { left } else { trip };
                answers.extend(failed.iter().map(|_| Err(error.clone())));
            }
        }
        deadline = Instant::now() + timeout;
    }
    answers
}

/// The pause before connecting again, after this many failures in a row: none, then up to 1 s.
pub(super) fn pause(failures: u32) -> Duration {
    let millis = ((10u64 << failures.saturating_sub(1).min(7)) - 10).min(1000);
    Duration::from_millis(fastrand::u64(millis / 2..=millis))
}

pub(super) fn pile_name(pile: Pile) -> &'static str {
    match pile {
        Pile::Waiting => "waiting",
        Pile::Leased => "leased",
        Pile::Series => "series",
        Pile::Dead => "dead",
    }
}

/// Whether the caller may now go to sleep, and so needs notifications.
pub(super) fn may_wait((step, answer): (&Step, &Answered)) -> bool {
    let waits = matches!(step, Step::Claim { .. } | Step::List { pile: Pile::Dead, .. });
    waits && matches!(answer, Ok(Answer::Found(look)) if !look.next.wait.is_zero())
}
