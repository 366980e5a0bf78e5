//! What the script does in one go within a trip. It handles many messages at once faster than each alone.

use std::mem::discriminant;
use std::slice;

use crate::queue::rules::life::Event;
use crate::queue::store::{Act, Step, Target};
use crate::queue::types::Receipt;
use crate::queue::types::time::Millis;

/// Each slice has neighbouring steps of one kind.
#[derive(Clone, Copy)]
pub(super) enum Bundle<'a> {
    Inserts(&'a [Step]),
    Acks(&'a [Step]),
    Plans(&'a [Step]),
    /// By id.
    Gets(&'a [Step]),
    Resends(&'a [Step]),
    /// Any other.
    Step(&'a Step),
    /// Asks whether the queue exists. With `true`, creates it if it does not.
    Open(bool),
}

impl<'a> Bundle<'a> {
    pub(super) fn all(trip: &'a [Step]) -> Vec<Self> {
        let alike = |a, b| match [a, b].map(|step| Self::of(slice::from_ref(step))) {
            [Self::Step(_), _] => false,
            [a, b] => discriminant(&a) == discriminant(&b),
        };
        let (mut all, mut rest) = (Vec::new(), trip);
        while let Some(first) = rest.first() {
            let count = 1 + rest[1..].iter().take_while(|&step| alike(first, step)).count();
            all.push(Self::of(&rest[..count]));
            rest = &rest[count..];
        }
        all
    }

    fn of(steps: &'a [Step]) -> Self {
        match &steps[0] {
            Step::Insert(_) => Self::Inserts(steps),
            Step::Get(Target::Id(_)) => Self::Gets(steps),
            Step::Resend(_) => Self::Resends(steps),
            step if ack(step).is_some() => Self::Acks(steps),
            step if plan(step).is_some() => Self::Plans(steps),
            step => Self::Step(step),
        }
    }

    pub(super) fn steps(self) -> &'a [Step] {
        match self {
            Self::Inserts(steps)
            | Self::Acks(steps)
            | Self::Plans(steps)
            | Self::Gets(steps)
            | Self::Resends(steps) => steps,
            Self::Step(step) => slice::from_ref(step),
            Self::Open(_) => &[],
        }
    }

    /// How many ids its newcomers take.
    pub(super) fn newcomers(self) -> usize {
        match self {
            Self::Step(Step::Import { records, .. }) => records.len(),
            _ => self.steps().iter().map(Step::newcomers).sum(),
        }
    }

    /// Whether it fails unless the replicas have the trip. A claim does not: a lost lease costs only a second
    /// delivery, but a failed claim would hold up a message that no handler has seen.
    pub(super) fn needs_replicas(self) -> bool {
        !matches!(
            self.steps().first(),
            Some(
                Step::Claim { .. }
                    | Step::Get(_)
                    | Step::List { .. }
                    | Step::Stats
                    | Step::Groups { .. }
                    | Step::History { .. }
                    | Step::Attend { .. }
                    | Step::Consumers
            )
        )
    }
}

/// The id and the receipt of an acknowledgement.
pub(super) fn ack(step: &Step) -> Option<(u64, Receipt)> {
    match *step {
        Step::Act(Act { target: Target::Id(id), event: Event::Ack, receipt, .. }) => {
            Some((id.serial, receipt?))
        }
        _ => None,
    }
}

/// The id of an occurrence that is planned, and its slot.
pub(super) fn plan(step: &Step) -> Option<(u64, Millis)> {
    match *step {
        Step::Act(Act { target: Target::Id(id), event: Event::Plan(Some(slot)), .. }) => {
            Some((id.serial, slot))
        }
        _ => None,
    }
}
