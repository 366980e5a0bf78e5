//! Turning requests into a call of `tickwheel.run`. The names of the fields are those of `2-types.sql`.

use std::fmt::{self, Display, Write};
use std::sync::LazyLock;
use std::time::Duration;

use super::schema::VERSION;
use crate::queue::rules::Settings;
use crate::queue::rules::admit::{Draft, Intent};
use crate::queue::rules::life::{Event, LEASE_LAPSED, TIME_TO_PLAN};
use crate::queue::store::server::rules::{self, Ladder, Order, When};
use crate::queue::store::server::trips::{self, Part};
use crate::queue::store::{Pile, SLICE, SLICE_PER_INSERT, Step, Target};
use crate::queue::types::{MAX_BATCH, MAX_STEP_BYTES, Receipt};

/// The least time for which the server remembers a client's latest run.
const MEMO_LIFE: Duration = Duration::from_secs(3600);

/// The most waiting messages that one step counts.
const COUNT_SLICE: usize = 100_000;

static CLASHES: LazyLock<[String; 3]> = LazyLock::new(rules::clash_tables);

/// The fields of a JSON object. What a user has written goes in as hexadecimal digits.
#[derive(Clone, Default)]
struct Fields(String);

impl Fields {
    /// A number, a truth value or a list of numbers.
    fn with(mut self, name: &str, value: impl fmt::Debug) -> Self {
        let _ = write!(self.0, "{}\"{name}\":{value:?}", if self.0.is_empty() { "" } else { "," });
        self
    }

    /// One of the library's own texts, which are plain ASCII.
    fn word(self, name: &str, word: &str) -> Self {
        self.with(name, word)
    }

    fn text(self, name: &str, text: &str) -> Self {
        let digits = text.bytes().fold(String::from("\\x"), |mut digits, byte| {
            let _ = write!(digits, "{byte:02x}");
            digits
        });
        self.with(name, digits)
    }

    /// An array as PostgreSQL writes one, which it reads faster than JSON's numbers.
    fn numbers(self, name: &str, numbers: &[u64]) -> Self {
        let list = Vec::from_iter(numbers.iter().map(u64::to_string)).join(",");
        self.word(name, &format!("{{{list}}}"))
    }

    fn maybe<V>(self, name: &str, value: Option<V>, add: fn(Self, &str, V) -> Self) -> Self {
        match value {
            Some(value) => add(self, name, value),
            None => self,
        }
    }

    fn target(self, target: &Target) -> Self {
        match target {
            Target::Id(id) => self.with("id", id.serial),
            Target::Key(key) => self.text("key", key),
        }
    }

    fn order(self, event: Event) -> Self {
        let Order { applies_to, effect, when, reason } = event.rule().into();
        let (at, delay) = when.map(time_or_delay).unwrap_or_default();
        self.word("applies_to", &applies_to)
            .word("effect", effect)
            .maybe("at", at, Self::with)
            .maybe("delay", delay, Self::with)
            .maybe("reason", reason, Self::word)
    }

    fn intent(self, intent: &Intent) -> Self {
        let fields = self.word("clashes", &CLASHES[usize::from(rules::intent_number(intent)) - 1]);
        match intent {
            Intent::Recur(series) => {
                fields.text("schedule", &series.schedule).maybe("times", series.times, Self::with)
            }
            _ => fields,
        }
    }

    fn pile(self, pile: Pile, place: (u64, u64)) -> Self {
        self.word("pile", trips::pile_name(pile)).with("place", [place.0, place.1])
    }
}

impl Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", self.0)
    }
}

