//! The SQLite store: one transaction for each round, in which the engine works on each queue's tables.

mod archive;
mod commit;
mod disk;
mod failure;
mod file;
mod format;
mod home;
mod indexes;
mod lockout;
mod lodger;
mod lookout;
mod piles;
mod records;
mod remote;
mod row;
mod session;
mod sync;
mod tables;
mod tally;
mod text;
mod values;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use rusqlite::Connection;

use self::file::File;
use self::format::Format;
pub(crate) use self::home::Home;
use self::lockout::Lockouts;
use self::lodger::Lodger;
use self::lookout::{Bell, Lookout};
pub use self::sync::SqliteSync;
use self::tables::Known;
use super::Audience;
use super::dispatch::{Backend, Opening, Part};
use super::lodging::Lodging;
use crate::Wheel;
use crate::queue::rules::Settings;
use crate::queue::types::time::{self, Millis};
use crate::queue::types::{QueueError, StoreErrorKind};

/// With more queues than this, one lookout is cheaper than a look by each every second.
const FEW_QUEUES: usize = 4;

#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    pub(crate) sync: SqliteSync,
    /// For a file that has no queues yet.
    pub(crate) home: Home,
}

pub(crate) struct Sqlite {
    path: PathBuf,
    options: Options,
    /// `None` until the first queue is opened.
    database: Arc<Mutex<Option<OpenFile>>>,
    lockouts: Arc<Lockouts>,
}

struct OpenFile {
    file: File,
    /// As of the last commit.
    format: &'static Format,
    /// By their row in `queues`.
    owned: HashMap<i64, Weak<Ownership>>,
    /// Of any handle that has been opened on each.
    longest_leases: HashMap<i64, Millis>,
    lookout: Option<Lookout>,
    lockouts: Arc<Lockouts>,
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
    audience: Audience,
    home: Home,
    bell: Option<Bell>,
    /// A guest has none, nor has a second process in an application's file.
    ownership: Option<Arc<Ownership>>,
}

impl Sqlite {
    pub(crate) fn new(path: &Path, options: Options) -> Result<Self, QueueError> {
        Ok(Self {
            path: file::file_path(path)?,
            options,
            database: Arc::default(),
            lockouts: Arc::default(),
        })
    }

    /// The file must exist.
    pub(crate) fn names_in_file(&self) -> Result<Vec<String>, QueueError> {
        file::names(&self.path, self.options.home)
    }
}

impl OpenFile {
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
            none => none.insert(OpenFile {
                file: match settings.guest {
                    true => File::visit(&self.path, name, self.options)?,
                    false => File::open(&self.path, self.options)?,
                },
                format: Format::OLDEST,
                owned: HashMap::new(),
                longest_leases: HashMap::new(),
                lookout: None,
                lockouts: self.lockouts.clone(),
            }),
        };
        let row =
            if settings.guest { database.file.find(name) } else { database.file.register(name) }?;
        let home = database.file.home;
        let ownership = match (!settings.guest).then(|| database.own(row, &opening)).transpose() {
            // An application's copies share its file, and so its queues.
            Err(QueueError::Store(error))
                if home == Home::App && error.kind() == StoreErrorKind::InUse =>
            {
                None
            }
            result => result?,
        };
        let longest = database.longest_leases.entry(row).or_default();
        *longest = time::ceil(settings.lease).max(*longest);
        if settings.evicts() {
            database.file.index_by_age()?;
        }
        if database.lookout.is_none() && (database.owned.len() > FEW_QUEUES || home == Home::App) {
            // Without one, each queue goes on looking for itself.
            database.lookout = Lookout::start(Arc::downgrade(&self.database)).ok();
        }
        let (bell, audience) =
            (database.lookout.as_ref().map(|it| it.0.clone()), opening.audience.clone());
        let mut handle = Handle {
            row,
            wheel: wheel.clone(),
            settings: settings.clone(),
            audience,
            home,
            bell,
            ownership,
        };
        if settings.max_dead.is_some() {
            // Each commit stores the bound. If this one fails, so that the disk can still be drained,
            // a later one will.
            database.apply(&mut [Part::new(&mut handle, &[])]);
        }
        Ok(handle)
    }

    fn lodging(&self, queue: &Handle) -> Option<Box<dyn Lodging>> {
        let lodger = || Lodger {
            path: self.path.clone(),
            row: queue.row,
            wheel: queue.wheel.clone(),
            settings: queue.settings.clone(),
            audience: queue.audience.clone(),
            lockouts: self.lockouts.clone(),
            bell: queue.bell.clone(),
        };
        (queue.home == Home::App).then(|| Box::new(lodger()) as _)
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
