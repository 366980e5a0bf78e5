//! Planning the next occurrence of a series before the present one ends.
//!
//! While a series keeps up, its next slot follows from the last alone. So an acknowledgement takes that along,
//! and the server stores the next occurrence planned, which saves a read and a write. If that slot has passed
//! or the series has changed, the server leaves the occurrence unplanned, as it does without this.

use std::collections::HashMap;
use std::sync::Arc;

use super::bunch::Bunch;
use crate::queue::rules::life::Event;
use crate::queue::rules::slots;
use crate::queue::store::dispatch::Answered;
use crate::queue::store::{Act, Answer, Step};
use crate::queue::types::time::Millis;
use crate::queue::types::{Notes, Series, Status};

/// An occurrence that ends otherwise is not taken out. So at this many, all are forgotten.
const MOST: usize = 16_384;

/// A schedule, and one of its slots.
type Slot = (Arc<str>, Millis);

/// The occurrences that one client has leased, by id.
#[derive(Default)]
pub(super) struct Foresight(HashMap<u64, Slot>);

impl Foresight {
    pub(super) fn note(&mut self, answers: &[Answered]) {
        for answer in answers {
            let Ok(Answer::Found(look)) = answer else { continue };
            for record in &look.found {
                // Only a claim gives a receipt.
                if let (
                    Status::Leased { receipt: 1.., .. },
                    Notes { series: Some(series), slot: Some(slot), .. },
                ) = (record.status, record.notes())
                {
                    if self.0.len() == MOST {
                        self.0.clear();
                    }
                    self.0.insert(record.id.serial, (series.schedule.clone(), *slot));
                }
            }
        }
    }

    /// Gives the acknowledgements of those occurrences their gaps.
    pub(super) fn fill_in(&mut self, bunches: &mut [Bunch<'_>]) {
        if self.0.is_empty() {
            return;
        }
        let mut gaps = HashMap::new();
        for bunch in bunches {
            let Bunch::Alike(members) = bunch else { continue };
            for member in members {
                if matches!(member.step, Step::Act(Act { event: Event::Ack, .. })) {
                    let slot = self.0.remove(&member.id);
                    member.gap =
                        slot.and_then(|slot| *gaps.entry(slot).or_insert_with_key(gap_after));
                }
            }
        }
    }
}

fn gap_after((schedule, slot): &Slot) -> Option<Millis> {
    let series = Series { schedule: schedule.clone(), left: None, ended: Some(*slot), start: None };
    match slots::plan(&Notes { series: Some(series), slot: Some(*slot), ..Notes::NONE }, *slot, 0)?
    {
        Event::Plan(Some(next)) => next.checked_sub(*slot),
        _ => None,
    }
}
