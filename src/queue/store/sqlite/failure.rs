//! Turns SQLite's errors into ones that name the file and the cause.

use std::fmt::Display;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use rusqlite::ErrorCode;

use crate::queue::types::{QueueError, StoreErrorKind as Kind};

const READ_ONLY: &str = "the file or its folder is read-only to this user";

pub(super) fn error(path: &Path, kind: Kind, cause: impl Display) -> QueueError {
    QueueError::store(kind, format_args!("{}: {cause}", path.display()))
}

pub(super) fn read_only(path: &Path) -> QueueError {
    error(path, Kind::PermissionDenied, READ_ONLY)
}

pub(super) fn no_room(path: &Path) -> QueueError {
    error(path, Kind::OutOfSpace, "the disk is full, but for the room that consumers need")
}

pub(super) fn not_a_queue(path: &Path, what: &str) -> QueueError {
    error(path, Kind::NotAQueue, format_args!("not a file of tickwheel queues, but {what}"))
}

pub(super) fn explain(path: &Path, cause: &rusqlite::Error) -> QueueError {
    let (kind, meaning) = match cause.sqlite_error_code() {
        Some(ErrorCode::CannotOpen) => return cannot_open(path),
        Some(ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => return read_only(path),
        Some(ErrorCode::NotADatabase) => return not_a_queue(path, "another kind of file"),
        Some(ErrorCode::DatabaseCorrupt) => (Kind::NotAQueue, "the file is damaged"),
        Some(ErrorCode::DatabaseBusy) => (Kind::InUse, "another program keeps the file locked"),
        Some(ErrorCode::DiskFull) => (Kind::OutOfSpace, "the disk is full"),
        // SQLite reports no more than that it could not make room for the log's index.
        Some(_) if is_shared_memory_refused(cause) => (Kind::OutOfSpace, "the disk is full"),
        _ => (Kind::Other, "SQLite failed"),
    };
    error(path, kind, format_args!("{meaning} ({cause})"))
}

#[allow(
    clippy::useless_conversion,
    reason = "the code is a `NonZero` in later versions of rusqlite"
)]
fn is_shared_memory_refused(cause: &rusqlite::Error) -> bool {
    cause
        .sqlite_error()
        .is_some_and(|e| i32::from(e.extended_code) == rusqlite::ffi::SQLITE_IOERR_SHMSIZE)
}

/// SQLite does not say why, so this asks the folder. It must not open the file itself: closing it
/// again would drop the locks that this process has on it.
fn cannot_open(path: &Path) -> QueueError {
    match fs::read_dir(path.parent().unwrap_or(path)).and_then(|_| path.try_exists()) {
        Err(cause) => unreachable_file(path, &cause),
        Ok(_) if path.is_dir() => not_a_queue(path, "a folder"),
        Ok(_) => read_only(path),
    }
}

pub(super) fn unreachable_file(path: &Path, cause: &io::Error) -> QueueError {
    match cause.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => {
            error(path, Kind::NotFound, "the folder does not exist")
        }
        ErrorKind::PermissionDenied => error(path, Kind::PermissionDenied, cause),
        _ => error(path, Kind::Other, cause),
    }
}
