//! The versions of a file's layout.
//!
//! A file starts in format 1, and stays so while it is only read. Its first change upgrades it, within
//! that change's transaction. The upgrade only adds empty columns and tables, so it reads no message.
//! An application's file gets the latest format at once.
//!
//! Release 0.2 can ignore what format 4 adds, until a queue has a group, a chain, a limit or a history. So
//! until then the file goes on calling itself format 3. The tables that only some queues need are the *annex*,
//! which is added when one first does.

use std::path::Path;

use rusqlite::{Connection, Result};

use super::failure;
use super::home::Home;
use crate::queue::types::{QueueError, StoreErrorKind};

/// Marks a database as ours, in `PRAGMA application_id`.
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"tkwl");

#[derive(Debug)]
pub(super) struct Format {
    /// As in `PRAGMA user_version`.
    number: i32,
    /// Makes this format of the one before it.
    sql: &'static str,
    /// A table that `sql` adds.
    table: &'static str,
    /// Columns that not every format has, or what stands in for them.
    pub(super) lease_columns: &'static str,
    pub(super) note_columns: &'static str,
    pub(super) tally_columns: &'static str,
    pub(super) story_columns: &'static str,
    pub(super) has_series: bool,
    pub(super) has_stories: bool,
}

const NO_STORY: &str = "NULL, NULL, NULL, NULL, NULL, NULL";

/// Oldest first. There is no format 2.
const FORMATS: &[Format] = &[
    Format {
        number: 1,
        sql: include_str!("format-1.sql"),
        table: "queues",
        lease_columns: "NULL, NULL, NULL, NULL",
        note_columns: "NULL, NULL",
        tally_columns: "waiting, leased, dead, dead_dropped, last_death, 0, NULL, 0, 0, NULL",
        story_columns: NO_STORY,
        has_series: false,
        has_stories: false,
    },
    Format {
        number: 3,
        sql: include_str!("format-3.sql"),
        table: "series",
        lease_columns: "receipt, lapse, planned, NULL",
        note_columns: "slot, headers",
        tally_columns: "waiting, leased, dead, dead_dropped, last_death, paused, max_dead, last_receipt, guest_commits, NULL",
        story_columns: NO_STORY,
        has_series: true,
        has_stories: false,
    },
    Format {
        number: 4,
        sql: include_str!("format-4.sql"),
        table: "lines",
        lease_columns: "receipt, lapse, planned, marks",
        note_columns: "slot, headers",
        tally_columns: "waiting, leased, dead, dead_dropped, last_death, paused, max_dead, last_receipt, guest_commits, book",
        story_columns: "sent, first_due, failures, resent_from, grp, chain",
        has_series: true,
        has_stories: true,
    },
];

impl Format {
    pub(super) const OLDEST: &Self = &FORMATS[0];
    /// That of release 0.2.
    pub(super) const THIRD: &Self = &FORMATS[1];
    pub(super) const LATEST: &Self = &FORMATS[FORMATS.len() - 1];

    pub(super) fn number(&self) -> u64 {
        self.number.unsigned_abs().into()
    }

    /// The formats that follow it.
    pub(super) fn later(&self) -> impl DoubleEndedIterator<Item = &'static Self> {
        FORMATS.iter().filter(|later| later.number > self.number)
    }

    pub(super) fn is_latest(&self) -> bool {
        self.later().next().is_none()
    }

    /// Call this within a transaction, on a file in the format before.
    pub(super) fn install(&self, connection: &Connection, home: Home) -> Result<()> {
        // A file that was taken back to an earlier format still has what was added.
        if !has_table(connection, &home.sql(self.table))? {
            connection.execute_batch(&home.sql(self.sql))?;
        }
        match home {
            Home::Own if self.has_stories => Ok(()),
            Home::Own => connection.pragma_update(None, "user_version", self.number),
            Home::App => {
                connection.execute("UPDATE tickwheel_format SET version = ?", [self.number])?;
                // A step in the application's transaction could not add it.
                if self.has_stories { build_annex(connection, home) } else { Ok(()) }
            }
        }
    }
}

/// Whether a later release has upgraded the file. It is cheap enough for each transaction.
pub(super) fn is_newer(connection: &Connection, home: Home) -> Result<bool> {
    let sql = match home {
        Home::Own => "PRAGMA user_version",
        Home::App => "SELECT version FROM tickwheel_format",
    };
    let number: i32 = connection.prepare_cached(sql)?.query_row([], |row| row.get(0))?;
    Ok(number > Format::LATEST.number)
}

pub(super) fn has_annex(connection: &Connection, home: Home) -> Result<bool> {
    has_table(connection, &home.sql("gates"))
}

pub(super) fn build_annex(connection: &Connection, home: Home) -> Result<()> {
    if has_annex(connection, home)? {
        return Ok(());
    }
    connection.execute_batch(&home.sql(include_str!("format-4-annex.sql")))
}

fn has_table(connection: &Connection, name: &str) -> Result<bool> {
    connection.prepare_cached("SELECT * FROM sqlite_master WHERE name = ?")?.exists([name])
}

/// What a database holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occupant {
    Nothing,
    Queues { home: Home, format: i32 },
    Foreign,
}

impl Occupant {
    pub(super) fn of(connection: &Connection) -> Result<Self> {
        let sql = "SELECT application_id, user_version, EXISTS (SELECT * FROM sqlite_master)
                   FROM pragma_application_id, pragma_user_version";
        Ok(match connection.query_row(sql, [], |row| row.try_into())? {
            (0, 0, false) => Self::Nothing,
            (APPLICATION_ID, 3, _) if has_table(connection, Format::LATEST.table)? => {
                Self::Queues { home: Home::Own, format: 4 }
            }
            (APPLICATION_ID, format @ 1.., _) => Self::Queues { home: Home::Own, format },
            _ if has_table(connection, "tickwheel_format")? => {
                let format =
                    connection
                        .query_row("SELECT version FROM tickwheel_format", [], |row| row.get(0))?;
                Self::Queues { home: Home::App, format }
            }
            _ => Self::Foreign,
        })
    }

    /// Where its queues are and in which format, or `None` if it has none and may get them as `wish` says.
    pub(super) fn check(
        self,
        path: &Path,
        wish: Home,
    ) -> Result<Option<(Home, &'static Format)>, QueueError> {
        match self {
            Self::Nothing => Ok(None),
            Self::Foreign if wish == Home::App => Ok(None),
            Self::Queues { home, format } => FORMATS
                .iter()
                .find(|known| known.number == format)
                .map(|known| Some((home, known)))
                .ok_or_else(|| {
                    let known = Vec::from_iter(FORMATS.iter().map(|it| it.number.to_string()));
                    let known = known.join(", ");
                    let problem = format!(
                        "it is in format {format}; this release of tickwheel reads {known}"
                    );
                    failure::error(path, StoreErrorKind::NewerFormat, problem)
                }),
            Self::Foreign => Err(failure::not_a_queue(
                path,
                "another program's database; to keep queues in that, use `sqlite_in_app_file`",
            )),
        }
    }
}

pub(super) fn lay_out(connection: &Connection, home: Home) -> Result<()> {
    match home {
        Home::Own => connection.pragma_update(None, "application_id", APPLICATION_ID)?,
        Home::App => connection.execute_batch(include_str!("app-file.sql"))?,
    }
    Format::OLDEST.install(connection, home)
}
