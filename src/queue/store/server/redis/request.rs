//! Turning steps into calls of the script.

use std::time::Duration;

use redis::{Cmd, ToRedisArgs};

use super::bundle::{Bundle, ack, plan};
use super::details::{self, Fields};
use super::limit;
use super::script::{Names, SCRIPT, intent_number};
use crate::queue::rules::Settings;
use crate::queue::rules::admit::{Draft, Intent};
use crate::queue::rules::process;
use crate::queue::store::server::rules::{self, FlatRule, Ladder, When};
use crate::queue::store::server::trips::{self, MAX_WORK, pile_name};
use crate::queue::store::{Act, Mark, Pile, Scope, Step, Target};
use crate::queue::types::{Ending, Notes, Receipt};

/// The least time for which the server remembers a client's latest trip.
const MEMO_LIFE: Duration = Duration::from_secs(60);

/// The most arguments that a trip's steps may have. With its preamble that is under 4,000, which some
/// hosts refuse.
const MAX_ARGUMENTS: usize = 3950;

/// The greatest whole number that Lua holds exactly.
const MAX_NUMBER: u64 = 1 << 53;

/// A step's share of a trip, by its messages or by the most arguments that it can take.
pub(super) fn work(step: &Step) -> usize {
    let arguments = match step {
        Step::Insert(drafts) => 2 * drafts.len(),
        Step::Act(_) => 2,
        Step::Get(_) | Step::Resend(_) => 1,
        _ => 4,
    };
    trips::work(step).max(((2 + arguments) * MAX_WORK).div_ceil(MAX_ARGUMENTS))
}

/// What every trip of one client starts with.
pub(super) struct Preamble {
    keys: Vec<String>,
    /// In the order of `prelude.lua`.
    settings: Vec<Vec<u8>>,
}

impl Preamble {
    /// `timeout` is how long a trip may be repeated.
    pub(super) fn new(names: &Names, settings: &Settings, timeout: Duration) -> Self {
        let Ladder { attempts, jitter, waits } = Ladder::from(&settings.retry);
        let ladder = waits
            .iter()
            .fold(format!("{attempts} {jitter}"), |text, wait| text + &format!(" {wait}"));
        let memo_life = MEMO_LIFE.max(timeout.saturating_mul(2));
        let settings = (
            (&names.channel, rules::millis(settings.lease)),
            (text(settings.max_len), settings.evicts()),
            (text(settings.max_dead), settings.usual_max_dead()),
            (settings.retry_given, ladder),
            rules::millis(memo_life) as u64,
        );
        Self { keys: names.keys.clone(), settings: settings.to_redis_args() }
    }

