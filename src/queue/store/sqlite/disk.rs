//! Keeps room on the disk for consumers.
//!
//! In SQLite even a removal needs room: for the log, and to copy the log into the file. So sends are
//! refused while some is left.

use std::path::Path;

use super::file::LOG_LIMIT;
use crate::queue::store::stored::Request;

/// A quarter of a small disk is kept free, and this much of a large one.
const MAX_RESERVE: u64 = 64 << 20;

/// About what a message takes beside its payload, in the table and its indexes.
const ROW_BYTES: usize = 256;

/// The bytes that sends may still take.
#[derive(Clone, Copy)]
pub(super) struct Room(u64);

impl Room {
    /// A file system that does not tell is left to refuse by itself.
    pub(super) fn beside(file: &Path) -> Self {
        let disk = fs4::statvfs(file).ok().filter(|disk| disk.total_space() > 0);
        Self(disk.map_or(u64::MAX, |disk| {
            disk.available_space().saturating_sub(MAX_RESERVE.min(disk.total_space() / 4))
        }))
    }

    /// Takes what a request needs, if there is that much.
    pub(super) fn take(&mut self, request: &Request) -> bool {
        let Request::Insert(drafts) = request else { return true };
        // Once in the log, and once in the file.
        let needed = 2 * (request.bytes() + drafts.len() * ROW_BYTES);
        self.0.checked_sub(needed as u64).map(|left| self.0 = left).is_some()
    }

    /// Whether a log of the usual length could use up the reserve.
    pub(super) fn is_tight(self) -> bool {
        self.0 < 2 * LOG_LIMIT
    }
}
