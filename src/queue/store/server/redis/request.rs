//! Turning requests into runs of the script.

use std::time::Duration;

use redis::{Cmd, ToRedisArgs};

use super::script::{Names, SCRIPT};
use crate::queue::rules::Settings;
use crate::queue::rules::admit::{Draft, Intent};
use crate::queue::store::dispatch::Request;
use crate::queue::store::server::rules::{self, Ladder, Order, When};
use crate::queue::store::server::trips::{Part, ack, drafts, pile_name};
use crate::queue::store::{Act, Mark, Pile, Step, Target};
use crate::queue::types::Receipt;

/// The least time for which the server remembers a client's latest request.
const MEMO_LIFE: Duration = Duration::from_secs(60);

/// What every run of one client starts with.
pub(super) struct Preamble {
    keys: Vec<String>,
    /// In the order of `prelude.lua`.
    settings: Vec<Vec<u8>>,
}

impl Preamble {
    /// `timeout` is how long a request may be repeated.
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

    /// The run with this number, whose leases get this receipt.
    pub(super) fn command(&self, serial: u64, receipt: Receipt, parts: &[Part<'_>]) -> Cmd {
        let newcomers = parts.iter().map(|part| match part {
            Part::Inserts(requests) => requests.iter().map(|request| drafts(request).len()).sum(),
            Part::Step(Step::Resend(_)) => 1,
            _ => 0,
        });
        let mut command = redis::cmd("EVALSHA");
        command.arg(SCRIPT.get_hash()).arg(self.keys.len()).arg(&self.keys);
        command.arg(serial).arg(newcomers.sum::<usize>()).arg(&self.settings);
        for part in parts {
            add_part(&mut command, *part, receipt);
        }
        command
    }
}

/// Adds the step's name, the count of its arguments, and those.
fn add_part(command: &mut Cmd, part: Part<'_>, receipt: Receipt) {
    match part {
        Part::Inserts(requests) => add_messages(command, requests),
        Part::Acks(requests) => {
            let (ids, receipts): (Vec<_>, Vec<_>) = requests.iter().filter_map(ack).unzip();
            command.arg(("ack", 2 * ids.len(), ids, receipts))
        }
        Part::Open(creates) => command.arg(("open", 1, creates)),
        Part::Step(Step::Claim { max }) => command.arg(("claim", 2, max, receipt)),
        Part::Step(Step::Act(act)) => add_act(command, act),
        Part::Step(Step::Get(target)) => command.arg(("get", 2, by(target))),
        Part::Step(&Step::List { pile, after, limit }) => {
            let (rank, id) = after.map_or((0, 0), |cursor| (cursor.rank, cursor.id.serial));
            let score = if pile == Pile::Series { id } else { rank };
            command.arg(("list", 4, pile_name(pile), limit, score, id))
        }
        Part::Step(Step::Resend(id)) => command.arg(("resend", 1, id.serial)),
        Part::Step(Step::RemoveDead(id)) => command.arg(("remove_dead", 1, id.serial)),
        Part::Step(&Step::Purge { pile, mark: None }) => command.arg(("purge", 1, pile_name(pile))),
        Part::Step(&Step::Purge { pile, mark: Some(Mark { newest, place }) }) => {
            command.arg(("purge", 4, pile_name(pile), newest, place))
        }
        Part::Step(Step::Pause(paused)) => command.arg(("pause", 1, paused)),
        Part::Step(Step::Stats) => command.arg(("stats", 0)),
    };
}

/// Packs the terms as `insert.lua` reads them.
fn add_messages<'a>(command: &'a mut Cmd, requests: &[Request]) -> &'a mut Cmd {
    let messages = || requests.iter().flat_map(drafts);
    command.arg(("insert", 2 * messages().count()));
    let number = |number: Option<u64>| number.map_or(-1.0, |number| number as f64).to_be_bytes();
    let length = |text: &str| (text.len() as u16).to_be_bytes();
    let mut packed = Vec::new();
    for Draft { payload, key, headers, terms } in messages() {
        let (When { absolute, millis }, key) = (terms.due.into(), key.as_deref().unwrap_or(""));
        packed.clear();
        packed.extend([rules::intent_number(&terms.intent), absolute.into()]);
        packed.extend(millis.to_be_bytes());
        packed.extend(number(terms.time_to_live));
        packed.extend(length(key));
        packed.extend(key.as_bytes());
        let series = if let Intent::Recur(series) = &terms.intent { Some(series) } else { None };
        if series.is_some() || !headers.is_empty() {
            let headers = headers.encode().unwrap_or_default();
            packed.extend(number(series.and_then(|series| series.times)));
            packed.extend(length(&headers));
            packed.extend(headers.as_bytes());
            packed.extend(series.map_or("", |series| &series.schedule).as_bytes());
        }
        command.arg(&packed).arg(payload);
    }
    command
}

fn add_act<'a>(command: &'a mut Cmd, act: &Act) -> &'a mut Cmd {
    let Order { applies_to, effect, when, reason } = act.event.rule().into();
    command.arg(("act", 8 + usize::from(act.error.is_some()), by(&act.target)));
    command.arg((act.receipt.unwrap_or(0), applies_to, effect));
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
