//! The SQLite store: one transaction for each batch of steps.
//!
//! [`file`] opens the database and locks the queue. A [`Batch`] carries out the steps, in terms of
//! [`Tables`](tables::Tables), which holds the SQL and keeps the [`tally`] in step with the rows.

mod batch;
mod failure;
mod file;
mod row;
mod sync;
mod tables;
mod tally;

use std::path::Path;

use rusqlite::{ErrorCode, TransactionBehavior};

use self::batch::Batch;
use self::file::QueueFile;
pub use self::sync::SqliteSync;
use self::tables::Tables;
use self::tally::DueCount;
use super::stored::{Answer, Backend, Step};
use crate::Wheel;
use crate::queue::rules::Rules;
use crate::queue::signal::News;
use crate::queue::time::{self, Now};
use crate::queue::{DelayQueue, Overflow, Payload, QueueBuilder, QueueError};

impl<T: Payload> QueueBuilder<T> {
    /// When a queue in SQLite waits for the disk. The default is [`SqliteSync::Full`].
    pub fn sqlite_sync(mut self, sync: SqliteSync) -> Self {
        self.sqlite_sync = sync;
        self
    }

    /// Opens the queue called `name` in a SQLite file, and creates either if it is missing. Needs the
    /// feature `sqlite` or `sqlite-bundled`.
    ///
    /// Once a call on the queue has returned, its change is on disk. Due times are wall-clock times,
    /// so what fell due while the queue was closed is ready at once. A file holds any number of
    /// queues, and each can be open in one place at a time; clone the queue to share it.
    ///
    /// This call blocks, as does dropping the last clone.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tickwheel::Wheel;
    /// use tickwheel::queue::{DelayQueue, Message};
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("shop.db");
    /// let builder = DelayQueue::<String>::builder(&Wheel::new());
    /// let queue = builder.clone().open_sqlite(&path, "orders")?;
    /// queue.send(Message::new("close order 42".into()).after(Duration::from_millis(10)))?;
    /// drop(queue);
    ///
    /// let queue = builder.open_sqlite(&path, "orders")?;
    /// let delivery = queue.recv()?;
    /// assert_eq!(delivery.payload(), "close order 42");
    /// delivery.ack()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`QueueError::InvalidArgument`] unless `name` has 1 to 255 bytes and `path` can name a file.
    /// [`QueueError::Store`] with the [kind](crate::queue::StoreErrorKind) `InUse` if the queue is
    /// open already, `NewerFormat` or `NotAQueue` if the file holds something else, and `NotFound`,
    /// `PermissionDenied` or `OutOfSpace` if it cannot be written.
    pub fn open_sqlite(
        self,
        path: impl AsRef<Path>,
        name: &str,
    ) -> Result<DelayQueue<T>, QueueError> {
        self.stored(name, |builder, _| {
            let (wheel, rules) = (builder.wheel.clone(), builder.rules.clone());
            let file = QueueFile::open(path.as_ref(), name, builder.sqlite_sync)?;
            if rules.max_len.is_some() && rules.overflow == Overflow::DeadLetterOldest {
                file.index_by_age()?;
            }
            Ok(Sqlite { file, wheel, rules, due_count: DueCount::default() })
        })
    }
}

struct Sqlite {
    file: QueueFile,
    wheel: Wheel,
    rules: Rules,
    /// As of the last commit.
    due_count: DueCount,
}

type StepResult = Result<Answer, QueueError>;

impl Sqlite {
    /// Runs the steps in one transaction. A backlog of lapses and expiries gets its own, before it.
    fn commit(&mut self, steps: &[Step], news: &mut News) -> rusqlite::Result<Vec<StepResult>> {
        loop {
            let transaction =
                self.file.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let tables = Tables::read(&transaction, self.file.queue, self.due_count, news)?;
            let now = Now(time::since_epoch(self.wheel.system_time()));
            let mut batch = Batch::new(tables, &self.rules, now);
            let results = if batch.catch_up()? {
                Some(steps.iter().map(|step| batch.run(step)).collect::<Result<_, _>>()?)
            } else {
                None
            };
            let due_count = batch.finish()?;
            transaction.commit()?;
            self.due_count = due_count;
            if let Some(results) = results {
                return Ok(results);
            }
        }
    }
}

impl Backend for Sqlite {
    fn apply(&mut self, steps: &[Step], news: &mut News) -> Vec<StepResult> {
        let error = match self.commit(steps, news) {
            Ok(results) => return results,
            Err(error) => error,
        };
        if error.sqlite_error_code() == Some(ErrorCode::DiskFull) {
            // If this works, the log starts over in the room that it has, and consumers can go on.
            let _ = self.file.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
        match error.sqlite_error_code() {
            // One step may be to blame, and must not fail the others.
            Some(ErrorCode::DiskFull | ErrorCode::DatabaseCorrupt) if steps.len() > 1 => {
                steps.chunks(1).flat_map(|step| self.apply(step, news)).collect()
            }
            _ => {
                let error = failure::explain(&self.file.path, &error);
                steps.iter().map(|_| Err(error.clone())).collect()
            }
        }
    }
}
