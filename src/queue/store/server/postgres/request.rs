//! Turning steps into a call of `run`. The names of the fields are those of `types.sql`.

use std::fmt::{Display, Write};
use std::slice;
use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio_postgres::types::Type;

use super::group::{Group, Member};
use super::schema::{RUN, VERSION};
use super::session::Argument;
use crate::queue::rules::Settings;
use crate::queue::rules::admit::{Draft, Intent};
use crate::queue::rules::life::{Effect, Event, LEASE_LAPSED, TIME_TO_PLAN};
use crate::queue::store::server::rules::{self, FlatRule, Ladder, When};
use crate::queue::store::server::trips;
use crate::queue::store::{Act, Pile, SLICE, SLICE_PER_INSERT, Step, Target};
use crate::queue::types::{MAX_BATCH, MAX_STEP_BYTES, Notes, Receipt};

/// The least time for which the server remembers a client's latest trip.
const MEMO_LIFE: Duration = Duration::from_secs(3600);

/// The most ready messages that one step counts.
const COUNT_SLICE: usize = 100_000;

const ARGUMENTS: usize = 9;

/// What a user has written goes in as hexadecimal digits, because it may hold NUL.
fn bytea(text: &str) -> String {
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
fn merged<const N: usize>(objects: [Value; N]) -> Value {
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

fn rule(event: Event) -> Value {
    let FlatRule { applies_to, effect, when, reason } = event.rule().into();
    let (at, delay) = when.map(time_or_delay).unwrap_or_default();
    json!({ "applies_to": applies_to, "effect": effect, "at": at, "delay": delay, "reason": reason })
}

fn intent(intent: &Intent) -> Value {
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

/// A time in milliseconds, or a delay in microseconds.
pub(super) fn time_or_delay(When { absolute, millis }: When) -> (Option<i64>, Option<i64>) {
    if absolute { (Some(millis as i64), None) } else { (None, Some(micros(millis))) }
}

fn micros(millis: f64) -> i64 {
    (millis * 1000.0).round() as i64
}

/// A bound as a `bigint`. No queue can reach a larger one, so capping it changes nothing.
pub(super) fn bound(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// `timeout` is how long a trip may be repeated.
pub(super) fn memo_life(timeout: Duration) -> i64 {
    rules::millis(MEMO_LIFE.max(timeout.saturating_mul(2))) as i64
}

/// The fields of `private.client` that are the same in every trip.
pub(super) struct Preamble {
    /// JSON without its last brace.
    fields: String,
    has_max_len: bool,
}

impl Preamble {
    pub(super) fn new(client: i64, queue: &str, settings: &Settings, timeout: Duration) -> Self {
        let Ladder { attempts, jitter, waits } = Ladder::from(&settings.retry);
        let fields = json!({
            "version": VERSION,
            "id": client,
            "queue": bytea(queue),
            "lease": micros(rules::millis(settings.lease)),
            "attempts": attempts,
            "jitter": jitter,
            "waits": waits,
            "max_len": settings.max_len.map(bound),
            "evicts": settings.evicts(),
            "max_dead": settings.max_dead.map(bound),
            "usual_max_dead": bound(settings.usual_max_dead()),
            "memo_life": memo_life(timeout),
            "slice": SLICE,
            "slice_per_insert": SLICE_PER_INSERT,
            "max_batch": MAX_BATCH,
            "max_bytes": MAX_STEP_BYTES,
            "time_to_plan": micros(rules::millis(TIME_TO_PLAN)),
            "lease_lapsed": LEASE_LAPSED,
        });
        let mut fields = merged([fields]).to_string();
        fields.pop();
        Self { fields, has_max_len: settings.max_len.is_some() }
    }

    /// `counted` is the place of the last message that an unfinished `stats` has counted.
    pub(super) fn trip<'a>(
        &self,
        Serials { serial, last_memo, receipt, probe }: Serials,
        groups: &[Group<'a>],
        counted: (u64, u64),
        bookmark: Option<String>,
    ) -> Trip<'a> {
        let mut drafts = Drafts::default();
        let steps =
            Value::from_iter(groups.iter().map(|group| step_of(group, &mut drafts, counted)));
        let adds = |group: &Group<'_>| match group {
            Group::Alike(steps) => steps[0].step.newcomers() > 0,
            Group::Step(step) => step.newcomers() > 0,
            Group::Inserts(_) => true,
            Group::Open(_) => false,
        };
        let (fields, bounded) = (&self.fields, self.has_max_len && groups.iter().any(adds));
        let client = format!(
            r#"{fields},"serial":{serial},"last_memo":{last_memo},"receipt":{receipt},"probe":{probe},"bounded":{bounded}"#
        );
        Trip { client, steps: steps.to_string(), bookmark, drafts }
    }
}

/// The fields of `private.client` that change from trip to trip.
#[derive(Clone, Copy)]
pub(super) struct Serials {
    pub(super) serial: u64,
    pub(super) last_memo: u64,
    pub(super) receipt: Receipt,
    pub(super) probe: bool,
}

/// How a trip is tried. `locks.sql` says what each way does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Manner {
    Plain,
    Careful,
    Shared,
}

/// The arguments of `private.run`.
pub(super) struct Trip<'a> {
    /// JSON that lacks the fields of a try, and its last brace.
    client: String,
    steps: String,
    bookmark: Option<String>,
    drafts: Drafts<'a>,
}

