//! Turning steps into calls of the script.

use std::slice;
use std::time::Duration;

use redis::{Cmd, ToRedisArgs};

use super::script::{Names, SCRIPT, intent_number};
use crate::queue::rules::Settings;
use crate::queue::rules::admit::{Draft, Intent};
use crate::queue::store::server::rules::{self, FlatRule, Ladder, When};
use crate::queue::store::server::trips::{self, Bundle, MAX_WORK, ack, pile_name};
use crate::queue::store::{Act, Mark, Pile, Step, Target};
use crate::queue::types::{Notes, Receipt};

/// The least time for which the server remembers a client's latest trip.
const MEMO_LIFE: Duration = Duration::from_secs(60);

/// The most arguments that a trip's steps may have. With its preamble that is under 4,000, which some
/// hosts refuse.
const MAX_ARGUMENTS: usize = 3960;

/// A step's share of a trip, by its messages or by the most arguments that it can take.
pub(super) fn work(step: &Step) -> usize {
    let arguments = match step {
        Step::Insert(drafts) => 2 * drafts.len(),
        Step::Act(_) if ack(step).is_none() => 9,
        Step::List { .. } | Step::Purge { .. } => 4,
        _ => 2,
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
        let text = |number: Option<u64>| number.map_or(String::new(), |number| number.to_string());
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
        let newcomers = bundles.iter().map(|bundle| match bundle {
            Bundle::Inserts(steps) => steps.iter().map(|step| step.drafts().len()).sum(),
            Bundle::Step(Step::Resend(_)) => 1,
            _ => 0,
        });
        let mut command = redis::cmd("EVALSHA");
        command.arg(SCRIPT.get_hash()).arg(self.keys.len()).arg(&self.keys);
        command.arg(serial).arg(newcomers.sum::<usize>()).arg(&self.settings).arg(answered);
        for bundle in bundles {
            add_bundle(&mut command, *bundle, receipt);
        }
        command.get_packed_command()
    }
}

/// Adds the step's name, the count of its arguments, and those.
fn add_bundle(command: &mut Cmd, bundle: Bundle<'_>, receipt: Receipt) {
    match bundle {
        Bundle::Inserts(steps) => add_messages(command, steps),
        Bundle::Step(step @ Step::Insert(_)) => add_messages(command, slice::from_ref(step)),
        Bundle::Acks(steps) => {
            let (ids, receipts): (Vec<_>, Vec<_>) = steps.iter().filter_map(ack).unzip();
            command.arg(("ack", 2 * ids.len(), ids, receipts))
        }
        Bundle::Open(creates) => command.arg(("open", 1, creates)),
        Bundle::Step(Step::Claim { max }) => command.arg(("claim", 2, max, receipt)),
        Bundle::Step(Step::Act(act)) => add_act(command, act),
        Bundle::Step(Step::Get(target)) => command.arg(("get", 2, by(target))),
        Bundle::Step(&Step::List { pile, after, limit }) => {
            let (rank, id) = after.map_or((0, 0), |cursor| (cursor.rank, cursor.id.serial));
            let score = if pile == Pile::Series { id } else { rank };
            command.arg(("list", 4, pile_name(pile), limit, score, id))
        }
        Bundle::Step(Step::Resend(id)) => command.arg(("resend", 1, id.serial)),
        Bundle::Step(Step::RemoveDead(id)) => command.arg(("remove_dead", 1, id.serial)),
        Bundle::Step(&Step::Purge { pile, mark: None }) => {
            command.arg(("purge", 1, pile_name(pile)))
        }
        Bundle::Step(&Step::Purge { pile, mark: Some(Mark { newest, place }) }) => {
            command.arg(("purge", 4, pile_name(pile), newest, place))
        }
        Bundle::Step(Step::Pause(paused)) => command.arg(("pause", 1, paused)),
        #[cfg(feature = "test-util")]
        Bundle::Step(Step::Advance { by, leases }) => command.arg(("advance", 2, by, leases)),
        Bundle::Step(Step::Stats) => command.arg(("stats", 0)),
        Bundle::Step(_) => command.arg(("unknown", 0)),
    };
}

/// Packs the terms as `insert.lua` reads them.
fn add_messages<'a>(command: &'a mut Cmd, steps: &[Step]) -> &'a mut Cmd {
    let messages = || steps.iter().flat_map(Step::drafts);
    command.arg(("insert", 2 * messages().count()));
    let number = |number: Option<u64>| number.map_or(-1.0, |number| number as f64).to_be_bytes();
    let length = |text: &str| (text.len() as u16).to_be_bytes();
    let mut packed = Vec::new();
    for Draft { payload, notes, terms } in messages() {
        let Notes { key, extras, .. } = Notes::or_none(notes);
        let (When { absolute, millis }, key) = (terms.due.into(), key.as_deref().unwrap_or(""));
        packed.clear();
        packed.extend([intent_number(&terms.intent), absolute.into()]);
        packed.extend(millis.to_be_bytes());
        packed.extend(number(terms.time_to_live));
        packed.extend(length(key));
        packed.extend(key.as_bytes());
        let series = if let Intent::Recur(series) = &terms.intent { Some(series) } else { None };
        let extras = extras.encode().unwrap_or_default();
        if series.is_some() || !extras.is_empty() {
            packed.extend(number(series.and_then(|series| series.times)));
            packed.extend(length(&extras));
            packed.extend(extras.as_bytes());
            packed.extend(series.map_or("", |series| &series.schedule).as_bytes());
        }
        command.arg(&packed).arg(payload);
    }
    command
}

fn add_act<'a>(command: &'a mut Cmd, act: &Act) -> &'a mut Cmd {
    let FlatRule { applies_to, effect, when, reason } = act.event.rule().into();
    command.arg(("act", 8 + usize::from(act.error.is_some()), by(&act.target)));
    command.arg((act.receipt.unwrap_or(0), applies_to.join(" "), effect));
    match when {
        Some(When { absolute, millis }) => command.arg((absolute, millis)),
        None => command.arg(("", "")),
    };
    command.arg(reason.unwrap_or("")).arg(act.error.as_deref())
}

fn by(target: &Target) -> (&str, String) {
    match target {
        Target::Id(id) => ("id", id.serial.to_string()),
        Target::Key(key) => ("key", key.to_string()),
    }
}
