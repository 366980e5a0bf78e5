//! Reads rows. Any value is read as something, so that a damaged record cannot hold up the others.

use std::borrow::Cow;
use std::sync::Arc;

use rusqlite::types::ValueRef;
use rusqlite::{Error, Result, Row};

use super::format::Format;
use super::text::decode_failures;
use crate::queue::rules::life::{Kind, Lapse, Lease, Life, Marks};
use crate::queue::store::engine::Head;
use crate::queue::types::time::{Millis, NEVER};
use crate::queue::types::{
    DeadReason, Ending, Extras, MessageId, Notes, Record, Series, Status, Story, Ties,
};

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
    /// Those that [`head`], [`message`], [`dead_letter`] and [`finished`] read.
    Head,
    Message,
    DeadLetter,
    Finished,
    Only(&'static str),
    /// The text is the whole statement.
    None,
}

impl Query {
    pub(super) fn sql(self, format: &Format) -> Cow<'static, str> {
        let (Self(columns, rest), Format { lease_columns, note_columns, story_columns, .. }) =
            (self, format);
        let head = "id, due, attempts, leased_until, expires, time_to_live, length(payload)";
        let ended =
            "id, due, attempts, NULL, NULL, time_to_live, length(payload), NULL, NULL, NULL, NULL";
        let contents =
            || format!("key, last_error, CAST(payload AS BLOB), {note_columns}, {story_columns}");
        Cow::Owned(match columns {
            Columns::Head => format!("SELECT {head}, {lease_columns} {rest}"),
            Columns::Message => format!("SELECT {head}, {lease_columns}, {} {rest}", contents()),
            Columns::DeadLetter => {
                format!("SELECT {ended}, {}, number, reason, died {rest}", contents())
            }
            Columns::Finished => {
                format!("SELECT {ended}, {}, number, ending, ended {rest}", contents())
            }
            Columns::Only(columns) => format!("SELECT {columns} {rest}"),
            Columns::None => return rest.into(),
        })
    }
}

pub(super) type RawRecord = Record<Vec<u8>>;

pub(super) fn head(row: &dyn Cells) -> Result<Head> {
    let lapse = |wait: i64| u64::try_from(wait).map_or(Lapse::Dead, Lapse::Retry);
    let lease = |until| Lease {
        until,
        receipt: number(row, 7).unwrap_or(0),
        lapse: integer(row, 8).map(lapse),
    };
    let marks = Marks(number(row, 10).unwrap_or(0) as u8);
    let parked = integer(row, 1).filter(|_| marks.has(Marks::PARKED));
    let life = Life {
        marks,
        due: parked.map_or(time(row, 1)?.unwrap_or(NEVER), |due| (due % PARKED).unsigned_abs()),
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
pub(super) fn message(row: &dyn Cells) -> Result<(Head, RawRecord)> {
    let head @ Head { id, life: Life { due, expires, attempts, lease, .. }, .. } = head(row)?;
    let notes = Notes {
        key: text(row, 11)?,
        last_error: text(row, 12)?,
        slot: time(row, 14)?,
        extras: bytes(row, 15)?.map_or(Extras::NONE, Extras::decode),
        time_to_live: head.life.time_to_live,
        series: None,
        story: story(row, 17)?.unless_empty(),
        ties: ties(row, 20)?.unless_empty(),
    };
    let status = lease
        .map_or(Status::Waiting, |Lease { until, receipt, .. }| Status::Leased { until, receipt });
    let (notes, payload) = (notes.unless_empty(), bytes(row, 13)?.unwrap_or_default().to_vec());
    Ok((
        head,
        Record {
            id,
            rank: due,
            status,
            due,
            expires,
            sent: time(row, 16)?,
            attempts,
            notes,
            payload,
        },
    ))
}

pub(super) fn dead_letter(row: &dyn Cells) -> Result<(Head, RawRecord)> {
    ended(row, |name, died| Status::Dead { reason: DeadReason::from_name(name), died })
}

pub(super) fn finished(row: &dyn Cells) -> Result<(Head, RawRecord)> {
    ended(row, |name, ended| Status::Finished { ending: Ending::from_name(name), ended })
}

fn ended(row: &dyn Cells, status: fn(&str, Millis) -> Status) -> Result<(Head, RawRecord)> {
    let status = status(&text(row, 23)?.unwrap_or_default(), time(row, 24)?.unwrap_or(0));
    let (head, record) = message(row)?;
    Ok((head, Record { rank: number(row, 22).unwrap_or(0), status, ..record }))
}

/// Reads `first_due, failures, resent_from`, from this column on.
pub(super) fn story(row: &dyn Cells, first: usize) -> Result<Story> {
    let failures = text(row, first + 1)?.map_or(Vec::new(), |text| decode_failures(&text));
    Ok(Story {
        first_due: time(row, first)?,
        failures,
        resent_from: number(row, first + 2).map(MessageId::stored),
    })
}

/// Reads `grp, chain`, from this column on.
pub(super) fn ties(row: &dyn Cells, first: usize) -> Result<Ties> {
    Ok(Ties { group: text(row, first)?, chain: text(row, first + 1)? })
}

/// Added to a parked message's due time, it puts that behind all others in their index. An index that left
/// it out would have had to be built from all messages.
pub(super) const PARKED: i64 = 1 << 60;

/// The values of `due, marks`.
pub(super) fn due_values(life: &Life) -> (i64, Option<u8>) {
    let offset = if life.marks.has(Marks::PARKED) { PARKED } else { 0 };
    (int(life.due) + offset, Some(life.marks.0).filter(|&bits| bits > 0))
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

pub(super) fn text(row: &dyn Cells, column: usize) -> Result<Option<Arc<str>>> {
    Ok(bytes(row, column)?.map(|bytes| String::from_utf8_lossy(bytes).into()))
}
