//! Opens a file, locks its queues, and keeps its log short.

use std::path::{self, Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use rusqlite::{
    Connection, ErrorCode, OpenFlags, OptionalExtension, Transaction, TransactionBehavior,
};

use super::format::{self, Format, Occupant};
use super::{Home, Options, SqliteSync, failure};
use crate::queue::types::{QueueError, StoreErrorKind};

/// Another writer is waited for in short pauses, for at least five seconds. SQLite's own pauses grow to
/// 100 ms, with which a busy queue would starve the others in its file.
const PAUSE: Duration = Duration::from_micros(250);
const MAX_PAUSES: i32 = 20_000;

/// The log is copied into the file at about this many bytes, as SQLite would do by itself.
pub(super) const LOG_LIMIT: u64 = 4 << 20;

/// An open database.
pub(super) struct File {
    pub(super) path: PathBuf,
    pub(super) home: Home,
    /// About how many bytes the log has.
    logged: u64,
    /// Holds the write lock during a checkpoint.
    guard: Option<Connection>,
    pub(super) connection: Connection,
}

impl File {
    /// Creates the file if it is missing. Its tables come with its first queue.
    pub(super) fn open(path: &Path, options: Options) -> Result<Self, QueueError> {
        let (connection, home) = connect(path, OpenFlags::default(), options.home)?;
        Self::new(path, connection, Options { home: home.unwrap_or(options.home), ..options }, 0)
    }

    /// Opens a file in which a guest's queue exists.
    pub(super) fn visit(path: &Path, name: &str, options: Options) -> Result<Self, QueueError> {
        let (connection, home) =
            existing(path, options.home)?.ok_or_else(|| no_such_queue(path, name))?;
        find(path, &connection, home, name)?;
        // Guests come and go, so each checkpoints after its first change.
        Self::new(path, connection, Options { home, ..options }, LOG_LIMIT)
    }

    fn new(
        path: &Path,
        connection: Connection,
        Options { sync, home }: Options,
        logged: u64,
    ) -> Result<Self, QueueError> {
        configure(&connection, sync).map_err(|error| failure::explain(path, &error))?;
        Ok(Self { logged, path: path.to_owned(), home, guard: None, connection })
    }

    /// The row of a queue that exists.
    pub(super) fn find(&self, name: &str) -> Result<i64, QueueError> {
        find(&self.path, &self.connection, self.home, name)
    }

    /// The row of a queue, which is created if it is missing.
    pub(super) fn register(&mut self, name: &str) -> Result<i64, QueueError> {
        let explain = |error| failure::explain(&self.path, &error);
        let transaction = begin(&self.connection).map_err(explain)?;
        // Another process may have got there first.
        let format =
            match Occupant::of(&transaction).map_err(explain)?.check(&self.path, self.home)? {
                Some((home, format)) => {
                    self.home = home;
                    format
                }
                None => format::lay_out(&transaction, self.home)
                    .map(|()| Format::OLDEST)
                    .map_err(explain)?,
            };
        // A step in the application's transaction cannot upgrade the file.
        for later in format.later().filter(|_| self.home == Home::App) {
            later.install(&transaction, self.home).map_err(explain)?;
        }
        let sql = self.home.sql("INSERT OR IGNORE INTO queues (name) VALUES (?)");
        transaction.execute(&sql, [name]).map_err(explain)?;
        let queue = self.find(name)?;
        transaction.commit().map_err(explain).map(|()| queue)
    }

    /// Whether nobody is writing.
    pub(super) fn is_free(&self) -> bool {
        Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate).is_ok()
    }

    /// Lets the oldest waiting message be found. Only files that need this index pay for it.
    pub(super) fn index_by_age(&self) -> Result<(), QueueError> {
        let sql = "CREATE INDEX IF NOT EXISTS messages_by_age ON messages (queue)
                   WHERE leased_until IS NULL";
        let create = |transaction: Transaction<'_>| {
            transaction.execute_batch(&self.home.sql(sql)).and_then(|()| transaction.commit())
        };
        begin(&self.connection)
            .and_then(create)
            .map_err(|error| failure::explain(&self.path, &error))
    }

    /// Notes a commit that added about this many bytes to the log, and checkpoints if it is time.
    /// Asking the file system for the log's length would make each sync slower.
    pub(super) fn note_commit(&mut self, bytes: u64) {
        self.logged = self.logged.saturating_add(bytes);
        if self.logged >= LOG_LIMIT {
            self.checkpoint();
        }
    }

    /// Copies the log into the file, so that it can start over. If that fails, it is left for later.
    ///
    /// Before SQLite 3.51.3, a checkpoint can damage the file if another connection starts the log over
    /// just as it begins. So this one runs under the write lock, and SQLite's own are turned off.
    pub(super) fn checkpoint(&mut self) {
        self.logged = 0;
        if self.guard.is_none() {
            let guard = connect(&self.path, EXISTING, self.home).ok().map(|(guard, _)| guard);
            self.guard = guard.filter(|guard| guard.execute_batch(NO_WAITING).is_ok());
        }
        let Some(guard) = &self.guard else { return };
        if let Ok(_locked) = begin(guard) {
            let _ = self.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
    }
}

