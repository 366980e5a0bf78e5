//! Steps as the JSON of `private.step`, in `types.sql`.

use std::fmt::{Display, Write};
use std::slice;

use serde_json::{Map, Value, json};

use super::bunch::{self, Bunch, Member};
use super::request::{Drafts, bound, time_or_delay};
use crate::queue::rules::admit::Intent;
use crate::queue::rules::gate::Allowance;
use crate::queue::rules::life::Effect;
use crate::queue::store::server::rules::{self, FlatRule};
use crate::queue::store::server::trips;
use crate::queue::store::{Act, Pile, Scope, Step, Target};
use crate::queue::types::time::NEVER;
use crate::queue::types::{FailedAttempt, Limit, Notes, Record, Status};

/// The most ready messages that one step counts.
const COUNT_SLICE: usize = 100_000;

/// What a user has written goes in as hexadecimal digits, because it may hold NUL.
pub(super) fn bytea(text: &str) -> String {
    text.bytes().fold(String::from("\\x"), |mut digits, byte| {
        let _ = write!(digits, "{byte:02x}");
        digits
    })
}

/// An array as PostgreSQL writes one, which it reads faster than JSON's numbers.
fn array(numbers: impl Iterator<Item = Option<impl Display>>) -> String {
    let mut text = String::from("{");
    for (n, number) in numbers.enumerate() {
        let comma = if n == 0 { "" } else { "," };
        let _ = match number {
            Some(number) => write!(text, "{comma}{number}"),
            None => write!(text, "{comma}NULL"),
        };
    }
    text + "}"
}

/// One object with the fields of several, but for those that are null.
pub(super) fn merged<const N: usize>(objects: [Value; N]) -> Value {
    let fields = objects.into_iter().flat_map(|object| match object {
        Value::Object(fields) => fields,
        _ => Map::new(),
    });
    Value::from_iter(fields.filter(|(_, value)| !value.is_null()))
}

fn target(target: &Target) -> Value {
    match target {
        Target::Id(id) => json!({ "id": id.serial }),
        Target::Key(key) => json!({ "key": bytea(key) }),
    }
}

/// What an act does, but not to which message.
fn event(Act { event, error, .. }: &Act) -> Value {
    let FlatRule { applies_to, effect, when, reason } = event.rule().into();
    let (at, delay) = when.map(time_or_delay).unwrap_or_default();
    let rule = json!({
        "effect": effect,
        "reason": reason,
        "error": error.as_deref().map(bytea),
        "ending": event.ending().map(|ending| ending.name()),
        "fails": event.is_failure(),
        "puts_off": event.puts_off(),
    });
    json!({ "applies_to": applies_to, "rule": merged([rule]), "at": at, "delay": delay })
}

pub(super) fn act(act: &Act) -> Value {
    merged([json!({ "kind": "act", "receipt": act.receipt }), target(&act.target), event(act)])
}

pub(super) fn intent(intent: &Intent) -> Value {
    let clashes = rules::clashes(intent);
    let series = if let Intent::Recur(series) = intent { Some(series) } else { None };
    json!({
        "clashes": Value::from_iter(clashes),
        "only_refuses": matches!(intent, Intent::Send),
        "schedule": series.map(|series| bytea(&series.schedule)),
        "times": series.and_then(|series| series.times),
    })
}

fn pile(kind: &str, pile: Pile, place: (u64, u64)) -> Value {
    json!({ "kind": kind, "pile": trips::pile_name(pile), "place": place })
}

fn alike(steps: &[Member<'_>]) -> Value {
    let ids = json!({ "ids": array(steps.iter().map(|member| Some(member.id))) });
    let range = |kind| json!({ "kind": kind, "first": 1, "last": steps.len() });
    let acts = steps.iter().filter_map(|member| match member.step {
        Step::Act(act) => Some(act),
        _ => None,
    });
    match steps[0].step {
        Step::Act(first) => {
            let gaps = steps.iter().map(|member| member.gap);
            let gaps = gaps.clone().any(|gap| gap.is_some()).then(|| array(gaps));
            let own =
                json!({ "receipts": array(acts.clone().map(|act| act.receipt)), "gaps": gaps });
            merged([range("act_on_all"), ids, own, event(first), times(first, acts)])
        }
        Step::Resend(_) => merged([range("resend_all"), ids, intent(&Intent::Send)]),
        _ => merged([json!({ "kind": "get_all" }), ids]),
    }
}

/// The time that each act names, if their kind has one.
fn times<'a>(first: &Act, acts: impl Iterator<Item = &'a Act>) -> Value {
    if matches!(first.event.rule().effect, Effect::End(_) | Effect::Remove) {
        return Value::Null;
    }
    let time = |act: &Act| FlatRule::from(act.event.rule()).when.map(time_or_delay);
    let (ats, delays): (Vec<_>, Vec<_>) = acts.map(|act| time(act).unwrap_or_default()).unzip();
    json!({ "ats": array(ats.into_iter()), "delays": array(delays.into_iter()) })
}

