//! Reading one row of what `private.run` returns.

use std::sync::Arc;

use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

use crate::queue::store::Pile;
use crate::queue::types::time::NEVER;
use crate::queue::types::{
    DeadReason, Ending, Extras, FailedAttempt, MessageId, Notes, QueueError, Receipt, Record,
    Series, Status, StoreErrorKind, Story, Ties,
};

pub(super) type Read<T> = Result<T, QueueError>;
pub(super) type Number = Option<u64>;

/// Those of `private.reply`, in order.
#[derive(Clone, Copy)]
pub(super) enum Column {
    Answer,
    Bookmark,
    Id,
    Due,
    Attempts,
    LeaseEnd,
    Slot,
    Remaining,
    Ended,
    Start,
    TimeToLive,
    Rank,
    Died,
    Reason,
    Key,
    Schedule,
    Extras,
    Error,
    Payload,
    Sent,
    FirstDue,
    ResentFrom,
    Group,
    Chain,
    Failures,
    Expires,
    More,
}

pub(super) fn has_more(rows: &[Row]) -> Read<bool> {
    rows.first().map_or(Ok(false), |row| column(row, Column::More))
}

pub(super) fn record(row: &Row, pile: Pile, receipt: Receipt) -> Read<Record<Vec<u8>>> {
    let count = |name| number(row, name).map(Option::unwrap_or_default);
    let bytes = |name| column::<Option<&[u8]>>(row, name);
    let text = |name| bytes(name).map(|bytes| bytes.map(lossy));
    let (due, lease_end) = (count(Column::Due)?, number(row, Column::LeaseEnd)?);
    let (rank, status) = match (pile, lease_end) {
        (Pile::Dead, _) => {
            let reason = DeadReason::from_name(column(row, Column::Reason)?);
            (count(Column::Rank)?, Status::Dead { reason, died: count(Column::Died)? })
        }
        (Pile::Leased, Some(until)) => (until, Status::Leased { until, receipt }),
        (_, Some(until)) => (due, Status::Leased { until, receipt }),
        (_, None) => (due, Status::Waiting),
    };
    let series = |schedule| {
        let (left, ended) = (number(row, Column::Remaining)?, number(row, Column::Ended)?);
        Ok::<_, QueueError>(Series { schedule, left, ended, start: number(row, Column::Start)? })
    };
    let notes = Notes {
        key: text(Column::Key)?,
        last_error: text(Column::Error)?,
        extras: bytes(Column::Extras)?.map_or(Extras::NONE, Extras::decode),
        time_to_live: number(row, Column::TimeToLive)?,
        slot: number(row, Column::Slot)?,
        series: text(Column::Schedule)?.map(series).transpose()?,
        ties: Ties { group: text(Column::Group)?, chain: text(Column::Chain)? }.unless_empty(),
        story: story(row)?.unless_empty(),
    };
    Ok(Record {
        id: MessageId::stored(count(Column::Id)?),
        rank: if pile == Pile::Series { 0 } else { rank },
        status,
        due,
        expires: number(row, Column::Expires)?.unwrap_or(NEVER),
        sent: number(row, Column::Sent)?,
        attempts: count(Column::Attempts)?.try_into().unwrap_or(u32::MAX),
        notes: notes.unless_empty(),
        payload: column(row, Column::Payload)?,
    })
}

/// One of the history, which comes as a dead letter does.
pub(super) fn finished(row: &Row) -> Read<Record<Vec<u8>>> {
    let ending = Ending::from_name(column(row, Column::Reason)?);
    let ended = number(row, Column::Died)?.unwrap_or_default();
    Ok(Record { status: Status::Finished { ending, ended }, ..record(row, Pile::Dead, 0)? })
}

fn story(row: &Row) -> Read<Story> {
    let stored = column::<Option<&[u8]>>(row, Column::Failures)?;
    Ok(Story {
        first_due: number(row, Column::FirstDue)?,
        failures: stored.and_then(failures).unwrap_or_default(),
        resent_from: number(row, Column::ResentFrom)?.map(MessageId::stored),
    })
}

/// Reads the binary form of an array of `tickwheel.failure`, up to the first damage.
fn failures(array: &[u8]) -> Option<Vec<FailedAttempt>> {
    /// Skips `words` of four bytes, and takes a length and its bytes. A length of -1 is NULL.
    fn take<'a>(rest: &mut &'a [u8], words: usize) -> Option<Option<&'a [u8]>> {
        let (len, after) = rest.get(4 * words..)?.split_first_chunk()?;
        let len = usize::try_from(i32::from_be_bytes(*len)).ok();
        let (value, after) = after.split_at_checked(len.unwrap_or(0))?;
        *rest = after;
        Some(len.map(|_| value))
    }
    let integer = |field: &[u8]| field.try_into().map_or(0, u64::from_be_bytes);
    // An array starts with five words, a record with its number of fields, and a field with its type.
    let mut records = array.get(20..)?;
    let failure = || {
        let mut fields = take(&mut records, 0)??.get(4..)?;
        Some(FailedAttempt {
            attempt: integer(take(&mut fields, 1)??).try_into().unwrap_or(u32::MAX),
            time: integer(take(&mut fields, 1)??),
            process: lossy(take(&mut fields, 1)?.unwrap_or_default()),
            error: take(&mut fields, 1)?.map(lossy),
        })
    };
    Some(std::iter::from_fn(failure).collect())
}

fn lossy(bytes: &[u8]) -> Arc<str> {
    String::from_utf8_lossy(bytes).into()
}

/// A negative number, which only an edit by hand can store, reads as 0. An error would fail the
/// other messages of the reply too.
pub(super) fn number(row: &Row, name: Column) -> Read<Number> {
    Ok(column::<Option<i64>>(row, name)?.map(|number| number.try_into().unwrap_or(0)))
}

pub(super) fn column<'a, V: FromSql<'a>>(row: &'a Row, name: Column) -> Read<V> {
    row.try_get(name as usize).map_err(|_| unreadable())
}

pub(super) fn unreadable() -> QueueError {
    let problem = "the schema `tickwheel` gave an answer that cannot be read";
    QueueError::store(StoreErrorKind::NotAQueue, problem)
}
