//! Reading the script's replies.

use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, Value};

use super::address::Address;
use super::fault::Cause;
use crate::queue::rules::life::Standing;
use crate::queue::store::dispatch::Answered;
use crate::queue::store::server::rules;
use crate::queue::store::server::trips::Bundle;
use crate::queue::store::{Acted, Answer, Look, Mark, Pile, Step};
use crate::queue::types::time::{Millis, NEVER, Next, Now};
use crate::queue::types::{
    DeadReason, Extras, MessageId, Notes, QueueError, QueueStats, Receipt, Record, Replaced,
    Series, Status, StoreErrorKind,
};

/// The longest that anyone sleeps without asking the server, in case a notification is lost.
const RECHECK: Duration = Duration::from_secs(10);

type Parsed<T> = Result<T, QueueError>;

/// The server's time, and a value or an error for each of `count` bundles.
pub(super) fn envelope(reply: Value, count: usize) -> Parsed<(Now, Vec<Value>)> {
    let [status, micros, values] = fields(reply)?;
    let (now, mut values) = (Now::new(Duration::from_micros(parse(micros)?)), items(values)?);
    if parse::<String>(status)? == "done" && values.len() == count {
        return Ok((now, values));
    }
    Err(match values.pop().map(parse::<u32>) {
        Some(Ok(version @ 2..)) => QueueError::store(
            StoreErrorKind::NewerFormat,
            format_args!(
                "the queue's keys have layout version {version}; this release knows 1 and 3"
            ),
        ),
        _ => QueueError::store(
            StoreErrorKind::NotAQueue,
            "the keys under this name are not those of a queue",
        ),
    })
}

/// Explains the failure of one step.
pub(super) fn refusal(error: redis::ServerError, address: &Address) -> QueueError {
    Cause::Refused(error.into()).at(address).into()
}

/// An answer for each step of a bundle. `receipt` is that of the trip's leases.
pub(super) fn read(
    bundle: Bundle<'_>,
    value: Value,
    now: Now,
    receipt: Receipt,
) -> Parsed<Vec<Answered>> {
    match bundle {
        Bundle::Inserts(steps) if matches!(value, Value::BulkString(_)) => {
            Ok(steps.iter().map(|_| Ok(Answer::Behind)).collect())
        }
        Bundle::Inserts(steps) => inserted(value, steps),
        Bundle::Acks(steps) => {
            let mut all =
                vec![Acted { standing: Some(Standing::Held), successor: None }; steps.len()];
            for remark in items(value)? {
                let [n, result] = fields(remark)?;
                *nth(&mut all, n)? = acted(result)?;
            }
            Ok(all.into_iter().map(|acted| Ok(Answer::Acted(acted))).collect())
        }
        Bundle::Step(_) if matches!(value, Value::BulkString(_)) => Ok(vec![Ok(Answer::Behind)]),
        Bundle::Step(step) => Ok(vec![answer(step, value, now, receipt)]),
        Bundle::Open(_) => Ok(Vec::new()),
    }
}

fn answer(step: &Step, value: Value, now: Now, receipt: Receipt) -> Parsed<Answer<Vec<u8>>> {
    let next = |at| Ok::<_, QueueError>(now.next(parse::<Millis>(at)?.min(NEVER)).within(RECHECK));
    Ok(match *step {
        Step::Claim { .. } => {
            let [found, unplanned, at] = fields(value)?;
            let look =
                Look::new(list_of(found, |found| record(found, receipt))?, now.millis(), next(at)?);
            Answer::Found(Look { unplanned: list_of(unplanned, id)?, ..look })
        }
        Step::Act(_) => Answer::Acted(acted(value)?),
        Step::Get(_) => Answer::Found(Look::new(
            list_of(value, |found| record(found, 0))?,
            now.millis(),
            Next::NEVER,
        )),
        Step::List { pile, .. } => {
            let [found, more, at] = fields(value)?;
            let look =
                Look::new(list_of(found, |item| listed(item, pile))?, now.millis(), next(at)?);
            Answer::Found(Look { more: parse(more)?, ..look })
        }
        Step::Resend(_) => match <[Value; 2]>::try_from(items(value)?) {
            Err(_) => Answer::Resent(None),
            Ok([verdict, id]) => match (&*parse::<String>(verdict)?, optional_id(id)?) {
                ("", id) => Answer::Resent(id),
                (verdict, id) => {
                    return Err(rules::verdict_on(verdict, id, id)
                        .err()
                        .unwrap_or_else(unreadable));
                }
            },
        },
        Step::RemoveDead(_) => Answer::Removed(parse(value)?),
        Step::Purge { .. } => {
            let mut items = items(value)?.into_iter();
            let count = parse(items.next().ok_or_else(unreadable)?)?;
            let rest = items.next().map(parse).transpose()?;
            Answer::Purged {
                count,
                rest: rest.map(|(newest, due, id)| Mark { newest, place: (due, id) }),
            }
        }
        Step::Pause(_) => Answer::Done,
        #[cfg(feature = "test-util")]
        Step::Advance { .. } => Answer::Done,
        Step::Insert(_) => return Err(unreadable()),
        Step::Stats => {
            let (delayed, ready, leased, dead, dead_dropped, waited, paused) = parse(value)?;
            let oldest_ready = Option::map(waited, Duration::from_millis);
            Answer::Stats(Box::new(QueueStats {
                delayed,
                ready,
                leased,
                dead,
                dead_dropped,
                oldest_ready,
                paused,
                ..QueueStats::default()
            }))
        }
        _ => return Err(unreadable()),
    })
}

