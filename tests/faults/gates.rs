//! Searches for the messages that have broken a limit or a chain.

use crate::ledger::{Event, GAP, History, Ledger, Tie, Time};
use crate::promises::ROUNDING;

/// A time for which a message was surely leased.
struct Hold<'a> {
    history: &'a History,
    id: &'a str,
    began: Time,
    until: Time,
}

/// In the order in which they began.
fn holds(ledger: &Ledger, tie: Tie) -> Vec<Hold<'_>> {
    let mut all = Vec::new();
    for history in ledger.histories.values().filter(|it| it.plan.tie == Some(tie)) {
        for entry in &history.entries {
            let Event::Handled(handling) = &entry.event else { continue };
            // A client reports before it acknowledges.
            let (began, until) = (handling.began, handling.held_until.min(Some(entry.at)));
            let is_sure = |&until: &Time| ledger.is_confirmed(handling) && began <= until;
            all.extend(until.filter(is_sure).map(|until| Hold {
                history,
                id: &handling.id,
                began,
                until,
            }));
        }
    }
    all.sort_by_key(|hold| hold.began);
    all
}

pub fn crowding(ledger: &Ledger, tie: Tie, places: usize) -> Vec<&History> {
    let (mut open, mut broken) = (Vec::<Hold<'_>>::new(), Vec::new());
    for hold in holds(ledger, tie) {
        open.retain(|other| other.until > hold.began + ROUNDING);
        open.push(hold);
        if open.len() > places {
            broken.extend(open.iter().map(|hold| hold.history));
        }
    }
    broken
}

/// A handler may begin long after its lease did, but no lease begins before its message is made.
pub fn hurrying(ledger: &Ledger) -> Vec<&History> {
    let all = holds(ledger, Tie::Paced);
    let is_hurried = |start: Time| {
        let later = all[all.partition_point(|hold| hold.began < start)..].iter().take(50);
        let newer = later.filter(|hold| hold.history.plan.made >= start);
        (0..).zip(newer).any(|(gaps, hold)| hold.began + ROUNDING < start + gaps * GAP)
    };
    all.iter().map(|hold| hold.history).filter(|history| is_hurried(history.plan.made)).collect()
}

/// Those that were held after one that was made only once they had been accepted.
pub fn overtaking(ledger: &Ledger, chain: Tie) -> Vec<&History> {
    let (mut newest, mut broken) = (None::<&History>, Vec::new());
    for Hold { history, id, .. } in holds(ledger, chain) {
        let accepted = history.first(|event| matches!(event, Event::Accepted(it) if it == id));
        if let Some(newest) = newest.filter(|it| accepted.is_some_and(|at| at < it.plan.made)) {
            broken.extend([history, newest]);
        }
        newest = newest.into_iter().chain([history]).max_by_key(|it| it.plan.made);
    }
    broken
}
