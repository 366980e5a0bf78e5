//! A file that a test opens as often as it likes.

use std::fmt::Debug;
use std::path::PathBuf;

use rusqlite::Connection;
use tempfile::TempDir;
use testkit::{Builder, Queue};
use tickwheel::queue::{DelayQueue, QueueError, StoreErrorKind};
use tickwheel::{ManualClock, Wheel};

pub struct Site {
    pub folder: TempDir,
    pub path: PathBuf,
    pub clock: ManualClock,
    pub wheel: Wheel,
}

impl Site {
    pub fn new() -> Self {
        let (folder, clock) = (tempfile::tempdir().unwrap(), ManualClock::new());
        let wheel = Wheel::builder().clock(&clock).workers(1).build().unwrap();
        Self { path: folder.path().join("queues.db"), folder, clock, wheel }
    }

    pub fn builder(&self) -> Builder {
        DelayQueue::builder(&self.wheel)
    }

    pub fn try_open(&self, name: &str) -> Result<Queue, QueueError> {
        self.builder().open_sqlite(&self.path, name)
    }

    #[track_caller]
    pub fn open(&self) -> Queue {
        self.try_open("q").unwrap()
    }

    /// The file as another program sees it.
    pub fn sql(&self) -> Connection {
        Connection::open(&self.path).unwrap()
    }

    #[track_caller]
    pub fn assert_sound(&self) {
        let verdict = self.sql().query_row("PRAGMA integrity_check", [], |row| row.get(0));
        assert_eq!(verdict, Ok("ok".to_owned()));
    }
}

/// Asserts that the store failed in this way, and names the `cause`.
#[track_caller]
pub fn assert_fails(
    result: Result<impl Debug, impl Into<QueueError>>,
    kind: StoreErrorKind,
    cause: &str,
) {
    match result.map_err(Into::into) {
        Err(QueueError::Store(error)) if error.kind() == kind => {
            assert!(error.to_string().contains(cause), "{error}");
        }
        other => panic!("{other:?} is not {kind:?}"),
    }
}