impl Trip<'_> {
    /// The first argument, for a try that is given `limit`.
    pub(super) fn client(&self, manner: Manner, limit: Duration) -> String {
        let patience = limit.as_millis().min(i32::MAX as u128);
        let (careful, shares) = (manner == Manner::Careful, manner == Manner::Shared);
        format!(r#"{},"careful":{careful},"shares":{shares},"patience":{patience}}}"#, self.client)
    }

    pub(super) fn arguments<'a>(&'a self, client: &'a String) -> [Argument<'a>; ARGUMENTS] {
        [
            (client, Type::TEXT),
            (&self.steps, Type::TEXT),
            (&self.bookmark, Type::TEXT),
            (&self.drafts.times, Type::INT8_ARRAY),
            (&self.drafts.delays, Type::INT8_ARRAY),
            (&self.drafts.times_to_live, Type::INT8_ARRAY),
            (&self.drafts.keys, Type::BYTEA_ARRAY),
            (&self.drafts.extras, Type::BYTEA_ARRAY),
            (&self.drafts.payloads, Type::BYTEA_ARRAY),
        ]
    }
}

/// One statement that runs so many trips in turn.
pub(super) fn statement(trips: usize) -> String {
    let mut text = String::new();
    for n in 0..trips * ARGUMENTS {
        let _ = match n % ARGUMENTS {
            0 if n == 0 => write!(text, "SELECT * FROM {RUN}($1"),
            0 => write!(text, ") UNION ALL SELECT * FROM {RUN}(${}", n + 1),
            _ => write!(text, ",${}", n + 1),
        };
    }
    text + ")"
}

/// The messages of all a trip's inserts, by column.
#[derive(Default)]
struct Drafts<'a> {
    times: Vec<Option<i64>>,
    delays: Vec<Option<i64>>,
    times_to_live: Vec<Option<i64>>,
    keys: Vec<Option<&'a [u8]>>,
    extras: Vec<Option<Vec<u8>>>,
    payloads: Vec<&'a [u8]>,
}

impl<'a> Drafts<'a> {
    fn push(&mut self, Draft { payload, notes, terms }: &'a Draft) {
        let Notes { key, extras, .. } = Notes::or_none(notes);
        let (time, delay) = time_or_delay(terms.due.into());
        self.times.push(time);
        self.delays.push(delay);
        self.times_to_live.push(terms.time_to_live.map(bound));
        self.keys.push(key.as_ref().map(|key| key.as_bytes()));
        self.extras.push(extras.encode().map(String::into_bytes));
        self.payloads.push(payload);
    }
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
            let receipts = array(acts.clone().map(|act| act.receipt));
            let own = json!({ "receipts": receipts, "error": first.error.as_deref().map(bytea) });
            merged([range("act_on_all"), ids, own, rule(first.event), times(first, acts)])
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

/// The `private.step` for a group. Its messages, if it inserts any, are added to `drafts`.
fn step_of<'a>(group: &Group<'a>, drafts: &mut Drafts<'a>, counted: (u64, u64)) -> Value {
    match *group {
        Group::Inserts(steps) => {
            let first = drafts.payloads.len() + 1;
            steps.iter().flat_map(Step::drafts).for_each(|draft| drafts.push(draft));
            let range = json!({ "kind": "insert", "first": first, "last": drafts.payloads.len() });
            merged([range, intent(trips::intent(&steps[0]).unwrap_or(&Intent::Send))])
        }
        Group::Alike(ref steps) => alike(steps),
        Group::Open(creates) => json!({ "kind": "open", "creates": creates }),
        Group::Step(step @ Step::Insert(_)) => {
            step_of(&Group::Inserts(slice::from_ref(step)), drafts, counted)
        }
        Group::Step(Step::Claim { max }) => json!({ "kind": "claim", "most": max }),
        Group::Step(Step::Act(act)) => {
            let error = act.error.as_deref().map(bytea);
            let word = json!({ "kind": "act", "receipt": act.receipt, "error": error });
            merged([word, target(&act.target), rule(act.event)])
        }
        Group::Step(Step::Get(which)) => merged([json!({ "kind": "get" }), target(which)]),
        Group::Step(&Step::List { pile: which, after, limit }) => {
            let place = after.map_or((0, 0), |cursor| (cursor.rank, cursor.id.serial));
            merged([pile("list", which, place), json!({ "most": limit })])
        }
        Group::Step(Step::Resend(id)) => {
            merged([json!({ "kind": "resend", "id": id.serial }), intent(&Intent::Send)])
        }
        Group::Step(Step::RemoveDead(id)) => json!({ "kind": "remove_dead", "id": id.serial }),
        Group::Step(&Step::Purge { pile: which, mark }) => {
            let newest = json!({ "newest": mark.map(|mark| mark.newest) });
            merged([pile("purge", which, mark.map_or((0, 0), |mark| mark.place)), newest])
        }
        Group::Step(Step::Pause(paused)) => json!({ "kind": "pause", "paused": paused }),
        #[cfg(feature = "test-util")]
        Group::Step(&Step::Advance { by, leases }) => {
            json!({ "kind": "advance", "span": bound(by), "leases": leases })
        }
        Group::Step(Step::Stats) => {
            merged([pile("count", Pile::Waiting, counted), json!({ "most": COUNT_SLICE })])
        }
        Group::Step(_) => json!({ "kind": "get", "id": 0 }),
    }
}