/// The `private.step` for a bunch. Its messages, if it inserts any, are added to `drafts`.
pub(super) fn step_of<'a>(
    bunch: &Bunch<'a>,
    drafts: &mut Drafts<'a>,
    counted: (u64, u64),
) -> Value {
    match *bunch {
        Bunch::Inserts(steps) => {
            let first = drafts.len() + 1;
            steps.iter().flat_map(Step::drafts).for_each(|draft| drafts.push(draft));
            let range = json!({ "kind": "insert", "first": first, "last": drafts.len() });
            let any = |has: fn(&Notes) -> bool| {
                steps.iter().flat_map(Step::drafts).any(|draft| has(Notes::or_none(&draft.notes)))
            };
            let kinds = json!({ "has_keys": any(|it| it.key.is_some()), "has_ties": any(|it| it.ties.is_some()) });
            merged([range, kinds, intent(bunch::intent(&steps[0]).unwrap_or(&Intent::Send))])
        }
        Bunch::Alike(ref steps) => alike(steps),
        Bunch::Open(creates) => json!({ "kind": "open", "creates": creates }),
        Bunch::Step(step @ Step::Insert(_)) => {
            step_of(&Bunch::Inserts(slice::from_ref(step)), drafts, counted)
        }
        Bunch::Step(Step::Claim { max }) => json!({ "kind": "claim", "most": max }),
        Bunch::Step(Step::Act(one)) => act(one),
        Bunch::Step(Step::Get(which)) => merged([json!({ "kind": "get" }), target(which)]),
        Bunch::Step(&Step::List { pile: which, after, limit }) => {
            let place = after.map_or((0, 0), |cursor| (cursor.rank, cursor.id.serial));
            merged([pile("list", which, place), json!({ "most": limit })])
        }
        Bunch::Step(Step::Resend(id)) => {
            merged([json!({ "kind": "resend", "id": id.serial }), intent(&Intent::Send)])
        }
        Bunch::Step(Step::RemoveDead(id)) => json!({ "kind": "remove_dead", "id": id.serial }),
        Bunch::Step(&Step::Purge { pile: which, mark }) => {
            let newest = json!({ "newest": mark.map(|mark| mark.newest) });
            merged([pile("purge", which, mark.map_or((0, 0), |mark| mark.place)), newest])
        }
        Bunch::Step(Step::Pause(paused)) => json!({ "kind": "pause", "paused": paused }),
        #[cfg(feature = "test-util")]
        Bunch::Step(&Step::Advance { by, leases }) => {
            json!({ "kind": "advance", "span": bound(by), "leases": leases })
        }
        Bunch::Step(Step::Stats) => {
            merged([pile("count", Pile::Waiting, counted), json!({ "most": COUNT_SLICE })])
        }
        Bunch::Step(Step::Limit(scope, limit)) => {
            let (scope, name) = match scope {
                Scope::Queue => ("queue", None),
                Scope::Groups => ("groups", None),
                Scope::Group(name) => ("group", Some(bytea(name))),
            };
            json!({ "kind": "limit", "scope": scope, "name": name, "allowance": allowance(*limit) })
        }
        Bunch::Step(Step::Groups { after, limit }) => {
            json!({ "kind": "groups", "name": after.as_deref().map(bytea), "most": limit })
        }
        Bunch::Step(&Step::KeepHistory { span, most }) => {
            json!({ "kind": "keep_history", "span": span.map(bound), "max_history": most.map(bound) })
        }
        Bunch::Step(Step::History { of, before, limit }) => {
            let page = json!({ "kind": "history", "newest": before.map(bound), "most": limit });
            merged([page, of.as_ref().map_or(Value::Null, target)])
        }
        Bunch::Step(&Step::Attend { id, concurrency }) => {
            json!({ "kind": "attend", "id": id as i64, "concurrency": concurrency })
        }
        Bunch::Step(Step::Consumers) => json!({ "kind": "consumers" }),
        Bunch::Step(Step::Import { records, expected, memento }) => {
            let pasts = Value::from_iter(records.iter().map(|record| past(record, drafts)));
            let (expected, memento) = (bytea(expected), memento.as_deref().map(bytea));
            json!({ "kind": "import", "pasts": pasts, "expected": expected, "memento": memento })
        }
    }
}

fn allowance(limit: Limit) -> Value {
    if limit.is_none() {
        return Value::Null;
    }
    let (Allowance { at_once: places, burst, gap }, (count, span)) =
        (limit.into(), limit.rate.unzip());
    json!({ "at_once": limit.at_once, "count": count, "span": span, "places": places, "burst": burst, "gap": gap })
}

/// Adds an imported message to `drafts`, and returns what a draft from a sender lacks.
fn past<'a>(record: &'a Record<Vec<u8>>, drafts: &mut Drafts<'a>) -> Value {
    drafts.push_record(record);
    let (notes, story) = (record.notes(), record.notes().story());
    let failure = |FailedAttempt { attempt, time, process, error }: &FailedAttempt| {
        let error = error.as_deref().map(bytea);
        json!({ "attempt": attempt, "at": time, "process": bytea(process), "error": error })
    };
    let (series, failures) = (notes.series.as_ref(), &story.failures);
    let death = match record.status {
        Status::Dead { reason, died } => Some((reason.name(), died)),
        _ => None,
    };
    json!({
        "draft": drafts.len(),
        "expires": (record.expires < NEVER).then_some(record.expires),
        "sent": record.sent,
        "attempts": record.attempts,
        "error": notes.last_error.as_deref().map(bytea),
        "slot": notes.slot,
        "schedule": series.map(|series| bytea(&series.schedule)),
        "remaining": series.and_then(|series| series.left).map(bound),
        "ended": series.and_then(|series| series.ended),
        "start": series.and_then(|series| series.start),
        "first_due": story.first_due,
        "resent_from": story.resent_from.map(|id| id.serial),
        "failures": (!failures.is_empty()).then(|| Value::from_iter(failures.iter().map(failure))),
        "reason": death.map(|(reason, _)| reason),
        "died": death.map(|(_, died)| died),
    })
}
