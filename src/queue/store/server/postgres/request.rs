//! Turning a client and its steps into a call of `run`. The names of the fields are those of `types.sql`.

use std::fmt::Write;
use std::time::Duration;

use serde_json::{Value, json};
use tokio_postgres::types::Type;

use super::bunch::Bunch;
use super::json::{bytea, merged, step_of};
use super::schema::{RUN, VERSION};
use super::session::Argument;
use crate::queue::rules::Settings;
use crate::queue::rules::admit::Draft;
use crate::queue::rules::life::{LEASE_LAPSED, TIME_TO_PLAN};
use crate::queue::rules::process;
use crate::queue::rules::story::{ABSENCE, USUAL_MAX_HISTORY};
use crate::queue::store::server::rules::{self, Ladder, When};
use crate::queue::store::{SLICE, SLICE_PER_INSERT, Step};
use crate::queue::types::{MAX_BATCH, MAX_FAILURES, MAX_STEP_BYTES, Notes, Receipt, Record};

/// The least time for which the server remembers a client's latest trip.
const MEMO_LIFE: Duration = Duration::from_secs(3600);

const ARGUMENTS: usize = 11;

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
            "process": bytea(process()),
            "max_failures": MAX_FAILURES,
            "usual_max_history": USUAL_MAX_HISTORY,
            "absence": ABSENCE,
        });
        let mut fields = merged([fields]).to_string();
        fields.pop();
        Self { fields, has_max_len: settings.max_len.is_some() }
    }

    /// `counted` is the place of the last message that an unfinished `stats` has counted.
    pub(super) fn trip<'a>(
        &self,
        Serials { serial, last_memo, receipt, probe }: Serials,
        bunches: &[Bunch<'a>],
        counted: (u64, u64),
        bookmark: Option<String>,
    ) -> Trip<'a> {
        let mut drafts = Drafts::default();
        let steps =
            Value::from_iter(bunches.iter().map(|bunch| step_of(bunch, &mut drafts, counted)));
        let adds = |bunch: &Bunch<'_>| match bunch {
            Bunch::Alike(steps) => steps[0].step.newcomers() > 0,
            Bunch::Step(step) => step.newcomers() > 0,
            Bunch::Inserts(_) => true,
            Bunch::Open(_) => false,
        };
        let (fields, bounded) = (&self.fields, self.has_max_len && bunches.iter().any(adds));
        let meets_gates = bunches.iter().any(meets_gates);
        let client = format!(
            r#"{fields},"serial":{serial},"last_memo":{last_memo},"receipt":{receipt},"probe":{probe},"bounded":{bounded},"meets_gates":{meets_gates}"#
        );
        Trip { client, steps: steps.to_string(), bookmark, drafts }
    }
}

fn meets_gates(bunch: &Bunch<'_>) -> bool {
    use Step::{Claim, Groups, Import, Limit, Stats};
    match bunch {
        Bunch::Step(Claim { .. } | Stats | Groups { .. } | Limit(..) | Import { .. }) => true,
        #[cfg(feature = "test-util")]
        Bunch::Step(Step::Advance { .. }) => true,
        _ => false,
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
            (&self.drafts.groups, Type::BYTEA_ARRAY),
            (&self.drafts.chains, Type::BYTEA_ARRAY),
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

/// The messages of all a trip's inserts and imports, by column.
#[derive(Default)]
pub(super) struct Drafts<'a> {
    times: Vec<Option<i64>>,
    delays: Vec<Option<i64>>,
    times_to_live: Vec<Option<i64>>,
    keys: Vec<Option<&'a [u8]>>,
    extras: Vec<Option<Vec<u8>>>,
    payloads: Vec<&'a [u8]>,
    /// These two end with the last message that has either.
    groups: Vec<Option<&'a [u8]>>,
    chains: Vec<Option<&'a [u8]>>,
}

impl<'a> Drafts<'a> {
    pub(super) fn len(&self) -> usize {
        self.payloads.len()
    }

    pub(super) fn push(&mut self, Draft { payload, notes, terms }: &'a Draft) {
        let due = time_or_delay(terms.due.into());
        self.add(due, terms.time_to_live, Notes::or_none(notes), payload);
    }

    pub(super) fn push_record(&mut self, record: &'a Record<Vec<u8>>) {
        let notes = record.notes();
        self.add((Some(bound(record.due)), None), notes.time_to_live, notes, &record.payload);
    }

    fn add(
        &mut self,
        (time, delay): (Option<i64>, Option<i64>),
        time_to_live: Option<u64>,
        Notes { key, extras, ties, .. }: &'a Notes,
        payload: &'a [u8],
    ) {
        if let Some(ties) = ties {
            for (names, name) in [(&mut self.groups, &ties.group), (&mut self.chains, &ties.chain)]
            {
                names.resize(self.payloads.len(), None);
                names.push(name.as_deref().map(str::as_bytes));
            }
        }
        self.times.push(time);
        self.delays.push(delay);
        self.times_to_live.push(time_to_live.map(bound));
        self.keys.push(key.as_deref().map(str::as_bytes));
        self.extras.push(extras.encode().map(String::into_bytes));
        self.payloads.push(payload);
    }
}
