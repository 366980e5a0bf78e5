//! What the ledger must show, once the queue is drained.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::time::Duration;

use crate::ledger::{Event, Handling, History, Ledger, PLACES, Tie};
use crate::{gates, stage};

/// Its words, and a search for the messages that break it.
type Promise = (&'static str, fn(&Ledger) -> Vec<&History>);

pub const ALWAYS: &[Promise] = &[
    ("Nothing accepted is lost", |ledger| those(ledger, is_lost)),
    ("Nothing is early", |ledger| those(ledger, is_early)),
    ("Nothing is stored twice", |ledger| those(ledger, |it| is_stored_twice(ledger, it))),
    ("No id is given twice", sharing_an_id),
    ("No two leases overlap", |ledger| those(ledger, |it| is_leased_twice(ledger, it))),
    ("What has ended stays away", |ledger| those(ledger, |it| came_back(ledger, it))),
    ("A group keeps to its places", |ledger| gates::crowding(ledger, Tie::Narrow, PLACES)),
    ("A group keeps to its rate", gates::hurrying),
    ("A chain goes one at a time", |ledger| chains(|chain| gates::crowding(ledger, chain, 1))),
    ("A chain keeps its order", |ledger| chains(|chain| gates::overtaking(ledger, chain))),
];

pub const WITHOUT_FAULTS: &[Promise] =
    &[("A clean stop repeats nothing, and spends no attempt", |ledger| those(ledger, is_repeated))];

/// A store keeps whole milliseconds, and a client counts its lease on another clock.
pub const ROUNDING: Duration = Duration::from_millis(3);

pub fn assert_kept(ledger: &Ledger, promises: &[Promise]) {
    let mut report = String::new();
    for (words, search) in promises {
        let broken = search(ledger);
        if !broken.is_empty() {
            writeln!(report, "\"{words}\" is broken by {} messages, such as:", broken.len())
                .unwrap();
            report.extend(broken.iter().take(4).map(ToString::to_string));
        }
    }
    assert!(report.is_empty(), "{report}");
}

fn those(ledger: &Ledger, breaks: impl Fn(&History) -> bool) -> Vec<&History> {
    ledger.histories.values().filter(|history| breaks(history)).collect()
}

fn chains<'a>(search: impl Fn(Tie) -> Vec<&'a History>) -> Vec<&'a History> {
    (0..stage::CLIENTS).map(Tie::Chain).flat_map(search).collect()
}

fn confirmed<'a>(ledger: &'a Ledger, history: &'a History) -> impl Iterator<Item = &'a Handling> {
    history.handlings().filter(|handling| ledger.is_confirmed(handling))
}

fn ids<'a>(ledger: &Ledger, history: &'a History) -> BTreeSet<&'a String> {
    let ids = history.entries.iter().filter_map(|entry| match &entry.event {
        Event::Accepted(id) | Event::Listed(id) => Some(id),
        Event::Handled(handling) if ledger.is_confirmed(handling) => Some(&handling.id),
        _ => None,
    });
    ids.collect()
}

fn is_lost(history: &History) -> bool {
    let may_be_cancelled = history.has(|event| matches!(event, Event::Cancelling))
        && !history.has(|event| matches!(event, Event::NotCancelled));
    history.has(|event| matches!(event, Event::Accepted(_)))
        && !may_be_cancelled
        && !history.has(|event| matches!(event, Event::Listed(_)))
        && !history.handlings().any(|handling| handling.succeeded)
}

fn is_early(history: &History) -> bool {
    history.handlings().any(|handling| handling.began < history.plan.due)
}

fn is_stored_twice(ledger: &Ledger, history: &History) -> bool {
    // A key guards a second send only while the first message lives, which is certain until it is due.
    let accepted = history.first(|event| matches!(event, Event::Accepted(_)));
    let is_unguarded = history.plan.is_keyed
        && !history.plan.stays
        && accepted.is_none_or(|at| at >= history.plan.due);
    let failed = history.entries.iter().filter(|entry| matches!(entry.event, Event::Unsure));
    ids(ledger, history).len() > 1 + if is_unguarded { failed.count() } else { 0 }
}

fn sharing_an_id(ledger: &Ledger) -> Vec<&History> {
    let mut holders = BTreeMap::<_, Vec<_>>::new();
    for history in ledger.histories.values() {
        for id in ids(ledger, history) {
            holders.entry(id).or_default().push(history);
        }
    }
    holders.into_values().filter(|holders| holders.len() > 1).flatten().collect()
}

fn is_leased_twice(ledger: &Ledger, history: &History) -> bool {
    let mut handlings = Vec::from_iter(confirmed(ledger, history));
    handlings.sort_by_key(|handling| (&handling.id, handling.attempt));
    handlings.windows(2).any(|pair| {
        let (first, next) = (pair[0], pair[1]);
        let overlaps = first.held_until.is_some_and(|end| next.began + ROUNDING < end);
        first.id == next.id && (first.attempt == next.attempt || overlaps)
    })
}

fn came_back(ledger: &Ledger, history: &History) -> bool {
    history.entries.iter().any(|entry| match &entry.event {
        Event::Acknowledged(id, attempt) => {
            confirmed(ledger, history).any(|later| later.id == *id && later.attempt > *attempt)
        }
        // Once it is due, a handler may have had it before the cancel.
        Event::Cancelled if entry.at < history.plan.due => history.entries.iter().any(|other| {
            matches!(other.event, Event::Handled(_) | Event::Listed(_)) && other.at > entry.at
        }),
        _ => false,
    })
}

fn is_repeated(history: &History) -> bool {
    let mut attempts = Vec::from_iter(history.handlings().map(|handling| handling.attempt));
    attempts.sort();
    let planned: &[u32] = if history.plan.first_attempt_fails { &[1, 2] } else { &[1] };
    !planned.starts_with(&attempts)
}
