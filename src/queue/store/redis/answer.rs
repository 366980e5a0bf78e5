//! Reading the script's replies.

use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, Value};

use super::request::Part;
use crate::queue::rules::MAX_BATCH;
use crate::queue::store::stored::{Answer, DeadRecord, Step};
use crate::queue::store::{Look, Purged, Record};
use crate::queue::time::{Millis, NEVER, Next, Now};
use crate::queue::{
    DeadReason, MessageId, MessageState, Outcome, QueueError, QueueStats, Replaced, StoreErrorKind,
};

/// The longest that anyone sleeps without asking the server, in case a notification is lost.
const RECHECK: Duration = Duration::from_secs(10);

/// The status, the server's time in microseconds, and the values, among which may be errors.
pub(super) fn envelope(reply: Value) -> Result<(String, u64, Vec<Value>), QueueError> {
    let [status, micros, values] = fields(reply)?;
    Ok((parse(status)?, parse(micros)?, items(values)?))
}

pub(super) fn read(part: &Part<'_>, value: Value, now: Now) -> Result<Answer, QueueError> {
    Ok(match part.step {
        Step::Insert(_) => Answer::Inserted(inserted(value, part.messages.len())?),
        Step::Claim { .. } => Answer::Claimed(look(value, now, record)?),
        Step::Settle(_) if parse(value.clone())? => Answer::Settled,
        Step::Settle(_) => return Err(QueueError::LeaseLost),
        Step::Cancel(_) | Step::Reschedule(..) => {
            Answer::Changed(match &*parse::<String>(value)? {
                "done" => Outcome::Done,
                "in flight" => Outcome::InFlight,
                _ => Outcome::Unknown,
            })
        }
        Step::Get(_) | Step::List { .. } => Answer::Live(each(value, |found| live(found, now))?),
        Step::ListDead { .. } => Answer::Dead(look(value, now, dead)?),
        Step::ResendDead(_) => {
            let [verdict, id] = fields(value)?;
            match (&*parse::<String>(verdict)?, optional_id(id)?) {
                ("sent" | "unknown", id) => Answer::Resent(id),
                (verdict, id) => return Err(refusal(verdict, id)),
            }
        }
        Step::RemoveDead(_) => Answer::Removed(parse(value)?),
        Step::Purge(_) => {
            let count = parse(value)?;
            Answer::Purged(Purged { count, more: count == MAX_BATCH as u64 })
        }
        Step::Stats => {
            let (delayed, ready, leased, dead, dead_dropped) = parse(value)?;
            Answer::Stats(QueueStats { delayed, ready, leased, dead, dead_dropped })
        }
    })
}

fn inserted(value: Value, count: usize) -> Result<Vec<Result<Replaced, QueueError>>, QueueError> {
    let [last, remarks] = fields(value)?;
    let ids = (parse::<u64>(last)? + 1..).map(MessageId::stored).take(count);
    let mut results: Vec<_> = ids.map(|id| Ok(Replaced { id, previous: None })).collect();
    for remark in items(remarks)? {
        let [n, verdict, other] = fields(remark)?;
        let result = results.get_mut(parse::<usize>(n)?.wrapping_sub(1)).ok_or_else(unreadable)?;
        match (&*parse::<String>(verdict)?, optional_id(other)?, result) {
            ("replace", other, Ok(sent)) => sent.previous = other,
            (verdict, other, result) => *result = Err(refusal(verdict, other)),
        }
    }
    Ok(results)
}

fn refusal(verdict: &str, other: Option<MessageId>) -> QueueError {
    match (verdict, other) {
        ("duplicate", Some(id)) => QueueError::Duplicate(id),
        ("in flight", Some(id)) => QueueError::InFlight(id),
        ("full", _) => QueueError::Full,
        _ => unreadable(),
    }
}

fn look<I>(
    value: Value,
    now: Now,
    item: fn(Value) -> Result<I, QueueError>,
) -> Result<Look<I>, QueueError> {
    let [found, at] = fields(value)?;
    let at = parse::<Millis>(at)?.min(NEVER);
    let wait = now.next(at).map_or(RECHECK, |next| next.wait.min(RECHECK));
    Ok(Look { found: each(found, item)?, next: Some(Next { at, wait }) })
}

fn record(value: Value) -> Result<Record<Vec<u8>>, QueueError> {
    let [id, due, attempts, key, last_error, payload] = fields(value)?;
    Ok(Record {
        id: MessageId::stored(parse(id)?),
        key: text(key),
        due: parse(due)?,
        attempts: parse(attempts)?,
        last_error: text(last_error),
        payload: parse(payload)?,
    })
}

fn live(value: Value, now: Now) -> Result<(Record<Vec<u8>>, MessageState), QueueError> {
    let [found, leased] = fields(value)?;
    let record = record(found)?;
    let state = match parse(leased)? {
        true => MessageState::Leased,
        false if record.due <= now.millis() => MessageState::Ready,
        false => MessageState::Delayed,
    };
    Ok((record, state))
}

fn dead(value: Value) -> Result<DeadRecord, QueueError> {
    let [found, number, reason, died] = fields(value)?;
    Ok(DeadRecord {
        number: parse(number)?,
        record: record(found)?,
        reason: DeadReason::from_name(&parse::<String>(reason)?),
        died: parse(died)?,
    })
}

fn optional_id(value: Value) -> Result<Option<MessageId>, QueueError> {
    Ok(parse::<Option<u64>>(value)?.map(MessageId::stored))
}

fn text(value: Value) -> Option<Arc<str>> {
    match value {
        Value::BulkString(bytes) => Some(String::from_utf8_lossy(&bytes).into()),
        _ => None,
    }
}

fn each<I>(
    value: Value,
    item: impl Fn(Value) -> Result<I, QueueError>,
) -> Result<Vec<I>, QueueError> {
    items(value)?.into_iter().map(item).collect()
}

fn fields<const N: usize>(value: Value) -> Result<[Value; N], QueueError> {
    items(value)?.try_into().map_err(|_| unreadable())
}

fn items(value: Value) -> Result<Vec<Value>, QueueError> {
    value.into_sequence().map_err(|_| unreadable())
}

pub(super) fn parse<V: FromRedisValue>(value: Value) -> Result<V, QueueError> {
    V::from_redis_value(value).map_err(|_| unreadable())
}

fn unreadable() -> QueueError {
    QueueError::store(StoreErrorKind::NotAQueue, "the queue's keys hold something unreadable")
}
