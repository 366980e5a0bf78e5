//! Turning steps into a call of `run`. The names of the fields are those of `types.sql`.

use std::fmt::Write;
use std::slice;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::schema::VERSION;
use crate::queue::rules::Settings;
use crate::queue::rules::admit::{Draft, Intent};
use crate::queue::rules::life::{Event, LEASE_LAPSED, TIME_TO_PLAN};
use crate::queue::store::server::rules::{self, FlatRule, Ladder, When};
use crate::queue::store::server::trips::{self, Bundle};
use crate::queue::store::{Pile, SLICE, SLICE_PER_INSERT, Step, Target};
use crate::queue::types::{MAX_BATCH, MAX_STEP_BYTES, Notes, Receipt};

/// The least time for which the server remembers a client's latest trip.
const MEMO_LIFE: Duration = Duration::from_secs(3600);

/// The most waiting messages that one step counts.
const COUNT_SLICE: usize = 100_000;

/// What a user has written goes in as hexadecimal digits, because it may hold NUL.
fn bytea(text: &str) -> String {
    text.bytes().fold(String::from("\\x"), |mut digits, byte| {
        let _ = write!(digits, "{byte:02x}");
        digits
    })
}

/// An array as PostgreSQL writes one, which it reads faster than JSON's numbers.
fn array(numbers: &[u64]) -> String {
    format!("{{{}}}", Vec::from_iter(numbers.iter().map(u64::to_string)).join(","))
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
fn time_or_delay(When { absolute, millis }: When) -> (Option<i64>, Option<i64>) {
    if absolute { (Some(millis as i64), None) } else { (None, Some(micros(millis))) }
}

fn micros(millis: f64) -> i64 {
    (millis * 1000.0).round() as i64
}

/// A bound as a `bigint`. No queue can reach a larger one, so capping it changes nothing.
fn bound(count: u64) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

/// The fields of `private.client` that are the same in every trip.
pub(super) struct Preamble {
    fields: Value,
    has_max_len: bool,
}

impl Preamble {
    /// `timeout` is how long a trip may be repeated.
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
            "memo_life": rules::millis(MEMO_LIFE.max(timeout.saturating_mul(2))) as u64,
            "slice": SLICE,
            "slice_per_insert": SLICE_PER_INSERT,
            "max_batch": MAX_BATCH,
            "max_bytes": MAX_STEP_BYTES,
            "time_to_plan": micros(rules::millis(TIME_TO_PLAN)),
            "lease_lapsed": LEASE_LAPSED,
        });
        Self { fields, has_max_len: settings.max_len.is_some() }
    }

    /// `counted` is the place of the last message that an unfinished `stats` has counted.
    pub(super) fn run(
        &self,
        serials: Serials,
        bundles: &[Bundle<'_>],
        counted: (u64, u64),
    ) -> Trip {
        let mut drafts = Drafts::default();
        let steps =
            Value::from_iter(bundles.iter().map(|bundle| step_of(*bundle, &mut drafts, counted)));
        let adds = |bundle: &Bundle<'_>| {
            matches!(bundle, Bundle::Inserts(_) | Bundle::Step(Step::Resend(_)))
        };
        let Serials { serial, last_memo, receipt, probe } = serials;
        let own = json!({
            "serial": serial,
            "last_memo": last_memo,
            "receipt": receipt,
            "probe": probe,
            "alone": self.has_max_len && bundles.iter().any(adds),
        });
        Trip { client: merged([self.fields.clone(), own]), steps: steps.to_string(), drafts }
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

/// One try at a trip. `run.sql` says what a careful one does.
#[derive(Clone, Copy)]
pub(super) struct Try {
    pub(super) careful: bool,
    pub(super) limit: Duration,
}

/// The arguments of `private.run`, but for the bookmark.
pub(super) struct Trip {
    client: Value,
    pub(super) steps: String,
    pub(super) drafts: Drafts,
}

impl Trip {
    pub(super) fn client(&self, Try { careful, limit }: Try) -> String {
        let patience = limit.as_millis().min(i32::MAX as u128) as u32;
        merged([self.client.clone(), json!({ "careful": careful, "patience": patience })])
            .to_string()
    }
}

/// The messages of all a trip's inserts, by column.
#[derive(Default)]
pub(super) struct Drafts {
    pub(super) times: Vec<Option<i64>>,
    pub(super) delays: Vec<Option<i64>>,
    pub(super) times_to_live: Vec<Option<i64>>,
    pub(super) keys: Vec<Option<Vec<u8>>>,
    pub(super) extras: Vec<Option<Vec<u8>>>,
    pub(super) payloads: Vec<Vec<u8>>,
}

impl Drafts {
    fn push(&mut self, Draft { payload, notes, terms }: &Draft) {
        let Notes { key, extras, .. } = Notes::or_none(notes);
        let (time, delay) = time_or_delay(terms.due.into());
        self.times.push(time);
        self.delays.push(delay);
        self.times_to_live.push(terms.time_to_live.map(bound));
        self.keys.push(key.as_ref().map(|key| key.as_bytes().to_vec()));
        self.extras.push(extras.encode().map(String::into_bytes));
        self.payloads.push(payload.clone());
    }
}

/// The `private.step` for a bundle. Its messages, if it inserts any, are added to `drafts`.
fn step_of(bundle: Bundle<'_>, drafts: &mut Drafts, counted: (u64, u64)) -> Value {
    match bundle {
        Bundle::Inserts(steps) => {
            let first = drafts.payloads.len() + 1;
            steps.iter().flat_map(Step::drafts).for_each(|draft| drafts.push(draft));
            let range = json!({ "kind": "insert", "first": first, "last": drafts.payloads.len() });
            merged([range, intent(trips::intent(&steps[0]).unwrap_or(&Intent::Send))])
        }
        Bundle::Acks(steps) => {
            let (ids, receipts): (Vec<_>, Vec<_>) = steps.iter().filter_map(trips::ack).unzip();
            let range = json!({ "kind": "ack", "first": 1, "last": ids.len() });
            let held = json!({ "ids": array(&ids), "receipts": array(&receipts) });
            merged([range, held, rule(Event::Ack)])
        }
        Bundle::Open(creates) => json!({ "kind": "open", "creates": creates }),
        Bundle::Step(step @ Step::Insert(_)) => {
            step_of(Bundle::Inserts(slice::from_ref(step)), drafts, counted)
        }
        Bundle::Step(Step::Claim { max }) => json!({ "kind": "claim", "most": max }),
        Bundle::Step(Step::Act(act)) => {
            let error = act.error.as_deref().map(bytea);
            let word = json!({ "kind": "act", "receipt": act.receipt, "error": error });
            merged([word, target(&act.target), rule(act.event)])
        }
        Bundle::Step(Step::Get(which)) => merged([json!({ "kind": "get" }), target(which)]),
        Bundle::Step(&Step::List { pile: which, after, limit }) => {
            let place = after.map_or((0, 0), |cursor| (cursor.rank, cursor.id.serial));
            merged([pile("list", which, place), json!({ "most": limit })])
        }
        Bundle::Step(Step::Resend(id)) => {
            merged([json!({ "kind": "resend", "id": id.serial }), intent(&Intent::Send)])
        }
        Bundle::Step(Step::RemoveDead(id)) => json!({ "kind": "remove_dead", "id": id.serial }),
        Bundle::Step(&Step::Purge { pile: which, mark }) => {
            let newest = json!({ "newest": mark.map(|mark| mark.newest) });
            merged([pile("purge", which, mark.map_or((0, 0), |mark| mark.place)), newest])
        }
        Bundle::Step(Step::Pause(paused)) => json!({ "kind": "pause", "paused": paused }),
        #[cfg(feature = "test-util")]
        Bundle::Step(Step::Advance { by, leases }) => {
            json!({ "kind": "advance", "by": by, "leases": leases })
        }
        Bundle::Step(Step::Stats) => {
            merged([pile("count", Pile::Waiting, counted), json!({ "most": COUNT_SLICE })])
        }
    }
}
