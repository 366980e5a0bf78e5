//! The rules as data, for a store that must decide on its server.

use std::sync::Arc;
use std::time::Duration;

use crate::Backoff;
use crate::queue::rules::admit::{Clash, Holder, Intent, NewSeries};
use crate::queue::rules::life::{Effect, Rule, Standing};
use crate::queue::types::time::{self, Millis, NEVER};
use crate::queue::types::{Due, Receipt};

const STANDINGS: [(Standing, char); 4] = [
    (Standing::Waiting, 'W'),
    (Standing::Unplanned, 'U'),
    (Standing::Held, 'H'),
    (Standing::InFlight, 'F'),
];

const CLASHES: [(Clash, char); 5] = [
    (Clash::Duplicate, 'd'),
    (Clash::InFlight, 'f'),
    (Clash::Replace, 'r'),
    (Clash::Refresh, 'p'),
    (Clash::Succeed, 's'),
];

fn letter<T: PartialEq>(letters: &[(T, char)], value: &T) -> Option<char> {
    letters.iter().find(|(known, _)| known == value).map(|&(_, letter)| letter)
}

fn meaning<T: Copy>(letters: &[(T, char)], text: &str) -> Option<T> {
    letters.iter().find(|(_, letter)| text.starts_with(*letter)).map(|&(value, _)| value)
}

pub(super) fn standing(letter: &str) -> Option<Standing> {
    meaning(&STANDINGS, letter)
}

pub(super) fn clash(letter: &str) -> Option<Clash> {
    meaning(&CLASHES, letter)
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
pub(super) struct Order {
    /// A letter for each standing that it applies to.
    pub(super) applies_to: String,
    /// `remove`, `end`, `return`, `refund` (a return that does not count the attempt), `move` or `hold`.
    pub(super) effect: &'static str,
    pub(super) when: Option<When>,
    /// With `end`, for a dead letter.
    pub(super) reason: Option<&'static str>,
}

impl From<Rule> for Order {
    fn from(Rule { applies_to, effect }: Rule) -> Self {
        let (effect, due, reason) = match effect {
            Effect::Remove => ("remove", None, None),
            Effect::End(reason) => ("end", None, reason.map(|reason| reason.name())),
            Effect::Return { due, refund } => (if refund { "refund" } else { "return" }, due, None),
            Effect::Move(due) => ("move", Some(due), None),
            Effect::Hold(span) => ("hold", Some(Due::After(span)), None),
        };
        let applies_to =
            applies_to.iter().filter_map(|standing| letter(&STANDINGS, standing)).collect();
        Self { applies_to, effect, when: due.map(When::from), reason }
    }
}

/// What a send does when its key is taken: one row of six letters for each [`intent_number`].
///
/// The columns are the key's holder: a plain message, an occurrence of the same schedule, and one of
/// another schedule. Each has two columns, for when it waits and for when it is leased.
pub(super) fn clash_tables() -> [String; 3] {
    let series = Arc::new(NewSeries { schedule: "".into(), times: None });
    [Intent::Send, Intent::Replace, Intent::Recur(series)].map(|intent| {
        let holders = [None, Some(true), Some(false)]
            .map(|same_schedule| [false, true].map(|leased| Holder { leased, same_schedule }));
        holders
            .as_flattened()
            .iter()
            .filter_map(|&holder| letter(&CLASHES, &intent.clash(holder)))
            .collect()
    })
}

/// From 1, as Lua and SQL count.
pub(super) fn intent_number(intent: &Intent) -> u8 {
    match intent {
        Intent::Send => 1,
        Intent::Replace => 2,
        Intent::Recur(_) => 3,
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

/// From the system's randomness, by way of std's hash keys. `fastrand` seeds from the uptime and the
/// thread's number, which two processes can share.
pub(super) fn client_id() -> u128 {
    use std::hash::{BuildHasher, RandomState};
    let half = || u128::from(RandomState::new().hash_one(std::process::id()));
    (half() << 64) | half()
}

/// The receipt for the leases that a client takes in its request with this number. Each client counts from
/// its random id, so two are very unlikely to use the same. It fits the 53 bits of a number in Lua.
pub(super) fn receipt(client: u128, serial: u64) -> Receipt {
    (client as u64).wrapping_add(serial) % (1 << 52) + 1
}
