//! Turning steps into runs of the script.

use std::fmt::Write;
use std::sync::LazyLock;
use std::time::Duration;

use redis::{Cmd, Script};

use crate::queue::rules::{Fate, LEASE_LAPSED, MAX_BATCH, Rules};
use crate::queue::store::stored::{Answer, NewMessage, Step};
use crate::queue::store::{Pile, Settlement, Target};
use crate::queue::time::{self, NEVER};
use crate::queue::{Due, MAX_PAYLOAD_LEN, Overflow, QueueError};

pub(super) static SCRIPT: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!(
        include_str!("lua/prelude.lua"),
        include_str!("lua/news.lua"),
        include_str!("lua/message.lua"),
        include_str!("lua/admit.lua"),
        include_str!("lua/catch_up.lua"),
        include_str!("lua/insert.lua"),
        include_str!("lua/claim.lua"),
        include_str!("lua/settle.lua"),
        include_str!("lua/cancel.lua"),
        include_str!("lua/reschedule.lua"),
        include_str!("lua/resend_dead.lua"),
        include_str!("lua/remove_dead.lua"),
        include_str!("lua/purge.lua"),
        include_str!("lua/inspect.lua"),
        include_str!("lua/run.lua"),
    ))
});

/// In the order in which `prelude.lua` takes them. The client's receipt follows.
const KEYS: [&str; 9] =
    ["meta", "waiting", "leased", "expiring", "by_age", "payloads", "details", "keyed", "dead"];

/// The work of one run, in messages. That bounds the time for which it holds up the server.
const MAX_WORK: usize = MAX_BATCH;

/// What a queue is called on the server.
pub(super) struct Names {
    keys: Vec<String>,
    pub(super) channel: String,
}

impl Names {
    pub(super) fn new(queue: &str) -> Self {
        // A brace in the name would end the hash tag, and a `*` would upset an operator's pattern.
        let mut tag = String::new();
        for byte in queue.bytes() {
            if byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
                tag.push(byte.into());
            } else {
                let _ = write!(tag, "%{byte:02X}");
            }
        }
        let name = |suffix: &str| format!("tickwheel:{{{tag}}}:{suffix}");
        let receipt = name(&format!("receipt:{:032x}", client_id()));
        Self { keys: KEYS.map(name).into_iter().chain([receipt]).collect(), channel: name("news") }
    }
}

/// From the system's randomness, by way of std's hash keys. `fastrand` seeds from the uptime and the
/// thread's number, which replicas can share.
fn client_id() -> u128 {
    use std::hash::{BuildHasher, RandomState};
    let half = || u128::from(RandomState::new().hash_one(std::process::id()));
    (half() << 64) | half()
}

/// A step, or as much of an insert as fits in one run.
pub(super) struct Part<'a> {
    pub(super) step: &'a Step,
    pub(super) messages: &'a [NewMessage],
    /// Whether the part before it belongs to the same step.
    continues: bool,
}

impl Part<'_> {
    /// Adds this part's result to the results of the steps.
    pub(super) fn record(
        &self,
        result: Result<Answer, QueueError>,
        answers: &mut Vec<Result<Answer, QueueError>>,
    ) {
        let result = match (self.step, result) {
            (Step::Insert(_), Err(error)) => {
                Ok(Answer::Inserted(vec![Err(error); self.messages.len()]))
            }
            (_, result) => result,
        };
        match (answers.last_mut(), result) {
            (Some(Ok(Answer::Inserted(all))), Ok(Answer::Inserted(more))) if self.continues => {
                all.extend(more);
            }
            (_, result) => answers.push(result),
        }
    }
}

/// Divides steps among runs of bounded work.
pub(super) fn plan(steps: &[Step]) -> Vec<Vec<Part<'_>>> {
    let (mut runs, mut room) = (Vec::new(), 0);
    let mut add = |part, work: usize| {
        if work > room || runs.is_empty() {
            runs.push(Vec::new());
            room = MAX_WORK;
        }
        room = room.saturating_sub(work);
        runs.last_mut().expect("a run was just added").push(part);
    };
    for step in steps {
        let whole = Part { step, messages: &[], continues: false };
        match *step {
            Step::Insert(ref all) => {
                let mut rest = &all[..];
                while !rest.is_empty() {
                    let (count, work) = fitting(rest);
                    let continues = rest.len() < all.len();
                    add(Part { step, messages: &rest[..count], continues }, work);
                    rest = &rest[count..];
                }
            }
            Step::Claim { max: count }
            | Step::List { limit: count, .. }
            | Step::ListDead { limit: count, .. } => add(whole, count),
            Step::Purge(_) => add(whole, MAX_WORK),
            _ => add(whole, 1),
        }
    }
    runs
}