const EXISTING: OpenFlags =
    OpenFlags::SQLITE_OPEN_READ_WRITE.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);

/// Opens a file without writing to it, and says where its queues are, if it has any.
fn connect(
    path: &Path,
    flags: OpenFlags,
    wish: Home,
) -> Result<(Connection, Option<Home>), QueueError> {
    let explain = |error| failure::explain(path, &error);
    // SQLite takes a file of one byte for an empty one, and would overwrite it.
    if fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() == 1) {
        return Err(failure::not_a_queue(path, "another kind of file"));
    }
    let connection = Connection::open_with_flags(path, flags).map_err(explain)?;
    if connection.is_readonly(rusqlite::MAIN_DB).map_err(explain)? {
        return Err(failure::read_only(path));
    }
    let found = Occupant::of(&connection).map_err(explain)?.check(path, wish)?;
    // `within` reads text as its bytes, and would write back what it had misread.
    if found.is_none() && !is_utf8(&connection).map_err(explain)? {
        let problem = "its text is in UTF-16, and queues need a database in UTF-8";
        return Err(failure::error(path, StoreErrorKind::NotAQueue, problem));
    }
    Ok((connection, found.map(|(home, _)| home)))
}

fn is_utf8(connection: &Connection) -> rusqlite::Result<bool> {
    connection.query_row("PRAGMA encoding", [], |row| Ok(row.get::<_, String>(0)? == "UTF-8"))
}

/// Opens a file that exists. One with no queues gives no connection.
fn existing(path: &Path, wish: Home) -> Result<Option<(Connection, Home)>, QueueError> {
    if !exists(path)? {
        return Err(failure::error(path, StoreErrorKind::NotFound, "there is no such file"));
    }
    let (connection, home) = connect(path, EXISTING, wish)?;
    Ok(home.map(|home| (connection, home)))
}

pub(super) fn exists(path: &Path) -> Result<bool, QueueError> {
    path.try_exists().map_err(|error| failure::unreachable_file(path, &error))
}

pub(super) fn names(path: &Path, wish: Home) -> Result<Vec<String>, QueueError> {
    let Some((connection, home)) = existing(path, wish)? else { return Ok(Vec::new()) };
    let read = || -> rusqlite::Result<_> {
        let mut names = connection.prepare(&home.sql("SELECT name FROM queues ORDER BY name"))?;
        names.query_map([], |row| row.get(0))?.collect()
    };
    read().map_err(|error| failure::explain(path, &error))
}

