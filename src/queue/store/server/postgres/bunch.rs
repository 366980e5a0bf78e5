//! Which steps the server takes together. A statement on many rows costs little more than one on a
//! single row.

use std::collections::HashSet;
use std::mem::discriminant;

use crate::queue::rules::admit::Intent;
use crate::queue::rules::life::{Effect, Event};
use crate::queue::store::{Act, Step, Target};
use crate::queue::types::time::Millis;

/// What becomes one `private.step`.
pub(super) enum Bunch<'a> {
    /// Neighbouring inserts, all with one [`intent`].
    Inserts(&'a [Step]),
    /// Neighbouring steps of one kind. No id comes twice, and acts are sorted by id.
    Alike(Vec<Member<'a>>),
    Step(&'a Step),
    Open(bool),
}

pub(super) struct Member<'a> {
    /// The message that it names.
    pub(super) id: u64,
    pub(super) step: &'a Step,
    /// Its place among the bunch's steps as they came.
    pub(super) turn: usize,
    /// What `Foresight` knows of its next slot.
    pub(super) gap: Option<Millis>,
}

pub(super) fn bunches<'a>(trip: &'a [Step]) -> Vec<Bunch<'a>> {
    let (mut bunches, mut ids) = (Vec::new(), HashSet::new());
    let mut add = |bunches: &mut Vec<Bunch<'a>>, step: &'a Step| {
        let Some(id) = named_id(step) else { return bunches.push(Bunch::Step(step)) };
        match bunches.last_mut() {
            Some(Bunch::Alike(steps)) if are_alike(steps[0].step, step) && ids.insert(id) => {
                steps.push(Member { id, step, turn: steps.len(), gap: None });
            }
            _ => {
                ids.clear();
                ids.insert(id);
                bunches.push(Bunch::Alike(vec![Member { id, step, turn: 0, gap: None }]));
            }
        }
    };
    for steps in trip.chunk_by(are_alike_inserts) {
        match &steps[0] {
            Step::Insert(_) => bunches.push(Bunch::Inserts(steps)),
            step => add(&mut bunches, step),
        }
    }
    for bunch in &mut bunches {
        match bunch {
            Bunch::Alike(steps) if steps.len() == 1 && !is_ack(steps[0].step) => {
                *bunch = Bunch::Step(steps[0].step);
            }
            Bunch::Alike(steps) if matches!(steps[0].step, Step::Act(_)) => {
                steps.sort_unstable_by_key(|member| member.id);
            }
            _ => {}
        }
    }
    bunches
}

/// The messages of one step come from one call, and so have one intent.
pub(super) fn intent(step: &Step) -> Option<&Intent> {
    step.drafts().first().map(|draft| &draft.terms.intent)
}

fn are_alike_inserts(a: &Step, b: &Step) -> bool {
    matches!(
        (intent(a), intent(b)),
        (Some(Intent::Send), Some(Intent::Send))
            | (Some(Intent::Replace), Some(Intent::Replace))
            | (Some(Intent::Debounce), Some(Intent::Debounce))
    )
}

fn is_ack(step: &Step) -> bool {
    matches!(step, Step::Act(Act { event: Event::Ack, .. }))
}

/// `None` for a step that goes alone. Deaths do, because their order shows.
fn named_id(step: &Step) -> Option<u64> {
    match step {
        Step::Act(act) if matches!(act.event.rule().effect, Effect::End(_)) && !is_ack(step) => {
            None
        }
        Step::Act(Act { target: Target::Id(id), .. })
        | Step::Get(Target::Id(id))
        | Step::Resend(id) => Some(id.serial),
        _ => None,
    }
}

/// Whether they differ only in their messages, receipts and times.
fn are_alike(a: &Step, b: &Step) -> bool {
    let kind = |act: &Act| (discriminant(&act.event), discriminant(&act.event.rule().effect));
    match (a, b) {
        (Step::Act(a), Step::Act(b)) => kind(a) == kind(b) && a.error == b.error,
        _ => discriminant(a) == discriminant(b),
    }
}