/// How many of these messages one run can take, at least one, and their work.
fn fitting(messages: &[NewMessage]) -> (usize, usize) {
    let mut total = 0;
    for (count, message) in messages.iter().enumerate() {
        // The largest payload is a run's worth.
        let work = 1 + message.payload.len() / (MAX_PAYLOAD_LEN / MAX_WORK);
        if count > 0 && total + work > MAX_WORK {
            return (count, total);
        }
        total += work;
    }
    (messages.len(), total)
}

pub(super) fn command(
    names: &Names,
    rules: &Rules,
    serial: u64,
    fates: &str,
    parts: &[Part<'_>],
) -> Cmd {
    let evicts = rules.max_len.is_some() && rules.overflow == Overflow::DeadLetterOldest;
    let max_len = rules.max_len.map_or(String::new(), |max| max.to_string());
    let mut command = redis::cmd("EVALSHA");
    command.arg(SCRIPT.get_hash()).arg(names.keys.len()).arg(&names.keys);
    command.arg(serial).arg(&names.channel).arg(millis(rules.lease)).arg(max_len).arg(evicts);
    command.arg(rules.max_dead).arg(LEASE_LAPSED).arg(fates);
    for part in parts {
        add_step(&mut command, part);
    }
    command
}

/// Adds the step's name, the count of its arguments, and those.
fn add_step(command: &mut Cmd, part: &Part<'_>) {
    match part.step {
        Step::Insert(_) => add_messages(command, part.messages),
        Step::Claim { max } => command.arg(("claim", 1, max)),
        Step::Settle(settlement) => add_settlement(command, settlement),
        Step::Cancel(target) => command.arg(("cancel", 2, by(target))),
        Step::Reschedule(target, due) => command.arg(("reschedule", 4, by(target), when(*due))),
        Step::Get(target) => command.arg(("get", 2, by(target))),
        Step::List { after, limit } => {
            let after = after.map_or((0, 0), |cursor| (cursor.rank, cursor.id.serial));
            command.arg(("list", 3, limit, after))
        }
        Step::ListDead { after, limit } => command.arg(("list_dead", 2, limit, after)),
        Step::ResendDead(id) => command.arg(("resend_dead", 1, id.serial)),
        Step::RemoveDead(id) => command.arg(("remove_dead", 1, id.serial)),
        Step::Purge(Pile::Waiting) => command.arg(("purge", 2, "waiting", MAX_BATCH)),
        Step::Purge(Pile::Dead) => command.arg(("purge", 2, "dead", MAX_BATCH)),
        Step::Stats => command.arg(("stats", 0)),
    };
}

fn add_messages<'a>(command: &'a mut Cmd, messages: &[NewMessage]) -> &'a mut Cmd {
    command.arg(("insert", 1 + 2 * messages.len(), messages.len()));
    let mut packed = Vec::new();
    for NewMessage { payload, key, terms } in messages {
        let (absolute, time) = when(terms.due);
        let time_to_live = terms.time_to_live.map_or(-1.0, |span| time::ceil(span) as f64);
        packed.clear();
        packed.extend([u8::from(terms.replace), u8::from(absolute)]);
        packed.extend(time.to_be_bytes());
        packed.extend(time_to_live.to_be_bytes());
        packed.extend(key.as_deref().unwrap_or("").as_bytes());
        command.arg(&packed).arg(payload);
    }
    command
}

fn add_settlement<'a>(command: &'a mut Cmd, settlement: &Settlement) -> &'a mut Cmd {
    let Settlement { id, attempt, fate, error } = settlement;
    command.arg(("settle", 4 + usize::from(error.is_some()), id.serial, attempt));
    match *fate {
        Fate::Done => command.arg(("done", "")),
        Fate::Retry(wait) => command.arg(("retry", millis(wait))),
        Fate::Dead(reason) => command.arg(("dead", reason.name())),
        Fate::Extend(lease) => command.arg(("extend", millis(lease))),
        Fate::Release => command.arg(("release", "")),
    };
    command.arg(error.as_deref())
}

fn by(target: &Target<String>) -> (&str, String) {
    match target {
        Target::Id(id) => ("id", id.serial.to_string()),
        Target::Key(key) => ("key", key.clone()),
    }
}

/// Whether the time is absolute, and the time or the delay.
fn when(due: Due) -> (bool, f64) {
    match due {
        Due::After(delay) => (false, millis(delay)),
        Due::At(wall) => (true, time::ceil(time::since_epoch(wall)) as f64),
    }
}

/// A span in milliseconds, with its fraction: the server rounds up once it has added its clock.
fn millis(span: Duration) -> f64 {
    (span.as_nanos().div_ceil(1000) as f64 / 1000.0).min(NEVER as f64)
}