/// Makes the path absolute, so that SQLite cannot take it for a URI or a temporary database.
pub(super) fn file_path(path: &Path) -> Result<PathBuf, QueueError> {
    let invalid = |why: &dyn std::fmt::Display| {
        QueueError::InvalidArgument(format!("{path:?} is not the path of a file: {why}"))
    };
    if path == Path::new(":memory:") {
        return Err(invalid(&"for a queue in memory, call `in_memory` or `Store::memory`"));
    }
    path::absolute(path).map_err(|error| invalid(&error))
}

/// Turns SQLite's own pauses off. In later versions of `rusqlite`, its calls for that do not link with
/// a system's SQLite before 3.44.
const NO_WAITING: &str = "PRAGMA busy_timeout = 0";

/// Takes the write lock.
pub(super) fn begin(connection: &Connection) -> rusqlite::Result<Transaction<'_>> {
    begin_telling(connection, || {})
}

/// The same. `on_delay` is called now and then, once the wait is long enough to matter to a lease.
pub(super) fn begin_telling(
    connection: &Connection,
    on_delay: impl Fn(),
) -> rusqlite::Result<Transaction<'_>> {
    let mut tries = 0;
    patiently(|| {
        tries += 1;
        if tries % 64 == 0 {
            on_delay();
        }
        Transaction::new_unchecked(connection, TransactionBehavior::Immediate)
    })
}

fn patiently<R>(mut attempt: impl FnMut() -> rusqlite::Result<R>) -> rusqlite::Result<R> {
    for _ in 0..MAX_PAUSES {
        match attempt() {
            Err(error) if is_busy(&error) => thread::sleep(PAUSE),
            result => return result,
        }
    }
    attempt()
}

pub(super) fn is_busy(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
}

fn configure(connection: &Connection, sync: SqliteSync) -> rusqlite::Result<()> {
    let synchronous = match sync {
        SqliteSync::Full => "FULL",
        SqliteSync::Normal => "NORMAL",
    };
    connection.set_prepared_statement_cache_capacity(96);
    connection.pragma_update(None, "synchronous", synchronous)?;
    connection.execute_batch(
        "PRAGMA fullfsync = ON;                -- Without it, macOS leaves data in the drive's cache.
         PRAGMA cache_size = -16384;           -- KiB: room for the pages of a batch.
         PRAGMA journal_size_limit = 16777216; -- The log shrinks again after a large commit.
         PRAGMA wal_autocheckpoint = 0;        -- See `checkpoint`.
         PRAGMA secure_delete = FAST;          -- Some builds would write zeros over freed pages.",
    )?;
    connection.execute_batch(NO_WAITING)?;
    patiently(|| connection.pragma_update(None, "journal_mode", "WAL"))
}

fn find(path: &Path, connection: &Connection, home: Home, name: &str) -> Result<i64, QueueError> {
    let row =
        connection
            .query_row(&home.sql("SELECT id FROM queues WHERE name = ?"), [name], |row| row.get(0));
    row.optional()
        .map_err(|error| failure::explain(path, &error))?
        .ok_or_else(|| no_such_queue(path, name))
}

fn no_such_queue(path: &Path, name: &str) -> QueueError {
    failure::error(path, StoreErrorKind::NotFound, QueueError::no_such_queue(name))
}

/// The lock is an open write transaction on an empty database beside the file. That excludes threads
/// and processes alike, on every platform, and ends with the process.
pub(super) fn lock(path: &Path, queue: i64, name: &str) -> Result<Connection, QueueError> {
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
    lock.execute_batch(NO_WAITING).map_err(explain)?;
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
            let file = File::open(
                &folder.path().join("queues.db"),
                Options { sync, ..Options::default() },
            )
            .unwrap();
            let sql = "SELECT * FROM pragma_journal_mode, pragma_synchronous";
            let settings = file.connection.query_row(sql, [], |row| row.try_into());
            assert_eq!(settings, Ok(("wal".to_owned(), level)));
        }
    }
}
