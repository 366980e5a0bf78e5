//! The versions of a file's layout.
//!
//! A file starts in format 1, and stays so while it is only read. Its first change upgrades it, within
//! that change's transaction. The upgrade only adds empty columns and a table, so it reads no message.

use std::path::Path;

use rusqlite::{Connection, Result};

use super::failure;
use crate::queue::types::{QueueError, StoreErrorKind};

/// Marks a database as ours, in `PRAGMA application_id`.
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"tkwl");

/// The numbers are those of `PRAGMA user_version`. There is no format 2.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    First = 1,
    Latest = 3,
}

/// What a database holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occupant {
    Nothing,
    Queues { format: i32 },
    Foreign,
}

impl Occupant {
    pub(super) fn of(connection: &Connection) -> Result<Self> {
        let sql = "SELECT application_id, user_version, EXISTS (SELECT * FROM sqlite_master)
                   FROM pragma_application_id, pragma_user_version";
        Ok(match connection.query_row(sql, [], |row| row.try_into())? {
            (0, 0, false) => Self::Nothing,
            (APPLICATION_ID, format @ 1.., _) => Self::Queues { format },
            _ => Self::Foreign,
        })
    }

    /// The format, or `None` for an empty database.
    pub(super) fn check(self, path: &Path) -> std::result::Result<Option<Format>, QueueError> {
        match self {
            Self::Nothing => Ok(None),
            Self::Queues { format: 1 } => Ok(Some(Format::First)),
            Self::Queues { format: 3 } => Ok(Some(Format::Latest)),
            Self::Queues { format } => Err(failure::error(
                path,
                StoreErrorKind::NewerFormat,
                format_args!("it is in format {format}; this release of tickwheel reads 1 and 3"),
            )),
            Self::Foreign => Err(failure::not_a_queue(path, "another program's database")),
        }
    }
}

pub(super) fn lay_out(connection: &Connection) -> Result<()> {
    connection.execute_batch(include_str!("format-1.sql"))?;
    connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    connection.pragma_update(None, "user_version", Format::First as i32)
}

/// Call this within a transaction, on a file in the first format.
pub(super) fn upgrade(connection: &Connection) -> Result<()> {
    // A file that was taken back to format 1 still has what the upgrade added.
    let sql = "SELECT EXISTS (SELECT * FROM sqlite_master WHERE name = 'series')";
    if !connection.query_row(sql, [], |row| row.get(0))? {
        connection.execute_batch(include_str!("format-3.sql"))?;
    }
    connection.pragma_update(None, "user_version", Format::Latest as i32)
}
