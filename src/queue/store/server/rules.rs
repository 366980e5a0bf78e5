//! The rules as data, for a store that must decide on its server.

use std::time::Duration;

use crate::Backoff;
use crate::queue::rules::admit::{Clash, Holder, Intent};
use crate::queue::rules::life::{Effect, Rule, Standing};
use crate::queue::rules::random_id;
use crate::queue::types::time::{self, Millis, NEVER};
use crate::queue::types::{Due, MessageId, QueueError, Receipt, Replaced};

const STANDINGS: [(Standing, &str); 4] = [
    (Standing::Waiting, "waiting"),
    (Standing::Unplanned, "unplanned"),
    (Standing::Held, "held"),
    (Standing::InFlight, "in_flight"),
];

const CLASHES: [(Clash, &str); 6] = [
    (Clash::Duplicate, "duplicate"),
    (Clash::InFlight, "in_flight"),
    (Clash::Replace, "replace"),
    (Clash::Displace, "displace"),
    (Clash::Refresh, "refresh"),
    (Clash::Succeed, "succeed"),
];

const HOLDERS: [(Holder, &str); 6] = [
    (Holder { leased: false, same_schedule: None }, "waiting_single"),
    (Holder { leased: true, same_schedule: None }, "leased_single"),
    (Holder { leased: false, same_schedule: Some(true) }, "waiting_same_series"),
    (Holder { leased: true, same_schedule: Some(true) }, "leased_same_series"),
    (Holder { leased: false, same_schedule: Some(false) }, "waiting_other_series"),
    (Holder { leased: true, same_schedule: Some(false) }, "leased_other_series"),
];

fn name<T: PartialEq>(names: &[(T, &'static str)], value: &T) -> &'static str {
    names.iter().find(|(known, _)| known == value).map_or("", |&(_, name)| name)
}

fn meaning<T: Copy>(names: &[(T, &str)], name: &str) -> Option<T> {
    names.iter().find(|&&(_, known)| known == name).map(|&(value, _)| value)
}

pub(super) fn standing(name: &str) -> Option<Standing> {
    meaning(&STANDINGS, name)
}

/// What a taken key does, for each kind of holder.
pub(super) fn clashes(intent: &Intent) -> [(&'static str, &'static str); 6] {
    HOLDERS.map(|(holder, kind)| (kind, name(&CLASHES, &intent.clash(holder))))
}

/// The result of a send that was not simply added. `verdict` names a clash with the key's holder, `other`,
/// or else a full queue. `new` is the id that the message was to have.
pub(super) fn verdict_on(
    verdict: &str,
    new: Option<MessageId>,
    other: Option<MessageId>,
) -> Result<Replaced, QueueError> {
    let (Some(clash), Some(new), Some(other)) = (meaning(&CLASHES, verdict), new, other) else {
        return Err(QueueError::Full);
    };
    match clash.refusal(other) {
        Some(refusal) => Err(refusal),
        None if clash == Clash::Replace => Ok(Replaced { id: new, previous: Some(other) }),
        None if clash == Clash::Displace => Ok(Replaced { id: new, previous: None }),
        None => Ok(Replaced { id: other, previous: None }),
    }
}

/// A time that the server works out on its own clock.
#[derive(Clone, Copy, Debug)]
pub(super) struct When {
    pub(super) absolute: bool,
    /// A delay keeps its fraction: the server rounds up once it has added its clock.
    pub(super) millis: f64,
}

impl From<Due> for When {
    fn from(due: Due) -> Self {
        match due {
            Due::After(delay) => Self { absolute: false, millis: millis(delay) },
            Due::At(wall) => {
                Self { absolute: true, millis: time::ceil(time::since_epoch(wall)) as f64 }
            }
        }
    }
}

pub(super) fn millis(span: Duration) -> f64 {
    (span.as_nanos().div_ceil(1000) as f64 / 1000.0).min(NEVER as f64)
}

/// A [`Rule`], flattened.
#[derive(Debug)]
pub(super) struct FlatRule {
    pub(super) applies_to: Vec<&'static str>,
    /// `remove`, `end`, `return`, `refund` (a return that does not count the attempt), `move` or `hold`.
    pub(super) effect: &'static str,
    pub(super) when: Option<When>,
    /// With `end`, for a dead letter.
    pub(super) reason: Option<&'static str>,
}

impl From<Rule> for FlatRule {
    fn from(Rule { applies_to, effect }: Rule) -> Self {
        let (effect, due, reason) = match effect {
            Effect::Remove => ("remove", None, None),
            Effect::End(reason) => ("end", None, reason.map(|reason| reason.name())),
            Effect::Return { due, refund } => (if refund { "refund" } else { "return" }, due, None),
            Effect::Move(due) => ("move", Some(due), None),
            Effect::Hold(span) => ("hold", Some(Due::After(span)), None),
        };
        let applies_to = applies_to.iter().map(|standing| name(&STANDINGS, standing)).collect();
        Self { applies_to, effect, when: due.map(When::from), reason }
    }
}

/// A backoff, from which a server works out what the lapse of a lease will do. On the last of the
/// `attempts` the message dies. Before that it gets its attempt's wait, less a random part of up to
/// `jitter`.
#[derive(Debug)]
pub(super) struct Ladder {
    pub(super) attempts: u32,
    pub(super) jitter: f64,
    /// The last wait also holds for all later attempts.
    pub(super) waits: Vec<Millis>,
}

impl From<&Backoff> for Ladder {
    fn from(backoff: &Backoff) -> Self {
        let (distinct, jitter) = backoff.shape();
        let waits = (1..=distinct).filter_map(|level| backoff.level(level).ok().map(time::ceil));
        let mut waits: Vec<_> = waits.collect();
        while matches!(waits[..], [.., a, b] if a == b) {
            waits.pop();
        }
        Self { attempts: backoff.attempts(), jitter, waits }
    }
}

pub(super) fn client_id() -> u128 {
    (u128::from(random_id()) << 64) | u128::from(random_id())
}

/// The receipt for the leases that a client takes in its trip with this number. Each client counts from
/// its random id, so two are very unlikely to use the same. It fits the 53 bits of a number in Lua.
pub(super) fn receipt(client: u128, serial: u64) -> Receipt {
    (client as u64).wrapping_add(serial) % (1 << 52) + 1
}
