//! The SQLite store: one transaction for each round, in which the engine works on each queue's tables.

mod commit;
mod disk;
mod failure;
mod file;
mod format;
mod lookout;
mod piles;
mod records;
mod row;
mod sync;
mod tables;
mod tally;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use rusqlite::Connection;

use self::file::File;
use self::format::Format;
use self::lookout::Lookout;
pub use self::sync::SqliteSync;
use self::tables::Known;
use super::dispatch::{Backend, Opening, Part};
use super::{Audience, News};
use crate::Wheel;
use crate::queue::rules::Settings;
use crate::queue::types::QueueError;

/// With more queues than this, one lookout is cheaper than a look by each every second.
const FEW_QUEUES: usize = 4;

pub(crate) struct Sqlite {
    path: PathBuf,
    sync: SqliteSync,
    /// `None` until the first queue is opened.
    database: Arc<Mutex<Option<Database>>>,
}

struct Database {
    file: File,
    /// As of the last commit.
    format: &'static Format,
    /// By their row in `queues`.
    owned: HashMap<i64, Weak<Ownership>>,
    lookout: Option<Lookout>,
}

/// This store's sole right to a queue, which its handles on that queue share.
struct Ownership {
    /// As of the last commit.
    known: Mutex<Known>,
    wheel: Wheel,
    audience: Audience,
    _lock: Mutex<Connection>,
}

pub(crate) struct Handle {
    /// The queue's row in `queues`.
    row: i64,
    wheel: Wheel,
    settings: Settings,
    /// A guest has none.
    ownership: Option<Arc<Ownership>>,
}

impl Sqlite {
    pub(crate) fn new(path: &Path, sync: SqliteSync) -> Result<Self, QueueError> {
        Ok(Self { path: file::file_path(path)?, sync, database: Arc::default() })
    }

    /// The file must exist.
    pub(crate) fn names_in_file(&self) -> Result<Vec<String>, QueueError> {
        file::names(&self.path)
    }
}

impl Database {
    fn own(&mut self, row: i64, opening: &Opening<'_>) -> Result<Arc<Ownership>, QueueError> {
        self.owned.retain(|_, ownership| ownership.strong_count() > 0);
        if let Some(ownership) = self.owned.get(&row).and_then(Weak::upgrade) {
            return Ok(ownership);
        }
        let ownership = Arc::new(Ownership {
            known: Mutex::new(Known::NOTHING),
            wheel: opening.wheel.clone(),
            audience: opening.audience.clone(),
            _lock: Mutex::new(file::lock(&self.file.path, row, opening.name)?),
        });
        self.owned.insert(row, Arc::downgrade(&ownership));
        Ok(ownership)
    }
}

impl Backend for Sqlite {
    type Queue = Handle;

    const LANES: usize = 1;

    fn reach(&self) -> Result<(), QueueError> {
        self.names().map(drop)
    }

    fn names(&self) -> Result<Vec<String>, QueueError> {
        if file::exists(&self.path)? {
            return self.names_in_file();
        }
        let folder = fs::metadata(self.path.parent().unwrap_or(&self.path));
        folder.map(|_| Vec::new()).map_err(|error| failure::unreachable_file(&self.path, &error))
    }

    fn open(&self, opening: Opening<'_>) -> Result<Handle, QueueError> {
        let Opening { name, settings, wheel, .. } = opening;
        let mut database = self.database.lock();
        let database = match &mut *database {
            Some(database) => database,
            none => none.insert(Database {
                file: match settings.guest {
                    true => File::visit(&self.path, name, self.sync)?,
                    false => File::open(&self.path, self.sync)?,
                },
                format: Format::OLDEST,
                owned: HashMap::new(),
                lookout: None,
            }),
        };
        let row =
            if settings.guest { database.file.find(name) } else { database.file.register(name) }?;
        let ownership = (!settings.guest).then(|| database.own(row, &opening)).transpose()?;
        if settings.evicts() {
            database.file.index_by_age()?;
        }
        if database.lookout.is_none() && database.owned.len() > FEW_QUEUES {
            // Without one, each queue goes on looking for itself.
            database.lookout = Lookout::start(Arc::downgrade(&self.database)).ok();
        }
        let mut handle =
            Handle { row, wheel: wheel.clone(), settings: settings.clone(), ownership };
        if settings.max_dead.is_some() {
            // Each commit stores the bound. If this one fails, so that the disk can still be drained,
            // a later one will.
            let (queue, news) = (&mut handle, News::NONE);
            database.apply(&mut [Part {
                queue,
                steps: &[],
                is_repeat: false,
                news,
                answers: None,
            }]);
        }
        Ok(handle)
    }

    fn apply(&self, parts: &mut [Part<'_, Handle>], _: Instant) {
        if let Some(database) = &mut *self.database.lock() {
            database.apply(parts);
        }
    }
}

impl Drop for Sqlite {
    /// The lookout may hold the database a moment longer, and must not keep the file open.
    fn drop(&mut self) {
        self.database.lock().take();
    }
}