    /// The trip with this number, whose leases get this receipt. `answered` is the latest whose reply came.
    pub(super) fn command(
        &self,
        serial: u64,
        answered: u64,
        receipt: Receipt,
        bundles: &[Bundle<'_>],
    ) -> Vec<u8> {
        let newcomers = bundles.iter().map(|bundle| bundle.newcomers());
        let mut command = redis::cmd("EVALSHA");
        command.arg(SCRIPT.get_hash()).arg(self.keys.len()).arg(&self.keys);
        command.arg(serial).arg(newcomers.sum::<usize>()).arg(&self.settings).arg(answered);
        let mut drafts = bundles.iter().flat_map(|bundle| bundle.steps()).flat_map(Step::drafts);
        command.arg(drafts.any(|draft| Notes::or_none(&draft.notes).ties.is_some()));
        for bundle in bundles {
            add_bundle(&mut command, *bundle, receipt);
        }
        command.get_packed_command()
    }
}

/// Adds the step's name, the count of its arguments, and those.
fn add_bundle<'a>(command: &'a mut Cmd, bundle: Bundle<'_>, receipt: Receipt) -> &'a mut Cmd {
    let ids = || {
        Vec::from_iter(bundle.steps().iter().filter_map(|step| match step {
            Step::Get(Target::Id(id)) | Step::Resend(id) => Some(id.serial),
            _ => None,
        }))
    };
    let columns = |pair: fn(&Step) -> Option<(u64, u64)>| -> (Vec<_>, Vec<_>) {
        bundle.steps().iter().filter_map(pair).unzip()
    };
    match bundle {
        Bundle::Inserts(steps) => add_messages(command, steps),
        Bundle::Acks(steps) => command.arg(("ack", 2 * steps.len(), columns(ack))),
        Bundle::Plans(steps) => command.arg(("plan", 2 * steps.len(), columns(plan))),
        Bundle::Gets(steps) => command.arg(("get", steps.len(), ids())),
        Bundle::Resends(steps) => command.arg(("resend", steps.len(), ids())),
        Bundle::Open(creates) => command.arg(("open", 1, creates)),
        Bundle::Step(step) => add_step(command, step, receipt),
    }
}

fn add_step<'a>(command: &'a mut Cmd, step: &Step, receipt: Receipt) -> &'a mut Cmd {
    match *step {
        Step::Claim { max } => command.arg(("claim", 3, max, receipt, &**process())),
        Step::Act(ref act) => command.arg(("act", 1, pack_rule(act))),
        Step::Get(Target::Key(ref key)) => command.arg(("get_key", 1, &**key)),
        Step::List { pile, after, limit } => {
            let (rank, id) = after.map_or((0, 0), |cursor| (cursor.rank, cursor.id.serial));
            let score = if pile == Pile::Series { id } else { rank };
            command.arg(("list", 4, pile_name(pile), limit, score, id))
        }
        Step::RemoveDead(id) => command.arg(("remove_dead", 1, id.serial)),
        Step::Purge { pile, mark: None } => command.arg(("purge", 1, pile_name(pile))),
        Step::Purge { pile, mark: Some(Mark { newest, place }) } => {
            command.arg(("purge", 4, pile_name(pile), newest, place))
        }
        Step::Pause(paused) => command.arg(("pause", 1, paused)),
        Step::Stats => command.arg(("stats", 0)),
        Step::Limit(ref scope, limit) => {
            let scope = match scope {
                Scope::Queue => ("queue", ""),
                Scope::Groups => ("groups", ""),
                Scope::Group(name) => ("group", &**name),
            };
            command.arg(("limit", 3, scope, limit::encode(limit)))
        }
        Step::Groups { ref after, limit } => {
            let start = after.as_ref().map_or("-".to_owned(), |name| format!("({name}"));
            command.arg(("groups", 2, start, limit))
        }
        Step::KeepHistory { span, most } => {
            command.arg(("keep_history", 2, text(span), text(most.map(|it| it.min(MAX_NUMBER)))))
        }
        Step::History { ref of, before, limit } => {
            let of = match of {
                None => ("all", String::new()),
                Some(Target::Id(id)) => ("id", id.serial.to_string()),
                Some(Target::Key(key)) => ("key", key.to_string()),
            };
            command.arg(("history", 4, of, before.unwrap_or(u64::MAX), limit))
        }
        Step::Attend { id, concurrency: None } => command.arg(("attend", 1, id)),
        Step::Attend { id, concurrency } => {
            command.arg(("attend", 3, id, concurrency, &**process()))
        }
        Step::Consumers => command.arg(("consumers", 0)),
        Step::Import { ref records, ref expected, ref memento } => {
            let memento = (memento.is_some(), memento.as_deref().unwrap_or_default());
            command.arg(("import", 3 + 2 * records.len(), &**expected, memento));
            records
                .iter()
                .fold(command, |command, it| command.arg((details::pack(it), &it.payload)))
        }
        #[cfg(feature = "test-util")]
        Step::Advance { by, leases } => command.arg(("advance", 2, by, leases)),
        Step::Insert(_) | Step::Get(Target::Id(_)) | Step::Resend(_) => {
            unreachable!("each has a bundle of its kind")
        }
    }
}

/// Empty for none.
fn text(number: Option<u64>) -> String {
    number.map_or(String::new(), |number| number.to_string())
}

/// Packs the terms as `insert.lua` reads them.
fn add_messages<'a>(command: &'a mut Cmd, steps: &[Step]) -> &'a mut Cmd {
    let messages = || steps.iter().flat_map(Step::drafts);
    command.arg(("insert", 2 * messages().count()));
    let mut packed = Vec::new();
    for Draft { payload, notes, terms } in messages() {
        let (notes, When { absolute, millis }) = (Notes::or_none(notes), terms.due.into());
        packed.clear();
        packed.extend([intent_number(&terms.intent), absolute.into()]);
        packed.extend(millis.to_be_bytes());
        let (extras, mut details) = (notes.extras.encode(), Fields::default());
        details.add_notes(notes, extras.as_deref()).add("ttl", terms.time_to_live);
        if let Intent::Recur(series) = &terms.intent {
            details.add("schedule", Some(&*series.schedule)).add("left", series.times);
        }
        details.pack(&mut packed);
        command.arg(&packed).arg(payload);
    }
    command
}

/// As `act.lua` reads it.
fn pack_rule(Act { target, event, receipt, error }: &Act) -> Vec<u8> {
    let FlatRule { applies_to, effect, when, reason, .. } = event.rule().into();
    let (by, which) = match target {
        Target::Id(id) => ("id", id.serial.to_string()),
        Target::Key(key) => ("key", key.to_string()),
    };
    let (applies_to, receipt) = (applies_to.join(" "), receipt.map(|it| it.to_string()));
    let time = if when.is_some_and(|when| when.absolute) { "time" } else { "delay" };
    let (mut rule, mut packed) = (Fields::default(), Vec::new());
    rule.add(by, Some(&*which))
        .add("receipt", receipt.as_deref())
        .add("applies_to", Some(&*applies_to))
        .add("effect", Some(effect))
        .add(time, when.map(|when| when.millis))
        .add("reason", reason)
        .add("ending", event.ending().map(Ending::name))
        .add("error", error.as_deref())
        .add("fails", event.is_failure().then_some(1))
        .add("puts_off", event.puts_off().then_some(1));
    rule.pack(&mut packed);
    packed
}
