//! Opens a file, checks or lays out its format, and locks one of its queues.

use std::path::{self, Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use super::{SqliteSync, failure};
use crate::queue::{QueueError, StoreErrorKind};

/// Marks a database as ours, in `PRAGMA application_id`.
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"tkwl");

/// The version of `schema.sql`, in `PRAGMA user_version`. A release that raises it must upgrade every
/// earlier one as it opens the file.
const FORMAT: i32 = 1;

/// Another writer is waited for in short pauses, for at least five seconds. SQLite's own pauses grow to
/// 100 ms, with which a busy queue would starve the others in its file.
const PAUSE: Duration = Duration::from_micros(250);
const MAX_PAUSES: i32 = 20_000;

/// A database, and the sole right to one of its queues.
pub(super) struct QueueFile {
    pub(super) path: PathBuf,
    pub(super) connection: Connection,
    /// The queue's row in `queues`.
    pub(super) queue: i64,
    /// Last, so that it is released once the database is closed.
    _lock: Connection,
}

/// What a database holds.
#[derive(PartialEq)]
enum Contents {
    Nothing,
    Queues { format: i32 },
    Foreign,
}

impl QueueFile {
    pub(super) fn open(path: &Path, name: &str, sync: SqliteSync) -> Result<Self, QueueError> {
        let path = file_path(path)?;
        let explain = |error| failure::explain(&path, &error);
        // SQLite takes a file of one byte for an empty one, and would overwrite it.
        if fs::metadata(&path).is_ok_and(|file| file.is_file() && file.len() == 1) {
            return Err(failure::not_a_queue(&path, "another kind of file"));
        }
        let mut connection = Connection::open(&path).map_err(explain)?;
        if connection.is_readonly(rusqlite::MAIN_DB).map_err(explain)? {
            return Err(failure::read_only(&path));
        }
        connection.busy_handler(Some(pause)).map_err(explain)?;

        // Nothing is written until the file is known to be ours.
        Contents::of(&connection).map_err(explain)?.check(&path)?;
        configure(&connection, sync).map_err(explain)?;
        let transaction = connection
            .transaction_with_behavior(TransactionBehavior::Immediate)
            .map_err(explain)?;
        // Another process may have got there first.
        let contents = Contents::of(&transaction).map_err(explain)?;
        contents.check(&path)?;
        if contents == Contents::Nothing {
            lay_out(&transaction).map_err(explain)?;
        }
        let queue = register(&transaction, name).map_err(explain)?;
        transaction.commit().map_err(explain)?;

        let _lock = lock(&path, queue, name)?;
        Ok(Self { path, connection, queue, _lock })
    }

    /// Lets the oldest waiting message be found. Only files that need this index pay for it.
    pub(super) fn index_by_age(&self) -> Result<(), QueueError> {
        let sql = "CREATE INDEX IF NOT EXISTS messages_by_age ON messages (queue)
                   WHERE leased_until IS NULL";
        self.connection.execute_batch(sql).map_err(|error| failure::explain(&self.path, &error))
    }
}

impl Contents {
    fn of(connection: &Connection) -> rusqlite::Result<Self> {
        let sql = "SELECT application_id, user_version, EXISTS (SELECT * FROM sqlite_master)
                   FROM pragma_application_id, pragma_user_version";
        Ok(match connection.query_row(sql, [], |row| row.try_into())? {
            (0, 0, false) => Self::Nothing,
            (APPLICATION_ID, format @ 1.., _) => Self::Queues { format },
            _ => Self::Foreign,
        })
    }

    fn check(&self, path: &Path) -> Result<(), QueueError> {
        match *self {
            Self::Nothing | Self::Queues { format: FORMAT } => Ok(()),
            Self::Queues { format } => Err(failure::error(
                path,
                StoreErrorKind::NewerFormat,
                format_args!(
                    "a later release of tickwheel wrote it in format {format}; \
                     this one reads up to format {FORMAT}"
                ),
            )),
            Self::Foreign => Err(failure::not_a_queue(path, "another program's database")),
        }
    }
}

