//! Reads rows. Any value is read as something, so that a damaged record cannot hold up the others.

use std::sync::Arc;
use std::time::Duration;

use rusqlite::Row;

use crate::queue::store::Record;
use crate::queue::store::stored::DeadRecord;
use crate::queue::time::{Millis, NEVER};
use crate::queue::{DeadReason, MessageId};

/// The columns that [`head`] reads.
macro_rules! head_columns {
    () => {
        "id, due, attempts, leased_until, expires, time_to_live, length(payload)"
    };
}

/// The columns that [`message`] reads.
macro_rules! message_columns {
    () => {
        concat!(head_columns!(), ", key, last_error, CAST(payload AS BLOB)")
    };
}

/// The columns that [`dead_letter`] reads: those of a message, then its own.
macro_rules! dead_letter_columns {
    () => {
        "id, due, attempts, NULL, NULL, time_to_live, length(payload),
         key, last_error, CAST(payload AS BLOB), number, reason, died"
    };
}

pub(super) use {dead_letter_columns, head_columns, message_columns};

/// Where a live message stands: all that a change of state needs, without the payload.
#[derive(Clone, Copy, Debug)]
pub(super) struct Head {
    pub(super) id: MessageId,
    pub(super) due: Millis,
    pub(super) attempts: u32,
    pub(super) leased_until: Option<Millis>,
    pub(super) expires: Millis,
    pub(super) time_to_live: Option<Duration>,
    pub(super) payload_len: usize,
}

impl Head {
    pub(super) fn is_leased(&self) -> bool {
        self.leased_until.is_some()
    }

    /// When it changes by itself: its lease lapses, or it expires.
    pub(super) fn alarm(&self) -> Millis {
        self.leased_until.unwrap_or(self.expires)
    }
}

pub(super) type Stored = Record<Vec<u8>>;

pub(super) fn head(row: &Row<'_>) -> rusqlite::Result<Head> {
    Ok(Head {
        id: MessageId::stored(row.get(0)?),
        due: time(row, 1)?.unwrap_or(NEVER),
        attempts: row.get(2).unwrap_or(0),
        leased_until: time(row, 3)?,
        expires: time(row, 4)?.unwrap_or(NEVER),
        time_to_live: time(row, 5)?.map(Duration::from_millis),
        payload_len: row.get(6).unwrap_or(0),
    })
}

pub(super) fn message(row: &Row<'_>) -> rusqlite::Result<(Head, Stored)> {
    let head @ Head { id, due, attempts, .. } = head(row)?;
    let (key, last_error) = (text(row, 7)?, text(row, 8)?);
    let payload = row.get(9).unwrap_or_default();
    Ok((head, Record { id, key, due, attempts, last_error, payload }))
}

pub(super) fn dead_letter(row: &Row<'_>) -> rusqlite::Result<DeadRecord> {
    Ok(DeadRecord {
        record: message(row)?.1,
        number: row.get(10)?,
        reason: DeadReason::from_name(&text(row, 11)?.unwrap_or_default()),
        died: time(row, 12)?.unwrap_or(0),
    })
}

/// What is no number is never, since the indexes sort it after all numbers.
fn time(row: &Row<'_>, column: usize) -> rusqlite::Result<Option<Millis>> {
    use rusqlite::types::ValueRef::{Blob, Integer, Null, Real, Text};
    Ok(match row.get_ref(column)? {
        Null => None,
        Integer(time) => Some(Millis::try_from(time).unwrap_or(0).min(NEVER)),
        Real(time) => Some((time.ceil() as Millis).min(NEVER)),
        Text(_) | Blob(_) => Some(NEVER),
    })
}

fn text(row: &Row<'_>, column: usize) -> rusqlite::Result<Option<Arc<str>>> {
    Ok(row.get_ref(column)?.as_bytes().ok().map(|bytes| String::from_utf8_lossy(bytes).into()))
}
