//! Reads rows. Any value is read as something, so that a damaged record cannot hold up the others.

use std::borrow::Cow;
use std::sync::Arc;

use rusqlite::types::ValueRef;
use rusqlite::{Error, Result, Row};

use super::format::Format;
use crate::queue::rules::life::{Kind, Lapse, Lease, Life};
use crate::queue::store::engine::Head;
use crate::queue::types::time::{Millis, NEVER};
use crate::queue::types::{DeadReason, Extras, MessageId, Notes, Record, Series, Status};

pub(super) trait Cells {
    fn cell(&self, column: usize) -> Result<ValueRef<'_>>;
}

impl Cells for Row<'_> {
    fn cell(&self, column: usize) -> Result<ValueRef<'_>> {
        self.get_ref(column)
    }
}

/// A statement, which selects these columns from what its text goes on to say.
#[derive(Clone, Copy)]
pub(super) struct Query(pub(super) Columns, pub(super) &'static str);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Columns {
    /// Those that [`head`], [`message`] and [`dead_letter`] read.
    Head,
    Message,
    DeadLetter,
    Only(&'static str),
    /// The text is the whole statement.
    None,
}

impl Query {
    pub(super) fn sql(self, format: &Format) -> Cow<'static, str> {
        let (Self(columns, rest), Format { lease_columns, note_columns, .. }) = (self, format);
        let head = "id, due, attempts, leased_until, expires, time_to_live, length(payload)";
        let dead = "id, due, attempts, NULL, NULL, time_to_live, length(payload), NULL, NULL, NULL";
        let contents = "key, last_error, CAST(payload AS BLOB)";
        Cow::Owned(match columns {
            Columns::Head => format!("SELECT {head}, {lease_columns} {rest}"),
            Columns::Message => {
                format!("SELECT {head}, {lease_columns}, {contents}, {note_columns} {rest}")
            }
            Columns::DeadLetter => {
                format!("SELECT {dead}, {contents}, {note_columns}, number, reason, died {rest}")
            }
            Columns::Only(columns) => format!("SELECT {columns} {rest}"),
            Columns::None => return rest.into(),
        })
    }
}

pub(super) type Stored = Record<Vec<u8>>;

pub(super) fn head(row: &dyn Cells) -> Result<Head> {
    let lapse = |wait: i64| u64::try_from(wait).map_or(Lapse::Dead, Lapse::Retry);
    let lease = |until| Lease {
        until,
        receipt: number(row, 7).unwrap_or(0),
        lapse: integer(row, 8).map(lapse),
    };
    let life = Life {
        due: time(row, 1)?.unwrap_or(NEVER),
        attempts: number(row, 2).and_then(|count| count.try_into().ok()).unwrap_or(0),
        lease: time(row, 3)?.map(lease),
        expires: time(row, 4)?.unwrap_or(NEVER),
        time_to_live: time(row, 5)?,
        kind: match integer(row, 9) {
            None => Kind::Single,
            Some(0) => Kind::Unplanned,
            Some(_) => Kind::Occurrence,
        },
    };
    // Only a negative id is an error. Read as another, it would name a row that no step can remove.
    let id = integer(row, 0).unwrap_or(-1);
    let id = MessageId::stored(id.try_into().or(Err(Error::IntegralValueOutOfRange(0, id)))?);
    Ok(Head { id, life, size: number(row, 6).unwrap_or(0) as usize })
}

/// The record lacks its series, which is in another table.
pub(super) fn message(row: &dyn Cells) -> Result<(Head, Stored)> {
    let head @ Head { id, life: Life { due, attempts, lease, .. }, .. } = head(row)?;
    let notes = Notes {
        key: text(row, 10)?,
        last_error: text(row, 11)?,
        slot: time(row, 13)?,
        extras: bytes(row, 14)?.map_or(Extras::NONE, Extras::decode),
        time_to_live: head.life.time_to_live,
        series: None,
    };
    let status = lease
        .map_or(Status::Waiting, |Lease { until, receipt, .. }| Status::Leased { until, receipt });
    let (notes, payload) = (notes.unless_empty(), bytes(row, 12)?.unwrap_or_default().to_vec());
    Ok((head, Record { id, rank: due, status, due, attempts, notes, payload }))
}

pub(super) fn dead_letter(row: &dyn Cells) -> Result<(Head, Stored)> {
    let reason = DeadReason::from_name(&text(row, 16)?.unwrap_or_default());
    let status = Status::Dead { reason, died: time(row, 17)?.unwrap_or(0) };
    let (head, record) = message(row)?;
    Ok((head, Record { rank: number(row, 15).unwrap_or(0), status, ..record }))
}

/// Reads `schedule, remaining, ended, start`.
pub(super) fn series(row: &dyn Cells) -> Result<Series> {
    let schedule = text(row, 0)?.unwrap_or_default();
    Ok(Series { schedule, left: number(row, 1), ended: time(row, 2)?, start: time(row, 3)? })
}

/// The values of `leased_until, receipt, lapse`.
pub(super) fn lease_values(lease: Option<Lease>) -> [Option<i64>; 3] {
    let lapse = lease.and_then(|lease| lease.lapse).map(|lapse| match lapse {
        Lapse::Retry(wait) => int(wait),
        Lapse::Dead => -1,
    });
    [lease.map(|lease| int(lease.until)), lease.map(|lease| int(lease.receipt)), lapse]
}

pub(super) fn planned_value(kind: Kind) -> Option<bool> {
    (kind != Kind::Single).then_some(kind == Kind::Occurrence)
}

pub(super) fn unless_never(time: Millis) -> Option<i64> {
    (time < NEVER).then(|| int(time))
}

/// SQLite's integers are signed.
pub(super) fn int(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(super) fn number(row: &dyn Cells, column: usize) -> Option<u64> {
    integer(row, column)?.try_into().ok()
}

fn integer(row: &dyn Cells, column: usize) -> Option<i64> {
    row.cell(column).ok()?.as_i64().ok()
}

/// What is no number is never, since the indexes sort it after all numbers.
fn time(row: &dyn Cells, column: usize) -> Result<Option<Millis>> {
    use ValueRef::{Blob, Integer, Null, Real, Text};
    Ok(match row.cell(column)? {
        Null => None,
        Integer(time) => Some(Millis::try_from(time).unwrap_or(0).min(NEVER)),
        Real(time) => Some((time.ceil() as Millis).min(NEVER)),
        Text(_) | Blob(_) => Some(NEVER),
    })
}

fn bytes(row: &dyn Cells, column: usize) -> Result<Option<&[u8]>> {
    Ok(row.cell(column)?.as_bytes().ok())
}

fn text(row: &dyn Cells, column: usize) -> Result<Option<Arc<str>>> {
    Ok(bytes(row, column)?.map(|bytes| String::from_utf8_lossy(bytes).into()))
}