/// Makes the path absolute, so that SQLite cannot take it for a URI or a temporary database.
fn file_path(path: &Path) -> Result<PathBuf, QueueError> {
    let invalid = |why: &dyn std::fmt::Display| {
        QueueError::InvalidArgument(format!("{path:?} is not the path of a file: {why}"))
    };
    if path == Path::new(":memory:") {
        return Err(invalid(&"for a queue in memory, call `in_memory`"));
    }
    path::absolute(path).map_err(|error| invalid(&error))
}

/// Returns whether to try again.
fn pause(so_far: i32) -> bool {
    thread::sleep(PAUSE);
    so_far < MAX_PAUSES
}

fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

fn configure(connection: &Connection, sync: SqliteSync) -> rusqlite::Result<()> {
    let synchronous = match sync {
        SqliteSync::Full => "FULL",
        SqliteSync::Normal => "NORMAL",
    };
    connection.set_prepared_statement_cache_capacity(32);
    connection.pragma_update(None, "synchronous", synchronous)?;
    connection.execute_batch(
        "PRAGMA fullfsync = ON;                -- Without it, macOS leaves data in the drive's cache.
         PRAGMA cache_size = -16384;           -- KiB: room for the pages of a batch.
         PRAGMA journal_size_limit = 16777216; -- The log shrinks again after a large commit.
         PRAGMA secure_delete = FAST;          -- Some builds would write zeros over freed pages.",
    )?;
    // When two connections change the mode at once, one is turned away without a pause.
    let mut pauses = 0;
    loop {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error) if is_busy(&error) && pause(pauses) => pauses += 1,
            result => return result,
        }
    }
}

fn lay_out(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(include_str!("schema.sql"))?;
    connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    connection.pragma_update(None, "user_version", FORMAT)
}

fn register(connection: &Connection, name: &str) -> rusqlite::Result<i64> {
    connection.execute("INSERT OR IGNORE INTO queues (name) VALUES (?)", [name])?;
    connection.query_row("SELECT id FROM queues WHERE name = ?", [name], |row| row.get(0))
}

/// The lock is an open write transaction on an empty database beside the file. That excludes threads
/// and processes alike, on every platform, and ends with the process.
fn lock(path: &Path, queue: i64, name: &str) -> Result<Connection, QueueError> {
    // All paths to the file must lead to one lock.
    let real_path = fs::canonicalize(path).map_err(|e| failure::unreachable_file(path, &e))?;
    let mut lock_path = real_path.into_os_string();
    lock_path.push(format!("-lock-{queue}"));
    let lock_path = PathBuf::from(lock_path);

    let explain = |error| {
        if is_busy(&error) {
            let cause = format!("the queue {name:?} is already open, in this process or another");
            failure::error(path, StoreErrorKind::InUse, cause)
        } else {
            failure::explain(&lock_path, &error)
        }
    };
    let lock = Connection::open(&lock_path).map_err(explain)?;
    // A read-only connection would begin the transaction and lock nothing.
    if lock.is_readonly(rusqlite::MAIN_DB).map_err(explain)? {
        return Err(failure::read_only(&lock_path));
    }
    lock.busy_timeout(Duration::ZERO).map_err(explain)?;
    lock.execute_batch("PRAGMA journal_mode = MEMORY; BEGIN IMMEDIATE").map_err(explain)?;
    Ok(lock)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No test can cut the power, so this checks the settings that guard against it.
    #[test]
    fn the_log_is_synced_as_asked() {
        let folder = tempfile::tempdir().unwrap();
        for (sync, level) in [(SqliteSync::default(), 2), (SqliteSync::Normal, 1)] {
            let file = QueueFile::open(&folder.path().join("queues.db"), "q", sync).unwrap();
            let sql = "SELECT * FROM pragma_journal_mode, pragma_synchronous";
            let settings = file.connection.query_row(sql, [], |row| row.try_into());
            assert_eq!(settings, Ok(("wal".to_owned(), level)));
        }
    }
}
