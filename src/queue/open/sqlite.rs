use std::path::Path;

use super::{Store, StoreBuilder};
use crate::queue::store::sqlite::{Home, Sqlite};
use crate::queue::{DelayQueue, Payload, QueueBuilder, QueueError, SqliteSync};

impl StoreBuilder {
    /// When SQLite waits for the disk. The default is [`SqliteSync::Full`]. Needs the feature `sqlite`.
    pub fn sqlite_sync(mut self, sync: SqliteSync) -> Self {
        self.sqlite.sync = sync;
        self
    }

    /// Keeps the queues in the application's own SQLite file, so that they can be changed
    /// [within](DelayQueue::within) its transactions. Needs the feature `sqlite`.
    ///
    /// Their tables have names that start with `tickwheel_`. The file is put in WAL mode, which it must keep;
    /// its other tables and its `user_version` are left alone. A file that already has queues stays as it
    /// is, and is opened with or without this setting.
    pub fn sqlite_in_app_file(mut self) -> Self {
        self.sqlite.home = Home::App;
        self
    }

    /// Like [`open`](Self::open), for a path that is never taken for a URL, and need not be text.
    ///
    /// # Errors
    ///
    /// As for [`Store::open`].
    pub fn open_sqlite(self, path: impl AsRef<Path>) -> Result<Store, QueueError> {
        let store = self.sqlite_at(path.as_ref())?;
        store.0.depot.reach().map(|()| store)
    }

    pub(super) fn sqlite_at(self, path: &Path) -> Result<Store, QueueError> {
        Sqlite::new(path, self.sqlite).map(|sqlite| self.build(sqlite))
    }
}

/// The calls that make a [`Store`] of their own.
impl<T: Payload> QueueBuilder<T> {
    /// [`StoreBuilder::sqlite_sync`], for [`open_sqlite`](Self::open_sqlite).
    pub fn sqlite_sync(self, sync: SqliteSync) -> Self {
        self.with_store(|store| store.sqlite_sync(sync))
    }

    /// [Opens](Self::open) a queue in a SQLite file, and creates either if it is missing. Needs the
    /// feature `sqlite` or `sqlite-bundled`.
    ///
    /// # Errors
    ///
    /// As for [`Store::open`] and [`open`](Self::open).
    pub fn open_sqlite(
        self,
        path: impl AsRef<Path>,
        name: &str,
    ) -> Result<DelayQueue<T>, QueueError> {
        self.open_alone(name, |store| store.sqlite_at(path.as_ref()))
    }

    /// [`Store::queues`] of a SQLite file.
    ///
    /// # Errors
    ///
    /// As for [`Store::open`], and `NotFound` if there is no such file.
    pub fn sqlite_queues(&self, path: impl AsRef<Path>) -> Result<Vec<String>, QueueError> {
        Sqlite::new(path.as_ref(), self.own_store().sqlite)?.names_in_file()
    }
}