fn acted(value: Value) -> Parsed<Acted> {
    let mut items = items(value)?.into_iter();
    let standing = items.next().map(parse::<String>).transpose()?;
    let successor = items.next().map(id).transpose()?;
    Ok(Acted { standing: standing.and_then(|name| rules::standing(&name)), successor })
}

fn inserted(value: Value, steps: &[Step]) -> Parsed<Vec<Answered>> {
    let [before, remarks] = fields(value)?;
    let counts = steps.iter().map(|step| step.drafts().len());
    let ids = (parse::<u64>(before)? + 1..).map(MessageId::stored).take(counts.clone().sum());
    let mut results: Vec<_> = ids.map(|id| Ok(Replaced { id, previous: None })).collect();
    for remark in items(remarks)? {
        let [n, verdict, other] = fields(remark)?;
        let result = nth(&mut results, n)?;
        let new = result.as_ref().ok().map(|sent| sent.id);
        *result = rules::verdict_on(&parse::<String>(verdict)?, new, optional_id(other)?);
    }
    let mut results = results.into_iter();
    Ok(counts.map(|count| Ok(Answer::Inserted(results.by_ref().take(count).collect()))).collect())
}

fn record(value: Value, receipt: Receipt) -> Parsed<Record<Vec<u8>>> {
    let [message, due, attempts, payload, lease_end, extra] = fields(value)?;
    let status = parse::<Option<Millis>>(lease_end)?
        .map_or(Status::Waiting, |until| Status::Leased { until, receipt });
    let (id, due, attempts, payload) =
        (id(message)?, count(due)?, count(attempts)?, parse(payload)?);
    let notes = if extra == Value::Nil { None } else { Some(Arc::new(notes(extra)?)) };
    Ok(Record {
        id,
        rank: due,
        status,
        due,
        sent: None,
        attempts: attempts.try_into().unwrap_or(u32::MAX),
        notes,
        payload,
    })
}

fn notes(value: Value) -> Parsed<Notes> {
    let [key, last_error, extras, slot, schedule, left, ended, start, time_to_live] =
        fields(value)?;
    let optional = |value| if value == Value::Nil { Ok(None) } else { count(value).map(Some) };
    let (left, ended, start) = (optional(left)?, optional(ended)?, optional(start)?);
    Ok(Notes {
        key: text(key),
        last_error: text(last_error),
        extras: text(extras).map_or(Extras::NONE, |text| Extras::decode(text.as_bytes())),
        time_to_live: optional(time_to_live)?,
        slot: optional(slot)?,
        series: text(schedule).map(|schedule| Series { schedule, left, ended, start }),
        ..Notes::NONE
    })
}

fn listed(value: Value, pile: Pile) -> Parsed<Record<Vec<u8>>> {
    let [score, found, reason, died] = fields(value)?;
    let mut record = record(found, 0)?;
    record.rank = if pile == Pile::Series { 0 } else { count(score)? };
    if pile == Pile::Dead {
        let reason = DeadReason::from_name(&text(reason).unwrap_or_default());
        record.status = Status::Dead { reason, died: count(died)? };
    }
    Ok(record)
}

/// The script remarks only on the messages that did not go the usual way. This finds the one that a
/// remark is about, counting from 1.
fn nth<I>(items: &mut [I], n: Value) -> Parsed<&mut I> {
    items.get_mut(parse::<usize>(n)?.wrapping_sub(1)).ok_or_else(unreadable)
}

/// A damaged number must not fail the other messages of its reply.
fn count(value: Value) -> Parsed<u64> {
    Ok(parse::<i64>(value)?.try_into().unwrap_or(0))
}

fn id(value: Value) -> Parsed<MessageId> {
    parse(value).map(MessageId::stored)
}

fn optional_id(value: Value) -> Parsed<Option<MessageId>> {
    Ok(parse::<Option<u64>>(value)?.map(MessageId::stored))
}

fn text(value: Value) -> Option<Arc<str>> {
    match value {
        Value::BulkString(bytes) => Some(String::from_utf8_lossy(&bytes).into()),
        _ => None,
    }
}

fn list_of<I>(value: Value, item: impl Fn(Value) -> Parsed<I>) -> Parsed<Vec<I>> {
    items(value)?.into_iter().map(item).collect()
}

fn fields<const N: usize>(value: Value) -> Parsed<[Value; N]> {
    items(value)?.try_into().map_err(|_| unreadable())
}

fn items(value: Value) -> Parsed<Vec<Value>> {
    value.into_sequence().map_err(|_| unreadable())
}

pub(super) fn parse<V: FromRedisValue>(value: Value) -> Parsed<V> {
    V::from_redis_value(value).map_err(|_| unreadable())
}

fn unreadable() -> QueueError {
    QueueError::store(StoreErrorKind::NotAQueue, "the queue's keys hold something unreadable")
}