fn step(kind: &str) -> Fields {
    Fields::default().word("kind", kind)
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

/// The fields of `tickwheel.client` that are the same in every run.
pub(super) struct Preamble {
    fields: Fields,
    has_max_len: bool,
}

impl Preamble {
    /// `timeout` is how long a run may be repeated.
    pub(super) fn new(client: i64, queue: &str, settings: &Settings, timeout: Duration) -> Self {
        let Ladder { attempts, jitter, waits } = Ladder::from(&settings.retry);
        let fields = Fields::default()
            .with("version", VERSION)
            .with("id", client)
            .text("queue", queue)
            .with("lease", micros(rules::millis(settings.lease)))
            .with("attempts", attempts)
            .with("jitter", jitter)
            .with("waits", waits)
            .maybe("max_len", settings.max_len.map(bound), Fields::with)
            .with("evicts", settings.evicts())
            .maybe("max_dead", settings.max_dead.map(bound), Fields::with)
            .with("usual_max_dead", bound(settings.usual_max_dead()))
            .with("memo_life", MEMO_LIFE.max(timeout * 2).as_millis())
            .with("slice", SLICE)
            .with("slice_per_insert", SLICE_PER_INSERT)
            .with("max_batch", MAX_BATCH)
            .with("max_bytes", MAX_STEP_BYTES)
            .with("time_to_plan", TIME_TO_PLAN.as_micros())
            .word("lease_lapsed", LEASE_LAPSED);
        Self { fields, has_max_len: settings.max_len.is_some() }
    }

    /// `counted` is the place of the last message that an unfinished `stats` has counted.
    pub(super) fn run(&self, turn: Turn, parts: &[Part<'_>], counted: (u64, u64)) -> Run {
        let mut drafts = Drafts::default();
        let steps = parts.iter().map(|part| step_fields(*part, &mut drafts, counted).to_string());
        let steps = format!("[{}]", Vec::from_iter(steps).join(","));
        let adds = |part: &Part<'_>| matches!(part, Part::Inserts(_) | Part::Step(Step::Resend(_)));
        let client = (self.fields.clone())
            .with("serial", turn.serial)
            .with("last_memo", turn.last_memo)
            .with("receipt", turn.receipt)
            .with("probe", turn.probe)
            .with("alone", self.has_max_len && parts.iter().any(adds));
        Run { client, steps, drafts }
    }
}

/// The fields of `tickwheel.client` that change from run to run.
#[derive(Clone, Copy)]
pub(super) struct Turn {
    pub(super) serial: u64,
    pub(super) last_memo: u64,
    pub(super) receipt: Receipt,
    pub(super) probe: bool,
}

/// One try at a run. `8-run.sql` says what a careful one does.
#[derive(Clone, Copy)]
pub(super) struct Try {
    pub(super) careful: bool,
    pub(super) limit: Duration,
}

/// The arguments of `tickwheel.run`, but for the bookmark.
pub(super) struct Run {
    client: Fields,
    pub(super) steps: String,
    pub(super) drafts: Drafts,
}

impl Run {
    pub(super) fn client(&self, Try { careful, limit }: Try) -> String {
        let patience = limit.as_millis().min(i32::MAX as u128);
        self.client.clone().with("careful", careful).with("patience", patience).to_string()
    }
}

/// The messages of all a run's inserts, by column.
#[derive(Default)]
pub(super) struct Drafts {
    pub(super) times: Vec<Option<i64>>,
    pub(super) delays: Vec<Option<i64>>,
    pub(super) times_to_live: Vec<Option<i64>>,
    pub(super) keys: Vec<Option<Vec<u8>>>,
    pub(super) headers: Vec<Option<Vec<u8>>>,
    pub(super) payloads: Vec<Vec<u8>>,
}

impl Drafts {
    fn push(&mut self, Draft { payload, key, headers, terms }: &Draft<Vec<u8>>) {
        let (time, delay) = time_or_delay(terms.due.into());
        self.times.push(time);
        self.delays.push(delay);
        self.times_to_live.push(terms.time_to_live.map(bound));
        self.keys.push(key.as_ref().map(|key| key.as_bytes().to_vec()));
        self.headers.push(headers.encode().map(String::into_bytes));
        self.payloads.push(payload.clone());
    }
}

/// The `tickwheel.step` for a part. Its messages, if it inserts any, are added to `drafts`.
fn step_fields(part: Part<'_>, drafts: &mut Drafts, counted: (u64, u64)) -> Fields {
    match part {
        Part::Inserts(requests) => {
            let first = drafts.payloads.len() + 1;
            requests.iter().flat_map(trips::drafts).for_each(|draft| drafts.push(draft));
            let range = step("insert").with("first", first).with("last", drafts.payloads.len());
            range.intent(trips::intent(&requests[0]).unwrap_or(&Intent::Send))
        }
        Part::Acks(requests) => {
            let (ids, receipts): (Vec<_>, Vec<_>) = requests.iter().filter_map(trips::ack).unzip();
            let range = step("ack").with("first", 1).with("last", ids.len());
            range.numbers("ids", &ids).numbers("receipts", &receipts).order(Event::Ack)
        }
        Part::Open(creates) => step("open").with("creates", creates),
        Part::Step(Step::Claim { max }) => step("claim").with("most", max),
        Part::Step(Step::Act(act)) => step("act")
            .target(&act.target)
            .order(act.event)
            .maybe("receipt", act.receipt, Fields::with)
            .maybe("error", act.error.as_deref(), Fields::text),
        Part::Step(Step::Get(target)) => step("get").target(target),
        Part::Step(&Step::List { pile, after, limit }) => {
            let place = after.map_or((0, 0), |cursor| (cursor.rank, cursor.id.serial));
            step("list").pile(pile, place).with("most", limit)
        }
        Part::Step(Step::Resend(id)) => step("resend").with("id", id.serial).intent(&Intent::Send),
        Part::Step(Step::RemoveDead(id)) => step("remove_dead").with("id", id.serial),
        Part::Step(&Step::Purge { pile, mark }) => step("purge")
            .pile(pile, mark.map_or((0, 0), |mark| mark.place))
            .maybe("newest", mark.map(|mark| mark.newest), Fields::with),
        Part::Step(Step::Pause(paused)) => step("pause").with("paused", paused),
        Part::Step(Step::Stats) => {
            step("count").pile(Pile::Waiting, counted).with("most", COUNT_SLICE)
        }
    }
}
